"""One type for each kind of candidate, with only the keys that the kind can have.

Users write every kind as the one `Candidate`. `definition_of` checks that and narrows it, so that the code for a kind
never meets another kind's keys. A new kind needs its key in `Candidate`, a type here, and a case in `source_for`.
"""

from __future__ import annotations

from tallystick.documents.settings import FileName, Place, Settings
from tallystick.evals.suite.candidate import Candidate, Live, ModelSettings, Prompted
from tallystick.evals.suite.http import Http
from tallystick.evals.suite.values import Function, given


class ModelCandidate(ModelSettings, frozen=True, kw_only=True):
    model: str


class PythonCandidate(Live, frozen=True, kw_only=True):
    python: Function
    ledger: str | None = None


class HttpCandidate(Live, frozen=True, kw_only=True):
    http: Http


class RecordedCandidate(Prompted, frozen=True, kw_only=True):
    recorded: FileName
    columns: dict[str, str] | None = None
    encoding: str | None = None
    sheet: str | None = None


class RunBaseline(Settings, frozen=True, kw_only=True):
    run: str


class ReleaseBaseline(Settings, frozen=True, kw_only=True):
    release: str


LiveCandidate = ModelCandidate | PythonCandidate | HttpCandidate
Definition = LiveCandidate | RecordedCandidate | RunBaseline | ReleaseBaseline

KINDS: dict[str, type[Definition]] = {
    "model": ModelCandidate,
    "python": PythonCandidate,
    "http": HttpCandidate,
    "recorded": RecordedCandidate,
    "run": RunBaseline,
    "release": ReleaseBaseline,
}
"""By the key that chooses each."""

_ABOUT_CODE = ("sources", "unbound", "build")
"""A model has none of the user's code, unless it is an agent."""


def definition_of(candidate: Candidate, place: Place) -> Definition:
    """Raises `InputError` unless the candidate is of exactly one kind, and has only that kind's keys."""
    keys = given(candidate)
    kinds = [kind for kind in KINDS if kind in keys]
    if len(kinds) != 1:
        raise place.error(
            "give exactly one of `model`, `python`, `http` and `recorded` (or, for a baseline, `run` or `release`)."
        )
    [kind] = kinds
    allowed = set(KINDS[kind].__struct_fields__)
    if kind == "model" and candidate.agent is None:
        allowed.difference_update(_ABOUT_CODE)
    for key in keys:
        if key not in allowed:
            raise place[key].error(f"this has no effect with `{kind}`. Remove it.")
    return KINDS[kind](**keys)
