"""JUnit XML for a CI system's test view. It is red exactly when the verdict is not PASS.

Each rule is a test. So is each case, but one that failed within what the gate allows shows as skipped.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from tallystick.documents.printing import one_line
from tallystick.evals.datasets.slices import DEV
from tallystick.evals.reports import measures
from tallystick.evals.storage.results import CaseResult, RunResult, Verdict

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def lines(report: RunResult, cases: Iterable[CaseResult]) -> Iterator[str]:
    return lines_of_several([(report, cases)])


def lines_of_several(runs: Iterable[tuple[RunResult, Iterable[CaseResult]]]) -> Iterator[str]:
    """Two test suites for each run. The counts come first, so each test is kept until the end, but only as text."""
    reports = []
    suites = []
    for report, cases in runs:
        reports.append(report)
        suites += _suites(report, cases)
    name = one_line(", ".join(report.suite for report in reports))
    seconds = max(report.seconds for report in reports)
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield _opening("testsuites", sum((suite.tags for suite in suites), Counter[str]()), name=name, time=str(seconds))
    for suite in suites:
        yield "  " + _opening("testsuite", suite.tags, name=suite.name)
        yield from suite.tests
        yield "  </testsuite>\n"
    yield "</testsuites>\n"


def _suites(report: RunResult, cases: Iterable[CaseResult]) -> list[_Suite]:
    gate = _Suite(f"{report.suite}.gate")
    graded = _Suite(f"{report.suite}.cases")
    if report.reply_ages:
        properties = ElementTree.Element("properties")
        for role, age in report.reply_ages.items():
            ElementTree.SubElement(properties, "property", name=f"reply_age_seconds.{role}", value=str(age))
        gate.add(properties)
    for rule in report.rules:
        problem = {"BLOCK": "failure", "INCONCLUSIVE": "error"}.get(rule.status)
        gate.add(_test(gate, f"{rule.slice}: {rule.rule}", problem, rule.status, rule.reason))
    for case in cases:
        graded.add(_case_test(graded, case, report.verdict))
    return [gate, graded]


class _Suite:
    def __init__(self, name: str) -> None:
        self.name, self.tests, self.tags = one_line(name), list[str](), Counter[str]()

    def add(self, test: ElementTree.Element) -> None:
        self.tags.update(each.tag for each in test.iter())
        ElementTree.indent(test, level=2)
        self.tests.append(f"    {ElementTree.tostring(test, encoding='unicode')}\n")


def _opening(tag: str, tags: Counter[str], **attributes: str) -> str:
    element = ElementTree.Element(tag, attributes | {name: str(tags[counted]) for name, counted in _COUNTS.items()})
    return ElementTree.tostring(element, encoding="unicode").removesuffix(" />") + ">\n"


def _case_test(suite: _Suite, case: CaseResult, verdict: Verdict) -> ElementTree.Element:
    trial = case.worst_trial
    problem = {"failed": "failure", "INFRA_ERROR": "error", "abstained": "error"}.get(trial.status)
    if problem and (verdict == "PASS" or DEV in case.slices):
        problem = "skipped"
    test = _test(suite, case.id, problem, trial.status, trial.reason, trial.reply.text if trial.reply else "")
    properties = ElementTree.Element("properties")
    for number, each in enumerate(case.trials, 1):
        which = f"try{number}." if len(case.trials) > 1 else ""
        for name, value in measures.cells(each):
            if value is not None:
                ElementTree.SubElement(properties, "property", name=one_line(which + name), value=str(value))
    if len(properties) > len(case.trials):  # One bare check would only repeat the test's own outcome.
        test.insert(0, properties)
    if trial.reply and trial.reply.latency is not None:
        test.set("time", f"{trial.reply.latency:.3f}")
    return test


def _test(suite: _Suite, name: str, problem: str | None, kind: str, reason: str, body: str = "") -> ElementTree.Element:
    test = ElementTree.Element("testcase", classname=suite.name, name=one_line(name))
    if problem:
        detail = ElementTree.SubElement(test, problem, type=kind, message=one_line(reason))
        detail.text = _NOT_XML.sub("\ufffd", body or reason)
    return test
