"""What a suite's candidates are shown: the columns that they are asked, and the text of their prompts and code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from tallystick.documents.settings import Place
from tallystick.documents.text import read_bytes, read_text
from tallystick.errors import InputError
from tallystick.evals.candidates.artifact import code_found, files_named
from tallystick.evals.candidates.prompts import Prompts
from tallystick.evals.run.contest import NamedCandidate
from tallystick.evals.suite.check import Check
from tallystick.evals.suite.templates import Templates

_NOT_TEXT = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf", ".xlsx", ".parquet", ".npy", ".pkl", ".bin", ".so")
_UTF_16 = (b"\xff\xfe", b"\xfe\xff")


def columns_asked(
    candidates: Sequence[NamedCandidate], checks: Sequence[Check], folder: Path, place: Place
) -> set[str]:
    """For recorded outputs with no prompt, a judge's `input` says what was asked."""
    templates = Templates(folder)
    for each in candidates:
        with suppress(InputError):  # It has no prompt, or is not being run.
            Prompts(each.candidate, templates, each.place)
    if templates.columns:
        return templates.columns
    for check in checks:
        if source := getattr(check.judge, "input", None):
            templates.make(source, place)
    return templates.columns


def prompt_texts(candidates: Sequence[NamedCandidate], folder: Path, loaded: Iterable[Path]) -> Iterator[str]:
    """`loaded` are files that the candidates being run were found to use. Nothing is read until it is asked for."""
    paths = set(loaded)
    for candidate in (each.candidate for each in candidates):
        body = candidate.http and candidate.http.body
        for written in (candidate.system, candidate.prompt, candidate.messages, candidate.tools, body):
            yield written if isinstance(written, str) else msgspec.json.encode(written).decode()
        with suppress(InputError):
            paths.update(files_named(candidate, folder), code_found(candidate, folder))
    # Recorded outputs are no prompt, and may well repeat their questions.
    outputs = {(folder / each.candidate.recorded).resolve() for each in candidates if each.candidate.recorded}
    for path in sorted({path.resolve() for path in paths} - outputs):
        if path.is_file() and path.suffix.lower() not in _NOT_TEXT:
            yield _text_in(path)


def _text_in(path: Path) -> str:
    data = read_bytes(path)
    if b"\0" in data and not data.startswith(_UTF_16):
        return ""
    try:
        return read_text(path)
    except InputError:
        return data.decode(errors="ignore")
