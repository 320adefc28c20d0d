"""A command's arguments as the rule sets see them, without knowing which of a tool's options take a value.

In `kubectl -n shop delete pvc data`, `shop` may be the value of `-n` or the subcommand. So a word that follows an
option can be matched or skipped, whichever fits the pattern.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from tallystick.guard.commands.shell.words import ANY, MANY, is_option
from tallystick.guard.protect.catalogue import catalogue

_SUBCOMMAND = re.compile(r"[A-Za-z:][A-Za-z0-9:_-]{0,60}")
_TOKEN = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_ONLY_SHOWING = frozenset(("--help", "--dry-run", "--dryrun", "--what-if", "--pretend"))
_NOT_DESTROYING = frozenset(("no", "skip", "cache", "protection"))
"""In an option, as in `--no-prune` and `--reset-cache`."""
_DEEPEST_VERB = 6


class Operand(NamedTuple):
    text: str
    position: int
    may_be_value: bool


@cache
def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


class Invocation:
    """The arguments of one command."""

    def __init__(self, args: list[str]) -> None:
        self.args = args
        self.operands: list[Operand] = []
        self.options: set[str] = set()
        """Each by its name, and as `name=value` with whatever may be its value, in lower case."""
        open_option = ""
        has_ended = False
        for position, word in enumerate(args):
            if word == "--":
                has_ended = True
                open_option = ""
            elif is_option(word) and not has_ended:
                open_option = self._add_option(word)
            else:
                self.operands.append(Operand(word, position, bool(open_option)))
                if open_option:
                    self.options.add(f"{open_option}={word.lower()}")
                open_option = ""

    @property
    def only_shows(self) -> bool:
        """It asks for help, or for a dry run."""
        if self.args[-1:] == ["-h"]:
            return True
        return any(
            f"{name}=none" not in self.options and f"{name}=false" not in self.options
            for name in _ONLY_SHOWING & self.options
        )

    @property
    def hides_subcommand(self) -> bool:
        return next((each.text for each in self.operands if not each.may_be_value), "") in (ANY, MANY)

    def match(self, pattern: str) -> int | None:
        """If the pattern fits, the position of the argument after the last operand that it names."""
        operands, options = _compiled(pattern)
        if not all(any(_fits(given, choices) for given in self.options) for choices in options):
            return None
        reached = {0}
        for choices in operands:
            if not (reached := {end for start in reached for end in self._advance(start, choices)}):
                return None
            if choices == ("...",):
                reached = set(range(min(reached), len(self.operands) + 1))
        count = min(reached)
        return self.operands[count - 1].position + 1 if count else 0

    def verb(self, verbs: frozenset[str]) -> str | None:
        """The first of those verbs in a subcommand or an option, unless a harmless one comes before it."""
        vocabulary = catalogue().verbs
        subcommands = [each for each in self.operands if _SUBCOMMAND.fullmatch(each.text)]
        certain = 0
        for operand in subcommands:
            tokens = _tokens(operand.text)
            if tokens and tokens[0] in word_set(vocabulary.harmless) and not operand.may_be_value:
                return None
            if found := next((each for each in tokens if each in verbs), None):
                return found
            certain += not operand.may_be_value
            if certain == _DEEPEST_VERB:
                break
        in_options = verbs & word_set(vocabulary.options)
        for option in sorted(self.options):
            tokens = _tokens(option)
            is_off = "=" in option or f"{option}=false" in self.options or not _NOT_DESTROYING.isdisjoint(tokens)
            if not is_off and (found := next((each for each in tokens if each in in_options), None)):
                return found
        return None

    def _advance(self, start: int, choices: tuple[str, ...]) -> Iterator[int]:
        """Where matching may go on after one word of a pattern."""
        if choices == ("...",):
            yield start
            return
        destroying = word_set(catalogue().verbs.destroying)
        for index in range(start, len(self.operands)):
            operand = self.operands[index]
            if _fits(operand.text.lower(), choices):
                yield index + 1
            if not operand.may_be_value or operand.text in destroying:
                return
        if choices == ("$",):
            yield len(self.operands)

    def _add_option(self, word: str) -> str:
        """Gives the option whose value the next word may be."""
        name, equals, value = word.partition("=")
        self.options.add(name)
        if equals:
            self.options.add(f"{name}={value.lower()}")
            return ""
        if word[1] == "-":
            return word
        # One dash may start several letters, as in `-fd`, or a letter and its value, as in `-XDELETE`.
        for end, letter in enumerate(word[1:8], 2):
            self.options.update((f"-{letter}", f"-{letter}={word[end:].lower()}"))
        return f"-{word[-1]}"


@cache
def _compiled(pattern: str) -> tuple[list[tuple[str, ...]], list[tuple[str, ...]]]:
    """The choices for each operand, and for each option."""
    words = [tuple(word.split("|")) for word in pattern.split()]
    return [each for each in words if not is_option(each[0])], [each for each in words if is_option(each[0])]


def _fits(word: str, choices: tuple[str, ...]) -> bool:
    return word in choices or any("*" in each and fnmatchcase(word, each) for each in choices)


def _tokens(word: str) -> list[str]:
    """`delete-bucket`, `db:drop` and `flywayClean` each hold a verb."""
    return [each.lower() for each in _TOKEN.findall(word[:80])]
