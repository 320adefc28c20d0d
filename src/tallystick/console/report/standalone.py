"""The report as one file, which loads nothing and whose own policy lets no script run."""

from __future__ import annotations

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from minijinja import Markup

from tallystick.console.pages import Pages
from tallystick.console.report import TEMPLATES, view
from tallystick.evals.storage.catalogue import is_withheld
from tallystick.evals.storage.results import RunResult

MAX_CASES = 200


def render(report: RunResult, language: str) -> str:
    style = files("tallystick.evals.reports").joinpath("page.css").read_text(encoding="utf-8")
    rest = (case for case in report.cases if not case.is_clear and case not in report.worst)
    cases = [case for case in (*report.worst, *rest) if not is_withheld(case)]
    values = view.summary(report) | {
        "style": Markup(style),
        "style_digest": Markup(b64encode(sha256(style.encode()).digest()).decode()),
        "cases": cases[:MAX_CASES],
        "left_out": len(cases[MAX_CASES:]),
    }
    return Pages([TEMPLATES]).render("report/standalone.html", language, values)
