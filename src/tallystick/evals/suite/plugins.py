"""Finds the checks and providers that a suite can use, and says which code each of them is.

They come from Tallystick's own modules, from installed packages with an entry point in the group `tallystick`, from
the running program, and from the suite's `plugins`. A suite never sees what another suite's files registered.
Installed packages are imported only once a name is not built in, so a broken one stops no suite that needs none.
"""

from __future__ import annotations

import pkgutil
import sys
from functools import cache, cached_property
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, NamedTuple

from tallystick.documents.settings import Place
from tallystick.errors import SetupError, describe
from tallystick.evals.candidates.code.snapshot import import_root, take_snapshot
from tallystick.evals.candidates.code.sources import Code
from tallystick.evals.suite.check import Check
from tallystick.evals.suite.registration import REGISTERED, Point, Registration

ENTRY_POINT_GROUP = "tallystick"

_BUILT_IN_PACKAGES = {"check": "tallystick.evals.checks.builtin", "provider": "tallystick.providers"}
_RESERVED = {
    "check": set(Check.__struct_encode_fields__) | {"pairwise"},
    "provider": {"python", "http", "recorded"},  # An organisation's `providers` means other things by these.
}

_loaded_by_suites: set[Path] = set()


class PluginFiles(NamedTuple):
    """A suite's `plugins`, and where they are written."""

    names: list[str] | None = None
    place: Place = Place("suite")


class Plugins:
    """Imports the suite's files at once. Raises `InputError` for a fault in one, and `SetupError` for other code's."""

    def __init__(self, written: PluginFiles, code: Code, folder: Path) -> None:
        self.written = written
        self._folder = folder.resolve()
        self._own: dict[Registration, dict[str, str]] = {}
        """What the suite's files registered, each with the digests of the files that it uses."""
        for index, name in enumerate(written.names or ()):
            self._load(name, code, written.place[index])

    @property
    def files(self) -> dict[str, str]:
        """The digest of each file that the suite's own plugins use, by its path from the suite's folder."""
        return {name: each for files in self._own.values() for name, each in files.items()}

    def find(self, point: Point, name: str) -> Registration | None:
        return built_in(point).get(name) or self.available(point).get(name)

    def available(self, point: Point) -> dict[str, Registration]:
        found = dict(built_in(point))
        for each in (*self._own, *self._shared):
            if each.point != point:
                continue
            _require_own_name(each)
            if (other := found.setdefault(each.name, each)) is not each:
                raise SetupError(f"{other.source} and {each.source} are both the {point} {each.name}. Rename one.")
        return found

    def identity(self, plugin: Registration) -> dict[str, Any]:
        """Its code, for a digest. No path in it depends on where the project or the package lies."""
        if plugin in self._own:
            return {"files": self._own[plugin]}
        package = plugin.function.__module__.partition(".")[0]
        return {"function": plugin.source, "version": self._installed.get(package), "code": self._code_of(plugin)}

    def _load(self, name: str, code: Code, place: Place) -> None:
        paths, files = code.module(name, place)
        registered = [each for each in _current() if each.file in paths]
        if not registered:
            raise place.error(f"{name} registers nothing. Use @tallystick.register_check or register_provider in it.")
        _loaded_by_suites.update(paths)
        for each in registered:
            _require_own_name(each)
        known = {(each.point, each.name, each.file) for each in self._own}
        self._own |= {each: files for each in registered if (each.point, each.name, each.file) not in known}

    @cached_property
    def _installed(self) -> dict[str, str]:
        """Imports each entry point's module. Gives the version of each top-level package."""
        versions = {}
        for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
            try:
                entry.load()
            except (Exception, SystemExit) as error:
                raise SetupError(
                    f"The installed plugin {entry.name} ({entry.value}) cannot be loaded ({describe(error)}). "
                    "Repair or uninstall its package."
                ) from error
            versions[entry.module.partition(".")[0]] = entry.dist.version if entry.dist else ""
        return versions

    @cached_property
    def _shared(self) -> list[Registration]:
        """What installed packages and the running program have registered."""
        installed = self._installed
        own_files = {each.file for each in self._own}
        return [
            each
            for each in _current()
            if each.file not in own_files
            and (each.function.__module__.partition(".")[0] in installed or each.file not in _loaded_by_suites)
        ]

    def _code_of(self, plugin: Registration) -> dict[str, str]:
        """Its module, the user's modules that this imports, and the whole of its package."""
        file = plugin.file
        if file is None or file.suffix != ".py":
            raise SetupError(f"{plugin.source} is in no Python file, so its code cannot be digested. Move it to one.")
        root = import_root(file)
        snapshot = take_snapshot(file, (), self._folder)
        for path in (root / file.relative_to(root).parts[0]).rglob("*.py"):
            snapshot.add(path)
        return {"/".join(path.relative_to(import_root(path)).parts): each for path, each in snapshot.files.items()}


@cache
def built_in(point: Point) -> dict[str, Registration]:
    package = import_module(_BUILT_IN_PACKAGES[point])
    for module in pkgutil.iter_modules(package.__path__):
        import_module(f"{package.__name__}.{module.name}")
    return {each.name: each for each in REGISTERED.values() if each.point == point and each.is_built_in}


def _require_own_name(plugin: Registration) -> None:
    if plugin.name in _RESERVED[plugin.point] or plugin.name in built_in(plugin.point):
        raise SetupError(f"{plugin.source} registers the {plugin.point} {plugin.name}, a built-in name. Rename it.")


def _current() -> list[Registration]:
    """Other people's registrations, less those of a module that has since been unloaded or imported again."""
    return [
        each
        for each in list(REGISTERED.values())
        if not each.is_built_in and sys.modules.get(each.function.__module__) is each.module
    ]
