"""JUnit XML for a CI system's test view. It is red exactly when the verdict is not PASS.

Each rule is a test. So is each case, but one that failed within what the gate allows shows as skipped.
"""

from __future__ import annotations

import re
from xml.etree import ElementTree

from tallystick.documents.printing import one_line
from tallystick.evals.results import Report
from tallystick.evals.slices import DEV

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    root = ElementTree.Element("testsuites", name=one_line(report.suite), time=str(report.seconds))
    gate = _suite(root, f"{report.suite}.gate")
    for rule in report.rules:
        problem = {"BLOCK": "failure", "INCONCLUSIVE": "error"}.get(rule.status)
        _test(gate, f"{rule.slice}: {rule.rule}", problem, rule.status, rule.reason)
    cases = _suite(root, f"{report.suite}.cases")
    for case in report.cases:
        trial = case.worst_trial
        problem = {"failed": "failure", "INFRA_ERROR": "error", "abstained": "error"}.get(trial.status)
        if problem and (report.verdict == "PASS" or DEV in case.slices):
            problem = "skipped"
        test = _test(cases, case.id, problem, trial.status, trial.reason, trial.reply.text if trial.reply else "")
        if trial.reply and trial.reply.latency is not None:
            test.set("time", f"{trial.reply.latency:.3f}")
    for element in (root, gate, cases):
        element.set("tests", str(len(element.findall(".//testcase"))))
        for name, tag in _COUNTS.items():
            element.set(name, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _suite(root: ElementTree.Element, name: str) -> ElementTree.Element:
    return ElementTree.SubElement(root, "testsuite", name=one_line(name))


def _test(
    suite: ElementTree.Element, name: str, problem: str | None, kind: str, reason: str, body: str = ""
) -> ElementTree.Element:
    test = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=one_line(name))
    if problem:
        detail = ElementTree.SubElement(test, problem, type=kind, message=one_line(reason))
        detail.text = _NOT_XML.sub("\ufffd", body or reason)
    return test
