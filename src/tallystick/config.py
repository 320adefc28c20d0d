"""Finds a project's `tallystick.yaml`, and with it the ledger."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tallystick.documents import settings
from tallystick.documents.settings import FileName, Settings

FILE_NAME = "tallystick.yaml"


class Config(Settings, frozen=True, kw_only=True):
    """The settings in tallystick.yaml."""

    ledger: FileName = ".tallystick/ledger.db"


@dataclass(frozen=True)
class Project:
    folder: Path
    config: Config

    @property
    def ledger_path(self) -> Path:
        return self.folder / Path(self.config.ledger).expanduser()


def find_project(start: Path) -> Project:
    """The nearest `tallystick.yaml` at or above `start`; with none, the defaults in `start` itself."""
    start = start.resolve()
    for folder in (start, *start.parents):
        if (folder / FILE_NAME).is_file():
            config, place = settings.load(folder / FILE_NAME, Config)
            if "://" in str(config.ledger):
                raise place["ledger"].error("the ledger is a SQLite file. Give a path, not a URL.")
            return Project(folder, config)
    return Project(start, Config())
