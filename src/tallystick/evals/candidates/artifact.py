"""What would ship: a candidate's settings and files, by digests that anyone can check without running them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from tallystick.digest import digest, digest_bytes
from tallystick.documents.cells import as_list
from tallystick.documents.text import read_bytes
from tallystick.evals.candidates.code.snapshot import matching, module_files, take_snapshot
from tallystick.evals.candidates.definitions import LiveCandidate, PythonCandidate
from tallystick.evals.suite.candidate import Candidate, PromptOrigin
from tallystick.evals.suite.values import File, given
from tallystick.system.filenames import relative_name

_NOT_SHIPPED = ("provenance", "timeout", "retries", "ledger")


class Artifact(msgspec.Struct):
    suite: str | None
    """From the project's folder, like the files. None for a suite that was built in Python."""
    entrant: str | None
    settings: dict[str, str]
    files: dict[str, str]
    prompts: dict[str, PromptOrigin | None]
    """Where each came from, as declared."""
    agent: dict[str, str] = {}
    """What a running agent can be compared with: its model, and digests of its system prompt and its tools."""
    absent: list[str] = []
    """Files that the code tried to read and did not find."""
    patterns: list[str] = []
    """What the code found by listing a folder, such as `docs/*.md`."""
    secrets: dict[str, str] = {}
    """Files of secrets that the code read, each with the digest of only those settings that shape an answer."""
    outside: list[str] = []
    """The hosts and programs that the code reached, apart from models' APIs."""
    build: str | None = None
    """Of what it reached, as the suite's `build` function or an app's `version` gave it."""
    was_preloaded: bool = False
    """The program had imported the code before the run, so it may not have been what its files hold."""


def artifact_of(
    candidate: Candidate, entrant: str | None, suite: Path | None, folder: Path, root: Path, code: Iterable[str]
) -> Artifact:
    """`code` is the files that a Python candidate was found to use, from `folder`."""
    paths = [*files_named(candidate, folder), *(folder / name for name in code if (folder / name).is_file())]
    declared = candidate.provenance or {}
    prompts = [key for key in ("system", "prompt", "messages") if getattr(candidate, key) is not None]
    return Artifact(
        relative(suite, root) if suite else None,
        entrant,
        settings_of(candidate),
        {relative(path, root): digest_bytes(read_bytes(path)) for path in sorted(paths)},
        {name: declared.get(name) for name in dict.fromkeys([*prompts, *declared])},
    )


def settings_of(candidate: Candidate) -> dict[str, str]:
    written = {key: value for key, value in given(candidate).items() if key not in _NOT_SHIPPED}
    # As text, since the order of a schema's properties shapes the answer.
    return {
        key: digest(msgspec.json.encode(value, enc_hook=lambda _: "function").decode())
        for key, value in written.items()
    }


def prompt_files(candidate: Candidate, folder: Path) -> Iterator[Path]:
    """Tallystick reads these itself, and their line ends make no difference."""
    for value in (candidate.system, candidate.prompt, candidate.tools, candidate.output_schema):
        if isinstance(value, File) or (isinstance(value, dict) and list(value) == ["file"]):
            yield folder / (value.file if isinstance(value, File) else value["file"])


def files_named(candidate: Candidate, folder: Path) -> Iterator[Path]:
    yield from prompt_files(candidate, folder)
    yield from data_files(candidate, folder)


def data_files(candidate: Candidate, folder: Path) -> Iterator[Path]:
    yield from (folder / name for name in as_list(candidate.attachments or []) if "{" not in name)
    if candidate.recorded is not None:
        yield folder / candidate.recorded
    for pattern in candidate.sources or ():
        yield from matching(folder, pattern)


def code_found(candidate: Candidate | LiveCandidate, folder: Path, loaded: Iterable[Path] = ()) -> list[Path]:
    """The files that a candidate's code uses, as far as its text and that of the `loaded` modules show. None is run."""
    function = candidate.python if isinstance(candidate, Candidate | PythonCandidate) else None
    entry = function or (candidate.agent and candidate.agent.guard)
    if not isinstance(entry, str):
        return []
    folder, source = folder.resolve(), entry.strip().rpartition(":")[0]
    named = [folder / source] if source.endswith(".py") else list(module_files(folder, source))[-1:]
    files = [path.resolve() for path in (*named, *loaded) if path.is_file()]
    return list(take_snapshot(files[0], files[1:], folder).files) if files else []


def relative(path: Path, root: Path) -> str:
    return relative_name(path.parent.resolve() / path.name, root.resolve())
