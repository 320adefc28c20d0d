"""Finds the commands and paths in a call's arguments: by the tool's settings, by its name, or else by theirs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any

from tallystick.guard.commands import pathnames
from tallystick.guard.commands.parts import Access, Budget, Effects, Part, Touch
from tallystick.guard.commands.pathnames import PathReader
from tallystick.guard.commands.shell.words import ANY, from_glob, is_known

if TYPE_CHECKING:
    from tallystick.config.tools import ToolSettings

SHELLS = ("Bash", "Monitor", "PowerShell")
_FILES: dict[str, tuple[str, Access]] = {
    "Read": ("file_path", "read"),
    "Write": ("file_path", "write"),
    "Edit": ("file_path", "write"),
    "MultiEdit": ("file_path", "write"),
    "NotebookEdit": ("notebook_path", "write"),
    "NotebookRead": ("notebook_path", "read"),
    "LSP": ("filePath", "read"),
    "LS": ("path", "read"),
    "Glob": ("path", "read"),
    "Grep": ("path", "read"),
}
CLAUDE_CODE_TOOLS = {name: _FILES[name][1] if name in _FILES else "write" for name in (*SHELLS, *_FILES)}
"""Those of its own tools that run commands or touch files, with their effects."""

_COMMAND_NAMES = ("command", "cmd", "commands", "commandline", "shellcommand", "argv")
_PATH_ENDINGS = ("path", "paths", "file", "files", "filename", "filenames", "dir", "directory", "folder")
_PATH_NAMES = ("source", "sources", "src", "destination", "dest", "dst", "target", "cwd", "uri")
_FOLDER_NAMES = ("cwd", "workdir", "workingdir", "workingdirectory", "repopath", "directory")
_READING = ("read", "list", "get", "search", "view", "find", "show", "stat", "directory_tree")
_REMOVING = ("move", "delete", "rename", "trash", "rmdir", "rmtree")
_LONGEST_PATH = 4096
_DEEPEST = 8
_LONGEST_KEYS = 1024
_CONTAINERS = frozenset({dict, list})


def may_have_effects(server: str, tool: str, args: dict[str, Any], settings: ToolSettings | None) -> bool:
    """False where `effects_of` would find nothing, as for most tools."""
    if (not server and tool in CLAUDE_CODE_TOOLS) or (settings and (settings.shell or settings.paths is not None)):
        return True
    keys = "\n".join(args if _CONTAINERS.isdisjoint(map(type, args.values())) else set().union(*_mappings(args)))
    if len(keys) > _LONGEST_KEYS:
        return _names_a_command_or_path.__wrapped__(keys)  # Too long to keep.
    return _names_a_command_or_path(keys)


@lru_cache(1024)
def _names_a_command_or_path(keys: str) -> bool:
    """`keys` has one on each line. A tool's calls mostly have the same ones."""
    return any(name in _COMMAND_NAMES or _is_for_a_path(name) for name in _plain(keys).split("\n"))


def effects_of(
    server: str,
    tool: str,
    args: dict[str, Any],
    effect: str,
    cwd: str,
    bases: list[str],
    settings: ToolSettings | None,
    budget: Budget,
) -> Effects:
    effects = Effects()
    cwd = pathnames.full(cwd)
    reader = PathReader.at(cwd, budget.remote_home)
    commands: list[Any] = []
    paths: list[tuple[str, Any]] = []
    is_own = not server and tool in CLAUDE_CODE_TOOLS
    if is_own and tool in _FILES and (_FILES[tool][0] in args or "pattern" in args):
        parts = [Part([], [touch]) for touch in _own_touches(tool, args, cwd, reader, budget)]
        return Effects(parts, declared=True, has_paths=True)
    if is_own and tool in SHELLS:
        commands = [args.get("command")] if "command" in args or tool != "Monitor" else []
        effects.declared = True
    elif settings and (settings.shell or settings.paths is not None):
        effects.declared = effects.has_paths = True
        commands = [_at(args, settings.shell)] if settings.shell else []
        paths = [(name, _at(args, name)) for name in settings.paths or []]
    if not effects.declared or (settings and settings.paths is None and not is_own):
        for name, value in _named(args):
            if name in _COMMAND_NAMES and not effects.declared:
                commands += _commands(name, value, args)
            elif _is_for_a_path(name):
                paths.append((name, value))
    if not commands and not paths:
        return effects
    given = [value for name, value in _named(args) if name in _FOLDER_NAMES and isinstance(value, str) and not is_own]
    folders = [_absolute(each, cwd, reader) for each in given[:1]]
    is_powershell = is_own and tool == "PowerShell"
    for command in commands:
        from tallystick.guard.commands.shell.script import read_command

        effects.has_command = True
        if isinstance(command, str) or (
            command and isinstance(command, list) and all(isinstance(each, str) for each in command)
        ):
            read_command(command, folders[0] if folders else cwd, effects, budget, is_powershell=is_powershell)
        else:
            effects.unread = True
    access: Access = "read" if effect == "read" else "write"
    if access == "write" and not (settings and settings.effect) and server and tool.lower().startswith(_READING):
        access = "use"  # No one has said that it only reads.
    deep = access == "write" and any(word in tool.lower() for word in _REMOVING)
    for name, value in paths:
        for text in _texts(value):
            effects.has_paths = True
            copied = name.startswith(("source", "src")) and "copy" in tool.lower()
            places = {
                _absolute(text, folder, reader)
                for folder in [cwd, *map(pathnames.full, bases), *(folders if name not in _FOLDER_NAMES else [])]
            }
            effects.parts.append(Part([], [Touch(each, "read" if copied else access, deep=deep) for each in places]))
    return effects


