"""A project's `tallystick.yaml`: where the ledger is, and the guard's policy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from tallystick.documents import settings
from tallystick.documents.settings import Duration, FileName, Place, Settings

FILE_NAME = "tallystick.yaml"


Names = str | list[str]


class Asking(Settings, frozen=True, kw_only=True):
    """Who is asked for an approval, and for how long."""

    approvers: str | None = None
    quorum: Annotated[int, Meta(ge=1)] | None = None
    within: Duration | None = None
    escalate_to: str | None = None
    expires: Duration | None = None
    auto: str | None = None


class _Matching(Asking, frozen=True, kw_only=True):
    tool: Names
    server: str | None = None
    when: str | None = None
    name: str | None = None
    reason: str | None = None


class PolicyRule(_Matching, frozen=True, kw_only=True):
    then: Literal["allow", "ask", "deny"]
    even_if_untrusted: bool | None = None


class Limit(_Matching, frozen=True, kw_only=True):
    """A ceiling on the number of calls, or on a sum over them."""

    max: Annotated[int, Meta(ge=0)] | Annotated[float, Meta(ge=0)]
    sum: str | None = None
    per: str = "scope"
    every: Duration | None = None
    then: Literal["ask", "deny"] = "deny"


class ToolSettings(Settings, frozen=True, kw_only=True):
    sensitive: list[str] = []


class Config(Settings, frozen=True, kw_only=True):
    """The settings in tallystick.yaml."""

    ledger: FileName = ".tallystick/ledger.db"
    retention: Duration = "90d"
    app: str | None = None
    policy: list[PolicyRule] = []
    limits: list[Limit] = []
    approvers: dict[str, list[str]] | None = None
    approvals: Asking = Asking()
    duplicate_window: Duration = "10m"
    tools: dict[str, ToolSettings] = {}


@dataclass(frozen=True)
class Project:
    folder: Path
    config: Config
    place: Place

    @property
    def ledger_path(self) -> Path:
        return self.folder / Path(self.config.ledger).expanduser()

    @property
    def retention(self) -> float:
        """In seconds."""
        kept = self.config.retention
        return math.inf if kept == "forever" else settings.seconds(kept, self.place["retention"])


def load_project(file: Path) -> Project:
    config, place = settings.load(file, Config)
    if "://" in str(config.ledger):
        raise place["ledger"].error("the ledger is a SQLite file. Give a path, not a URL.")
    return Project(file.absolute().parent, config, place)


def find_project(start: Path) -> Project:
    """The nearest `tallystick.yaml` at or above `start`; with none, the defaults in `start` itself."""
    start = start.resolve()
    for folder in (start, *start.parents):
        if (folder / FILE_NAME).is_file():
            return load_project(folder / FILE_NAME)
    return Project(start, Config(), Place(FILE_NAME))
