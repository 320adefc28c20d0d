"""The organisation's rules, and rules on whole datasets."""

from datetime import date, timedelta

import pytest

import tallystick
from tallystick import InputError

from support.judges import JUDGE, WAIVED, by_its_words, judged, label_queue
from support.project import MODEL, numbered
from support.releases import sign


def rules(project, text):
    project.write("tallystick.yaml", f"organisation: {{{text}}}")


def days_ago(days):
    return date.today() - timedelta(days)


def test_a_suite_can_tighten_the_organisations_gate_and_never_loosen_it(project):
    rules(
        project,
        "gate: {overall: {pass_rate: 0.9, max_failures: 9}, ja: {min_valid_n: 5}}, slices: {ja: {lang: ja}}, "
        "max_unscored: 0",
    )
    loose = {"gate": {"overall": {"pass_rate": 0.1, "max_failures": 3}}, "max_unscored": 1}
    report = project.suite(numbered(10, lang="en"), [f"a{n}" for n in range(9)], **loose).run()
    found = {(rule.slice, rule.rule): rule.threshold for rule in report.rules}
    assert found == {
        ("overall", "pass_rate"): 0.9,
        ("overall", "max_failures"): 3,
        ("ja", "min_valid_n"): 5,
        ("overall", "max_unscored"): 0,
    }
    with pytest.raises(InputError, match="define this slice otherwise"):
        project.suite(slices={"ja": {"lang": "en"}}).run()


def test_a_nearer_settings_file_does_not_replace_them(project):
    rules(project, "providers: [anthropic]")
    project.write("team/tallystick.yaml", "organisation: {}")
    project.write("team/suite.yaml", "{candidate: {recorded: o.jsonl}, datasets: [c.jsonl], checks: [{equals: x}]}")
    with pytest.raises(InputError, match="do not have recorded"):
        tallystick.run(project.folder / "team" / "suite.yaml")


@pytest.mark.parametrize(
    ("text", "keys", "problem"),
    [
        ("models: [claude-opus-*]", {}, "claude-sonnet-5-6 under `models`"),
        ("effort: [low]", {"candidate": MODEL | {"effort": "max"}}, "max under `effort`"),
        (
            "tools: [search]",
            {"candidate": MODEL | {"tools": [{"name": "pay", "input_schema": {}}]}},
            "pay under `tools`",
        ),
        ("tools: []", {"candidate": MODEL | {"extra_body": {"tools": []}}}, "cannot be checked"),
        ("judges: [claude-opus-5-6]", {"checks": [JUDGE]}, "under `judges`"),
        ("human_sample: 50", {"checks": [JUDGE], **WAIVED}, "people's labels"),
        ("min_repeats: 3", {}, "at least 3"),
        ("max_retries: 1", {"candidate": MODEL | {"retries": 5}}, "at most 1"),
        ("workspace: ours", {"candidate": MODEL | {"workspace": "mine"}}, "workspace ours"),
    ],
)
def test_what_they_forbid_is_refused_before_any_call(project, api, text, keys, problem):
    rules(project, text)
    with pytest.raises(InputError, match=problem):
        project.suite(numbered(1), **{"candidate": MODEL} | keys).run()
    assert api.requests == []


def test_the_workspace_and_the_limits_on_tries_are_applied(project, api):
    rules(project, "workspace: ours, max_batch_tries: 1")
    project.suite(numbered(1), candidate=MODEL, batch={"tries": 9}).run()
    assert api.requests[0].headers["anthropic-workspace-id"] == "ours"
    api.fate = lambda request, tries: "expired"
    assert project.run(batch=True, fresh=True).calls.made == 1


def test_the_human_sample_and_the_bar_on_disagreement(project, api):
    api.script = by_its_words
    rules(project, "human_sample: 40, max_disagreement: 0.05")
    judged(project, ["good"] * 80 + ["good, but no"] * 20, gate={"overall": {"pass_rate": 0.3}}).run()
    for size, statuses in ((30, ["INCONCLUSIVE"] * 2), (40, ["PASS", "INCONCLUSIVE"])):
        label_queue(project, lambda row: "fail" if "no" in row["reply"] else "pass", "--sample", size)
        assert [rule.status for rule in project.run().rules] == ["PASS", *statuses]


def test_surfaces_retention_and_export(project):
    project.write(
        "tallystick.yaml",
        "retention: forever\norganisation: {surfaces: [mcp_proxy], max_retention: 1d, may: {export: [auditor]}}",
    )
    with tallystick.Guard() as guard:
        assert guard.registry.policy().retention == 86400
        with pytest.raises(tallystick.Denied, match="not adopted the surface python"):
            guard.tool(lambda: 1, name="look", effect="read")()
    project.suite(numbered(1), ["a0"]).run()
    assert all(
        "may.export" in project.cli(*each.split()).stderr
        for each in ("runs export", "ledger export", "run --csv o.csv")
    )


def test_a_run_made_under_other_rules_is_not_signed_and_doctor_lists_the_unset(project):
    project.suite(numbered(1), ["a0"]).run()
    rules(project, "min_repeats: 3")
    assert "not those that the run was held to" in sign(project).stderr
    (unset,) = [each for each in project.json("doctor")[1]["checks"] if each["check"] == "rules"]
    assert (unset["status"], "may.sign" in unset["detail"], "min_repeats" in unset["detail"]) == (
        "unknown",
        True,
        False,
    )


def test_a_gate_can_ask_for_recent_challenge_cases(project):
    cases = numbered(3)
    cases[0]["added"], cases[1]["added"] = f"{days_ago(3):%Y年%-m月%-d日}", f"{days_ago(5):%Y/%m/%d}"
    dataset = {
        "file": "cases.jsonl",
        "role": "challenge",
        "date": str(days_ago(200)),
        "owner": "red team",
        "provenance": "Incidents",
    }
    for wanted, verdict in ((2, "PASS"), (3, "INCONCLUSIVE")):
        project.suite(
            cases, ["a0", "a1", "a2"], datasets=[dataset], gate={"challenge": {"min_recent": {"30d": wanted}}}
        )
        assert project.run().verdict == verdict
    (used,) = project.json("holdout", "status")[1]["datasets"]
    assert (used["role"], used["owner"], used["provenance"], len(used["access"])) == (
        "challenge",
        "red team",
        "Incidents",
        2,
    )
    rules(project, "refresh: {failure: 30d}")
    assert ("failure", "INCONCLUSIVE") in [(rule.slice, rule.status) for rule in project.run().rules]
    project.write("cases.jsonl", [case | {"added": "03/04/2026"} for case in cases])
    with pytest.raises(InputError, match="year first"):
        project.run()


@pytest.mark.parametrize(("fresh_right", "verdict"), [(300, "PASS"), (150, "BLOCK")])
def test_a_gate_can_cap_the_gap_between_public_and_fresh_cases(project, fresh_right, verdict):
    cases = [case | {"kind": "public" if n < 300 else "fresh"} for n, case in enumerate(numbered(600))]
    outputs = [f"a{n}" if n < 300 + fresh_right else "no" for n in range(600)]
    gate = {"public": {"max_gap": {"limit": 0.05, "against": "fresh"}}}
    assert (
        project.suite(cases, outputs, slices={name: {"kind": name} for name in ("public", "fresh")}, gate=gate)
        .run()
        .verdict
        == verdict
    )
