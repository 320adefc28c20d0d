"""A project's `tallystick.yaml`: where the ledger is, and the guard's policy."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from tallystick.config.channels import Channel, check_channels
from tallystick.config.database import Address, Database, is_url, with_variables
from tallystick.config.extending import ExtendedFile, file_extended, joined
from tallystick.config.organisation import Organisation
from tallystick.config.rules import RULE_SETS, Asking, Limit, PolicyRule, RequiredRelease, SetMode
from tallystick.config.saves import Saved, Version, read_whole, version_if_there
from tallystick.config.seen import OWN, Seen, copy_of, recall
from tallystick.config.snapshots import SnapshotSettings
from tallystick.config.tools import ServerSettings, ToolSettings
from tallystick.documents import settings
from tallystick.documents.settings import Duration, FileName, Place, Settings
from tallystick.errors import InputError, suggest
from tallystick.system.filenames import relative_name

FILE_NAME = "tallystick.yaml"


def in_claude_code(server: str, tool: str) -> str:
    """The name by which Claude Code knows a tool, and so its users do."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{server}__{tool}") if server else tool


def patterns_for(server: str, tool: str, table: Iterable[str]) -> list[str]:
    """The keys of a `tools:` table that match a tool. The last has the last word, so an exact name comes last."""
    hosts_name = in_claude_code(server, tool)
    found = (each for each in table if fnmatchcase(hosts_name if each.startswith("mcp__") else tool, each))
    return sorted(found, key=lambda each: each in (tool, hosts_name))


class Config(Settings, frozen=True, kw_only=True, dict=True):
    """The settings in tallystick.yaml."""

    ledger: FileName = ".tallystick/ledger.db"
    ledger_key: FileName = ".tallystick/postgresql.key"
    """Used only with PostgreSQL. A SQLite ledger's key is beside it."""
    retention: Duration = "90d"
    snapshots: SnapshotSettings = SnapshotSettings()
    app: str | None = None
    extends: FileName | None = None
    """A file whose rules are in force too, and cannot be loosened here."""
    protect: dict[str, SetMode] = {}
    """The built-in rule sets, which apply under hooks. One that is not named asks."""
    policy: list[PolicyRule] = []
    limits: list[Limit] = []
    approvers: dict[str, list[str]] | None = None
    approvals: Asking = Asking()
    duplicate_window: Duration = "10m"
    require_release: RequiredRelease | None = None
    organisation: Organisation | None = None
    tools: dict[str, ToolSettings] = {}
    servers: dict[str, ServerSettings] = {}
    notifications: dict[str, Channel] = {}

    def tool_settings(self, server: str, tool: str) -> ToolSettings | None:
        """All that is said of one tool. An exact name overrides a pattern, and a server's own entry a general one."""
        if (server, tool) not in self._by_tool:
            self._by_tool[server, tool] = self._merged(server, tool)
        return self._by_tool[server, tool]

    @cached_property
    def _by_tool(self) -> dict[tuple[str, str], ToolSettings | None]:
        return {}

    def _merged(self, server: str, tool: str) -> ToolSettings | None:
        tables = [self.tools, *([self.servers[server].tools] if server in self.servers else [])]
        found = [table[pattern] for table in tables for pattern in patterns_for(server, tool, table)]
        given: dict[str, Any] = {}
        for each in found:
            given |= {key: value for key, value in msgspec.structs.asdict(each).items() if value is not None}
        given["sensitive"] = [path for each in found for path in each.sensitive]
        return ToolSettings(**given) if found else None


