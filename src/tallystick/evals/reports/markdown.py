"""The summary for a pull request."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tallystick.documents.printing import one_line
from tallystick.evals.reports import measures, wording
from tallystick.evals.reports.pass_rates import pass_rate_of
from tallystick.evals.storage.results import RunResult

if TYPE_CHECKING:
    from tallystick.evals.run.contest import SideBySide

_MARKS = {"PASS": "✅", "BLOCK": "⛔", "INCONCLUSIVE": "❔"}


def render(report: RunResult) -> str:
    rules = [
        [f"{_MARKS[rule.status]} {rule.status}", _code(rule.slice), _rule_name(rule.rule), _escaped(rule.reason)]
        for rule in wording.rules_by_weight(report)
    ]
    header, rows = wording.slice_table(report)
    parts = [
        f"## {_MARKS[report.verdict]} {report.verdict}: {_code(wording.subject(report))}",
        _table(["Status", "Slice", "Rule", "Why"], rules),
        _table(header, [[_code(name), *map(_escaped, figures)] for name, *figures in rows]),
    ]
    for table in measures.tables(report):
        cells = [[*map(_code, row[:2]), *map(_escaped, row[2:])] for row in table.rows]
        titles = table.header
        if table.has_named_columns:
            titles = [*titles[:2], *map(_code, titles[2:])]
        parts += [f"### {table.title}", _table(titles, cells)]
    if report.worst:
        cases = [
            [
                _code(case.id),
                wording.case_heading(case),
                _code(trial.reason),
                _code(trial.reply.text if trial.reply else ""),
            ]
            for case in report.worst
            for trial in [case.worst_trial]
        ]
        parts += ["### Worst cases", _table(["Case", "Outcome", "Why", "Reply"], cases)]
    if notes := wording.notes(report):
        parts.append("\n".join(f"- {_escaped(note)}" for note in notes))
    return "\n\n".join([*parts, _escaped(wording.footer(report))]) + "\n"


def render_several(found: SideBySide) -> str:
    """The candidates side by side, and then each one's summary."""
    slices = list(next(iter(found.candidates.values())).slices)
    candidates = [
        [
            _code(name),
            f"{_MARKS[report.verdict]} {report.verdict}",
            *(wording.rate(pass_rate_of(report, each)) for each in slices),
        ]
        for name, report in found.candidates.items()
    ]
    matches = [
        [_code(each.first), _code(each.second), f"{each.won:,}", f"{each.lost:,}", f"{each.tied:,}"]
        for each in found.matches
    ]
    parts = [
        f"## {_MARKS[found.verdict]} {found.verdict}: {len(candidates)} candidates",
        _table(["Candidate", "Verdict", *map(_code, slices)], candidates),
    ]
    if means := measures.means_side_by_side(found.candidates.values()):
        rows = [[_code(score), *own] for score, *own in means]
        parts.append(_table(["Score", *map(_code, found.candidates)], rows))
    parts.append(_table(["Candidate", "Against", "Won", "Lost", "Tied"], matches))
    parts += [render(report).rstrip() for report in found.candidates.values()]
    return "\n\n".join(parts) + "\n"


def _rule_name(name: str) -> str:
    """That of a rule on one check holds the user's name for the check."""
    return _code(name) if "." in name else name


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~!@#$]", r"\\\g<0>", text).replace("://", ":\u200b//").replace("@", "@\u200b")


def _code(text: str) -> str:
    """A code span, in which nothing becomes a link, an image, a mention or HTML."""
    if not (text := one_line(text, 300)):
        return ""
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    # A bar ends a table cell even inside a span, and renderers disagree on a backslash before one.
    text = text.replace("|", "¦")
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
