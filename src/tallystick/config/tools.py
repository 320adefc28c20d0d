"""What `tallystick.yaml` says about tools that are not declared in Python."""

from __future__ import annotations

from typing import Literal

from tallystick.documents.settings import Settings


class ToolSettings(Settings, frozen=True, kw_only=True):
    effect: Literal["read", "write"] | None = None
    key: str | list[str] | None = None
    resource: str | list[str] | None = None
    repeatable: bool | None = None
    trust: Literal["trusted", "untrusted"] | None = None
    sensitive: list[str] = []
    shell: str | None = None
    """The argument that holds a shell command."""
    paths: list[str] | None = None
    """The arguments that hold paths."""


class ServerSettings(Settings, frozen=True, kw_only=True):
    tools: dict[str, ToolSettings] = {}