def other_touches(args: dict[str, Any], cwd: str, reader: PathReader) -> Iterator[Touch]:
    """Every text among the arguments of a tool with no settings, since any might be a path."""
    for _, value in _named(args):
        for text in _texts(value):
            if "\n" not in text and len(text) < _LONGEST_PATH:
                yield Touch(_absolute(text, cwd, reader), "use", sure=False)


def _own_touches(tool: str, args: dict[str, Any], cwd: str, reader: PathReader, budget: Budget) -> list[Touch]:
    name, access = _FILES[tool]
    given = args.get(name) or "."
    path = _absolute(given.strip(), cwd, reader) if isinstance(given, str) else ANY
    if tool == "Glob" and isinstance(pattern := args.get("pattern"), str):
        # It shows only names, so it touches the folder that it starts from, and not what it finds.
        pattern = reader.slashed(pattern)
        start = pattern if (word := from_glob(pattern, ANY)) == pattern else pathnames.parent(word.partition(ANY)[0])
        path = _absolute(start, path, reader)
    if tool == "Grep":
        from tallystick.guard.commands.shell.exclusions import without_exclusions
        from tallystick.guard.commands.shell.operands import below

        only = args.get("glob")
        globs = []
        if isinstance(only, str):
            globs = only.split() if "{" in only else only.replace(",", " ").split()
        names = [each for each in globs if not each.startswith("!")]
        _, skips = without_exclusions("rg", [f"--glob={glob}" for glob in globs])
        return [Touch(each, access, skips=skips) for each in below(path, names, path, budget)]
    return [Touch(path, access, edit=(tool, args))]


def _commands(name: str, value: Any, args: dict[str, Any]) -> list[Any]:
    if name == "commands" and isinstance(value, list):
        return value
    if isinstance(value, str) and isinstance(rest := args.get("args", args.get("arguments")), list):
        return [value, [*value.split(), *map(str, rest)]] if " " in value else [[value, *map(str, rest)]]
    return [value] if value and isinstance(value, str | list) else []


def _is_for_a_path(name: str) -> bool:
    return name in _PATH_NAMES or name.endswith(_PATH_ENDINGS)


def _named(args: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each key at any depth, with its value."""
    return ((_plain(key), item) for mapping in _mappings(args) for key, item in mapping.items())


def _plain(key: object) -> str:
    return str(key).lower().replace("_", "").replace("-", "")


def _mappings(args: dict[str, Any]) -> list[dict[str, Any]]:
    """The outermost first."""
    found = [args]
    level = [each for each in args.values() if type(each) in _CONTAINERS]
    for _ in range(_DEEPEST if level else 0):
        found += [each for each in level if type(each) is dict]
        inside = chain.from_iterable(each.values() if type(each) is dict else each for each in level)
        level = [each for each in inside if type(each) in _CONTAINERS]
    return found


def _at(value: Any, name: str) -> Any:
    """`edits.path` is the `path` of `edits`, or of each of them."""
    if isinstance(value, dict) and name in value:
        return value[name]
    if isinstance(value, list):
        return [_at(each, name) for each in value]
    first, dot, rest = name.partition(".")
    return _at(value.get(first), rest) if dot and isinstance(value, dict) else None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each)


def _absolute(text: str, cwd: str, reader: PathReader) -> str:
    if text.startswith("file://"):
        from urllib.parse import unquote

        text = unquote("/" + text.removeprefix("file://").partition("/")[2])
        if reader.on_windows and pathnames.has_drive(text[1:]):
            text = text[1:]
    if len(text) > 16 * _LONGEST_PATH or not is_known(text):
        return ANY
    return reader.absolute(cwd, reader.with_home(text))