class Project(msgspec.Struct, frozen=True):
    folder: Path
    config: Config
    place: Place
    file: Path | None = None
    above: tuple[Organisation, Place] | None = None
    """The organisation's rules, where a tallystick.yaml further up has them."""
    remote_home: str | None = None
    """Set where `folder` is on an agent's machine, whose files cannot be seen from here: the home folder there."""
    remote_settings: str | None = None
    """Claude Code's own folder there, if it is not the usual one."""
    remote_worktrees: tuple[str, ...] = ()
    """`folder` in each other working tree of its repository there."""
    remote_git_spares: bool = False
    """The hook there has asked git, and the call at hand reverts none of the protected files."""
    sources: dict[str, Version | None] = {}
    """Each file that was read, and with None each that would have been read had it been there."""
    seen: Seen = {}
    is_empty: bool = False
    """The file holds no settings. That serves the release gate, but a guard takes it for a failed save."""
    extended: tuple[tuple[ExtendedFile, Place], ...] = ()
    """The files that it extends, the furthest first. `config` has their rules before its own."""

    def written_rules(self, key: str) -> Iterator[tuple[str, PolicyRule | Limit, Place]]:
        """Those under `policy` or `limits`, each with its position, such as "policy[0]", and its place."""
        rules = iter(getattr(self.config, key))
        for file, place in self.extended:
            for index, rule in enumerate(islice(rules, getattr(file, key))):
                yield f"{file.name} {key}[{index}]", rule, place[key][index]
        for index, rule in enumerate(rules):
            yield f"{key}[{index}]", rule, self.place[key][index]

    def rules_beside(self, rule: PolicyRule | Limit) -> list[PolicyRule]:
        """The `policy` of the one file that has this rule."""
        rules = [*self.written_rules("policy"), *self.written_rules("limits")]
        files = {place.name for _, each, place in rules if each is rule}
        return [each for _, each, place in rules if place.name in files and isinstance(each, PolicyRule)]

    @property
    def organisation(self) -> tuple[Organisation, Place]:
        """The outermost stand, so that a nearer file cannot loosen them."""
        return self.above or (self.config.organisation or Organisation(), self.place["organisation"])

    @property
    def ledger_path(self) -> Address:
        return self._address(str(self.config.ledger), self.folder)

    @property
    def anchored_config(self) -> Config:
        """It names the same ledger and key from any other folder."""
        if isinstance(address := self.ledger_path, Database):
            return msgspec.structs.replace(self.config, ledger_key=str(address.key_file))
        return msgspec.structs.replace(self.config, ledger=str(address))

    def ledger_at(self, given: str | os.PathLike[str] | None) -> Address:
        """A path from the working folder or a URL; with neither, the project's own ledger."""
        return self._address(os.fspath(given), Path()) if given else self.ledger_path

    def _address(self, written: str, start: Path) -> Address:
        if not is_url(text := with_variables(written)):
            return start / Path(text).expanduser()
        key_file = self.folder / Path(self.config.ledger_key).expanduser()
        return Database(text, key_file, self.folder / ".tallystick" / "postgresql.locks")

    @property
    def retention(self) -> float:
        """In seconds."""
        kept = self.config.retention
        own = math.inf if kept == "forever" else settings.seconds(kept, self.place["retention"])
        rules, place = self.organisation
        return (
            own
            if rules.max_retention is None
            else min(own, settings.seconds(rules.max_retention, place["max_retention"]))
        )


def load_project(file: Path, held: Seen | None = None) -> Project:
    """Waits out a save that is under way. Raises `InputError` if the file is broken, cut or missing.

    `held` is what a running guard last used.
    """
    before = recall(file, held or {})
    saved, config, place = _read(file, before.get(OWN))
    check_channels(config.notifications, place["notifications"])
    seen = {} if place.node is None else {OWN: saved}
    sources: dict[str, Version | None] = {str(file.absolute()): saved.version}
    chain = [(file.absolute(), config, place)]
    above = None
    while path := _next_in(chain, before):
        base_saved, base_config, base_place = _read(path, before.get(str(path)), remembered_for=file)
        if base_place.node is None:
            raise base_place.error("the file is empty. Restore it, or write `policy: []` to have no rules.")
        check_channels(base_config.notifications, base_place["notifications"])
        seen[str(path)] = base_saved
        sources[str(path)] = base_saved.version
        chain.append((path, base_config, base_place))
        if base_config.organisation:
            above = base_config.organisation, base_place["organisation"]
    config, extended = _flattened(chain)
    for outer in _files_above(file):
        name = str(outer)
        if name not in before and (not outer.is_file() or os.path.realpath(outer) == os.path.realpath(file)):
            sources.setdefault(name, version_if_there(outer))
            continue
        outer_saved, outer_config, outer_place = _read(outer, before.get(name), remembered_for=file)
        sources[name] = outer_saved.version
        if outer_config.organisation:
            seen[name] = outer_saved
            above = outer_config.organisation, outer_place["organisation"]
    return Project(
        file.absolute().parent,
        config,
        place,
        file.absolute(),
        above,
        sources=sources,
        seen=seen,
        is_empty=place.node is None,
        extended=extended,
    )


