"""A run's page and its file tell one story, which begins with what blocks and ends with what became of the run."""

import re
from html import unescape

import pytest

import tallystick.api
from tallystick.console.report import standalone
from tallystick.console.report.plots import ScoreScale, plots_of
from tallystick.console.runs.trust import trust_in
from tallystick.evals.judges import records
from tallystick.evals.judges.calibration import Calibration
from tallystick.release import entries
from tallystick.release.journal import Journal
from tallystick.testing import call, in_turn

from support import commands
from support.agents import TILL, pay, till
from support.judges import JUDGE, by_its_words, compared, judged, prefers_good
from support.project import MODEL, numbered
from support.releases import sign


def words(page):
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", page.partition("<main")[2])).split())


def test_a_run_blocked_by_a_fault_leads_with_the_fault_and_accounts_for_every_case(project, api, console):
    api.script = in_turn(call("balance"), pay(700), "Over.")
    report = till(
        project,
        cases=[{"id": "c0", "request": "Pay 700.", "cents": 700}],
        trial={"approvals": "approve"},
        faults=["lying_tool", "double_dispatch"],
        code=TILL.replace(", readback=look", ""),
        checks=[{"called": "pay"}],
    ).run()
    marks = {each.slice: each.status for each in plots_of(report)[0].intervals}
    assert marks == {"overall": "PASS", "lying_tool": "BLOCK", "double_dispatch": "PASS"}
    page = words(console.client("viewer").get(f"/runs/{report.run}").text)
    assert "under each fault lying_tool 1 of 1 double_dispatch 0 of 1 With no fault" in page
    assert "The run took 3 cases, and the slice overall counts 1." in page
    assert "under each fault lying_tool 1 of 1" in words(standalone.render(report, "en"))


def test_a_pairwise_run_is_told_by_its_wins_and_has_no_pass_rate(project, api, console):
    api.script = prefers_good
    report = compared(project, ["good 0", "poor 1", "good 2"], ["old", "good", "good"]).run()
    project.run()
    client = console.client("viewer")
    for page in (client.get(f"/runs/{report.run}").text, standalone.render(report, "en")):
        assert "Win rate 33.3% The judge said: 1 won, 1 lost, 1 neither" in words(page)
        assert not re.search("0 won|Pass rate|100.0%|0/0", words(page))
    assert "100.0%" not in words(client.get("/runs").text)
    for command in (["list"], ["show"], ["diff", report.run]):
        assert not re.search("100.0%|3/3", commands.run("runs", *command)), command
    marks = re.findall(r'class="mark [^>]+>([^<]+)<', client.get(f"/runs/{report.run}/cases").text)
    assert marks == ["▲", "▽", "▽"]
    link = re.search(r'href="([^"]+)">See the cases', client.get(f"/runs/{report.run}").text)[1]
    assert re.findall(r">(c\d)</a>", client.get(unescape(link)).text) == ["c1", "c2"]
    case = words(client.get(f"/runs/{report.run}/cases/c1").text)
    assert ("Did not win" in case, "Passed" in case) == (True, False)
    project.cli("runs", "export", report.run, "--out", "report.html")
    assert re.findall(r"<h3>(c\d)</h3>", (project.folder / "report.html").read_text()) == ["c1", "c2"]


def test_the_file_has_every_case_that_blocks_before_any_other(project):
    """All 260 fail. The last 25 are critical, and the 76 before them are regressions."""
    cases = [case | {"kind": "critical" if n >= 235 else "other"} for n, case in enumerate(numbered(260))]
    project.write("old.jsonl", [{"id": f"c{n}", "output": f"a{n}" if 159 <= n < 235 else "no"} for n in range(260)])
    gate = {"overall": {"pass_rate": 0.5, "max_regressions": 0}, "critical": {"max_failures": 0}}
    keys = {"baseline": {"recorded": "old.jsonl"}, "slices": {"critical": {"kind": "critical"}}, "gate": gate}
    page = standalone.render(project.suite(cases, ["wrong"] * 260, **keys).run(), "en")
    shown = [int(each) for each in re.findall(r"<h3>c(\d+)</h3>", page)]
    assert (sorted(shown[:25]), sorted(shown[25:101])) == (list(range(235, 260)), list(range(159, 235)))
    assert words(page).count("critical · Failed cases") == 1 + 25
    assert "60 more are left out. The CSV export has every case. Of those, 60 count against" in words(page)


