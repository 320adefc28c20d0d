"""Finds a git repository's working trees from its files, without running git."""

from __future__ import annotations

import os

from tallystick.guard.reach.globs import names_in


def top_of(folder: str) -> str | None:
    """The root of the working tree that holds the folder."""
    while not os.path.lexists(f"{folder}/.git"):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def in_worktrees(folder: str) -> list[str]:
    """The same folder in each other linked worktree of its repository."""
    folder = os.path.realpath(folder)
    if (top := top_of(folder)) is None:
        return []
    store = _named_in(f"{top}/.git") or f"{top}/.git"
    store = _named_in(f"{store}/commondir") or store
    links = [_named_in(f"{store}/worktrees/{name}/gitdir") for name in names_in(f"{store}/worktrees")]
    tops = [os.path.dirname(link) for link in links if link]
    return [os.path.normpath(os.path.join(each, os.path.relpath(folder, top))) for each in tops if each != top]


def _named_in(file: str) -> str | None:
    """The path that one of git's pointer files holds."""
    try:
        if not os.path.isfile(file):
            return None
        with open(file, "rb") as opened:
            named = os.fsdecode(opened.readline(8192)).removeprefix("gitdir: ").rstrip("\r\n")
        return os.path.realpath(os.path.join(os.path.dirname(file), named))
    except (OSError, ValueError):
        return None
