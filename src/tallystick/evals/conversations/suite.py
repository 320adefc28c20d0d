"""Writes a first suite for imported cases."""

from __future__ import annotations

import json
from datetime import date
from typing import Any

import yaml

from tallystick.evals.conversations.sampling import CaseSample
from tallystick.evals.datasets.tables import as_text

_MODEL = "claude-sonnet-5-6"
_RUBRIC = "Is a correct and helpful next turn in the conversation."


def suite_for(sample: CaseSample, cases_file: str, provenance: str, today: date) -> str:
    """It asks whether a candidate calls the tools that the log shows, and has a judge read what it says."""
    candidate: dict[str, Any] = {"model": _MODEL, "messages": "{{ messages }}"}
    judge = {"rubric": _RUBRIC}
    checks: list[dict[str, Any]] = [{"name": "helpful", "judge": judge}]
    if all(row["reply"] is not None for row in sample.rows):
        if sample.tools:
            checks.insert(0, {"name": "same_tools", "tool_calls": "{{ tool_names }}"})
        else:
            judge["reference"] = "{{ reply }}"
    if sample.tools:
        candidate["tools"] = json.loads(as_text(list(sample.tools.values())))
    suite = {
        "datasets": [{"file": cases_file, "provenance": provenance, "date": today.isoformat()}],
        "checks": checks,
        "gate": {"overall": {"pass_rate": 0.8}},
        "candidate": candidate,
    }
    return yaml.safe_dump(suite, allow_unicode=True, sort_keys=False, width=120)
