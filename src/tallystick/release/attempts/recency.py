"""Says whether a run still speaks for what would ship, and whether another attempt was of the same thing.

A candidate's digest is known before its run. What its code read, and what answered behind a host that it called, is
known only afterwards. So two runs with one digest can have tested different things.
"""

from __future__ import annotations

from collections.abc import Sequence

from tallystick.evals.candidates.artifact import Artifact
from tallystick.evals.candidates.code.observed import ABSENT, CHANGED
from tallystick.evals.gate.evidence import without_dev
from tallystick.evals.storage.ages import DAY, Moment, in_words
from tallystick.evals.storage.results import CaseResult, RunResult
from tallystick.ledger import Ledger
from tallystick.stats import signs

SIGNED_WITHIN = 10 * DAY
"""Longer than replies are reused by default, so that a run which has just passed can be signed after a weekend."""
SIGNED_WITHIN_UNKNOWN_BUILD = DAY
BY_CHANCE = 1e-5
"""How unlikely a difference between two runs must be before it is put down to a new build."""


def why_outdated(ledger: Ledger, report: RunResult, artifact: Artifact) -> str:
    """Blank if the run may be signed."""
    if artifact.was_preloaded:
        return (
            "The program that ran it had already imported the candidate's code, so what that code read is not known. "
            "Run it with `tallystick run`."
        )
    if report.calls.reused and not report.reply_ages:
        return "It reused replies whose age it did not record. Run again."
    finished = Moment.of(next(ledger.events(f"run/{report.run}", kind="run_finished")))
    clock = ledger.store.clock
    for role, age in (report.reply_ages or _made_then(report)).items():
        if role == "baseline" and report.baseline and report.baseline.kind in ("run", "release"):
            continue  # The suite asks for that very run.
        limit = SIGNED_WITHIN
        if role == "candidate" and has_unknown_build(artifact):
            limit = SIGNED_WITHIN_UNKNOWN_BUILD
        if finished.is_older_than(limit - age, clock):
            return f"Replies of its {role} are over {in_words(limit)} old, or may be. Run it with --fresh."
    return ""


def has_unknown_build(artifact: Artifact) -> bool:
    return bool(artifact.outside) and artifact.build is None


def is_reusable(report: RunResult, artifact: Artifact) -> bool:
    """Whether the candidate's replies may serve another run after a PASS. Those of the user's code only resume one."""
    return report.candidate.kind not in ("python", "agent") and not has_unknown_build(artifact)


def inputs_of(artifact: Artifact) -> dict[str, str]:
    found = artifact.files | artifact.secrets | dict.fromkeys(artifact.absent, ABSENT)
    return {name: content for name, content in found.items() if content != CHANGED}


def read_otherwise(tested: Artifact, other: Artifact) -> str:
    """Why an attempt was of other files, or blank. Reading more or fewer of the same files makes no difference."""
    own = inputs_of(tested)
    theirs = inputs_of(other)
    differing = sorted(name for name in own.keys() & theirs.keys() if own[name] != theirs[name])
    return f"It read another {differing[0]}." if differing else ""


def fixed_since(artifact: Artifact, cases: Sequence[CaseResult], earlier: Sequence[CaseResult]) -> str:
    """Why an earlier attempt must have been of another build, or blank. It is a sign test on the cases of both.

    Ask only where the build is unknown.
    """
    now = _outcomes(cases)
    then = _outcomes(earlier)
    changed = [now[case] for case in now.keys() & then.keys() if now[case] != then[case]]
    return _beyond_chance(artifact, won=changed.count(True), lost=changed.count(False))


def fixed_since_line(artifact: Artifact, cases: Sequence[CaseResult], failed: int) -> str:
    """The same for an attempt on these very cases of which only the number that `failed` is known.

    Each case that does not pass now is taken as lost, and as one that failed then too. Copies win only once.
    """
    if not has_unknown_build(artifact):
        return ""
    gating = without_dev(cases)
    copies = len(gating) - len({case.copy_of or case.digest for case in gating})
    lost = sum(not case.is_clear for case in gating)
    return _beyond_chance(artifact, won=failed - lost - copies, lost=lost)


def _beyond_chance(artifact: Artifact, *, won: int, lost: int) -> str:
    if not signs.is_beyond_chance(won, lost, BY_CHANCE):
        return ""
    return f"It was of another build of {artifact.outside[0]}: {won:,} cases have been won since, and {lost:,} lost."


def _outcomes(cases: Sequence[CaseResult]) -> dict[str, bool]:
    return {
        case.copy_of or case.digest: case.status == "passed"
        for case in without_dev(cases)
        if case.status in ("passed", "failed")
    }


def _made_then(report: RunResult) -> dict[str, int]:
    """For a run from before ages were recorded."""
    return {"candidate": 0} if report.calls.made else {}
