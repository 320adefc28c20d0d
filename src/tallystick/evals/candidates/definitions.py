"""One type for each kind of candidate, with only the keys that the kind can have.

Users write every kind as the one `Candidate`. `definition_of` checks that and narrows it, so that the code for a kind
never meets another kind's keys. A new kind needs its key in `Candidate`, a type here, and a case in `source_for`.
"""

from __future__ import annotations

from typing import Any

from tallystick.documents.settings import Duration, FileName, Place, Settings
from tallystick.evals.suite.candidate import Agent, Candidate, Effort, PromptOrigin, Turn
from tallystick.evals.suite.values import File, Function, given


class Prompted(Settings, frozen=True, kw_only=True):
    """What a candidate is asked. A recorded one may say so too, so that one line switches it to live."""

    prompt: str | File | None = None
    system: str | File | None = None
    messages: str | list[Turn] | None = None
    attachments: str | list[str] | None = None
    provenance: dict[str, PromptOrigin] | None = None


class Live(Prompted, frozen=True, kw_only=True):
    """What is shared by the kinds that are called during the run."""

    agent: Agent | None = None
    timeout: Duration | None = None
    retries: int | None = None
    sources: list[str] | None = None
    unbound: list[str] | None = None
    build: Function | None = None


class ModelCandidate(Live, frozen=True, kw_only=True):
    model: str
    provider: str | None = None
    provider_settings: dict[str, Any] | None = None
    base_url: str | None = None
    region: str | None = None
    project: str | None = None
    workspace: str | None = None
    max_tokens: int | None = None
    effort: Effort | None = None
    thinking: str | dict[str, Any] | None = None
    tools: list[dict[str, Any]] | File | None = None
    tool_choice: str | dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    cache: bool | None = None
    stop_sequences: list[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    betas: list[str] | None = None
    stream: bool | None = None
    extra_body: dict[str, Any] | None = None


class PythonCandidate(Live, frozen=True, kw_only=True):
    python: Function
    ledger: str | None = None


class RecordedCandidate(Prompted, frozen=True, kw_only=True):
    recorded: FileName
    columns: dict[str, str] | None = None
    encoding: str | None = None
    sheet: str | None = None


class RunBaseline(Settings, frozen=True, kw_only=True):
    run: str


class ReleaseBaseline(Settings, frozen=True, kw_only=True):
    release: str


LiveCandidate = ModelCandidate | PythonCandidate
Definition = LiveCandidate | RecordedCandidate | RunBaseline | ReleaseBaseline

KINDS: dict[str, type[Definition]] = {
    "model": ModelCandidate,
    "python": PythonCandidate,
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
            "give exactly one of `model`, `python` and `recorded` (or, for a baseline, `run` or `release`)."
        )
    [kind] = kinds
    allowed = set(KINDS[kind].__struct_fields__)
    if kind == "model" and candidate.agent is None:
        allowed.difference_update(_ABOUT_CODE)
    for key in keys:
        if key not in allowed:
            raise place[key].error(f"this has no effect with `{kind}`. Remove it.")
    return KINDS[kind](**keys)
