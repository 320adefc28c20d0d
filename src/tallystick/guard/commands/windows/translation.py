"""Adds a command of PowerShell or cmd as the POSIX command that does the same, so that each rule is written once."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from tallystick.guard.commands import pathnames
from tallystick.guard.commands.parts import Part
from tallystick.guard.commands.shell import globs
from tallystick.guard.commands.shell.operands import may_be_file
from tallystick.guard.commands.shell.programs import run, set_variable
from tallystick.guard.commands.shell.state import Shell
from tallystick.guard.commands.shell.words import ANY, FOUND, NO_INPUT, from_glob, is_known, last_name

_WILDCARDS = {ord(char): globs.LIVE[ord(char)] for char in "*?["}
_ARGUMENT = re.compile(r'(?:"[^"]*"?|[^\s"])+')


def run_as(shell: Shell, words: list[str], written: list[list[str]], stdin: str = NO_INPUT) -> str:
    """`written` is the command as it was typed and, last, under its full name. Gives what it prints."""
    return run(shell, Part(words, written=written), stdin)


def run_program(shell: Shell, words: list[str], stdin: str = NO_INPUT) -> str:
    name = words[0].replace("\\", "/")
    if len(name) == 2 and pathnames.has_drive(name):  # `D:` goes to wherever the shell last was on that drive.
        shell.names["PWD"] = ANY
    return run(shell, Part([name, *words[1:]]), stdin)


def set_environment(shell: Shell, name: str, value: str) -> None:
    set_variable(shell, name.upper(), value)


def split_arguments(line: str) -> list[str]:
    """As a program on Windows splits its command line."""
    return [each.replace('"', "") for each in _ARGUMENT.findall(line)]


def matching(shell: Shell, path: str) -> list[str]:
    """The files that a path with wildcards stands for."""
    path = path.removesuffix(".*") if last_name(path) == "*.*" else path
    # A folder such as `[id]` is far likelier than a class of characters, so it stands for itself too.
    itself = [path] if "[" in path and "*" not in path else []
    return list(dict.fromkeys([*itself, *globs.expand(path.translate(_WILDCARDS), shell)]))


def some_of(paths: list[str]) -> list[str]:
    """For files that a filter may leave out. A rule that would deny one of them then asks."""
    split = [each.rpartition("/") for each in paths]
    return [
        f"{folder}/{FOUND}{name}" if slash and is_known(name) else folder + slash + name
        for folder, slash, name in split
    ]


def found_below(shell: Shell, path: str, names: list[str]) -> list[str]:
    """What a search through the folders below the path may find, under one of the names if any are given."""
    folder, slash, last = path.rpartition("/")
    if "*" in last or "?" in last:
        path = folder or slash or "."
        names = names if last in ("*", "*.*") else [last]
    endings = [FOUND + from_glob(each.replace("*.*", "*")).lstrip(FOUND) for each in names or ["*"]]
    found = []
    for each in matching(shell, path):
        if may_be_file(shell, each) and any(
            fnmatchcase(last_name(each).lower(), name.lower()) for name in names or "*"
        ):
            found.append(each)
        found += [f"{each.rstrip('/')}/{ending}" for ending in endings]
    return found
