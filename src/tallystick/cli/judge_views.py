"""Judges, for a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from tallystick.documents.layout import section, table_of
from tallystick.documents.printing import one_line, visible
from tallystick.evals.judges.calibration import Calibration
from tallystick.evals.judges.labels.outlook import Outlook
from tallystick.evals.judges.records import JudgeVersion
from tallystick.evals.reports.wording import rate

_FIGURES = {
    "agreement": "Agreement",
    "kappa": "Kappa",
    "false_pass_rate": "False passes",
    "false_fail_rate": "False fails",
    "human_disagreement": "People disagree",
    "abstention_rate": "No verdict",
    "position_consistency": "Position consistency",
    "preference_fairness": "Preference fairness",
    "repetition_stability": "Repetition stability",
}


def calibration(found: Calibration, version: str | None, problem: str | None) -> Iterator[RenderableType]:
    yield Text(f"{found.verdicts:,} verdicts on {found.items:,} items, of which people labelled {found.labelled:,}.")
    names = [name for name in _FIGURES if getattr(found, name) is not None]
    rows = [[_FIGURES[name], _number(name, getattr(found, name)), *_interval(found, name)] for name in names]
    yield section(table_of(["", "Figure", "95% interval", "Items"], rows))
    if found.slices:
        rows = [
            [title, f"{each.items:,}", *(_number(name, getattr(each, name)) for name in names)]
            for title, each in found.slices.items()
        ]
        yield section(table_of(["Slice", "Items", *(_FIGURES[name] for name in names)], rows))
    yield Text()
    if (orders := found.orders) and orders.correct_both is not None:
        yield Text(
            f"Of {orders.pairs:,} pairs it is right on {orders.correct_original:,} as first shown, "
            f"{orders.correct_swapped:,} swapped and {orders.correct_both:,} both ways."
        )
    if points := found.grades:
        yield Text(
            f"Of the points that people withheld, its grades gave {rate(points.false_pass_rate)} "
            f"(at most {rate(points.false_pass_bound)} in any band of grades). "
            "Of those that people gave, it withheld "
            f"{rate(points.false_fail_rate)} (at most {rate(points.false_fail_bound)})."
        )
    yield from (Text(f"Flag: {flag}.", "yellow") for flag in found.flags)
    if problem:
        yield Text(f"Not stored: {one_line(problem)}", "yellow")
    elif version and found.false_pass_rate is None:
        yield Text(f"Stored for {version}, but it can pass no rule: add replies that people failed.", "yellow")
    elif version:
        yield Text(f"Stored for {version}. It passes at most {rate(found.false_pass_bound)} of bad replies.")
    elif found.labelled and found.false_pass_rate is None and found.false_fail_rate is None and not found.orders:
        yield Text("For false passes and fails, name the label that is a pass with --pass.", "dim")


def versions(found: list[JudgeVersion]) -> Iterator[RenderableType]:
    """A row for each calibration that some suite goes by."""

    def rows(version: JudgeVersion) -> Iterator[list[str]]:
        start = [version.version, version.name, ", ".join(version.models), "pairwise" if version.pairwise else "rubric"]
        if not version.calibrations:
            yield [*start, "uncalibrated", "-", "-", "-", "-"]
        for each in version.in_use():
            when = f"for {each.suite or 'any suite'}, {each.at[:10]} by {each.by}, {each.source}"
            if earlier := len(version.made_for(each.suite)) - 1:
                when += f" ({earlier} earlier)"
            figures = each.figures
            measured = [rate(figures.agreement), _number("kappa", figures.kappa), rate(figures.false_pass_bound)]
            yield [*start, when, f"{figures.labelled:,}", *measured]

    header = ["Version", "Name", "Models", "Kind", "Calibrated", "Labels", "Agreement", "Kappa", "False passes ≤"]
    listed = [row for version in found for row in rows(version)]
    yield table_of(header, listed, left=5) if found else Text("No judge has run here.")


def outlook(found: Outlook | None) -> Iterator[RenderableType]:
    if found is None:
        return
    if found.is_whole:
        yield Text("What the rules that rest on a judge will likely show:")
    else:
        yield Text("Once this sample is labelled, if you agree with the judge as often as so far:")
    for where, prospect in (("On these replies", found.here), ("In CI, on new replies", found.in_ci)):
        advice = ""
        if prospect.sample:
            advice = f" About {prospect.more:,} more labels would settle it: --sample {prospect.sample}."
        elif prospect.verdict == "INCONCLUSIVE":
            advice = " More labels are unlikely to settle it."
        yield Text(f"  {where}: {prospect.verdict}.{advice}")
    if found.in_ci.verdict == "INCONCLUSIVE" and not found.in_ci.sample:
        yield Text(
            f"  CI knows the judge by the bad replies among the labels, and this sample has {found.bad_replies:,}. "
            "Add cases, or measure it on more bad replies with `tallystick judge calibrate FILE --suite SUITE`."
        )


def question(row: dict[str, Any], number: int, total: int) -> Iterator[RenderableType]:
    yield Text(f"\n{number:,} of {total:,}", "bold reverse")
    for name, text in row.items():
        if name not in ("key", "label"):
            yield Text(name.replace("_", " ").title(), "bold")
            yield Padding(Text("\n".join(map(visible, text.split("\n")))), (0, 0, 0, 2), expand=False)


def _number(name: str, value: float | None) -> str:
    return f"{value:.3f}" if name in ("kappa", "preference_fairness") and value is not None else rate(value)


def _interval(found: Calibration, name: str) -> list[str]:
    if (limits := found.intervals.get(name)) is None:
        return ["", ""]
    return [f"{_number(name, limits.lower)} to {_number(name, limits.upper)}", f"{limits.items:,}"]
