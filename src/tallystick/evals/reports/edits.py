"""What was edited between two runs: in the prompts, the settings, and the files that a candidate's code used."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from tallystick.evals.datasets.tables import as_text
from tallystick.evals.gate.basis import Basis
from tallystick.evals.storage.history import History
from tallystick.evals.storage.run_settings import settings_of_run

_LINES_AROUND = 2


class SettingEdit(msgspec.Struct, frozen=True):
    setting: str
    """Its path in the suite, such as `candidate.system`."""
    before: Any
    after: Any
    """None where it was not set."""

    def lines(self) -> list[str]:
        """As in a unified diff, without its headings."""
        found = difflib.unified_diff(_lines(self.before), _lines(self.after), n=_LINES_AROUND, lineterm="")
        return ["…" if line.startswith("@@") else line for line in list(found)[3:]]


def edits_between(history: History, before: str, after: str) -> list[SettingEdit] | None:
    """None where either run is of format 1, which kept no settings."""
    then = settings_of_run(history.ledger, before)
    now = settings_of_run(history.ledger, after)
    if then is None or now is None:
        return None
    return list(_edits("", then.written, now.written))


def changed_files(history: History, before: str, after: str) -> list[str]:
    """Of the candidate's files that both runs used. Only their digests are stored."""
    then = history.basis(before, Basis).artifact.files
    now = history.basis(after, Basis).artifact.files
    return sorted(name for name in then.keys() & now.keys() if then[name] != now[name])


def _edits(path: str, before: Any, after: Any) -> Iterator[SettingEdit]:
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for place, (then, now) in enumerate(zip(before, after, strict=True)):
            yield from _edits(f"{path}[{place}]", then, now)
    elif isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from _edits(f"{path}.{key}".removeprefix("."), before.get(key), after.get(key))
    elif before != after:
        yield SettingEdit(path, before, after)


def _lines(value: Any) -> list[str]:
    if value is None:
        return []
    if isinstance(value, list):
        return [as_text(each) for each in value]
    return as_text(value).split("\n")
