"""What is known of a shell at one point of a script: its variables, its folder, and the files made so far.

Commands and words can hold scripts of their own, so the code that reads them calls back through the abstract methods
here. `script.py` implements those.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from tallystick.guard.commands import pathnames
from tallystick.guard.commands.parts import Access, Budget, Effects, Part, Touch
from tallystick.guard.commands.pathnames import PathReader
from tallystick.guard.commands.shell.grammar import ParsedScript
from tallystick.guard.commands.shell.words import ANY, FRESH, MANY, FileText, is_known

if TYPE_CHECKING:
    from tree_sitter import Node

_INHERITED = ("TMPDIR", "CLAUDE_CONFIG_DIR", "CLAUDE_PROJECT_DIR")
_DEVICES = ("/dev/null", "/dev/stdout", "/dev/stderr", "/dev/stdin", "/dev/tty", "/dev/fd/63")
_NUMBERS = ("$", "?", "#", "RANDOM", "SECONDS", "UID", "PPID", "BASHPID")


class Shell(ABC):
    def __init__(self, effects: Effects, cwd: str, budget: Budget) -> None:
        self.effects = effects
        self.budget = budget
        self.paths = PathReader.at(cwd, budget.remote_home)
        self.names = {"PWD": cwd}
        self.functions: dict[str, tuple[ParsedScript, Node]] = {}
        self.made: dict[str, str | None] = {}
        """Folders that the script makes, and links with where they lead."""
        self.has_options = False
        self.exits: list[dict[str, str]] = []
        """The states in which a loop or a function may have been left early."""

    @property
    def cwd(self) -> str:
        return self.names["PWD"]

    def variable(self, name: str) -> str:
        if name in self.names:
            return self.names[name]
        if folder := self.paths.variable(name):
            return folder
        if name in _INHERITED:
            return os.environ.get(name, ANY)
        return FRESH if name in _NUMBERS else MANY if name in "@*_" else ANY

    def absolute(self, word: str) -> str:
        path = self.paths.absolute(self.cwd, word)
        for link, target in reversed(self.made.items()):
            if target and f"{(tidy := pathnames.normal(path))}/".startswith(f"{link}/"):
                path = target + tidy[len(link) :]
        return path

    def text_of(self, files: list[str]) -> str:
        """What reading the files would give."""
        return ANY if self.budget.is_remote else FileText(*map(self.absolute, files))

    def redirect(self, target: str, access: Access, *, appends: bool) -> None:
        if (path := self.absolute(target)) not in _DEVICES:
            part = Part([], [Touch(path, access, appends=appends)])
            part.transparent = access == "read" and is_known(target) and not target.startswith("/dev/")
            self.effects.parts.append(part)

    @abstractmethod
    def windows_script(self, program: str, text: str) -> None:
        """Follows a script of `cmd`, or of `powershell` or `pwsh`."""

    @abstractmethod
    def script(self, text: str, stdin: str = ANY) -> str:
        """Follows a script of Bash in this shell, and gives what it would print."""

    @abstractmethod
    def substitute(self, text: str) -> str:
        """The same in a subshell, as `$(...)` does."""

    @abstractmethod
    def substitute_parsed(self, source: ParsedScript, node: Node) -> str:
        """`substitute` for a script that is already parsed."""

    @abstractmethod
    def walk(self, source: ParsedScript, node: Node, stdin: str) -> str:
        """Follows one statement, and gives what it would print."""

    @abstractmethod
    def join(self, states: list[dict[str, str]]) -> None:
        """Makes unknown each variable that has another value in one of these states."""
