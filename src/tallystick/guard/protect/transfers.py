"""Where archivers, converters and remote copies write, which a rule about paths takes for no more than a use."""

from __future__ import annotations

import re
from itertools import pairwise

from tallystick.guard.commands.parts import Part, Touch
from tallystick.guard.commands.shell.operands import patched_folder
from tallystick.guard.commands.shell.words import is_option, split_options, values_of

_TARS = ("tar", "gtar", "bsdtar")
_TAR_VALUED = "-f --file -C --directory -T --files-from -X --exclude-from --exclude -I --strip-components"
_TAR_KEEPS = "-k --keep-old-files --skip-old-files --backup -O --to-stdout"
_COPY_VALUED = {
    "scp": "-c -D -F -i -J -l -o -P -S -X",
    "rsync": "-e --rsh -f --filter --exclude --include --exclude-from --include-from --chown --chmod --rsync-path",
}
_RSYNC_KEEPS = "-n --dry-run --list-only --ignore-existing -b --backup --backup-dir"
_IN_PLACE = frozenset(("--write", "--in-place", "--inplace", "--clear"))
_REMOTE = re.compile(r"[^/:]+:(.*)", re.DOTALL)


def unpacked_in(part: Part) -> list[str]:
    """The folders in which it unpacks an archive, or applies a patch, over what is there."""
    folders = []
    if part.program in _TARS:
        options = _tar_options(part)
        if values_of(options, "-x --extract --get") and not values_of(options, _TAR_KEEPS):
            return [part.absolute(*values_of(options, "-C --directory"))]
    elif part.program == "patch" and (way := patched_folder(part.words[1:])) is not None:
        return [part.absolute(*way)]
    elif part.program == "unzip":
        options = split_options(part.words[1:], "-d -P")[0]
        if values_of(options, "-o") and not values_of(options, "-n -l -t -p -c"):  # Without -o, it asks first.
            folders = values_of(options, "-d") or [""]
    elif part.program in ("7z", "7za", "7zz"):
        options, operands = split_options(part.words[1:], "-o -p -a")
        if operands[:1] in (["x"], ["e"]) and (values_of(options, "-y") or "oa" in values_of(options, "-a")):
            folders = values_of(options, "-o") or [""]
    return [part.absolute(each) for each in folders]


def also_replaced(part: Part) -> list[Touch]:
    """What it replaces or removes, besides the paths that the shell's reader knows it to write."""
    return [Touch(part.absolute(each), "write") for each in (*_archives_written(part), *_operands_replaced(part))]


def _operands_replaced(part: Part) -> list[str]:
    args = part.words[1:]
    options, operands = split_options(args)
    if part.program in _TARS and values_of(options := _tar_options(part), "--remove-files"):
        # What is left once the options have taken their values, in either style.
        taken = {value for _, value in options} | set(args[:1])
        folders = values_of(options, "-C --directory")
        return [part.absolute(*folders, each) for each in operands if each not in taken]
    if part.program == "zip":
        return operands[1:] if values_of(options, "-m --move") else []
    if part.program == "uniq":
        return split_options(args, "-f -s -w")[1][1:]
    if part.program in ("convert", "magick") or (part.program == "ffmpeg" and "-y" in args):
        return [] if operands[:1] == ["identify"] or len(operands) < 2 else operands[-1:]
    if part.program == "mogrify" or (part.program == "nkf" and "--overwrite" in args):
        return operands[-1:]
    if _IN_PLACE.isdisjoint(args):
        return []
    # A word after another option may be its value, such as a file of settings.
    free = [word for before, word in pairwise(part.words) if not is_option(before) or before in _IN_PLACE]
    used = {touch.path for touch in part.touches if touch.access == "use"}
    return [each for each in free if not is_option(each) and part.absolute(each) in used]


def _archives_written(part: Part) -> list[str]:
    """`tar -c` replaces its archive, as when `c` is typed for `x`."""
    options = _tar_options(part) if part.program in _TARS else []
    if not values_of(options, "-c --create"):
        return []
    return [each for each in values_of(options, "-f --file") if each not in ("-", "/dev/null", "/dev/stdout")]


def uploaded_to(part: Part) -> list[str]:
    """The path on another machine that it copies to. Nothing here can tell whether a file is already there."""
    if part.program not in _COPY_VALUED:
        return []
    options, operands = split_options(part.words[1:], _COPY_VALUED[part.program])
    if len(operands) < 2 or (part.program == "rsync" and values_of(options, _RSYNC_KEEPS)):
        return []
    remote = _REMOTE.fullmatch(operands[-1])
    return [remote[1]] if remote and not part.paths.is_absolute(operands[-1]) else []


def _tar_options(part: Part) -> list[tuple[str, str]]:
    args = part.words[1:]
    if not args or is_option(args[0]):
        return split_options(args, _TAR_VALUED)[0]
    # In the old style, as in `tar xfC a.tar out`, the letters come together and their values follow in order.
    rest = iter(args[1:])
    options = [(f"-{letter}", next(rest, "") if letter in "fCTXI" else "") for letter in args[0]]
    return options + split_options(list(rest), _TAR_VALUED)[0]