def test_the_run_behind_a_release_says_what_became_of_it(project, console):
    run = project.suite(numbered(2), ["a0", "wrong"]).run().run
    recheck = project.run(limit=1, fresh=True).run
    client = console.client("viewer")
    journal = Journal(project.folder, None)
    common = {"by": "owner", "candidate": "sha256:0", "expires": "2999-01-01T00:00:00+00:00"}
    waiver = {"slice": "overall", "rule": "max_failures", "threshold": 0, "reason": "A known gap"}
    journal.add(entries.Waived(**common, **waiver, run="earlier"))
    assert "WAIVED" not in client.get(f"/runs/{run}").text
    journal.add(entries.Released(**common, run=run, release="f00d", suite="s", verdict="WAIVED", file="f", datasets=[]))
    assert re.search("as a release: f00d Current WAIVED .* A known gap", words(client.get(f"/runs/{run}").text))
    journal.add(entries.Suspended(by="cron", release="f00d", reason="It dropped", run=recheck))
    assert re.search("f00d Suspended WAIVED .* cron: It dropped", words(client.get(f"/runs/{run}").text))
    assert f'href="/runs/{recheck}"' in client.get("/releases").text
    journal.add(entries.Withdrawn(by="owner", release="f00d", reason="Too slow"))
    page = client.get(f"/runs/{run}").text
    assert re.search("f00d Withdrawn WAIVED .* owner: Too slow", words(page))
    for each in (page, client.get("/releases").text):
        assert "until <time>2999-01-01 00:00:00 UTC</time>." in each
        assert "UTC" not in re.sub(r"<(time|title)\b.*?</\1>", "", each)  # The script would not find it there.
    address, anchor = re.search(r'href="(/releases\?[^"#]+)#([^"]+)"', unescape(page)).groups()
    assert f'id="{anchor}"' in client.get(address).text


def test_a_recheck_is_shown_as_one_with_its_own_verdict_and_in_japanese_too(project, api, console):
    project.suite(numbered(60), candidate=MODEL, gate={"overall": {"pass_rate": 0.8}}).run()
    sign(project)
    held = tallystick.api.recheck(None, None, "cron", {})
    api.script = lambda _: "no"
    dropped = tallystick.api.recheck(None, None, "cron", {})
    client, japanese = console.client("viewer"), console.client("viewer", language="ja")
    assert re.search("Suspended Recheck.* Holds Recheck.* PASS", words(client.get("/runs").text))
    assert re.search("recheck: SUSPENDED.*recheck: HOLDS", commands.run("runs", "list"), re.DOTALL)
    page = words(client.get(f"/runs/{held.run}").text)
    assert re.search(f"Holds .* A recheck of a release.* rechecked a release: {held.release[:12]}", page)
    for path in (f"/runs/{dropped.run}", "/releases"):
        assert "100.0% から 0.0% に変化しました" in words(japanese.get(path).text)


def test_a_runs_notes_are_japanese_on_a_japanese_page_and_in_the_file(project, console):
    cases = [*numbered(2), numbered(1)[0] | {"id": "copy"}]
    outputs = [{"id": name, "output": "a0"} for name in ("c0", "c1", "copy", "<b>stray")]
    report = project.suite(cases, outputs, gate={"overall": {"pass_rate": 0.9}}).run()
    assert len(report.notes) == 3
    for page in (
        console.client("viewer", language="ja").get(f"/runs/{report.run}").text,
        standalone.render(report, "ja"),
    ):
        assert not any(note[-20:] in words(page) for note in report.notes)
        assert ("'<b>stray' など" in words(page), "<b>" in page) == (True, False)


