"""What one command does: the commands that it runs in turn, and what it changes in the shell."""

from __future__ import annotations

import os

from tallystick.guard.commands import pathnames
from tallystick.guard.commands.parts import Part, Touch
from tallystick.guard.commands.shell import find
from tallystick.guard.commands.shell.operands import touches, touches_in_code
from tallystick.guard.commands.shell.outputs import output_of
from tallystick.guard.commands.shell.state import Shell
from tallystick.guard.commands.shell.windows_programs import FILE_TOOLS, WINDOWS_SHELLS, file_tool_as_posix, shell_start
from tallystick.guard.commands.shell.words import (
    ANY,
    FRESH,
    MANY,
    NO_INPUT,
    is_known,
    is_option,
    last_name,
    split_options,
    values_of,
)
from tallystick.guard.commands.shell.wrappers import Wrapped, unwrap

UNSURE_FOLDER = "cd?"
"""Among the shell's names while the last `cd` may have failed."""

_SHELLS = ("sh", "bash", "zsh", "dash", "ksh", "ash", "mksh", "fish", "csh", "tcsh")
_INTERPRETERS = ("python", "pypy", "node", "perl", "ruby", "php", "deno", "bun", "lua", "awk", "gawk", "rscript")
# As a program's name, one of these shows that the grammar has misread the script.
_KEYWORDS = ("{", "}", "!", "do", "done", "then", "else", "elif", "fi", "esac", "for", "while", "until", "if", "case")
_READS_NAMES = ("read", "mapfile", "readarray", "getopts", "let", "export", "declare", "typeset", "local", "unset")
_HARMLESS = ("CI", "LANG", "LC_ALL", "TZ", "TERM", "NO_COLOR", "FORCE_COLOR", "COLUMNS", "PYTHONUNBUFFERED", "IFS")


def matters(name: str) -> bool:
    """Whether setting it could change what an allowed program does. Lower case is for a script's own variables."""
    return name not in _HARMLESS and (not name.islower() or name.startswith("npm_") or name.endswith(("proxy", "path")))


def set_variable(shell: Shell, name: str, value: str, command: Part | None = None) -> None:
    """`command` is the only one that it is set for, as in `CI=1 make`."""
    # Setting PWD moves nothing, so afterwards the folder and the variable cannot both be right.
    shell.names[name] = ANY if name == "PWD" else value
    shell.has_options |= name == "GLOBIGNORE"
    if matters(name):
        if command is None:
            shell.effects.parts.append(command := Part([]))
        command.sets.append(f"{name}={value}")


def run(shell: Shell, part: Part, stdin: str) -> str:
    """Adds the part, and all that it runs. Gives what it prints."""
    shell.budget.spend(len(part.words))
    shell.effects.parts.append(part)
    part.folder = shell.cwd
    part.paths = shell.paths
    part.stdin = stdin
    if part.program in FILE_TOOLS:
        part.written = [part.words, [part.program, *part.words[1:]]]
        part.words = file_tool_as_posix(part.program, part.words[1:])
        part.program = part.words[0]
    program = part.program
    args = part.words[1:]
    if not is_known(program) or FRESH in program or MANY in part.words[0] or program in (*_KEYWORDS, "coproc"):
        shell.effects.unread = True
    elif part.words[0] in shell.functions and part.outer is None:
        source, body = shell.functions[part.words[0]]
        part.touches = touches(shell, program, args)
        shell.names |= _positional(args, 1)
        exits = len(shell.exits)
        shell.walk(source, body, stdin)
        shell.join(shell.exits[exits:])
        shell.names |= _positional([], 1)
    elif program in _SHELLS or program in ("source", "."):
        _run_shell(shell, part, stdin)
    elif program in WINDOWS_SHELLS:
        _run_windows_shell(shell, part, stdin)
    elif program in ("eval", "trap", "alias"):
        part.transparent = program == "eval"
        scripts = {"eval": [" ".join(args)], "trap": split_options(args)[1][:1]}
        for script in scripts.get(program, [f'{each.partition("=")[2]} "$@"' for each in args if "=" in each]):
            shell.script(script, stdin) if program == "eval" else shell.substitute(script)
    elif program in ("cd", "pushd", "popd"):
        _change_folder(shell, part)
    elif program == "find":
        return _run_find(shell, part)
    elif wrapped := unwrap(program, args, stdin):
        return _run_wrapped(shell, part, wrapped, stdin)
    else:
        part.touches = touches(shell, program, args)
        if program.rstrip("0123456789.") in _INTERPRETERS:
            part.code = " ".join([*(each for each in args if "(" in each or " " in each), stdin])
            part.touches += touches_in_code(shell, part.code)
        _note_effects(shell, program, args, stdin)
        return output_of(shell, program, args, stdin)
    return ANY


def _positional(args: list[str], first: int) -> dict[str, str]:
    known = args if MANY not in "".join(args) else []
    return {str(index): known[index - first] if index - first < len(known) else ANY for index in range(first, 10)}


def _run_wrapped(shell: Shell, part: Part, wrapped: Wrapped, stdin: str) -> str:
    part.transparent = wrapped.transparent
    part.touches = [Touch(shell.absolute(each), "use") for each in wrapped.files]
    if part.program == "git":
        part.touches += touches(shell, "git", part.words[1:])
    shell.effects.unread |= wrapped.unsure
    before = dict(shell.names)
    output = ANY
    if wrapped.folder:
        shell.names["PWD"] = shell.absolute(wrapped.folder)
    shell.names |= {name: value for name, _, value in (each.partition("=") for each in wrapped.sets) if name != "PWD"}
    for words in filter(None, wrapped.commands):
        sets = [each for each in wrapped.sets if matters(each.partition("=")[0])]
        output = run(shell, Part(words, outer=part, sets=sets), ANY if part.program == "xargs" else stdin)
    for script in wrapped.scripts:
        shell.script(script, stdin)
    if part.program not in ("command", "builtin", "time"):
        shell.names = before
    return output if len(wrapped.commands) == 1 else ANY


