"""Parsed settings, kept beside the default ledger for the command hook, which has no time to load a YAML parser.

A copy counts only for the very file that it was made from, so none can come in with a checkout.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from tallystick.config.project import Config, Project, find_project, load_project, rules_above, version_of
from tallystick.documents.settings import Place


def load(file: Path) -> Project:
    with suppress(OSError, ValueError):
        version = version_of(file)
        stamp, _, settings = _copy_of(file).read_bytes().partition(b"\n")
        if stamp == repr(version).encode():
            config = msgspec.convert(msgspec.json.decode(settings), Config)
            return Project(
                file.absolute().parent, config, Place(str(file)), file.absolute(), version, rules_above(file, load)
            )
    return load_project(file)


def find(start: Path) -> Project:
    return find_project(start, load)


def keep(project: Project) -> None:
    """For a project whose policy has proved usable: a copy has no line numbers to put in an error."""
    if project.file and project.place.node is not None:
        copy = _copy_of(project.file)
        draft = copy.with_name(f"{copy.name}.{os.getpid()}")
        with suppress(OSError):
            draft.touch(mode=0o600)
            draft.write_bytes(repr(project.version).encode() + b"\n" + msgspec.json.encode(project.config))
            draft.replace(copy)


def _copy_of(file: Path) -> Path:
    return file.parent / f"{Config().ledger}.settings"
