"""What some common commands print, so that `rm -r "$(mktemp -d)"` and the like raise no doubt."""

from __future__ import annotations

import os
import re

from tallystick.guard.commands import pathnames
from tallystick.guard.commands.repository import top_of
from tallystick.guard.commands.shell.operands import SEARCH_OPTIONS, SEARCHERS, below, searched
from tallystick.guard.commands.shell.state import Shell
from tallystick.guard.commands.shell.words import (
    ANY,
    FOUND,
    FRESH,
    from_glob,
    is_known,
    is_option,
    last_name,
    split_options,
    values_of,
)


def output_of(shell: Shell, program: str, args: list[str], stdin: str) -> str:
    options, operands = split_options(args, "-n -p --tmpdir" if program in ("head", "tail", "mktemp") else "")
    if program == "echo" and not any(is_option(each) or "\\" in each for each in args):
        return " ".join(args)
    if program == "pwd":
        return shell.cwd
    if program == "cat" and not args:
        return stdin
    if program == "cat" and not options and "-" not in operands:
        return shell.text_of(operands)
    if program in ("sort", "uniq", "head", "tail") and not operands and not values_of(options, "-c --bytes"):
        return stdin if FOUND in stdin else ANY
    if program in ("nproc", "uuidgen", "seq") and not options:
        return FRESH
    if program == "date":
        given = [each[1:] for each in args if each.startswith("+")]
        return re.sub(r"%[-_0^]?.", FRESH, given[0]) if given else FRESH
    if program == "mktemp":
        named = [each.replace("XXX", FRESH) for each in operands] or [FRESH]
        folders = values_of(options, "-p --tmpdir") or ["/tmp" * (not operands or bool(values_of(options, "-t")))]
        return pathnames.join(folders[0], named[0]) if FRESH in named[0] else ANY
    if program in ("which", "command") and len(operands) == 1:
        # For a program that is not there it prints nothing, and the next word would run.
        names = (operands[0], f"{operands[0]}.exe") if os.name == "nt" else operands
        is_there = any(os.path.isfile(os.path.join(folder, name)) for folder in os.get_exec_path() for name in names)
        return f"/{FRESH}/{operands[0]}" if is_there else ANY
    if program in ("dirname", "basename", "realpath") and operands and not options:
        return _from_path(shell, program, operands)
    if program == "ls" and not values_of(options, "-l -R -a -A"):
        paths = operands or ["."]
        return "\n".join(FOUND if os.path.isdir(shell.absolute(each)) else each for each in paths)
    if program in SEARCHERS:
        options, operands = split_options(args, SEARCH_OPTIONS)
        if values_of(options, "-l -L --files --files-with-matches"):
            return "\n".join(searched(shell, program, args)) or ANY
        filters = len(operands) == 1 and {name for name, _ in options} <= {"-v", "-i", "-E", "-F", "-z"}
        return stdin if filters and program.endswith("grep") and FOUND in stdin else ANY
    return _from_git(shell, args) if program == "git" else ANY


def _from_path(shell: Shell, program: str, operands: list[str]) -> str:
    path = operands[0]
    if not is_known(path) or len(operands) > 1 + (program == "basename"):
        return ANY
    if program == "basename":
        return last_name(path).removesuffix("".join(operands[1:]))
    return os.path.dirname(path.rstrip("/")) or "." if program == "dirname" else shell.absolute(path)


def _from_git(shell: Shell, args: list[str]) -> str:
    if args == ["rev-parse", "--show-toplevel"] and is_known(shell.cwd):
        return top_of(shell.cwd) or ANY
    if args[:1] == ["merge-base"] or args in (["rev-parse", "HEAD"], ["rev-parse", "--short", "HEAD"]):
        return FRESH
    if args[:1] == ["ls-files"] and not any(each.startswith(("--format", ":")) for each in args):
        paths = split_options(args[1:])[1] or ["."]
        return "\n".join(
            each
            for path in paths
            for each in (
                below(path, [], shell.absolute(path), shell.budget) if from_glob(path) == path else [from_glob(path)]
            )
        )
    return ANY
