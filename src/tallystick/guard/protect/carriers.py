"""Follows a command that is handed to another machine or a container."""

from __future__ import annotations

import re
import shlex

from tallystick.guard.commands.parts import Budget, Effects, Part
from tallystick.guard.commands.shell.script import read_command
from tallystick.guard.commands.shell.words import NO_INPUT, split_options, values_of
from tallystick.guard.protect.catalogue import Carrier
from tallystick.guard.protect.invocation import Invocation

_MARK = re.compile("[\ud800-\ud803]")
_FOLDER_THERE = "/working-folder"


def handed_words(carrier: Carrier, call: Invocation) -> list[str] | None:
    """The command, or with `joins` its pieces. None if this subcommand runs nothing."""
    start = next((at for pattern in carrier.after if (at := call.match(pattern)) is not None), None)
    if start is None:
        return None
    args = call.args[start:]
    if given := values_of(split_options(args, carrier.option)[0], carrier.option):
        return given[-1:]
    words = split_options(args, carrier.valued, leading=True)[1]
    if "--" in args[: len(args) - len(words)] and not carrier.joins:
        return words
    # Options may stand on either side of the host or the container.
    for _ in range(carrier.skips):
        words = split_options(words[1:], carrier.valued, leading=True)[1]
    return words


def read_elsewhere(carrier: Carrier, words: list[str], part: Part) -> Effects:
    """What the handed command would do. No file here says anything about it."""
    stdin = part.stdin
    if not words:  # With no command, `ssh` starts a shell that reads the input.
        script = "sh" if carrier.joins else ""
    elif carrier.joins or (len(words) == 1 and " " in words[0]):
        script = _MARK.sub("${unknown}", " ".join(words))
    else:
        script = " ".join(_MARK.sub("'\"$unknown\"'", shlex.quote(each)) for each in words)
    effects = Effects()
    read_command(script, _FOLDER_THERE, effects, Budget(is_remote=True), "" if stdin is NO_INPUT else stdin)
    return effects
