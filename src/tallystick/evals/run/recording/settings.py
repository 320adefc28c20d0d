"""A suite's settings as plain data, so that two runs can be compared after the files have changed."""

from __future__ import annotations

from typing import Any

import msgspec

from tallystick.documents.settings import Settings
from tallystick.evals.suite.candidate import Candidate
from tallystick.evals.suite.suite import Suite
from tallystick.evals.suite.templates import Templates
from tallystick.evals.suite.values import File, given

_OF_THE_SUITE = ("checks", "gate", "slices", "repeats", "trial", "faults")
_DOCUMENTS = ("tools", "output_schema")


def written_settings(suite: Suite, candidate: Candidate, templates: Templates) -> dict[str, Any]:
    """Not yet masked. The datasets are left out, since a suite may hold a holdout's cases itself."""
    found = {"candidate": _of_candidate(candidate, templates)}
    if suite.baseline:
        found["baseline"] = _of_candidate(suite.baseline, templates)
    stated = given(suite)
    return found | {key: _plain(stated[key], templates) for key in _OF_THE_SUITE if key in stated}


def _of_candidate(candidate: Candidate, templates: Templates) -> dict[str, Any]:
    found = {}
    for key, value in given(candidate).items():
        if candidate.recorded and isinstance(value, File):
            found[key] = value.file  # Its outputs were made elsewhere, so the file is not used and need not be here.
        elif key in _DOCUMENTS:
            found[key] = _plain(templates.document(value), templates)
        else:
            found[key] = _plain(value, templates)
    return found


def _plain(value: Any, templates: Templates) -> Any:
    if isinstance(value, File):
        return templates.read(value)
    if isinstance(value, Settings):
        value = given(value)
    if isinstance(value, dict):
        return {str(key): _plain(each, templates) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each, templates) for each in value]
    if callable(value):
        return getattr(value, "__qualname__", type(value).__name__)
    return msgspec.to_builtins(value, enc_hook=str)
