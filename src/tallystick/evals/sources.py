"""Loads a user's Python function, and takes a snapshot of the files that decide what it does."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tallystick.digest import digest_bytes
from tallystick.documents.settings import Place
from tallystick.documents.text import read_bytes
from tallystick.errors import InputError, describe, suggest

_PROMPT_SUFFIXES = (".md", ".j2", ".jinja", ".jinja2", ".yaml", ".yml", ".toml")

# The top-level modules that were imported from users' folders, and what their files held then.
_imported: dict[str, dict[Path, str]] = {}


@dataclass(frozen=True)
class Function:
    call: Callable[..., Any]
    name: str
    files: dict[str, str]
    """Each file's digest, by its path from the suite's folder."""
    is_all_in_files: bool
    """False for a closure, a method or the like, whose state no file shows."""


def load_function(target: object, folder: Path, place: Place, more_files: list[str] | None = None) -> Function:
    """`target` is `file.py:function`, `package.module:function` or the function itself."""
    folder = folder.resolve()
    extra = {path: _hash(path) for pattern in more_files or [] for path in _matching(folder, pattern, place)}
    if callable(target):
        file = getattr(sys.modules.get(getattr(target, "__module__", "")), "__file__", None)
        name = getattr(target, "__qualname__", type(target).__qualname__)
        plain = inspect.isfunction(target) and name.isidentifier() and not target.__closure__
        files = _snapshot(Path(file).resolve(), folder) if file and file.endswith(".py") else {}
        return Function(target, name, _named(files | extra, folder), plain and bool(files))

    source, _, name = str(target).strip().rpartition(":")
    if not source or not name.isidentifier():
        raise place.error(f"{target!r} names no function. Write it as file.py:function.")
    path = _locate(source, folder, place)
    files = _snapshot(path, folder) | extra
    try:
        module = _import(path, folder, files)
    except (Exception, SystemExit) as error:
        raise place.error(
            f"importing {source} failed ({describe(error)}). Fix it, or install what it needs."
        ) from error
    if Path(module.__file__ or "").resolve() != path:
        raise place.error(f"{source} has the name of another module, {module.__name__}. Rename the file.")
    if not callable(function := getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise place.error(f"{source} has no function {name!r}. {suggest(name, known)}")
    return Function(function, f"{source}:{name}", _named(files, folder), True)


def _hash(path: Path) -> str:
    return digest_bytes(read_bytes(path).replace(b"\r\n", b"\n"))


def _named(files: dict[Path, str], folder: Path) -> dict[str, str]:
    return {Path(os.path.relpath(path, folder)).as_posix(): digest for path, digest in files.items()}


def _matching(folder: Path, pattern: str, place: Place) -> list[Path]:
    matches = [] if not pattern or Path(pattern).is_absolute() else list(folder.glob(pattern))
    found = [
        path for match in matches for path in (match, *match.rglob("*")) if path.is_file() and path.suffix != ".pyc"
    ]
    if not found:
        raise place.error(f"no file matches the source {pattern!r}. Give a path or pattern from the suite's folder.")
    return [path.resolve() for path in found]


def _locate(source: str, folder: Path, place: Place) -> Path:
    if source.endswith(".py"):
        if not (folder / source).is_file():
            raise place.error(f"there is no file {folder / source}. Give its path from the suite's folder.")
        return (folder / source).resolve()
    if local := list(_module_files(folder, source)):
        return local[-1]
    try:
        found = importlib.util.find_spec(source)
    except (ImportError, ValueError):
        found = None
    if not found or not (found.origin or "").endswith(".py"):
        raise place.error(f"there is no module {source!r}. Install it, or name a file as file.py:function.")
    return Path(found.origin or "").resolve()


def _root(path: Path) -> Path:
    """The folder from which `path` is imported."""
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return root


def _module_files(base: Path, dotted: str) -> Iterator[Path]:
    for part in filter(None, dotted.split(".")):
        base /= part
        yield from (file.resolve() for file in (base / "__init__.py", base.with_name(f"{part}.py")) if file.is_file())


def _snapshot(entry: Path, folder: Path) -> dict[Path, str]:
    """The entry file, the local modules that it imports anywhere in its text, and the prompt files that they name."""
    root = _root(entry)
    roots = [root, folder]
    files: dict[Path, str] = {}
    waiting = [entry, *_module_files(root, ".".join(entry.parent.relative_to(root).parts))]
    while waiting:
        if (path := waiting.pop()) in files:
            continue
        files[path] = _hash(path)
        if path.suffix != ".py":
            continue
        try:
            nodes = list(ast.walk(ast.parse(read_bytes(path))))
        except SyntaxError as error:
            raise InputError(f"this is not valid Python ({error.msg}). Fix it.", f"{path}:{error.lineno}") from None
        for node in nodes:
            if isinstance(node, ast.Import):
                waiting += [file for base in roots for each in node.names for file in _module_files(base, each.name)]
            elif isinstance(node, ast.ImportFrom):
                bases = path.parents[node.level - 1 : node.level] if node.level else roots
                names = [f"{node.module or ''}.{each.name}" for each in node.names]
                waiting += [file for base in bases for name in names for file in _module_files(base, name)]
        waiting += _prompt_files(nodes, {path.parent, *roots})
    return files


def _prompt_files(nodes: list[ast.AST], bases: set[Path]) -> list[Path]:
    quoted = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    words = [word for word in quoted if 0 < len(word.encode(errors="replace")) < 200 and word.isprintable()]
    folders = bases | {
        base / word for base in bases for word in words if word.isidentifier() and (base / word).is_dir()
    }
    names = [word for word in words if word.endswith(_PROMPT_SUFFIXES) or "prompt" in word.lower()]
    named = [folder / name for folder in folders for name in names]
    prompts = [file for folder in folders - bases if "prompt" in folder.name.lower() for file in folder.glob("*.*")]
    return [file.resolve() for file in named + prompts if file.is_file()]


def _import(path: Path, folder: Path, files: dict[Path, str]) -> Any:
    """Imports what the files hold now, also when this process ran an earlier edit or another suite's namesake."""
    root = _root(path)
    tops = {
        file.relative_to(base).parts[0].removesuffix(".py")
        for file in files
        for base in (root, folder)
        if file.suffix == ".py" and file.is_relative_to(base)
    }
    earlier = [_imported[top] for top in tops if top in _imported]
    if any(not (then.keys() & files.keys()) or any(files.get(f, d) != d for f, d in then.items()) for then in earlier):
        for name in [name for name in sys.modules if name.partition(".")[0] in tops & _imported.keys()]:
            del sys.modules[name]
    _imported.update({top: files for top in tops if top not in sys.modules})
    for base in (folder, root):
        sys.path[:] = [str(base), *(entry for entry in sys.path if entry != str(base))]
    importlib.invalidate_caches()
    # Cached bytecode is trusted by size and time to the second, which a quick edit can defeat.
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return importlib.import_module(".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"))
    finally:
        sys.dont_write_bytecode = writes_bytecode
