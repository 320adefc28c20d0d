"""Rules on classes and fields, through sealing, signing and verifying."""

import json

from support.releases import CANARY, KEY, holdout_suite, seal, secret_cases, sign, statement, verify


def test_a_rule_on_a_field_is_signed_and_verified_with_none_of_a_replys_text(project):
    cases = [{"id": f"c{n}", "question": n, "expected": {"total": f"{CANARY}{n}"}} for n in range(40)]
    outputs = [json.dumps(case["expected"] | {f"{CANARY} key": 1}) for case in cases]
    gate = {"overall": {"checks": {"fields": {"fields": {"total": {"min_f1": 0.9}}}}}}
    assert project.suite(cases, outputs, checks=[{"fields": "{{ expected }}"}], gate=gate).run().verdict == "PASS"
    signed = sign(project)
    assert signed.returncode == 0, signed.stdout + signed.stderr
    assert verify(project).returncode == 0
    evidence = json.dumps(statement(project))
    assert "checks.fields.fields.total.min_f1" in evidence
    assert CANARY not in evidence


def test_sealed_cases_count_in_a_rule_on_a_class_and_name_no_other(project, api):
    cases = secret_cases(40, intent="refund") + secret_cases(1, start=40, intent=f"{CANARY} class")
    seal(project, cases)
    intents = {case["question"]: case["intent"] for case in cases}
    api.script = lambda request: intents[request.prompt]
    gate = {"holdout": {"checks": {"label": {"classes": {"refund": {"min_recall": 0.9}}}}}}
    report = holdout_suite(project, checks=[{"label": "{{ intent }}"}], gate=gate).run(**KEY)
    assert (report.verdict, report.rules[0].observed) == ("PASS", 1)
    assert sign(project).returncode == 0
    assert verify(project).returncode == 0
    stored = b"".join(file.read_bytes() for file in project.ledger.parent.glob("ledger.db*"))
    shown = [str(report), project.cli("runs", "show", report.run, "--json").stdout, json.dumps(statement(project))]
    assert CANARY not in "".join(shown) + stored.decode(errors="replace")