def _next_in(chain: list[tuple[Path, Config, Place]], seen: Seen) -> Path | None:
    """The file that the last of them extends, if any."""
    _, config, place = chain[-1]
    if config.extends is None:
        return None
    files = [each for each, _, _ in chain]
    return file_extended(str(config.extends), place["extends"], files, was_there=set(seen))


def _flattened(chain: list[tuple[Path, Config, Place]]) -> tuple[Config, tuple[tuple[ExtendedFile, Place], ...]]:
    """`chain` starts with the project's own file, and each one extends the next."""
    folder = chain[0][0].parent.resolve()
    whole = None
    extended: list[tuple[ExtendedFile, Place]] = []
    for index, (path, config, place) in reversed(list(enumerate(chain))):
        if index and (wanted := config.require_release):
            wanted = msgspec.structs.replace(wanted, key=str(path.parent / wanted.key))
            config = msgspec.structs.replace(config, require_release=wanted)
        whole = config if whole is None else joined(whole, config, place, extended[-1][0].name)
        if index:
            written = str(chain[index - 1][1].extends)
            name = written if written.startswith("~") or Path(written).anchor else relative_name(path, folder)
            extended.append((ExtendedFile(str(path), name, len(config.policy), len(config.limits)), place))
    assert whole is not None
    return whole, tuple(extended)


def find_project(start: Path, load: Callable[[Path], Project] = load_project) -> Project:
    """The nearest `tallystick.yaml` at or above `start`; with none, the defaults in `start` itself."""
    start = start.resolve()
    files = [folder / FILE_NAME for folder in (start, *start.parents)]
    for file in files:
        if is_expected(file):
            return load(file)
    return Project(start, Config(), Place(FILE_NAME), sources=dict.fromkeys(map(str, files)))


def as_last_used(file: Path) -> Project | None:
    """The settings that a guard last used, for when a command has removed or broken the file since.

    They serve to record and undo what that command did, and never to pass a call.
    """
    seen = recall(file, {})
    if OWN not in seen:
        return None
    chain = [(file.absolute(), *settings.parse(seen[OWN].text, str(file), Config))]
    while path := _next_in(chain, seen):
        if str(path) not in seen:  # The project has moved since, and extended files are remembered by their paths.
            return None
        chain.append((path, *settings.parse(seen[str(path)].text, str(path), Config)))
    config, extended = _flattened(chain)
    return Project(file.absolute().parent, config, chain[0][2], file.absolute(), extended=extended)


def is_expected(file: Path) -> bool:
    """A file that a guard has used counts though it is missing, so that no other policy takes its place."""
    return file.is_file() or file.is_symlink() or os.path.lexists(copy_of(file))


def _read(file: Path, before: Saved | None, remembered_for: Path | None = None) -> tuple[Saved, Config, Place]:
    try:
        saved = read_whole(file, before, _only_allows_less)
    except InputError:
        if before is None or file.exists():
            raise
        copy = copy_of(remembered_for or file)
        raise InputError(
            f"cannot read the policy, which a guard has used. Restore the file, or to do without it, delete {copy}.",
            str(file),
        ) from None
    config, place = settings.parse(saved.text, str(file), Config)
    for name in config.protect:
        if name not in RULE_SETS:
            raise place["protect"][name].error(f"there is no such rule set. {suggest(name, RULE_SETS)}")
    return saved, config, place


def _files_above(file: Path) -> list[Path]:
    """The outermost last. A file that is a link is under the rules of both its places."""
    folders = [*file.resolve().parent.parents, *file.parent.resolve().parents]
    outermost_first = dict.fromkeys(reversed(folders))
    return [folder / FILE_NAME for folder in reversed(outermost_first)]


def _only_allows_less(old_text: str, new_text: str) -> bool:
    """Whether the two differ in nothing but whole allow rules that the new one lacks."""
    try:
        old, _ = settings.parse(old_text, FILE_NAME, Config)
        new, _ = settings.parse(new_text, FILE_NAME, Config)
    except InputError:
        return False
    kept = [rule for rule in old.policy if rule in new.policy or rule.then != "allow" or rule.repeatable is False]
    return new == msgspec.structs.replace(old, policy=kept)
