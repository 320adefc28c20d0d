"""What a call of a .NET method does, as in `[IO.File]::Delete($path)` or `$file.Delete()`."""

from __future__ import annotations

import re

from tallystick.guard.commands.parts import Part, Touch
from tallystick.guard.commands.shell.state import Shell
from tallystick.guard.commands.shell.words import ANY, FRESH, is_known
from tallystick.guard.commands.windows.translation import run_as, set_environment

_FILE_TYPES = ("io.file", "io.directory", "microsoft.visualbasic.fileio.filesystem")
# For the methods of those types and of a file's own object: the command, and how many arguments are its paths.
_ON_FILES = (
    (r"delete(file|directory)?", "rm -r", 1),
    (r"move(to|file|directory)?|replace", "mv", 2),
    (r"copy(to|file|directory)?", "cp", 2),
    (r"append\w+", "tee -a", 1),
    (r"write\w+|create(text)?|open(write)?", "tee", 1),
    (r"createdirectory", "mkdir", 1),
    (r"read\w+|open(read|text)", "cat", 1),
    (r"exists|get\w+|enumerate\w+", "stat", 1),
)
_ON_OBJECTS = ("delete", "moveto", "copyto")
_HARMLESS_TYPES = re.compile(r"math|string|char|int\d*|regex|convert|datetime|timespan|guid|uri|io\.path|text\..*")
_HARMLESS = re.compile(
    r"to[a-z0-9]+|trim\w*|split|replace|substring|contains\w*|(starts|ends)with|(last)?indexof|pad\w+|equals|where|"
    r"foreach|get(type|enumerator|bytes|string|environmentvariables?|folderpath)|add(days|hours|minutes|seconds)"
)
_RUNS_CODE = re.compile(r"invoke\w*|start|run|exec\w*|shellexecute|addscript|newscriptblock|expandstring")


def call_method(shell: Shell, type_name: str, target: list[str], name: str, arguments: list[str]) -> list[str] | None:
    """`type_name` is empty for an object's method. Gives its value, or None if it may have changed the object."""
    written = [[f"[{type_name}]::{name}" if type_name else f".{name}", *arguments]]
    if type_name in _FILE_TYPES or (not type_name and name in _ON_OBJECTS):
        for pattern, command, count in _ON_FILES:
            if re.fullmatch(pattern, name):
                for paths in [arguments] if type_name else [[each, *arguments] for each in target]:
                    run_as(shell, [*command.split(), "--", *_from_process(shell, paths[:count])], written)
                return [ANY]
    if name == "setenvironmentvariable" and arguments:
        set_environment(shell, arguments[0], ANY)
        if arguments[2:] and arguments[2].lower() != "process":
            run_as(shell, ["setx", *arguments[:2]], written)
        return []
    if name == "kill":
        run_as(shell, ["Stop-Process", "-id" if all(map(is_known, target)) else "-name"], written)
        return []
    if name.startswith(("deletesubkey", "deletevalue")):
        run_as(shell, ["reg", "delete"], written)
        return []
    if _HARMLESS_TYPES.fullmatch(type_name) or _HARMLESS.fullmatch(name):
        return _value(shell, type_name, target, name, arguments)
    shell.effects.unread |= bool(_RUNS_CODE.fullmatch(name)) or type_name.endswith("scriptblock")
    # Like a program that is not known, it may open any file that it is handed.
    touches = [Touch(shell.absolute(each), "use") for each in arguments if "\n" not in each]
    shell.effects.parts.append(Part(["true"], touches, written=written))
    return None


def _from_process(shell: Shell, paths: list[str]) -> list[str]:
    """.NET starts a relative path from the folder that PowerShell started in, which `cd` does not change."""
    has_moved = "OLDPWD" in shell.names
    return [f"{ANY}/{each}" if has_moved and not shell.paths.is_absolute(each) else each for each in paths]


def _value(shell: Shell, type_name: str, target: list[str], name: str, arguments: list[str]) -> list[str]:
    if name == "gettemppath":
        return [f"{shell.variable('TEMP')}/"]
    if name == "gettempfilename":
        return [f"{shell.variable('TEMP')}/{FRESH}"]
    if name in ("newguid", "getrandomfilename") or (name == "tostring" and target == [FRESH]):
        return [FRESH]
    if (type_name, name) == ("io.path", "combine") and not any(map(shell.paths.is_absolute, arguments[1:])):
        return ["/".join(arguments)]
    return [ANY]
