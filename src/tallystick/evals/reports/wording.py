"""The words and figures that the terminal and Markdown summaries share."""

from __future__ import annotations

from collections.abc import Iterator

from tallystick.documents.printing import one_line
from tallystick.evals.gate.rules import percent
from tallystick.evals.reports.pass_rates import has_pass_rate
from tallystick.evals.storage.ages import in_words
from tallystick.evals.storage.results import CaseResult, RuleResult, RunResult, SliceResult, status_of
from tallystick.locales.reasons import note


def rate(share: float | None) -> str:
    return "-" if share is None else percent(share)


def rules_by_weight(report: RunResult) -> list[RuleResult]:
    return sorted(report.rules, key=lambda rule: ("BLOCK", "INCONCLUSIVE", "PASS").index(rule.status))


def subject(report: RunResult) -> str:
    against = f" against {report.baseline.label}" if report.baseline else ""
    waived = f" (WAIVED: {'; '.join(report.waivers)})" if report.waivers else ""
    return one_line(f"{report.suite}: {report.candidate.label}{against}{waived}")


def slice_table(report: RunResult) -> tuple[list[str], list[list[str]]]:
    """The header and rows, without the columns that say nothing for this run."""
    rows = [{"Slice": one_line(name), **_cells(result, report.repeats)} for name, result in report.slices.items()]
    always = ("Slice", "Cases", "Passed", "Rate", "Lower 95%")
    header = [key for key in rows[0] if key in always or any(row[key] not in ("-", "0") for row in rows)]
    if not has_pass_rate(report):
        of_passes = ("Passed", "Rate", "Lower 95%", "Judge said", "Baseline", "Won/lost", "pass^")
        header = [key for key in header if not key.startswith(of_passes)]
    return header, [[row[key] for key in header] for row in rows]


def _cells(result: SliceResult, repeats: int) -> dict[str, str]:
    paired = result.baseline
    k = min(repeats, 16)
    return {
        "Cases": f"{result.cases:,}",
        "Skipped": f"{result.skipped:,}",
        "Suppressed": f"{result.suppressed:,}",
        "Passed": f"{result.passed:,}/{result.scored_trials:,}",
        "Measured": f"{result.measured:,}",
        "Rate": rate(result.pass_rate),
        "Lower 95%": rate(result.lower),
        "Judge said": rate(result.judge_pass_rate),
        "Unscored": f"{result.infra_errors + result.abstained:,}",
        "Wins": rate(result.win_rate),
        "Baseline": rate(paired.pass_rate if paired else None),
        "Won/lost": f"{paired.won:,}/{paired.lost:,}" if paired else "-",
        f"pass^{k}": rate(result.pass_hat_k.get(str(k)) if k > 1 else None),
        "Flaky": f"{result.flaky:,}",
        "Refusals": f"{result.refusals:,}",
        "Cut off": f"{result.truncated:,}",
    }


def case_heading(case: CaseResult) -> str:
    trial = case.worst_trial
    if trial.status not in ("failed", "INFRA_ERROR"):
        return trial.status
    if trial.error_kind:
        return f"INFRA_ERROR ({trial.error_kind})"
    failed = sum(each.status == "failed" for each in case.trials)
    often = f" {failed} of {len(case.trials)} tries" if len(case.trials) > 1 else ""
    return f"failed{often}" + (", baseline passed" if case.baseline and status_of(case.baseline) == "passed" else "")


def notes(report: RunResult) -> list[str]:
    found = list(report.notes)
    if report.errors:
        found.insert(0, "Unscored trials: " + ", ".join(f"{n:,} {kind}" for kind, n in report.errors.items()) + ".")
    found += batch_notes(report)
    if attempts := report.earlier_attempts:
        shown = ", ".join(f"{run.run} {run.verdict or 'unfinished'}" for run in attempts[:3])
        missed = sum(run.verdict != "PASS" for run in attempts[3:])
        more = f", and {len(attempts) - 3} more, of which {missed} did not pass" if len(attempts) > 3 else ""
        found.append(f"Earlier runs of this candidate: {shown}{more}.")
    return list(map(one_line, found))


def reply_ages(report: RunResult) -> str:
    """Blank where every reply was got just now."""
    if not report.calls.reused and max(report.reply_ages.values(), default=0) < 3600:
        return ""
    return ", ".join(f"{role} {in_words(age)}" for role, age in report.reply_ages.items())


def footer(report: RunResult) -> str:
    calls, usage = report.calls, report.usage
    parts = [f"Run {report.run}"]
    if calls.made or calls.reused:
        made, reused = "call" if calls.made == 1 else "calls", "reply" if calls.reused == 1 else "replies"
        parts.append(f"{calls.made:,} {made} made, {calls.reused:,} {reused} reused")
    if ages := reply_ages(report):
        parts.append(f"oldest replies: {ages}")
    if tokens := usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens:
        parts.append(f"{tokens:,} tokens in, {usage.output_tokens:,} out")
    if tokens or usage.cost_usd:
        parts.append("cost unknown" if usage.cost_usd is None else f"${usage.cost_usd:,.4f}")
    if usage.batch_discount_usd:
        parts.append(f"${usage.batch_discount_usd:,.4f} saved by batches")
    if (judge := usage.by_role.get("judge")) and judge.cost_usd is not None:
        parts.append(f"${judge.cost_usd:,.4f} of it for judges")
    if (latency := report.slices["overall"].latency) and latency.p95 >= 0.005:
        parts.append(f"p95 latency {latency.p95:.2f} s")
    return " · ".join(parts)


def batch_notes(report: RunResult) -> Iterator[str]:
    for batch in report.batches:
        state = ", ".join(f"{number:,} {ending}" for ending, number in batch.results.items()) or batch.status
        if batch.status != "ended":
            state += f"; it expires at {batch.expires_at}, and its results vanish on {batch.results_until[:10]}"
        code = "note_batch_to_judge" if batch.role == "judge" else "note_batch"
        yield note(code, batch=batch.id, calls=batch.requests, state=state)
