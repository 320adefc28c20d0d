"""The parts of a call that rules judge one by one."""

from __future__ import annotations

import time
from typing import Any, Literal, NamedTuple

import msgspec

from tallystick.guard.commands.pathnames import PathReader
from tallystick.guard.commands.shell.words import ANY, program_name

Access = Literal["read", "write", "use"]
"""`use` is for a path handed to a program that is not known: it may be read, written or neither."""

NO, MAYBE, YES = 0, 1, 2
"""Whether a rule applies. `min` is "and", and `max` is "or"."""

_STEPS = 200_000
_SECONDS = 1.0
_ANYWHERE = PathReader(ANY)


class Skip(NamedTuple):
    """A glob for a name, and the kinds of entry that it leaves out."""

    glob: str
    files: bool = True
    folders: bool = True


class Touch(msgspec.Struct, eq=False):
    """A path as it was spelled, made absolute. It may hold marks."""

    path: str
    access: Access
    deep: bool = False
    """All that is below it is touched too."""
    sure: bool = True
    follows: bool = True
    """False where a link is itself removed or moved, and what it leads to is left alone."""
    appends: bool = False
    """It only adds to the end, so nothing that was there is lost."""
    skips: list[Skip] = []
    """What the program is told to leave out below it."""
    edit: tuple[str, dict[str, Any]] | None = None
    """The file tool and its arguments, where those say what is written."""


class Part(msgspec.Struct, eq=False):
    """One command, or with no words, a redirection or a tool's path argument."""

    words: list[str]
    touches: list[Touch] = []
    outer: Part | None = None
    """The command that runs this one, as `sudo` does."""
    program: str = ""
    """Taken from its first word."""
    folder: str = ANY
    """Where it runs."""
    paths: PathReader = _ANYWHERE
    """How the paths among its words are read."""
    written: list[list[str]] = []
    """For a command of PowerShell or cmd, whose `words` are those of a POSIX program: its own spellings."""
    alike: list[list[str]] = []
    """Other commands that do the same. A rule that restricts one of them restricts this too."""
    transparent: bool = False
    """It does nothing of note but run other parts, so it needs no rule to allow it."""
    sets: list[str] = []
    """The assignments that could change what a program does."""
    handed: list[Part] | None = None
    """The commands that it may run, once a rule has asked for them: see `handed`."""
    code: str = ""
    """Text for an interpreter, which is not parsed."""
    stdin: str = ANY
    """What is piped or redirected into it. It may be a `FileText`."""

    def __post_init__(self) -> None:
        if self.words:
            self.program = program_name(self.words[0])

    @property
    def name(self) -> str:
        """What to call its program when speaking to a person."""
        return self.written[-1][0] if self.written else self.program

    def absolute(self, *words: str) -> str:
        """Where the words lead from its folder, each from the one before."""
        return self.paths.absolute(self.folder, *words)


class Effects(msgspec.Struct, eq=False):
    """All that a call may do: the commands that it runs, and the paths that it touches."""

    parts: list[Part] = []
    unread: bool = False
    """Some of the command could not be parsed or resolved, so it may do anything."""
    declared: bool = False
    """The arguments that hold commands and paths are known, not guessed from their names."""
    has_command: bool = False
    has_paths: bool = False


class TooMuch(Exception):
    pass


class Budget:
    """Bounds the work on one call, whatever its size or shape."""

    def __init__(self, *, is_remote: bool = False, remote_home: str | None = None) -> None:
        self.remote_home = remote_home
        self.is_remote = is_remote or remote_home is not None
        """The call's files are on another machine, so that none is here proves nothing."""
        self._left = _STEPS
        self._deadline = time.monotonic() + _SECONDS

    @property
    def is_spent(self) -> bool:
        return self._left < 0 or time.monotonic() > self._deadline

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def spend(self, steps: int = 1) -> None:
        """Raises `TooMuch`."""
        self._left -= steps
        if self.is_spent:
            raise TooMuch
