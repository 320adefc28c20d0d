"""The names that a command is told to leave out. To name a file in that way is not to touch it."""

from __future__ import annotations

from tallystick.guard.commands.parts import Skip
from tallystick.guard.commands.shell.words import is_known, is_option

_NAMING = ("--exclude", "--exclude-dir", "--ignore", "--ignore-pattern", "--ignore-glob", "--extend-exclude")
"""To any program, the value of one of these is a pattern. `--exclude-from` and `--ignore-path` name a file to read."""
_OBEYED = {
    "tar": ("--exclude",),
    "rsync": ("--exclude",),
    "diff": ("--exclude", "-x"),
    "zip": ("--exclude", "-x"),
    "ag": ("--ignore",),
    **dict.fromkeys(("grep", "egrep", "fgrep"), ("--exclude", "--exclude-dir")),
}
"""The programs that are known to leave out a name at any depth, with their options for it."""
_OVERRIDING = ("--include", "--iglob", "--filter", "--anchored", "--no-wildcards")
_GIT_EXCLUSIONS = (":!", ":^", ":(exclude)")


def without_exclusions(program: str, args: list[str]) -> tuple[list[str], list[Skip]]:
    """The other arguments, and the names that are surely left out below the folders that it reads."""
    if program == "git":
        return [each for each in args if not each.startswith(_GIT_EXCLUSIONS)], []
    if program == "rg":
        return args, _plain([Skip(each) for each in _negated_globs(args)])
    obeyed = _OBEYED.get(program, ())
    kept: list[str] = []
    skips = []
    rest = iter(args)
    for word in rest:
        name, equals, value = word.partition("=")
        if word == "--":
            kept += [word, *rest]
        elif name in obeyed:
            value = value if equals else next(rest, "")
            if program != "tar" or not _names_a_member(kept):  # GNU tar applies it only to the names after it.
                skips.append(_skip(program, name, value))
        elif name not in _NAMING or not equals:  # Without "=", it may be a switch, and the next word a file.
            kept.append(word)
    if any(word.startswith(_OVERRIDING) for word in kept):
        return kept, []
    if program == "zip":  # It matches the whole path, so only a leading * reaches every depth.
        skips = [each for each in skips if each.glob.startswith("*")]
    return kept, _plain(skips)


def _negated_globs(args: list[str]) -> list[str]:
    """The last glob that matches has the say, so one that includes puts the exclusions before it in doubt."""
    found: list[str] = []
    for before, word in zip(["", *args], args, strict=False):
        if word == "--":
            break
        if before in ("-g", "--glob", "--iglob"):
            glob = word
        elif word.startswith(("--glob=", "--iglob=")):
            glob = word.partition("=")[2]
        elif word.startswith("-g") and word != "-g":
            glob = word[2:]
        else:
            continue
        found = [*found, glob[1:]] if glob.startswith("!") else []
    return found


def _names_a_member(args: list[str]) -> bool:
    """Whether tar has been given anything but its options, their values and the archive."""
    for at, word in enumerate(args[1:], 1):
        before = args[at - 1]
        is_letters = (at == 1 or is_option(before)) and not before.startswith("--")
        is_a_value = before in ("--file", "--directory") or (is_letters and ("f" in before or "C" in before))
        if not is_option(word) and not is_a_value:
            return True
    return False


def _skip(program: str, option: str, glob: str) -> Skip:
    if option == "--exclude-dir":
        return Skip(glob, files=False)
    return Skip(glob, folders=not program.endswith("grep") and program != "zip")


def _plain(skips: list[Skip]) -> list[Skip]:
    """Those that are about a name alone, in the syntax that all these programs share."""
    names = [each._replace(glob=each.glob.removeprefix("**/")) for each in skips]
    return [each for each in names if each.glob and is_known(each.glob) and not set(each.glob) & set("/[{\\")]
