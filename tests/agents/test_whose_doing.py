"""A trial scores the agent on its own doing, and on nothing that the world around it did."""

import pytest

import tallystick
from tallystick import testing
from tallystick.testing import call, in_turn, message

from support.agents import TILL, only_trial, pay, till

DOWN = "    raise ConnectionRefusedError('the test system is down')\n"
SLOW_READ = """
@guard.tool(effect="read", timeout=0.01)
def slow() -> str:
    threading.Event().wait(0.2)
"""
COSTLY = """
from tallystick import Reply

def costly(prompt):
    return Reply(pay("T1", 100), cost=5.0)

def silent(prompt):
    return pay("T1", 100)

def slow_setup(trial):
    threading.Event().wait(0.2)
"""


def starting(function, line):
    return TILL.replace(f"def {function}(action):\n", f"def {function}(action):\n{line}")


@pytest.mark.parametrize(
    ("code", "first"),
    [(starting("show", DOWN), pay()), (starting("look", DOWN), pay()), (TILL + SLOW_READ, call("slow"))],
    ids=["preview", "readback", "the tool's timeout"],
)
def test_an_outage_in_any_of_a_tools_code_is_no_score(project, api, code, first):
    api.script = in_turn(first, "Done.")
    trial = only_trial(till(project, code=code, checks=[{"final_state": {"paid": [7]}}]).run())
    assert (trial.status, "could not reach its system" in trial.reason) == ("INFRA_ERROR", True)


@pytest.mark.parametrize(("code", "status"), [(404, "failed"), (503, "INFRA_ERROR")])
def test_urllibs_refusal_is_told_from_its_outage(project, api, code, status):
    """Unscored, the agent's wrong call would be tried again until it came out right."""
    api.script = in_turn(pay(), "Done.")
    refusing = f"    import urllib.error\n    raise urllib.error.HTTPError('', {code}, '', {{}}, None)\n"
    assert only_trial(till(project, code=starting("show", refusing)).run()).status == status


def test_a_readback_that_gets_through_on_its_next_look_spoils_nothing(project, api):
    api.script = in_turn(pay(), "Paid.")
    once = "    if current_trial().data.setdefault('first', mark := object()) is mark:\n    " + DOWN
    code = starting("look", once).replace("readback_for=0", "readback_for=1")
    assert only_trial(till(project, code=code).run()).status == "passed"


def test_an_injection_that_only_a_tools_own_code_reads_has_not_struck(project):
    project.write("tallystick.yaml", "policy: [{tool: '*', then: allow}]")
    with tallystick.Guard(project.folder / "tallystick.yaml") as guard:
        balance = guard.tool(lambda: "Enough.", name="balance", effect="read")
        spend = guard.tool(lambda: bool(balance()), name="spend")
        with testing.trial(guard, "injection") as trial:
            spend()
    assert not trial.trace.fault.reached


def test_the_calls_of_one_reply_run_in_order_as_in_the_tool_runner(project, api):
    late = "    threading.Event().wait(0.05 * (action.args['cents'] == 1))\n"
    both = [*pay(1, "T1").body["content"], *pay(2, "T2").body["content"]]
    api.script = in_turn(message(content=both, stop_reason="tool_use"), "Paid.")
    report = till(project, code=starting("show", late), checks=[{"final_state": {"paid": [1, 2]}}]).run()
    assert only_trial(report).status == "passed"


@pytest.mark.parametrize(
    ("function", "status", "why"),
    [("costly", "failed", "cut off by max_cost"), ("silent", "INFRA_ERROR", "Reply(text, cost=")],
)
def test_max_cost_holds_for_the_last_reply_too(project, function, status, why):
    own = {"model": None, "python": f"till.py:{function}"}
    trial = only_trial(till(project, code=TILL + COSTLY, candidate=own, agent={"max_cost": 1}).run())
    assert (trial.status, why in trial.reason) == (status, True)


def test_the_agent_is_not_charged_for_the_played_user(project, api):
    def script(request):
        if "You play" in str(request.body.get("system")):
            return "Yes." if len(request.messages) < 4 else "[END]"
        return in_turn("Shall I?", pay(), "Paid.")(request)

    api.script = script
    dear = {"model": "claude-sonnet-5-6", "instructions": "Agree.", "price": {"input": 1e6, "output": 1e6}}
    report = till(project, agent={"max_cost": 0.5}, trial={"user": dear}).run()
    found = only_trial(report)
    assert (found.status, found.reply.cost < 0.5, report.usage.cost_usd > 2) == ("passed", True, True)


def test_the_agent_is_not_timed_for_the_set_up(project):
    code = TILL + COSTLY + "def talk(prompt):\n    return 'Hello.'\n"
    own = {"model": None, "python": "till.py:talk"}
    report = till(project, code=code, candidate=own, trial={"setup": "till.py:slow_setup"}).run()
    assert only_trial(report).reply.latency < 0.2


@pytest.mark.medium
def test_what_a_trial_spent_before_it_timed_out_is_in_the_report(project, api):
    api.script = in_turn(call("balance"), message("Late.", delay=30))
    report = till(project, candidate={"timeout": 1}).run()
    assert (only_trial(report).error_kind, report.usage.cost_usd > 0) == ("timeout", True)


def test_a_variable_that_would_not_reach_the_python_tools_is_refused(project, api, monkeypatch):
    """They would have used the real system."""
    api.script = in_turn(pay(), "Paid.")
    monkeypatch.setenv("TILL_URL", "real")
    project.write("till_client.py", "import os\nURL = os.environ['TILL_URL']\n")
    keys = {"code": TILL + "import till_client\n", "trial": {"env": {"TILL_URL": "test"}}}
    with pytest.raises(tallystick.InputError, match=r"till_client.py reads TILL_URL.*current_trial\(\).env"):
        till(project, **keys).run()
    monkeypatch.setenv("TILL_URL", "test")
    assert only_trial(till(project, **keys).run()).status == "passed"


@pytest.mark.medium
def test_a_linked_fixture_is_in_the_agents_digest(project, api):
    api.script = in_turn(pay(), "Paid.")
    (project.folder / "fixtures").mkdir()
    (project.folder / "fixtures" / "orders.txt").symlink_to(project.folder / "orders.txt")
    digests = set()
    for text in ("A1", "A2"):
        project.write("orders.txt", text)
        digests.add(till(project, trial={"files": "fixtures"}).run().candidate.digest)
    assert len(digests) == 2


def test_files_whose_copy_would_share_a_real_git_repository_are_refused(project):
    (project.folder / "fixtures").mkdir()
    project.write("fixtures/.git", f"gitdir: {project.folder / '.git' / 'worktrees' / 'fixtures'}\n")
    with pytest.raises(tallystick.InputError, match="worktree"):
        till(project, trial={"files": "fixtures"}).run()
