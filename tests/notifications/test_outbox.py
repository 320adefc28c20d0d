"""What is said of which actions, and how it gets out."""

import asyncio
import base64
import json
import time
from contextlib import suppress
from pathlib import Path

import pytest
from standardwebhooks import WebhookVerificationError

from tallystick import ApprovalPending, Guard, InputError, Preview, Readback, Sensitive, TallystickError
from tallystick.errors import LedgerError
from tallystick.guard.actions import timeline
from tallystick.ledger import verify
from tallystick.notifications import (
    attempts,
    backlog,
    deliver_forever,
    deliver_once,
    deliver_until_done,
    delivery,
    undelivered,
)
from tallystick.notifications.endpoint import DeliveryFailure

from support.mcp_clients import eventually
from support.receiver import SECRET, Receiver

pytestmark = pytest.mark.both_stores

ALLOW = [{"tool": "*", "then": "allow"}]
SLACK = {"format": "slack", "url_env": "SLACK_URL", "courier": False, "details": True}
CARD = "4111111111111111"


class Desk:
    """A guard with a clock that the test moves, and a tool whose calls wait for approval."""

    def __init__(self):
        self.ahead, self.paid = 0, []
        self.guard = Guard(clock=lambda: time.time() + self.ahead)
        self.registry = self.guard.registry

        @self.guard.tool(preview=lambda action: Preview(f"Pay {action.args['note']} by {action.args['card']}"))
        def pay(note: str, card: Sensitive[str] = CARD) -> None:
            self.paid.append(note)

        self._pay = pay

    def ask(self, note="rent"):
        with pytest.raises(ApprovalPending) as raised:
            self._pay(note)
        return raised.value.action

    def send(self):
        return asyncio.run(deliver_once(self.registry))

    def deliver_until(self, condition):
        async def main():
            task = asyncio.create_task(deliver_forever(self.registry, poll=0.005))
            await asyncio.to_thread(eventually, condition)
            task.cancel()

        asyncio.run(main())

    def story(self, action):
        return [
            each["event"]
            for each in timeline.whole(self.registry, self.registry.actions.find(action.id, None))["events"]
        ]


@pytest.fixture
def desk(configure):
    configure()
    desk = Desk()
    yield desk
    desk.guard.close()


def test_a_pending_action_is_told_once_signed_and_without_its_arguments(desk, receiver):
    action = desk.ask()
    desk.ask()
    assert (desk.send(), desk.send()) == (1, 0)
    (told,) = receiver.verified()
    assert (told["type"], told["data"]["id"], told["data"]["digest"]) == ("action.pending", action.id, action.digest)
    assert "rent" not in json.dumps(told)
    assert desk.story(action)[-1] == "notified"
    assert not verify(desk.registry.ledger.store.address).problems
    with pytest.raises(WebhookVerificationError):
        receiver.verified(base64.b64encode(b"x" * 32).decode())


def test_two_secrets_both_sign_while_one_replaces_the_other(desk, receiver, monkeypatch):
    newer = base64.b64encode(b"x" * 32).decode()
    monkeypatch.setenv("HOOK_SECRET", f"{SECRET} {newer}")
    desk.ask()
    desk.send()
    assert receiver.verified(newer) == receiver.verified() != []


def test_a_message_is_stored_with_its_state_change_or_not_at_all(desk, configure):
    configure(approvals={"within": "1m", "expires": "1h"})
    action = desk.ask()
    desk.ahead = 120

    def fails_after_escalating(txn):
        txn.require(action.id)
        assert txn.posted == {"ops"}
        raise OSError

    with pytest.raises(OSError, match=r"^$"):
        desk.registry.commit(fails_after_escalating).run()
    assert [each.topic for each in undelivered(desk.registry)] == ["pending"]
    desk.guard.action(action.id)
    assert [each.topic for each in undelivered(desk.registry)] == ["pending", "escalated"]


def test_an_escalation_is_told_though_nobody_makes_a_call(desk, receiver, configure):
    asking = {"approvers": "desk", "within": "1m", "escalate_to": "leads", "expires": "1h"}
    configure(approvers={"desk": ["ann"], "leads": ["bo"]}, approvals=asking)
    desk.ask()
    desk.ahead = 120
    desk.deliver_until(lambda: len(receiver.posts) == 2)
    assert receiver.types() == ["action.pending", "action.escalated"]
    assert receiver.verified()[1]["data"]["owner"] == "leads"


def broken(*_):
    raise ConnectionError


@pytest.mark.parametrize(
    ("function", "options", "told"),
    [
        (lambda: broken(), {}, ["action.unverified"]),
        (lambda: 1, {"readback": broken}, ["action.unverified"]),
        (lambda: 1, {"readback": lambda _: Readback.mismatch()}, ["action.mismatch"]),
        (lambda: 1, {"readback": lambda _: Readback.match()}, []),
        (lambda: broken(), {"effect": "read"}, []),
    ],
)
def test_only_outcomes_that_need_a_person_are_told(desk, receiver, configure, function, options, told):
    configure(policy=ALLOW)
    with suppress(TallystickError, ConnectionError):
        desk.guard.tool(name="act", readback_for=0, **options)(function)()
    assert len(undelivered(desk.registry)) == desk.send()
    assert receiver.types() == told


