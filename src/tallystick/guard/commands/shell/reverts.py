"""What a git command would put back or remove in the working tree, going by its words."""

from __future__ import annotations

import msgspec

from tallystick.guard.commands.parts import Part
from tallystick.guard.commands.shell.words import ANY, is_known, last_name, split_options, values_of
from tallystick.guard.commands.shell.wrappers import GIT_OPTIONS

INDEX = ""
EVERYTHING = ":/"

_VALUED = {
    "checkout": "-b -B --orphan",
    "switch": "-c -C --create --force-create --orphan",
    "restore": "-s --source",
    "stash": "-m --message",
    "clean": "-e --exclude",
}
_LOOKING = " status diff log show grep blame ls-files rev-parse merge-base describe push clean clone init "
# After one of these, a file that was the same on disk, in the index and in HEAD still is.
_KEEPING = " add commit stash checkout switch restore fetch pull merge rebase branch tag "
_HARMLESS_SETTINGS = ("user.", "color.", "advice.", "core.pager=", "core.editor=")
_HARMLESS_VARIABLES = ("GIT_PAGER=", "GIT_EDITOR=", "GIT_AUTHOR_", "GIT_COMMITTER_")


class Revert(msgspec.Struct):
    paths: list[str]
    sources: list[str]
    """The revisions, or `INDEX`, from which files are put back."""
    removes: bool = True
    """A tracked file that a source lacks is removed."""
    untracked: bool = False
    """Files that are neither tracked nor ignored are removed."""
    folder: str = ANY
    guess: str | None = None
    """A word that is one more source if it names a revision."""
    unsure: bool = False
    """The repository, as it is now, does not say what the command will do."""
    elsewhere: bool = False
    """Its folder does not say which working tree it changes."""


def revert_of(part: Part, earlier: list[Part]) -> Revert | None:
    """`earlier` is the parts of the call that come before it."""
    settings, command, args = _split(part)
    options, operands = split_options(args, _VALUED.get(command, ""))
    if (revert := _read(command, options, operands, args)) is None:
        return None
    revert.folder = part.absolute(*values_of(settings, "-C"))
    paths = map(part.paths.slashed, revert.paths)
    revert.paths = [part.absolute(each) if part.paths.is_absolute(each) else each for each in paths]
    if _has(options, "--pathspec-from-file") or not revert.paths:
        revert.paths = [EVERYTHING]
    sets = [each for other in (*earlier, part) for each in other.sets]
    revert.elsewhere = (
        _has(settings, "--git-dir --work-tree --config-env --icase-pathspecs")
        or _has(options, "--recurse-submodules")
        or any(not each.startswith(_HARMLESS_SETTINGS) for each in values_of(settings, "-c"))
        or any(each.startswith("GIT_") and not each.startswith(_HARMLESS_VARIABLES) for each in sets)
    )
    revert.unsure |= revert.elsewhere
    _allow_for(earlier, revert)
    return revert


def _read(command: str, options: list[tuple[str, str]], operands: list[str], args: list[str]) -> Revert | None:
    if command == "reset" and _has(options, "--hard --merge"):
        return Revert([], operands[:1] or ["HEAD"])
    if command == "read-tree" and _has(options, "-u"):
        return Revert([], operands[-1:] or ["HEAD"])
    if command == "checkout-index" and _has(options, "-f --force") and not _has(options, "--prefix"):
        return Revert(operands, [INDEX])
    if command == "switch" and _has(options, "-f --force --discard-changes"):
        return Revert([], operands[:1] or ["HEAD"])
    if command == "restore" and (not (staged := _has(options, "-S --staged")) or _has(options, "-W --worktree")):
        sources = [value for name, value in options if _has([(name, value)], "-s --source")]
        return Revert(operands, sources or ["HEAD" if staged else INDEX])
    if command == "checkout":
        return _checkout(options, operands, args)
    if command == "stash" and (not args or args[0] in ("push", "save") or args[0].startswith("-")):
        paths = [] if args[:1] == ["save"] else operands[args[:1] == ["push"] :]
        sources = ["HEAD", *[INDEX] * _has(options, "-k --keep-index")]
        untracked = _has(options, "-u --include-untracked")
        return Revert(paths, sources, untracked=untracked, unsure=_has(options, "-a --all"))
    if command == "clean" and not _has(options, "-n --dry-run"):
        unsure = _has(options, "-e --exclude -x -X") or not all(map(is_known, args))
        return Revert(operands or ["."], [], untracked=True, unsure=unsure)
    return None


def _checkout(options: list[tuple[str, str]], operands: list[str], args: list[str]) -> Revert | None:
    removes = _has(options, "--no-overlay")
    if "--" in args and (paths := args[args.index("--") + 1 :]):
        return Revert(paths, operands[: -len(paths)] or [INDEX], removes=removes)
    if _has(options, "-p --patch --pathspec-from-file") or len(operands) > 1:
        guess = operands[0] if operands else None
        return Revert(operands if len(operands) > 1 else [], [INDEX], removes=removes, guess=guess)
    if _has(options, "-f --force") and not (operands and operands[0].startswith((".", ":"))):
        return Revert([], operands or ["HEAD"])
    return Revert(operands, [INDEX]) if operands and not _has(options, "-b -B --orphan") else None


def _allow_for(earlier: list[Part], revert: Revert) -> None:
    """Git is asked before the call runs, and the call's own commands may change the answer."""
    cleans = revert.untracked
    is_named = bool({*revert.sources, revert.guess} - {"HEAD", INDEX, None})
    for part in earlier:
        written = [last_name(touch.path) for touch in part.touches if touch.access != "read"]
        revert.unsure |= cleans and not {".gitignore", "exclude"}.isdisjoint(written)
        if part.program != "git" or f" {(command := _split(part)[1])} " in _LOOKING:
            continue
        unstages = command == "reset" and set(_split(part)[2]) <= {"HEAD", ".", "--", "-q", "--hard"}
        forces = command == "add" and _has(split_options(part.words)[0], "-f --force")
        revert.unsure |= cleans or is_named or forces or not (unstages or f" {command} " in _KEEPING)
        revert.untracked |= command == "add"
        revert.sources = list({*revert.sources, "HEAD", INDEX})
        revert.removes = True


def _split(part: Part) -> tuple[list[tuple[str, str]], str, list[str]]:
    settings, words = split_options(part.words[1:], GIT_OPTIONS, leading=True)
    return settings, "".join(words[:1]), words[1:]


def _has(options: list[tuple[str, str]], names: str) -> bool:
    """Git takes the start of a long option for the whole."""
    return any(
        name == wanted or (len(name) > 3 and wanted.startswith(name)) for name, _ in options for wanted in names.split()
    )
