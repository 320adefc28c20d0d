"""The API's description, the health and metrics endpoints, and the console's two languages."""

import ast
import re
from pathlib import Path

import jsonschema_rs
import pytest

import tallystick.console
from tallystick import ApprovalPending, Guard
from tallystick.console.actions import standing
from tallystick.console.actions import views as action_views
from tallystick.console.app import ROUTES, create_app
from tallystick.errors import InputError
from tallystick.guard.actions.lifecycle import Move
from tallystick.guard.recovery.findings import OBJECTIONS
from tallystick.locales import translated

from support.console import serving

SOURCE = Path(tallystick.console.__file__).parent


def test_every_api_route_is_described_and_answers_as_described(shop):
    agent, ann = shop.console.client("agent"), shop.console.client("approver")
    described = agent.get("/api/openapi.json").json()
    assert set(described["paths"]) == {route.path for route in ROUTES if route.path.startswith("/api/")}
    action = (asked := agent.refund())["action"]
    answers = {("/api/calls", "post"): asked, ("/api/actions/{id}/approve", "post"): ann.approve(action).json()}
    for path, methods in described["paths"].items():
        if "get" in methods:
            client = ann if "approver" in methods["get"]["x-roles"] else agent
            answers[path, "get"] = client.get(path.replace("{id}", action)).raise_for_status().json()
    for (path, method), answer in answers.items():
        schema = described["paths"][path][method]["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema_rs.validate(schema | {"components": described["components"]}, answer)


def test_a_read_that_fails_is_the_tools_failure_and_its_words_stay_on_the_server(project):
    guard = Guard()
    guard.tool(lambda: int("a password"), name="look", effect="read")
    with serving(project.folder, guard=guard) as console:
        answer = console.client("agent").post("/api/calls", json={"tool": "look"})
    assert (answer.status_code, "ValueError" in answer.text, "password" in answer.text) == (502, True, False)


def test_a_guard_of_one_tenant_is_not_served(project):
    with Guard(tenant="acme") as guard, pytest.raises(InputError, match="bound to one tenant"):
        create_app(guard, "http://localhost")


def test_a_broken_policy_fails_the_health_check_and_runs_nothing(shop):
    agent = shop.console.client("agent")
    assert agent.get("/healthz").json() == {"ledger": "ok", "policy": "ok"}
    # Only the header differs. The request itself goes to the test's server.
    asked = [("/healthz", "192.0.2.7:8080"), ("/healthz", "other.example"), ("/api/me", "192.0.2.7:8080")]
    assert [agent.get(path, headers={"host": host}).status_code for path, host in asked] == [200, 403, 403]
    shop.project.write("tallystick.yaml", "policy: [{then: alow}]")
    health = agent.get("/healthz")
    assert (health.status_code, health.json()["policy"]) == (503, "failed")
    assert ("error" in agent.refund(cents=1), shop.paid) == (True, [])


def test_without_its_ledger_the_server_admits_nobody_and_says_so(console, project):
    client = console.client("viewer")
    project.ledger.rename(project.ledger.with_name("moved"))
    assert [client.get(path).status_code for path in ("/healthz", "/inbox", "/api/me")] == [503] * 3


def test_metrics_count_open_actions_and_requests(shop):
    agent, shop.fault = shop.console.client("agent"), "drop"
    assert [agent.refund(*each)["state"] for each in (("T1", 1), ("T2",), ("T3",))][1:] == ["PENDING"] * 2
    shop.skipped = 600
    lines = shop.console.client("viewer").get("/metrics").text.splitlines()
    samples = {name: float(value) for name, value in (line.split(" ") for line in lines if line[0] != "#")}
    assert samples['tallystick_open_actions{state="PENDING"}'] == 2
    assert samples['tallystick_open_actions{state="EXECUTION_UNVERIFIED"}'] == 1
    assert samples['tallystick_http_requests_total{method="POST",route="/api/calls",status="200"}'] == 3
    assert samples["tallystick_oldest_pending_seconds"] >= 600


def test_the_language_is_the_browsers_until_one_is_chosen(console):
    client = console.client("viewer", language="fr, ja-JP;q=0.8, en;q=0.5")
    assert "承認待ちの操作はありません" in client.get("/inbox").text
    client.submit("/language", language="en")
    assert "Nothing is waiting" in client.get("/inbox").text


def test_every_text_of_a_page_has_its_japanese():
    texts = {*action_views.ADVICE.values(), *(label for label, _ in action_views.STATES.values())}
    texts.update(standing.OBSTACLES.values())
    texts.update(OBJECTIONS.values())
    texts.update(move.event for move in Move)
    for template in SOURCE.glob("templates/*.html"):
        texts.update(re.findall(r'\bt\("([^"]+)"', template.read_text(encoding="utf-8")))
    for module in SOURCE.rglob("*.py"):
        calls = [each for each in ast.walk(ast.parse(module.read_bytes())) if isinstance(each, ast.Call)]
        given = [arg for each in calls if ast.unparse(each.func) in ("Refusal", "visit.t") for arg in each.args]
        if module.parent.name != "api" and module.stem != "routing":  # The API speaks English.
            texts.update(each.value for each in given if isinstance(getattr(each, "value", None), str))
    assert {each for each in texts if translated(each, "ja") == each and "bearer" not in each} == set()


def test_a_broken_policy_is_the_servers_fault_and_is_not_quoted(shop):
    agent, viewer = shop.console.client("agent"), shop.console.client("viewer")
    shop.project.write("tallystick.yaml", "policy: confidential")
    for answer in (agent.post("/api/calls", json={"tool": "refund"}), viewer.get("/releases")):
        assert (answer.status_code, "confidential" in answer.text) == (503, False)


def test_a_local_call_under_an_agents_name_cannot_spend_its_approval(shop):
    action = shop.guard.action(shop.console.client("agent").refund()["action"])
    shop.console.client("approver").approve(action.id)
    with shop.guard.context(principal=action.principal, scope=action.scope), pytest.raises(ApprovalPending):
        shop.refund("T1", 6000)
    assert shop.paid == []
