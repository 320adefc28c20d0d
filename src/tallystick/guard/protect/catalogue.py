"""Reads the rule sets, which are the files in `sets/`. docs/reference/rule-sets.md describes their keys."""

from __future__ import annotations

import tomllib
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from tallystick.config.rules import RULE_SETS, RuleSetName

FOLDER = Path(__file__).with_name("sets")


class Loss(NamedTuple):
    """What one part of a call would destroy. It repeats none of the call's own words, which may be secret."""

    rule_set: RuleSetName
    kind: str
    """The reason's code, without `loses_`."""
    what: str
    """The program or verb, as the set spells it."""


class SqlClient(msgspec.Struct, forbid_unknown_fields=True):
    dialect: str | None = None
    text: str = ""
    """The options whose value is SQL."""
    file: str = ""
    """The options whose value is a file of SQL."""


class CoveredTool(msgspec.Struct, forbid_unknown_fields=True):
    """What one set says of some programs. A program with no more than its name here destroys nothing."""

    programs: str
    loses: str = ""
    """If set, any destroying verb among its arguments is held, with this kind of loss."""
    verbs: str = ""
    """More such verbs, which are harmless in other tools."""
    holds: dict[str, list[str]] = {}
    """For each kind of loss, the patterns of commands that no verb gives away."""
    passes: list[str] = []
    code: dict[str, str] = {}
    """For each kind of loss, a regular expression for its arguments and its input."""
    sql: SqlClient | None = None
    runs_tools: bool = False
    """An argument may name another tool, as in `pnpm prisma`."""
    rule_set: RuleSetName = "other"


class Carrier(msgspec.Struct, forbid_unknown_fields=True):
    """A program that is handed a command to run, as `ssh` is."""

    programs: str
    after: list[str] = msgspec.field(default_factory=lambda: [""])
    """The patterns of the subcommands that do."""
    valued: str = ""
    skips: int = 0
    """How many operands, such as a host, come before the command."""
    option: str = ""
    """The options whose value is the command."""
    joins: bool = False
    """The words are joined, and a shell reads them again."""
    files: Literal["kept", "mounted", "local"] = "kept"
    """Whether files matter where it runs: always, only if a volume is mounted, or as this machine's own."""


class Vocabulary(msgspec.Struct, forbid_unknown_fields=True):
    destroying: str = ""
    options: str = ""
    harmless: str = ""
    names: str = ""


class _SetFile(msgspec.Struct, forbid_unknown_fields=True):
    tools: list[CoveredTool] = []
    carriers: list[Carrier] = []
    unlisted: dict[str, str] = {}
    """For each kind of loss, verbs that are held in a program that no set lists."""
    verbs: Vocabulary | None = None
    scratch: str = ""


class RuleSetIndex:
    """All the sets, by program."""

    def __init__(self) -> None:
        self.tools: dict[str, list[CoveredTool]] = defaultdict(list)
        self.carriers: dict[str, list[Carrier]] = defaultdict(list)
        self.unlisted: list[CoveredTool] = []
        self.verbs = Vocabulary()
        self.scratch: list[str] = []
        for name in RULE_SETS:
            self._add(name, _read(name))

    def name_of(self, program: str) -> str | None:
        """The name under which it is listed: `mkfs.ext4` is `mkfs`, and `python3.12` is `python`."""
        stem = program.partition(".")[0]
        for name in (program, stem, stem.rstrip("0123456789")):
            if name in self.tools or name in self.carriers:
                return name
        return None

    def _add(self, name: RuleSetName, file: _SetFile) -> None:
        for tool in file.tools:
            tool.rule_set = name
            for program in tool.programs.split():
                self.tools[program].append(tool)
        for carrier in file.carriers:
            for program in carrier.programs.split():
                self.carriers[program].append(carrier)
        self.unlisted += [CoveredTool("", kind, verbs, rule_set=name) for kind, verbs in file.unlisted.items()]
        self.verbs = file.verbs or self.verbs
        self.scratch += file.scratch.split()


@cache
def catalogue() -> RuleSetIndex:
    return RuleSetIndex()


def _read(name: str) -> _SetFile:
    # The examples are half of each file, and a hook that has just started should not wait for them.
    rules = (FOLDER / f"{name}.toml").read_text(encoding="utf-8").partition("\n[examples]")[0]
    return msgspec.convert(tomllib.loads(rules), _SetFile)
