"""Joins a file's settings to those of the file that it `extends`, which it can add to and cannot loosen.

Rules need no check: they are simply all in force, and deny beats ask beats allow. But a rule also leans on settings,
such as who is in its group. So a value that the extended file gives cannot be given another here.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

from tallystick.config.database import is_url
from tallystick.config.rules import RULE_SETS, Limit, PolicyRule, SetMode
from tallystick.config.tools import ToolSettings
from tallystick.documents.settings import Place, Settings

C = TypeVar("C", bound=Settings)

_INHERITED = ("approvers", "approvals", "duplicate_window", "require_release", "tools", "servers", "notifications")
"""With the rules. The ledger, its retention and the application are each project's own."""
_GROWING = ("sensitive", "hide")
"""Lists to which an addition only restricts."""
_WIDENING = ("auto", "escalate_to", "confirm")
"""Under `approvals`, each would let someone else answer for the extended file's rules."""
_MOST_FILES = 16


class ExtendedFile(msgspec.Struct, frozen=True):
    path: str
    name: str
    """From the project's folder, or as it was written. Its rules are recorded under this."""
    policy: int
    """How many of the project's rules are its own."""
    limits: int


def file_extended(written: str, place: Place, chain: list[Path], *, was_there: set[str]) -> Path:
    """`chain` is the files so far, the last of which names this one. Raises `InputError`."""
    if is_url(written) or "://" in written or "\0" in written or not written.strip():
        raise place.error("this must be the path of a file. Keep a copy of shared rules in or beside the project.")
    path = Path(os.path.normpath(chain[-1].parent.resolve() / os.path.expanduser(written)))  # noqa: PTH111 - never raises
    if os.path.realpath(path) in map(os.path.realpath, chain):
        circle = " -> ".join(each.name for each in (*chain, path))
        raise place.error(f"the files extend each other in a circle ({circle}). Remove one `extends`.")
    if len(chain) > _MOST_FILES:
        raise place.error(f"more than {_MOST_FILES} files extend one another. Merge some.")
    # One that a guard has read may be in the middle of a save, which its reader waits out.
    if path.is_dir() or not (path.is_file() or str(path) in was_there):
        raise place.error(f"there is no file {path}. Restore it, or correct the path, which starts from this file.")
    return path


def joined(base: C, own: C, place: Place, base_name: str) -> C:
    """`place` is that of `own`. Raises `InputError` where `own` would change what `base` says."""
    theirs = msgspec.structs.asdict(base)
    ours = msgspec.structs.asdict(own)
    for key in _WIDENING:
        if getattr(ours["approvals"], key) and not getattr(theirs["approvals"], key):
            raise place["approvals"][key].error(
                f"this would loosen the rules of {base_name}. Put it on this file's own rules, or in that file."
            )
    for our_name, our_tool, at in _tools(ours, place):
        given = []
        for their_name, their_tool, _ in _tools(theirs, place):
            if _may_be_same(our_name, their_name):
                _value(their_tool, our_tool, None, at, base_name)
            if fnmatchcase(our_name, their_name):
                given.append(their_tool)
        for rule in theirs["policy"] + theirs["limits"]:
            for key in _hiding_keys(rule, our_name, our_tool):
                if all(getattr(each, key) is None for each in given):
                    raise at[key].error(
                        f"this could hide the tool's commands or writes from the rules of {base_name}. "
                        "Remove it, or set it in that file."
                    )
    unset = type(own)()
    changes = {key: _value(theirs[key], ours[key], getattr(unset, key), place[key], base_name) for key in _INHERITED}
    changes |= {key: theirs[key] + ours[key] for key in ("policy", "limits")}
    changes["protect"] = _stricter_sets(theirs["protect"], ours["protect"], place["protect"], base_name)
    return msgspec.structs.replace(own, **changes)


def _hiding_keys(rule: PolicyRule | Limit, name: str, tool: ToolSettings) -> Iterator[str]:
    """The tool's settings that take the place of what the rule would otherwise see of a call."""
    if rule.then == "allow" or (rule.shell is None and rule.path is None and rule.sql is None):
        return
    covered = [rule.tool] if isinstance(rule.tool, str) else rule.tool or ["*"]
    if not any(_may_be_same(name.casefold(), _own_name(each).casefold()) for each in covered):
        return
    if rule.sql is not None:
        if tool.sql is not None:
            yield "sql"
        return
    if tool.effect == "read" and rule.access == "write":
        yield "effect"
    if tool.paths is not None:
        yield "paths"
    if tool.shell is not None:
        yield "shell"


def _may_be_same(one: str, other: str) -> bool:
    return fnmatchcase(one, other) or fnmatchcase(other, one)


def _own_name(name: str) -> str:
    return name.rpartition("__")[2] if name.startswith("mcp__") else name


def _stricter_sets(theirs: dict[str, str], ours: dict[str, str], place: Place, base_name: str) -> dict[str, str]:
    """Every set is named in the result, since one that is not named would give way to an allow rule here."""
    modes = get_args(SetMode)
    theirs = {name: theirs.get(name, "ask") for name in RULE_SETS}
    for name, mode in ours.items():
        if modes.index(mode) < modes.index(theirs[name]):
            raise place[name].error(
                f"this would loosen `{theirs[name]}` in {base_name}. Remove it, or change it there."
            )
    return theirs | ours


def _value(theirs: Any, ours: Any, unset: Any, place: Place, base_name: str) -> Any:
    if ours in (unset, theirs):
        return theirs
    if theirs == unset:
        return ours
    if isinstance(theirs, dict) and isinstance(ours, dict):
        return {key: _value(theirs.get(key), ours.get(key), None, place[key], base_name) for key in theirs | ours}
    if isinstance(theirs, Settings) and type(theirs) is type(ours):
        changes = {}
        for field in msgspec.structs.fields(theirs):
            first = getattr(theirs, field.name)
            second = getattr(ours, field.name)
            if field.name in _GROWING:
                changes[field.name] = list(dict.fromkeys(first + second))
            else:
                default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
                changes[field.name] = _value(first, second, default, place[field.name], base_name)
        return msgspec.structs.replace(theirs, **changes)
    raise place.error(f"{base_name} sets this, so it cannot be changed here. Remove it, or change it there.")


def _tools(config: dict[str, Any], place: Place) -> Iterator[tuple[str, ToolSettings, Place]]:
    """Every entry that can speak of a tool, by the tool's own name: an exact name would override a pattern."""
    tables = [(config["tools"], place["tools"])]
    tables += [(server.tools, place["servers"][name]["tools"]) for name, server in config["servers"].items()]
    for table, at in tables:
        for name, tool in table.items():
            yield _own_name(name), tool, at[name]
