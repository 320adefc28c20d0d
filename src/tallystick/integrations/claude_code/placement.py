"""Decides whose policy an installed hook enforces, wherever its session was started."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from tallystick.config.project import FILE_NAME, is_expected
from tallystick.guard.commands.repository import in_main_tree, in_worktrees
from tallystick.integrations.claude_code.setup.settings import config_folder, repository_root, settings_files

if TYPE_CHECKING:
    from tallystick.integrations.claude_code.setup.entries import HookEntry


def policy_for(folder: Path) -> Path | None:
    """The nearest policy. A linked worktree's is only a copy, with no ledger, so the main tree's stands for it."""
    folder = folder.resolve()
    for each in (folder, *folder.parents):
        for place in (Path(in_main_tree(str(each))), each):
            if is_expected(place / FILE_NAME):
                return place / FILE_NAME
    return None


def is_in_project(start: Path, project: Path) -> bool:
    """Whether `start` is in the project's folder, or in that folder of another worktree."""
    start = Path(os.path.realpath(start))
    return start.is_relative_to(os.path.realpath(project)) or any(map(start.is_relative_to, in_worktrees(str(project))))


def project_of(start: Path, named: str | None) -> Path:
    """The folder that a server's path rules start from. `named` is the one that the hooks were installed in."""
    if named and is_in_project(start, Path(named)):
        return Path(named)
    root = repository_root(start)
    if named and root and root == repository_root(Path(named)):
        return Path(named)

    from tallystick.integrations.claude_code.setup.entries import entries_in

    # The project was moved or copied, or the hooks name none: it is the nearest folder that has them.
    main = Path(in_main_tree(os.path.realpath(start)))
    for folder in (main, *main.parents):
        if folder != Path.home() and list(entries_in(*folder.glob(".claude/settings*.json"))):
            return folder
    return start


def other_folders(start: Path, project: Path, server: str) -> list[str]:
    """Where the server's restrictions hold besides `project`: its worktrees, and the session's other projects.

    Each project of a repository sends the same call, and the server answers all as it did the first.
    """
    from tallystick.integrations.claude_code.setup.entries import entries_in

    entries = entries_in(*settings_files(start, config_folder()).values())
    named = {each.project for each in entries if each.server == server and each.project and each.acts_in(start)}
    projects = [str(each) for each in {project, *named}]
    return sorted({folder for each in projects for folder in (each, *in_worktrees(each))} - {str(project)})


def is_covered(start: Path, judge: Path | str | None) -> bool:
    """Whether Claude Code has read another entry for the same judge, so that a fallback has nothing to add."""
    from tallystick.integrations.claude_code.setup.entries import entries_in

    files = settings_files(start, config_folder()).values()
    return any(entry.below is None and judge_of(entry, start) == judge for entry in entries_in(*files))


def judge_of(entry: HookEntry, start: Path) -> Path | str | None:
    """The server or the policy that decides for the entry, in a session started there."""
    if entry.is_portable and entry.judge is None:
        return policy_for(start)
    return entry.judge


def policy_enforced(named: Path, start: Path) -> Path | None:
    """The policy for a hook that names `named`. None where the session is another project's, with hooks of its own."""
    if is_in_project(start, named.parent) or (own := policy_for(start)) is None or own == named:
        return named

    from tallystick.integrations.claude_code.setup.entries import entries_in

    def named_in(*files: Path) -> set[Path | None]:
        return {entry.config for entry in entries_in(*files) if entry.below is None}

    def named_by(folder: Path) -> set[Path | None]:
        files = settings_files(folder, config_folder())
        return named_in(*(files[source] for source in files.keys() - {"user", "managed"}))

    here, files = named_by(start), settings_files(start, config_folder())
    if named not in here or named in named_in(files["user"], files["managed"]):
        return named  # It was installed for every project.
    if own in here:
        return None  # The projects of one repository share its local settings.
    # The settings came with a copy or a clone. The original's path rules would not hold here, so the copy's own apply.
    return own if named in named_by(named.parent) else named