def _run_shell(shell: Shell, part: Part, stdin: str) -> None:
    args = [f"-{each[1:]}" if each.startswith("+") else each for each in part.words[1:]]
    options, operands = split_options(args, "-o -O --rcfile --init-file", leading=True)
    flags = {name for name, _ in options}
    before = dict(shell.names)
    shell.has_options |= "-O" in flags
    if flags & {"--version", "--help"}:
        return
    if "-c" in flags and operands:
        part.transparent = flags <= {"-c", "-e", "-u", "-x", "-l", "-o"}
        # Only exported variables reach it, and those are not told apart.
        shell.names = dict.fromkeys(before, ANY) | {"PWD": shell.cwd} | _positional(operands[1:], 0)
        shell.script(operands[0], stdin)
    elif not operands or "-s" in flags or operands[0] in ("-", "/dev/stdin"):
        shell.names = dict.fromkeys(before, ANY) | {"PWD": shell.cwd}
        shell.script(stdin)
    else:
        shell.effects.unread |= operands[0].startswith(("/dev/", "/proc/")) or last_name(operands[0]) in (ANY, MANY)
        part.touches = [Touch(shell.absolute(operands[0]), "read"), *touches(shell, "", operands[1:])]
    shell.names = before


def _run_windows_shell(shell: Shell, part: Part, stdin: str) -> None:
    start = shell_start(part.program, part.words[1:], "" if stdin is NO_INPUT else stdin)
    before = dict(shell.names)
    folder = shell.absolute(start.folder) if start.folder else shell.cwd
    shell.names = {name: ANY for name in before if name != "OLDPWD"} | {"PWD": folder}
    part.transparent = bool(start.script)
    if start.file:
        run(shell, Part(list(start.file), outer=part), stdin)
    else:
        shell.windows_script(part.program, start.script)
    shell.names = before


def _change_folder(shell: Shell, part: Part) -> None:
    operands = split_options(part.words[1:])[1]
    target = operands[0] if operands else shell.variable("HOME") if part.program == "cd" else ANY
    if target == "-":
        target = shell.names.get("OLDPWD", ANY)
    searches = "CDPATH" in shell.names and not target.startswith(("/", "."))
    path = ANY if searches or target.startswith("+") or part.program == "popd" else shell.absolute(target)
    if is_known(path):
        path = pathnames.normal(path) if "-P" not in part.words or not path.isascii() else pathnames.real(path)
        is_there = path in shell.made or pathnames.comparable(path) == pathnames.comparable(shell.cwd)
        if FRESH not in path and not is_there and not os.path.isdir(path):
            shell.names[UNSURE_FOLDER] = ANY
    shell.names |= {"OLDPWD": shell.cwd, "PWD": path if is_known(path) else ANY}


def _run_find(shell: Shell, part: Part) -> str:
    search = find.Search(part.words[1:])
    part.touches = [Touch(shell.absolute(each), "read") for each in search.roots]
    part.touches += [Touch(shell.absolute(each), "write") for each in search.written]
    if search.deletes:
        part.touches += [Touch(shell.absolute(each), "write", follows=False) for each in search.found]
    before = dict(shell.names)
    for elsewhere, command in search.commands:
        for found in search.found:
            shell.names["PWD"], each = (ANY, f"./{last_name(found)}") if elsewhere else (before["PWD"], found)
            run(shell, Part([word.replace("{}", each) for word in command], outer=part), ANY)
    shell.names = before
    return "\n".join(search.found) if search.prints_names else ANY


def _note_effects(shell: Shell, program: str, args: list[str], stdin: str) -> None:
    if program in _READS_NAMES or (program == "printf" and "-v" in args):
        names = [each.partition("=")[0] for each in args if not is_option(each)]
        shell.effects.unread |= program != "printf" and any(each in (ANY, MANY) for each in names)
        shell.names |= {name: ANY for name in names if name.isidentifier()}
        if program == "read" and args and len([name for name in names if name]) == 1 and "\n" not in stdin:
            shell.names[args[-1]] = ANY if args[-1] == "PWD" else stdin
        if sets := [f"{name}={ANY}" for name in names if name.isidentifier() and matters(name)]:
            shell.effects.parts[-1].sets += sets
    elif program in ("break", "continue", "return"):
        shell.exits.append(dict(shell.names))
    elif program in ("shift", "set"):
        shell.names |= _positional([], 1)
    elif program in ("shopt", "setopt"):
        shell.has_options = True
    elif program == "hash":
        shell.effects.unread |= "-p" in args
    elif program == "mkdir":
        shell.made |= {pathnames.normal(shell.absolute(each)): None for each in split_options(args, "-m")[1]}
    elif program == "ln" and len(operands := split_options(args)[1]) == 2:
        target = operands[0]
        link = pathnames.normal(shell.absolute(operands[1]))
        link = f"{link}/{last_name(target)}" if os.path.isdir(link) else link
        symbolic = values_of(split_options(args)[0], "-s --symbolic")
        shell.made[link] = shell.paths.absolute(pathnames.parent(link), target) if symbolic else shell.absolute(target)