@pytest.mark.parametrize(
    ("check", "output", "told"),
    [
        ({"number": 4}, "5", "応答は 5 で、期待値は 4 です"),
        ({"number": 4, "tolerance": 0.5}, "5", "期待値は 4 ± 0.5 です"),
        ({"number": 4}, "a; b", '応答 "a; b" に数値がありません'),
        ({"equals": "x"}, "y, not z", '応答は "y, not z" で、期待値は "x" です'),
        ({"equals": "x"}, 'y", not "z', '応答は “y", not "z” で、期待値は "x" です'),
        ({"equals": "x"}, 'y"”, not “z', 'the reply is “y"”, not “z”, not "x"'),
        ({"contains": ["返品", "七日"]}, "はい", '応答に "返品", "七日" がありません'),
        ({"not": {"contains": "secret"}}, "a secret", '応答に "secret" があります'),
        ({"choice": "b"}, "Hmm", "選択肢として読み取れません"),
        ({"regex": "^a$"}, "b", "/^a$/ に一致しません"),
        ({"json": {"a": 1, "b": 2}}, '{"a": 3, "c": 1}', "/a は 3 で、期待値は 1 です"),
        ({"length": {"min": 2, "max": 3}}, "x", "許容範囲は 2〜3 文字です"),
        ({"similarity": "abc"}, "xyz", "しきい値は"),
        ({"refusal": True}, "Yes.", "拒否ではありません"),
    ],
)
def test_a_checks_finding_is_japanese_on_a_japanese_page_unless_it_could_be_misread(project, check, output, told):
    report = project.suite(numbered(1), [output], checks=[check, {"name": "other", "contains": "zz"}]).run()
    page = words(standalone.render(report, "ja"))
    assert (told in page, 'other: 応答に "zz" がありません' in page, page.count("the reply")) == (
        True,
        True,
        told.count("the reply"),
    )


def test_a_judges_finding_is_japanese_around_its_own_words(project, api):
    api.script = by_its_words
    page = words(standalone.render(judged(project, ["poor", "odd"]).run(), "ja"))
    assert all(f"{each}（criterion 1: So it is.）" in page for each in ("満たしていません", "得られませんでした"))


def test_a_broken_history_is_said_and_hides_no_run(project, console):
    run = project.suite(numbered(1), ["a0"]).run().run
    project.write("tallystick.history", "<<<<<<< HEAD\n")
    assert "The history cannot be read" in words(console.client("viewer").get(f"/runs/{run}").text)


def test_a_partial_run_is_marked_and_is_in_no_trend(project, console):
    whole = [project.suite(numbered(3), ["a0", "a1", last]).run().run for last in ("no", "a2")]
    partial = project.run(limit=1).run
    project.run(limit=1, fresh=True)
    client = console.client("viewer")
    runs = client.get("/runs").text
    assert re.findall(r'href="/runs/(\w+)" class', runs) == whole
    assert (runs.count(">Partial run<"), runs.count(">Recheck<")) == (2, 0)
    page = words(client.get(f"/runs/{partial}").text)
    assert ("A partial run, on chosen cases." in page, "across runs" in page) == (True, False)


def test_candidates_that_a_fault_struck_in_different_cases_share_no_row(project, api, console):
    api.script = lambda request: in_turn(pay(100), "Paid.")(request) if "busy" in request.prompt else "I would not."
    candidates = {name: {"prompt": name + " {{ request }}"} for name in ("busy", "idle")}
    till(project, trial={"approvals": "approve"}, faults=["lost_response"], candidates=candidates)
    project.cli("run")
    client = console.client("viewer")
    runs = re.findall(r'<th scope="row"><a href="([^"]+)"', client.get("/runs").text)
    assert [re.search(r"Cases: (\d)", words(client.get(f"{run}/cases").text))[1] for run in runs] == ["1", "2"]


def test_a_judge_is_named_by_its_rubric_and_one_that_is_often_wrong_is_not_green(project, api, console):
    api.script = by_its_words
    run = judged(project, ["good 0", "good 1", "good 2", "poor 3"], name="support").run().run
    client = console.client("approver")
    client.submit(f"/runs/{run}/sample", size=4)
    for _ in range(4):
        key = re.search(r'name="key" value="(\w+)"', client.get(f"/runs/{run}/label").text)[1]
        client.submit(f"/runs/{run}/label", key=key, answer="fail")
    page = client.get("/judges").text
    own = rf"{JUDGE['judge']['rubric']} Often wrong suite.yaml .* run of: support Agreement 25.0%"
    assert re.search(own, words(page))
    assert "badge good" not in page

    (version,) = records.versions(console.registry.ledger)
    later = records.Measured(records.now(), "ann", "run", Calibration(9, 9, 9, agreement=1.0), suite="other.yaml")
    records.add_calibration(console.registry.ledger, version.version, later)
    assert re.search(rf"other.yaml .* Agreement 100.0% .* {own}", words(client.get("/judges").text))