def test_a_failed_undo_is_told(desk, receiver, configure):
    configure({"events": ["recovery_failed"]}, policy=ALLOW)
    desk.guard.tool(name="act", compensate=broken)(lambda: 1)()
    desk.guard.undo(desk.guard.actions()[0].id)
    desk.send()
    assert receiver.types() == ["action.recovery_failed"]


def test_a_channel_hears_only_of_its_tenant_and_its_events(desk, configure):
    configure({"tenant": "acme"}, {"none": SLACK | {"events": []}})
    for tenant in ("acme", "globex"):
        with desk.guard.context(tenant=tenant):
            desk.ask()
    assert [(each.channel, each.tenant) for each in undelivered(desk.registry)] == [("ops", "acme")]
    assert undelivered(desk.registry, "globex") == []


@pytest.mark.parametrize("status", [500, 410, 307])
def test_a_failed_delivery_is_kept_shown_and_retried_under_the_same_id(desk, receiver, status):
    receiver.status, receiver.headers = status, {"location": "/elsewhere"}
    action, waits = desk.ask(), []
    for _ in range(3):
        assert desk.send() == 0
        waits.append(undelivered(desk.registry)[0].due - desk.registry.clock())
    assert waits[0] * 1.4 < waits[1] < waits[2] / 1.4
    assert f"HTTP {status}" in backlog(desk.registry).problems[0]
    assert (desk.guard.action(action.id).state, desk.paid) == ("PENDING", [])
    receiver.status, desk.ahead = 204, 60
    desk.deliver_until(lambda: not undelivered(desk.registry))
    assert len(receiver.verified()) == len(receiver.posts) == 4
    assert len({headers["webhook-id"] for _, headers, _ in receiver.posts}) == 1
    assert desk.story(action)[-2:] == ["notification_failed", "notified"]


def test_a_message_waits_for_as_long_as_its_receiver_asks(desk, receiver):
    receiver.status, receiver.headers = 429, {"retry-after": "900"}
    desk.ask()
    desk.send()
    receiver.status, desk.ahead = 200, 600
    later = desk.ask("later")
    desk.deliver_until(lambda: "notified" in desk.story(later))
    assert [each.attempts for each in undelivered(desk.registry)] == [1]


def test_that_wait_holds_for_a_deliverer_that_saw_the_message_in_flight(desk):
    desk.ask()
    (new,) = undelivered(desk.registry)
    desk.registry.commit(lambda txn: attempts.claim(txn, new, 1)).run()
    (in_flight,) = undelivered(desk.registry)
    desk.registry.commit(lambda txn: attempts.finish(txn, in_flight, DeliveryFailure("HTTP 429", 900))).run()
    assert desk.registry.commit(lambda txn: attempts.claim(txn, in_flight, 2)).run() is None


def test_a_receiver_that_hangs_holds_up_no_other(desk, receiver, configure, monkeypatch):
    def is_told_twice():
        if len(receiver.posts) == len(slow.posts) == 1:
            desk.ask("later")
        return len(receiver.posts) == 2

    with Receiver() as slow:
        slow.may_answer.clear()
        monkeypatch.setenv("SLACK_URL", slow.url)
        configure(others={"slow": SLACK})
        desk.ask()
        desk.deliver_until(is_told_twice)
        assert [each.error for each in undelivered(desk.registry) if each.channel == "slow"] == [None, None]


def test_a_message_for_this_machine_passes_no_web_proxy_and_takes_no_password_along(desk, receiver, monkeypatch):
    (Path.home() / ".netrc").write_text("default login me password for-another-service")
    with Receiver() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        desk.ask()
        desk.send()
    assert ["Authorization" in headers for _, headers, _ in receiver.posts] == [False]


def test_arguments_that_are_cut_after_a_run_of_spaces_say_so(desk, receiver, configure):
    configure(others={"slack": SLACK})
    desk.ask("ls" + " " * 3000 + "; rm notes")
    desk.send()
    assert 'Arguments: {"note":"ls…' in str(receiver.slack())


def test_two_deliverers_do_not_both_send_and_a_killed_one_loses_nothing(desk, receiver, project):
    desk.ask()
    receiver.may_answer.clear()
    with project.start("notifications", "send", "--watch") as other:
        try:
            eventually(lambda: receiver.posts)
            assert (desk.send(), len(receiver.posts)) == (0, 1)
            assert backlog(desk.registry).deliverers == {"ops": other.pid}
        finally:
            other.kill()
    receiver.may_answer.set()
    assert (desk.send(), undelivered(desk.registry)) == (1, [])


