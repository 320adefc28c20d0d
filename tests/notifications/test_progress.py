"""What an application is told of its requests, and where a message links to."""

import asyncio

import pytest

from tallystick import ApprovalPending, NotApplied, OutcomeUnknown
from tallystick.notifications import deliver_once
from tallystick.notifications.links import record_console

from support.console import serving
from support.shop import Shop, refused

pytestmark = pytest.mark.both_stores

POLICY = [{"tool": "refund", "when": "args.cents > 5000", "then": "ask"}, {"tool": "refund", "then": "allow"}]
PROGRESS = {"events": ["approved", "rejected", "finished"], "details": True}


@pytest.fixture
def shop(project):
    return Shop(project, key="ticket", readback=True, accept=lambda _: True)


def ask(shop, ticket="T1"):
    return refused(ApprovalPending, shop.refund, ticket, 6000).id


def told(shop, receiver):
    receiver.posts.clear()
    asyncio.run(deliver_once(shop.guard.registry))
    return [(each["type"].removeprefix("action."), each["data"]["state"]) for each in receiver.verified()]


def test_the_application_is_told_of_the_approval_and_once_of_the_outcome(shop, receiver, configure):
    configure(PROGRESS, policy=POLICY)
    shop.refund("needs no approval", 500)
    action = shop.guard.approve(ask(shop), by="lead")
    shop.guard.resume(action.id)
    shop.guard.resume(action.id)
    assert told(shop, receiver) == [("approved", "ACCEPTED"), ("finished", "ACCEPTED")]


def test_a_request_that_does_not_succeed_ends_in_a_message_too(shop, receiver, configure):
    configure({"events": ["rejected", "finished"], "details": True}, policy=POLICY)
    shop.guard.reject(ask(shop), by="lead", reason="交換済みです")
    assert told(shop, receiver) == [("rejected", "REJECTED")]
    assert "交換済みです" in receiver.verified()[0]["data"]["reason"]

    shop.fault = "refuse"
    refused(NotApplied, shop.guard.resume, shop.guard.approve(ask(shop, "T2"), by="lead").id)
    assert told(shop, receiver) == [("finished", "NOT_APPLIED")]

    shop.fault = "drop"
    unknown = refused(OutcomeUnknown, shop.guard.resume, shop.guard.approve(ask(shop, "T3"), by="lead").id)
    assert told(shop, receiver) == []
    shop.guard.resolve(unknown.id, applied=False, by="lead")
    assert told(shop, receiver) == [("finished", "NOT_APPLIED")]

    ask(shop, "T4")
    shop.skipped = 86401
    assert told(shop, receiver) == [("finished", "VOID")]


def test_a_channel_that_names_no_events_gets_only_what_needs_a_person(shop, receiver, configure):
    configure(policy=POLICY)
    first = ask(shop)
    second = ask(shop, "T2")
    assert told(shop, receiver) == [("pending", "PENDING")] * 2
    shop.guard.resume(shop.guard.approve(first, by="lead").id)
    shop.guard.reject(second, by="lead")
    assert told(shop, receiver) == []


def test_a_message_links_to_the_page_of_its_action_with_no_setting(project, shop, receiver, configure):
    configure(policy=POLICY)

    def link(ticket):
        action = ask(shop, ticket)
        told(shop, receiver)
        return receiver.verified()[0]["data"]["link"].removesuffix(f"/actions/{action}")

    assert link("T1") == "http://127.0.0.1:8750"
    with serving(project.folder, guard=shop.guard) as console:
        assert console.client("approver").get(f"/actions/{shop.guard.actions()[0].id}").status_code == 200
    assert link("T2") == console.url
    asyncio.run(record_console(shop.guard.registry, "https://guard.example.com"))
    asyncio.run(record_console(shop.guard.registry, "http://127.0.0.1:9000"))
    assert link("T3") == "https://guard.example.com"