@pytest.mark.parametrize(
    ("figures", "trust"),
    [
        ({"agreement": 0.25, "false_fail_rate": 0.75}, "often_wrong"),
        ({"agreement": 0.95, "false_pass_rate": 1.0}, "often_wrong"),
        ({"agreement": 1.0}, "no_bad_replies"),
        ({"false_pass_rate": 0.2, "false_pass_bound": 0.3}, "lenient"),
        ({"false_pass_rate": 0.0, "false_pass_bound": 0.3}, "few_labels"),
        ({"false_pass_rate": 0.0, "false_pass_bound": 0.09, "flags": ["position bias"]}, "biased"),
        ({"false_pass_rate": 0.0, "false_pass_bound": 0.09}, "sound"),
    ],
)
def test_a_judge_is_sound_only_where_its_labels_show_it(figures, trust):
    assert trust_in(Calibration(50, 50, 50, **figures)) == trust


def test_a_rule_on_a_score_is_plotted_in_the_scores_own_units(project):
    project.write("graders.py", "def grade(output, case):\n    return float(output)\n")
    checks = [{"name": "s", "python": "graders.py:grade", "range": [0, 500]}]
    gate = {"overall": {"scores": {"s": {"max_mean": 100}}}}
    report = project.suite(numbered(3), ["50", "200", "350"], checks=checks, gate=gate).run()
    [plot] = plots_of(report)
    [mean] = plot.intervals
    assert (plot.is_floor, mean.status, mean.threshold.text, mean.observed.text) == (False, "BLOCK", "100", "200")
    assert 0 <= mean.threshold.at < mean.observed.at < mean.bound.at <= 100
    assert re.findall(r"<h3>(c\d)</h3>", standalone.render(report, "en")) == ["c2", "c1"]


@pytest.mark.parametrize("values", [[0], [0.0004, 0.0007], [-3, 40], [1000.1, 1000.2], [5, 5, None], [0, 1e9], [1, 5]])
def test_a_scale_of_scores_holds_its_values(values):
    scale = ScoreScale(values)
    assert 2 <= len({tick.text for tick in scale.ticks()}) == len(scale.ticks()) <= 6
    assert all(0 <= scale.at(each) <= 100 for each in values if each is not None)


def test_the_confusion_matrix_is_shaded_by_each_rows_shares(project):
    cases = [case | {"answer": answer} for case, answer in zip(numbered(5), "aaaab", strict=True)]
    report = project.suite(cases, list("aaabb"), checks=[{"label": "{{ answer }}"}]).run()
    matrix = standalone.render(report, "en").partition('class="matrix"')[2].partition("</table>")[0]
    cells = re.findall(r'<td class="num ([^"]+)">(\d)', matrix)
    assert cells == [("good heat-3", "3"), ("bad heat-1", "1"), ("plain", "0"), ("good heat-4", "1")]


def test_a_release_whose_candidate_was_rolled_back_in_another_suite_is_shown_withdrawn(project, console):
    run = project.suite(numbered(1), ["a0"]).run().run
    journal = Journal(project.folder, None)
    common = {"by": "owner", "verdict": "PASS", "file": "f", "datasets": []}
    journal.add(entries.Released(**common, candidate="sha256:0", run="older", release="0dd0", suite="s"))
    journal.add(entries.Released(**common, candidate="sha256:1", run=run, release="f00d", suite="s"))
    journal.add(entries.Released(**common, candidate="sha256:1", run="later", release="beef", suite="renamed"))
    journal.add(entries.Withdrawn(by="owner", release="beef", reason="Too slow"))
    client = console.client("viewer")
    assert re.search("f00d owner: Too slow Withdrawn .* 0dd0 Superseded", words(client.get("/releases").text))
    assert re.search("f00d Withdrawn .* owner: Too slow", words(client.get(f"/runs/{run}").text))
