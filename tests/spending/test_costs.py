"""Caps, dry runs, and several candidates."""

import pytest
from scipy.stats import binom

import tallystick
from tallystick import InputError
from tallystick.stats import bounds
from tallystick.testing.stand_in import message

from support.judges import JUDGE, WAIVED, is_judge, ruled
from support.project import MODEL, numbered, right_answer

SHORT = MODEL | {"max_tokens": 1000}
DEAREST = 0.0102
"""A call to Sonnet with 100 tokens in and all 1,000 out."""


def dear(request):
    text = ruled("pass") if is_judge(request) else right_answer(request)
    return message(text, usage={"input_tokens": 100, "output_tokens": 1000}, delay=0.005)


@pytest.mark.parametrize("batch", [False, True])
def test_the_cap_holds_with_calls_in_flight_and_the_run_resumes(project, api, batch):
    api.script = dear
    project.suite(numbered(60), candidate=SHORT, max_unscored=1, gate={"overall": {"pass_rate": 0.01}})
    report = project.run(max_cost=0.2, concurrency=64, batch=batch)
    made = len(api.requests) + api.billed.total()
    assert 0.18 < made * DEAREST / (1 + batch) <= 0.2
    assert (report.verdict, report.errors) == ("INCONCLUSIVE", {"budget": 60 - made})
    assert project.run(max_cost=1, batch=batch).calls.made == 60 - made


def test_judges_spend_from_the_same_cap(project, api):
    api.script = dear
    check = {"judge": JUDGE["judge"] | {"max_tokens": 1000}}
    report = project.suite(numbered(10), candidate=SHORT, checks=[check], **WAIVED).run(max_cost=0.15)
    assert (report.verdict, report.slices["overall"].failed, len(api.requests)) == ("INCONCLUSIVE", 0, 14)
    assert [round(each.cost_usd / DEAREST) for each in report.usage.by_role.values()] == [10, 4]


def test_a_call_that_may_have_been_billed_counts_at_its_most(project, api):
    api.script = lambda request: message("a", cut="dropped")
    project.suite(numbered(20), candidate=SHORT).run(max_cost=0.05)
    assert 0 < len(api.requests) * DEAREST <= 0.05


@pytest.mark.parametrize(
    ("candidate", "why"),
    [
        (MODEL | {"model": "unheard-of"}, "no known price"),
        (MODEL | {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools"),
        ({"http": {"url": "http://127.0.0.1/{{ question }}", "output": "text"}}, "reports no cost"),
    ],
)
def test_a_cap_that_cannot_be_kept_is_refused(project, api, candidate, why):
    with pytest.raises(InputError, match=why):
        project.suite(numbered(1), candidate=candidate).run(max_cost=1)


def test_cache_reads_and_writes_are_priced(project, api):
    usage = {
        "input_tokens": 0,
        "output_tokens": 0,
        "cache_read_input_tokens": 10_000,
        "cache_creation_input_tokens": 1000,
    }
    api.script = lambda request: message("a0", usage=usage)
    used = project.suite(numbered(1), candidate=MODEL).run().usage
    assert (used.cache_read_tokens, used.cache_write_tokens) == (10_000, 1000)
    assert 1000 * 2.5e-6 < used.cost_usd < 11_000 * 2e-6 / 2


def test_a_dry_run_sends_and_stores_nothing_and_its_ceiling_holds(project, api):
    api.script = dear
    project.suite(numbered(200), candidate=SHORT, gate={"overall": {"pass_rate": 0.9}})
    status, dry = project.json("run", "--dry-run")
    assert (status, dry["calls"], api.requests, project.ledger.exists()) == (0, 200, [], False)
    needed = next(k for k in range(200) if bounds.clears({1: k, 0: 200 - k}, 0.9))
    assert binom.sf(needed - 1, 200, dry["rules"][0]["detectable"]) == pytest.approx(0.8, abs=0.06)
    spent = project.run().usage.cost_usd
    assert spent <= dry["max_cost_usd"]
    assert tallystick.dry_run("suite.yaml").calls == 0
    assert tallystick.dry_run("suite.yaml", fresh=True, batch=True).cost_usd == pytest.approx(spent / 2, rel=0.05)


@pytest.fixture
def four(project, api):
    api.script = lambda request: (
        "no" if "haiku" in request.body["model"] and "system" not in request.body else right_answer(request)
    )
    keys = {
        "candidates": {"bare": {}, "told": {"system": "Think."}},
        "models": ["claude-sonnet-5-6", "claude-haiku-5-5"],
    }
    baseline = {"model": "claude-opus-5-6", "prompt": "{{ question }}"}
    return project.suite(
        numbered(30),
        candidate={"prompt": "{{ question }}"},
        baseline=baseline,
        gate={"overall": {"pass_rate": 0.8}},
        **keys,
    )


def test_prompts_by_models_are_compared_on_the_same_cases_with_one_baseline(four, api):
    status, found = four.json("run")
    verdicts = {name: report["verdict"] for name, report in found["candidates"].items()}
    assert (status, len(api.requests)) == (1, 150)
    assert [name for name in verdicts if verdicts[name] != "PASS"] == ["bare/claude-haiku-5-5"]
    assert found["matches"][0] == {
        "first": "bare/claude-sonnet-5-6",
        "second": "bare/claude-haiku-5-5",
        "won": 30,
        "lost": 0,
        "tied": 0,
    }
    assert "told/claude-haiku-5-5" in four.cli("run").stdout


def test_several_candidates_share_the_error_rate_also_when_one_is_run_alone(four):
    assert four.run(candidate="told/claude-haiku-5-5").rules[0].bound == pytest.approx((0.05 / 4) ** (1 / 30), abs=1e-5)
    with pytest.raises(InputError, match="several candidates"):
        four.run()


def test_all_the_candidates_batches_are_sent_before_any_is_waited_for(four, api):
    sent_by_then = []
    api.polls_needed = 12
    api.at = lambda step: sent_by_then.append(len(api.batches)) if step == "results" else None
    assert tallystick.compare("suite.yaml", batch=True).verdict == "BLOCK"
    assert (set(sent_by_then), set(api.billed.values())) == ({5}, {5})


def test_a_fresh_run_under_a_cap_makes_headway(project, api):
    api.script = dear
    project.suite(numbered(10), candidate=SHORT, baseline=SHORT | {"effort": "low"})
    assert [project.run(fresh=True, max_cost=0.13).verdict for _ in range(2)] == ["INCONCLUSIVE", "PASS"]
    assert len(api.requests) == 20
