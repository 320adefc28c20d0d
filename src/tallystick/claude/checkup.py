"""Looks for what would leave a project less protected than its settings make it seem."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from tallystick.claude.hooks import files, tools
from tallystick.claude.hooks.diagnosis import Finding, examine_cli, examine_hooks
from tallystick.config import Project, find_project
from tallystick.config.project import in_claude_code
from tallystick.errors import TallystickError
from tallystick.guard.book import ACTIONS
from tallystick.guard.guard import BaseGuard
from tallystick.guard.policy import Policy, folded
from tallystick.guard.reach.calls import SHELLS
from tallystick.guard.records import Record
from tallystick.ledger import Ledger, exists
from tallystick.notifications import backlog

_RECENT_ACTIONS = 20_000


def examine(folder: Path, claude: str | None) -> Iterator[Finding]:
    try:
        project = Policy(find_project(folder)).project
        yield Finding(
            "policy",
            "ok",
            f"{project.file} is valid." if project.file else "There is no tallystick.yaml here or above.",
        )
        yield from _names(project)
        yield from _notifications(project)
        if unset := list(project.organisation[0].unset()):
            yield Finding("rules", "unknown", f"The organisation's rules do not set: {', '.join(unset)}.")
    except TallystickError as error:
        yield Finding("project", "failed", str(error))
    # Claude Code reads the settings of the folder that it is started in.
    root = next((each for each in (folder, *folder.parents) if _is_root(each)), folder)
    hooks = list(examine_hooks(root))
    yield from hooks
    if claude or any(each.check == "denies" for each in hooks):
        yield examine_cli(claude)


def _is_root(folder: Path) -> bool:
    return (folder / "tallystick.yaml").exists() or ((folder / ".claude").is_dir() and folder != Path.home())


def _names(project: Project) -> Iterator[Finding]:
    """A rule for a misspelled tool matches nothing, and nothing else would show it."""
    known = {*tools.READS, *SHELLS, *tools.SUBAGENTS, *files.PATHS}
    if exists(project.ledger_path):
        with Ledger(project.ledger_path, create=False) as ledger:
            for each in islice(ledger.states(ACTIONS, Record, backwards=True), _RECENT_ACTIONS):
                known |= {each.tool, in_claude_code(each.server, each.tool)}
        yield Finding("ledger", "ok", f"{project.ledger_path} opens. `tallystick ledger verify` checks all of it.")
    config = project.config
    written = [name for rule in (*config.policy, *config.limits) for name in _listed(rule.tool)]
    written += [*config.tools, *(name for server in config.servers.values() for name in server.tools)]
    for name in dict.fromkeys(written):
        if not any(fnmatchcase(folded(each), folded(name)) for each in known):
            near = "".join(f" Did you mean {each!r}?" for each in get_close_matches(name, known, n=1))
            yield Finding("names", "unknown", f"No recent call was to a tool named {name!r}.{near}")


def _notifications(project: Project) -> Iterator[Finding]:
    if project.config.notifications:
        with BaseGuard(project.file) as guard:
            found = backlog(guard.registry)
        yield from (Finding("notify", "failed", problem) for problem in found.problems)
        if not found.problems:
            yield Finding("notify", "ok", f"Messages waiting to be sent: {len(found.messages):,}.")


def _listed(names: str | list[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else names or []
