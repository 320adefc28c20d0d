"""A cap on candidates whose cost is known only afterwards: functions, apps and agents."""

import pytest

from tallystick import InputError, SetupError
from tallystick.testing import call

from support.agents import till
from support.apps import App
from support.project import numbered

FUNCTION = {"python": "own.py:answer", "prompt": "{{ question }}"}
REPORTING = """
from tallystick import Reply

def answer(prompt):
    return Reply(prompt.replace("q", "a"), cost=0.01)
"""


def test_a_function_that_reports_its_cost_is_capped_and_resumes(project):
    project.write("own.py", REPORTING)
    report = project.suite(numbered(30), candidate=FUNCTION).run(max_cost=0.2, concurrency=64)
    assert (report.verdict, report.usage.cost_usd, report.errors) == ("INCONCLUSIVE", 0.2, {"budget": 10})
    resumed = project.run(max_cost=0.2)
    assert (resumed.verdict, resumed.calls.made) == ("PASS", 10)


def test_a_function_that_reports_no_cost_is_called_once(project, capsys):
    project.write("own.py", "def answer(prompt): print('called'); return prompt")
    with pytest.raises(SetupError, match="no cost"):
        project.suite(numbered(30), candidate=FUNCTION).run(max_cost=1)
    assert "".join(capsys.readouterr()).count("called") == 1


def test_a_function_that_only_crashes_does_not_spend_without_end(project):
    """It may have paid for a reply each time, and then failed to read it."""
    project.write("own.py", "def answer(prompt): return prompt.text")
    report = project.suite(numbered(30), candidate=FUNCTION).run(max_cost=1)
    assert (report.calls.made, report.errors) == (8, {"budget": 22})


@pytest.mark.parametrize(("cap", "calls"), [(0, 0), (0.015, 1), (0.105, 10)])
def test_an_app_is_capped_with_the_call_that_gave_its_version(project, cap, calls):
    with App() as app:
        report = project.suite(numbered(30), candidate=app.versioned(cost="usd")).run(max_cost=cap)
        assert (report.verdict, len(app.requests)) == ("INCONCLUSIVE", calls)


def test_an_agents_requests_stay_under_the_cap_and_a_trial_that_it_cuts_short_is_unscored(project, api):
    api.script = lambda request: call("balance")
    price = {"input": 0, "output": 1000}  # A request costs a cent, and a whole trial would cost twenty.
    report = till(project, candidate={"max_tokens": 10, "price": price}).run(max_cost=0.055)
    assert (report.verdict, report.errors) == ("INCONCLUSIVE", {"budget": 1})
    assert 0.04 <= report.usage.cost_usd == pytest.approx(len(api.requests) / 100)
    assert report.usage.cost_usd <= 0.055


def test_an_agent_whose_model_has_no_price_cannot_be_capped(project, api):
    with pytest.raises(InputError, match="no known price"):
        till(project, candidate={"model": "unheard-of"}).run(max_cost=1)
