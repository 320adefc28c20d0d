"""What a command's own words say of the files that it will change."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from typing import Any, Literal, NamedTuple

from tallystick.guard.commands import pathnames
from tallystick.guard.commands.calls import effects_of
from tallystick.guard.commands.parts import Budget, Part, Touch
from tallystick.guard.commands.paths import caseless, is_within, spellings
from tallystick.guard.commands.repository import top_of
from tallystick.guard.commands.shell.globs import names_in
from tallystick.guard.commands.shell.words import ANY, FOUND, FRESH, is_known, is_unbounded, may_be, split_options
from tallystick.guard.snapshots import disk, rebuilt

# No option makes one of these write a file or start a program.
_READING = (
    "cat head tail wc nl tac od hexdump strings stat ls du df cmp comm cut paste column fold diff grep egrep fgrep jq "
    "md5sum sha1sum sha256sum shasum cksum rev echo printf true false : test [ pwd sleep which type basename dirname "
    "seq expr tr whoami uname printenv realpath readlink cd pushd popd"
)
_READERS = frozenset(_READING.split())
_GIT_READERS = ("status", "log", "diff", "show", "blame", "ls-files", "rev-parse", "describe", "shortlog")
_FILE_TOOLS = ("rm", "rmdir", "unlink", "mkdir", "touch", "truncate", "tee", "cp", "mv", "chmod")
_KEEPS_CONTENT = ("mkdir", "rmdir", "touch", "chmod", "chown", "chgrp", "chattr", "setfacl")
_SYSTEM_FOLDERS = ("", "/bin", "/usr/bin")
_EXPRESSION_MARKS = frozenset("([{$")
_JOB_STARTERS = ("start-job", "sajb", "start-threadjob", "start-process", "saps")


class Destroyed(NamedTuple):
    """A path, which may hold marks, whose content a command removes or replaces."""

    path: str
    deep: bool
    only: Literal["", "tracked", "untracked"] = ""
    """For git, which leaves the other files alone."""
    is_by_git: bool = False
    is_forced_twice: bool = False
    """Only then does `git clean` remove a repository below the path."""

    @property
    def start(self) -> bytes | None:
        """The path, or the folder in which its pattern begins. None where that is not known."""
        fixed, mark, _ = self.path.partition(FOUND)
        if is_unbounded(self.path) or not _is_a_name(fixed):
            return None
        return (os.path.dirname(fixed) if mark else fixed).encode(errors="surrogateescape")

    def covers(self, path: str, *, is_folder: bool) -> bool:
        """A folder is covered also if only something inside it is."""
        own = self.path
        if pathnames.is_windows(path):
            own = own.lower()
            path = pathnames.comparable(path)
        if is_unbounded(own):
            return is_folder or self.deep or may_be(ANY + own.rpartition(ANY)[2].rpartition("/")[2], path)
        if may_be(own, path) or (self.deep and may_be(f"{own.rstrip('/')}/{FOUND}", path)):
            return True
        return is_folder and is_within(own.partition(FOUND)[0], path)

    def spares(self, repository: str) -> bool:
        """Of a folder that it covers, which is a `.git` or a whole working tree."""
        if is_within(self.path, repository.removesuffix("/.git")):
            return self.is_by_git and repository.endswith("/.git")
        return self.is_by_git and not self.is_forced_twice

    def among(self, paths: list[bytes]) -> Collection[bytes]:
        """Of those that it covers, the ones that git would not leave alone."""
        if not (paths and self.only):
            return paths
        # The repository that the command is aimed at. One inside it is known to git only as a whole.
        top = top_of(os.path.dirname(os.fsdecode(paths[0])) if is_unbounded(self.path) else self.path)
        if top is None or any(is_within(top, os.fsdecode(path)) for path in paths):
            return paths
        options = (b"--others", b"--exclude-standard") if self.only == "untracked" else ()
        trees = {path.removesuffix(b"/.git"): path for path in paths}
        return [trees[each] for each in rebuilt.among(os.fsencode(top), list(trees), *options)]


class Relocation(NamedTuple):
    """A file or folder that `mv` is known to move, and where to."""

    source: bytes
    target: bytes

    def origins(self, destroyed: Destroyed) -> Iterator[Destroyed]:
        """Where the files that are destroyed after this move were before it."""
        source, target = map(os.fsdecode, self)
        if is_within(destroyed.path, target):
            yield Destroyed(source + destroyed.path[len(target) :], destroyed.deep)
        elif destroyed.covers(target, is_folder=False):
            yield Destroyed(source, True)


class Footprint:
    """Of one call of a shell. With `is_remote`, its files are on another machine."""

    def __init__(self, tool: str, args: dict[str, Any], cwd: str, *, is_remote: bool = False) -> None:
        effects = effects_of("", tool, args, "write", cwd, [], None, Budget(is_remote=is_remote))
        self._parts = effects.parts
        touches = [touch for part in effects.parts for touch in part.touches if touch.access != "read"]
        command = str(args.get("command", ""))
        is_plain = not effects.unread and all(map(_is_plain, effects.parts))
        if tool == "PowerShell":
            # A cmdlet has the words of the program that is most like it, which may not name all that it writes. And
            # an expression can change a file with no command at all, as in `(Get-Item a).IsReadOnly = $true`.
            is_simple = _EXPRESSION_MARKS.isdisjoint(command) and all(each.program != "true" for each in effects.parts)
            is_plain = is_plain and is_simple and not touches
        self.written = _places(touch for touch in touches if touch.access == "write")
        """The paths that it is known to write."""
        self.replaced = _places(
            touch
            for part in effects.parts
            if part.program not in _KEEPS_CONTENT
            for touch in part.touches
            if touch.access == "write"
        )
        """Those of them whose content it may take away."""
        self.mentioned = _places(iter(touches))
        """Those that it writes, and the ones that it hands to a program which may write them."""
        self.only_reads = is_plain and not touches
        self.is_bounded = is_plain and all(_is_spelled_out(touch) and touch.access == "write" for touch in touches)
        """It writes nothing but `written` and what is below that, and does nothing else."""
        detaches = _starts_job(command) if tool == "PowerShell" else _may_detach(command, effects.parts)
        self.outlives_call = tool == "Monitor" or bool(args.get("run_in_background")) or detaches

    @property
    def has_git_discard(self) -> bool:
        """Whether git is to discard files, going by what it tracks and ignores now."""
        return any(part.program == "git" for part in self._parts) and any(each.only for each in self.destroyed())

    @property
    def moves(self) -> list[Relocation]:
        return [move for part in self._parts if part.program == "mv" for move in _relocations(part)]

    def destroyed(self) -> Iterator[Destroyed]:
        """Also by the names that the files have before the call, as `a` in `mv a b && rm b`."""
        earlier_moves: list[Relocation] = []
        for at, part in enumerate(self._parts):
            if part.program == "git" and (by_git := list(_by_git(part, self._parts[:at]))):
                yield from by_git
                continue
            found = dict.fromkeys(_by_words(part))
            for move in reversed(earlier_moves):
                found |= dict.fromkeys(origin for each in found for origin in move.origins(each))
            yield from found
            if part.program == "mv":
                earlier_moves += _relocations(part)


def _by_words(part: Part) -> Iterator[Destroyed]:
    if part.program in _KEEPS_CONTENT:
        return
    for touch in part.touches:
        is_moved = part.program == "mv" and not touch.follows
        if touch.access == "write" and not (touch.appends or is_moved):
            path = touch.path if is_unbounded(touch.path) else _as_listed(spellings(touch)[0])[-1]
            yield Destroyed(path, touch.deep)


def _relocations(part: Part) -> Iterator[Relocation]:
    """A source is both read and written. A redirection is neither source nor target, and is not deep."""
    read = {touch.path for touch in part.touches if touch.access == "read"}
    written = [touch for touch in part.touches if touch.access == "write" and touch.deep]
    sources = _places(touch for touch in written if touch.path in read)
    # A link on the way gives one file two spellings, and a snapshot knows only the real one.
    sources = [each for each in sources if disk.real(os.path.dirname(each)) == os.path.dirname(each)]
    by_name: dict[str, list[bytes]] = {}
    for source in sources:
        by_name.setdefault(_folded_name(source), []).append(source)
    for target in _places(touch for touch in written if touch.path not in read):
        # What is moved into a folder keeps its name.
        yield from (Relocation(source, target) for source in by_name.get(_folded_name(target), sources))


def _folded_name(path: bytes) -> str:
    return caseless(os.fsdecode(os.path.basename(path)))


def _by_git(part: Part, earlier: list[Part]) -> Iterator[Destroyed]:
    from tallystick.guard.commands.shell.reverts import EVERYTHING, revert_of
    from tallystick.guard.commands.shell.words import from_glob

    revert = revert_of(part, earlier)
    if revert is None:
        return
    forced = [name for name, _ in split_options(part.words[1:])[0] if name in ("-f", "--force")]
    for given in revert.paths:
        if not is_known(revert.folder) or is_unbounded(given):
            path = ANY
        elif given == EVERYTHING or given.startswith(":"):
            path = top_of(pathnames.real(revert.folder)) or revert.folder
        else:
            path = spellings(Touch(pathnames.join(revert.folder, from_glob(given)), "write", follows=False))[0]
        if revert.sources:
            yield Destroyed(path, True, "tracked", is_by_git=True)
        if revert.untracked:
            only: Literal["", "untracked"] = "" if revert.unsure else "untracked"
            yield Destroyed(path, True, only, is_by_git=True, is_forced_twice=len(forced) > 1)


def _is_plain(part: Part) -> bool:
    """Whether all that it does is in its touches."""
    if part.sets or (part.words and os.path.dirname(part.words[0]) not in _SYSTEM_FOLDERS):
        return False
    if part.program == "git":
        return "".join(part.words[1:2]) in _GIT_READERS and all(map(is_known, part.words))
    if part.program in ("cp", "mv"):
        # These leave the file that they replace under another name, or make folders on the way.
        options = split_options(part.words[1:])[0]
        return not any(name in ("-b", "-S") or name.startswith(("--b", "--su", "--pa")) for name, _ in options)
    return not part.words or part.program in _READERS or part.program in _FILE_TOOLS


def _is_spelled_out(touch: Touch) -> bool:
    return is_known(touch.path) and FRESH not in touch.path and "\0" not in touch.path


def _places(touches: Iterator[Touch]) -> list[bytes]:
    spelled = (path for touch in touches if _is_spelled_out(touch) for path in spellings(touch))
    found = (each for path in spelled for each in _as_listed(path))
    return list(dict.fromkeys(path.encode(errors="surrogateescape") for path in found if _is_a_name(path)))


def _as_listed(path: str) -> list[str]:
    """The path, and last, that of the file which is there now. On Windows, `rm README.MD` removes `Readme.md`."""
    if not (pathnames.has_drive(path) and _is_a_name(path)):
        return [path]
    folder = pathnames.real(pathnames.parent(path))
    given = path.rpartition("/")[2]
    listed = [name for name in names_in(folder) if name.lower() == given.lower()]
    return [pathnames.join(folder, name) for name in (given, *listed)]


def _is_a_name(path: str) -> bool:
    """Not one that holds a mark of the shell's reader, which no file's name does."""
    return path.isascii() or not any("\ud800" <= char < "\udc80" for char in path)


def _starts_job(command: str) -> bool:
    """In PowerShell, an ampersand before a program only runs it."""
    statements = command.replace(";", "\n").splitlines()
    words = command.lower().replace(";", " ").replace("(", " ").replace("{", " ").split()
    return any(each.rstrip().endswith("&") for each in statements) or any(each in _JOB_STARTERS for each in words)


def _may_detach(command: str, parts: list[Part]) -> bool:
    if any(part.program in ("nohup", "setsid", "disown") for part in parts):
        return True
    for operator in ("&&", ">&", "<&", "&>", "|&"):
        command = command.replace(operator, "")
    # An ampersand inside a word, as in an address, was quoted.
    return "&" in command and command.count("&") > sum(word.count("&") for part in parts for word in part.words)
