"""`tallystick.labels`: people's labels in a folder for git, so that a fresh checkout has them.

A file is written once and named by its content, so branches merge with no conflict. The only text in it is that of
the replies in a run's sample, which a changed judge is measured on. A holdout's replies are never written.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from tallystick import config
from tallystick.digest import digest
from tallystick.documents.text import read_bytes
from tallystick.errors import InputError
from tallystick.evals.judges import records
from tallystick.evals.judges.judge import Judge
from tallystick.evals.judges.labels.sampling import Cutoff
from tallystick.evals.judges.questions import Question
from tallystick.evals.judges.records import Labels
from tallystick.ledger import Ledger
from tallystick.system.filenames import relative_name
from tallystick.system.files import replace

FOLDER_NAME = "tallystick.labels"
FORMAT = 2


class Example(msgspec.Struct, omit_defaults=True):
    """One labelled reply, and what the judge of the time said of it."""

    about: tuple[str, ...]
    """Digests of the input and the reply, which no change of judge alters."""
    item: str
    """The same for all replies to one case."""
    verdict: str
    human: str
    slices: tuple[str, ...] = ()
    weight: float = 1.0
    case: str | None = None
    """The case's digest. None for a holdout's."""
    shown: Question | None = None
    """Without the parts that come from the case. None for a holdout's, and for a row of a file."""
    score: float | None = None
    grade: float | None = None
    """On a scale, `score` is the judge's and `grade` people's."""
    labels: tuple[str, list[str]] | None = None
    """The question's key, and the labels that it had then. None for a row of a file."""

    @property
    def label(self) -> str:
        """As a person gave it."""
        return self.human if self.grade is None else str(self.grade)


class Examples(msgspec.Struct, omit_defaults=True):
    """What one calibration rests on."""

    lineage: str
    version: str
    criteria: list[str]
    """Their names."""
    at: str
    examples: list[Example]
    file: str | None = None
    """The labelled outputs, from the suite's folder. They stay where they are."""


class _Content(msgspec.Struct):
    format: int
    labels: list[Labels] = []
    samples: dict[str, list[Cutoff]] = {}
    calibrations: list[Examples] = []


class LabelFiles:
    """Raises `InputError` for a file that cannot be read or was edited."""

    def __init__(self, folder: Path) -> None:
        self.path = _home(folder.resolve()) / FOLDER_NAME
        self._contents = [_read(file) for file in sorted(self.path.glob("[!.]*.json"))]

    def suite_of(self, judge: Judge) -> str:
        """Its suite's file, by a name that is the same in every checkout."""
        return relative_name(judge.suite.resolve(), self.path.parent)

    def lineage(self, judge: Judge, judges: Sequence[Judge]) -> str:
        """The same for every version of one check of one suite, while it means the same.

        It is blank where two of the suite's `judges` cannot be told apart but by their wording.
        """
        if any(each.role == judge.role and each.version != judge.version for each in judges):
            return ""
        # Checks with one version share its calibrations, so they share a lineage.
        judge = {each.version: each for each in judges}[judge.version]
        return digest([self.suite_of(judge), judge.role])[-24:]

    def of(self, lineage: str) -> list[Examples]:
        """For every version of one check. Oldest first."""
        found = (each for content in self._contents for each in content.calibrations)
        return sorted((each for each in found if lineage and each.lineage == lineage), key=lambda each: each.at)

    def restore(self, ledger: Ledger) -> None:
        if self._contents:
            labels = [each for content in self._contents for each in content.labels]
            samples = [each for content in self._contents for each in content.samples.items()]
            records.restore_labels(ledger, labels, samples)

    def add(
        self,
        labels: Sequence[Labels] = (),
        samples: Mapping[str, list[Cutoff]] | None = None,
        calibrations: Sequence[Examples] = (),
    ) -> None:
        """Writes those that no file has yet."""
        known_labels = {msgspec.json.encode(each) for content in self._contents for each in content.labels}
        known_samples = [each for content in self._contents for each in content.samples.items()]
        content = _Content(
            FORMAT,
            [each for each in labels if msgspec.json.encode(each) not in known_labels],
            {draw: own for draw, own in (samples or {}).items() if own and (draw, own) not in known_samples},
            [each for each in calibrations if each.lineage],
        )
        if content == _Content(FORMAT):
            return
        text = msgspec.json.format(msgspec.json.encode(content), indent=1) + b"\n"
        file = self.path / f"{records.now()[:10]}-{_name(text)}.json"
        unfinished = file.with_name(f".{file.name}.{os.getpid()}")
        try:
            self.path.mkdir(exist_ok=True)
            unfinished.write_bytes(text)
            replace(unfinished, file)
        except OSError as error:
            problem = f"cannot write here ({error.strerror}). The labels are in the ledger: fix this and try again."
            raise InputError(problem, str(self.path)) from None
        self._contents.append(content)


def _name(text: bytes) -> str:
    """By the data, so that a formatter or git's line endings change nothing."""
    return digest(msgspec.json.decode(text))[-16:]


def _read(file: Path) -> _Content:
    text = read_bytes(file).removeprefix(b"\xef\xbb\xbf")
    try:
        is_as_written = _name(text) in file.stem
        content = msgspec.json.decode(text, type=_Content)
    except (ValueError, TypeError, RecursionError):
        raise InputError("this is not a file of labels. Restore it from git, or remove it.", str(file)) from None
    if content.format > FORMAT:
        raise InputError("a newer Tallystick wrote this. Upgrade.", str(file))
    if not is_as_written:
        raise InputError("this was edited. Restore it from git, and label with `tallystick judge label`.", str(file))
    return content


def _home(folder: Path) -> Path:
    """The project's folder, or with no `tallystick.yaml` to mark it, the nearest that has labels."""
    folders = (folder, *folder.parents)
    for name in (config.FILE_NAME, FOLDER_NAME):
        if found := next((each for each in folders if (each / name).exists()), None):
            return found
    return folder