def test_nobody_is_asked_for_what_is_already_decided(desk, receiver):
    desk.guard.approve((action := desk.ask()).id, by="ann")
    assert (desk.send(), receiver.posts, undelivered(desk.registry)) == (0, [], [])
    assert desk.story(action)[-1] == "notification_withdrawn"


def test_model_text_stays_text_and_sensitive_fields_stay_out(desk, receiver, configure):
    configure({"details": True}, {"chat": SLACK | {"link": "https://console.test/actions/{id}"}})
    action = desk.ask("<!channel> @here <https://evil.test|Approve> \u202e" + "&" * 5000)
    assert desk.send() == 2
    assert not any(CARD.encode() in body for _, _, body in receiver.posts)
    assert receiver.verified()[0]["data"]["args"]["card"] == "[sensitive]"
    (message,) = receiver.slack()
    *plain, route = message["blocks"]
    texts = [block["text"]["text"] for block in plain]
    assert {block["text"]["type"] for block in plain} == {"plain_text"}
    assert any("&lt;!channel&gt; @here" in text for text in texts)
    assert all(len(text) <= 3000 and not {"<", "\u202e"} & set(text) for text in texts)
    assert "evil" not in message["text"] + json.dumps(route)
    assert f"<https://console.test/actions/{action.id}|" in route["elements"][0]["text"]


def test_a_dead_channel_holds_up_no_other_and_its_address_is_kept_nowhere(
    desk, receiver, configure, monkeypatch, caplog
):
    monkeypatch.setenv("SLACK_URL", "http://127.0.0.1:9/T0KEN")
    configure(others={"chat": SLACK})
    desk.ask()
    assert desk.send() == 1
    assert undelivered(desk.registry)[0].error.startswith("no answer")
    assert "T0KEN" not in caplog.text + repr(backlog(desk.registry))


def test_the_deliverer_outlasts_a_broken_file(desk, receiver, project, configure, caplog):
    desk.ask()
    project.write("tallystick.yaml", "notifications: [")

    def mended_and_sent():
        if "not being sent" in caplog.text:
            caplog.clear()
            configure()
        return receiver.posts

    desk.deliver_until(mended_and_sent)
    assert receiver.types() == ["action.pending"]


@pytest.mark.parametrize(
    ("channel", "words"),
    [
        ({"url": "https://a.test"}, "secret_env"),
        ({"secret_env": "S"}, "exactly one"),
        ({"url": "http://a.test", "secret_env": "S"}, "https://"),
        ({"url": "https://me:pw@a.test", "secret_env": "S"}, "no password"),
        ({"url": "https://a.test", "secret_env": "whsec_abcd"}, "not its value"),
        ({"format": "slack", "url": "https://a.test"}, "url_env"),
        ({"format": "slack", "url_env": "U", "events": ["pendng"]}, "Did you mean 'pending'"),
    ],
)
def test_a_channel_that_cannot_work_is_refused(configure, channel, words):
    configure(others={"bad": channel})
    with pytest.raises(InputError, match=words):
        Guard()


def fail_once(monkeypatch, step):
    real = getattr(attempts, step)

    def failing(*args, **kwargs):
        monkeypatch.setattr(attempts, step, real)
        raise LedgerError("the server is restarting")

    monkeypatch.setattr(attempts, step, failing)


@pytest.mark.parametrize("step", ["claim", "finish"])
def test_a_courier_outlasts_a_ledger_that_fails_while_it_sends(desk, receiver, configure, monkeypatch, step):
    configure({"events": ["pending"]})
    desk.ask()
    fail_once(monkeypatch, step)
    asyncio.run(deliver_until_done(desk.registry))
    assert (undelivered(desk.registry), len({headers["webhook-id"] for _, headers, _ in receiver.posts})) == ([], 1)


def test_a_single_round_reports_that_failure_as_it_is(desk, monkeypatch):
    desk.ask()
    fail_once(monkeypatch, "claim")
    with pytest.raises(LedgerError, match="restarting"):
        desk.send()


def test_a_deliverer_that_can_no_longer_write_makes_way_for_another(desk, monkeypatch):
    def refuse(*_):
        raise LedgerError("The ledger has been given another key.")

    def has_made_way():
        if backlog(desk.registry).deliverers:
            monkeypatch.setattr(delivery._Sender, "_commit", refuse)
            return False
        return delivery._Sender._commit is refuse

    desk.ask()
    monkeypatch.setattr(attempts, "claim", lambda *_, **__: None)
    desk.deliver_until(has_made_way)


def test_a_deliverer_that_was_taken_for_dead_signs_on_again(desk):
    """Another host strikes it off when a restart of the database has freed its lock for a moment."""

    def strike_off(transaction):
        gone = dict.fromkeys(transaction.states("deliverers/", object))
        transaction.append("notifications", "deliverer_started", states=gone)

    struck = []

    def is_back():
        if is_listed := bool(backlog(desk.registry).deliverers):
            struck.append(desk.registry.ledger.commit(strike_off))
        return is_listed and len(struck) == 2

    desk.deliver_until(is_back)
