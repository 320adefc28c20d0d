"""Reads words as Bash does: quotes, escapes, variables and substitutions.

The grammar's own tokens will not do. It splits a word at an escaped newline, and misses substitutions in backquotes,
in here-documents and in `${…}`. So words are read from the text, and the tree only says where a `$(…)` ends.
"""

from __future__ import annotations

import codecs
import re
from typing import TYPE_CHECKING

from tallystick.guard.commands.shell.globs import LIVE, plain
from tallystick.guard.commands.shell.grammar import ParsedScript, decoded, substitutions
from tallystick.guard.commands.shell.state import Shell
from tallystick.guard.commands.shell.words import ANY, FRESH, MANY, is_known, is_unbounded

if TYPE_CHECKING:
    from tree_sitter import Node

_BREAK = "\ud820"
_QUOTED = "\ud821"
_ORDINARY = re.compile(r"""[^\\'"$`\s;&|<>()#]+""", re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*|[0-9@*#?$!-]", re.ASCII)
_FROM_VALUE = {ord(char): LIVE[ord(char)] for char in "*?["} | dict.fromkeys(map(ord, " \t\n"), ord(_BREAK))
_LONGEST_VALUE = 100_000


class Reader:
    """Reads one stretch of a script. Each substitution in it is handed to the shell, to be judged like any command."""

    def __init__(
        self, shell: Shell, source: ParsedScript, nodes: list[Node], span: tuple[int, int] | None = None
    ) -> None:
        self._shell = shell
        self._source = source
        self._text = source.text
        self._at, self._end = span or (nodes[0].start_byte, nodes[-1].end_byte)
        self._substitutions = substitutions(nodes, shell.budget)

    def words(self) -> list[str]:
        """Before brace and file name expansion."""
        return [word.replace(_QUOTED, "") for word in self._bare(splits=True).split(_BREAK) if word]

    def value(self) -> str:
        """As the right side of an assignment."""
        return self._bare(splits=False).replace(_QUOTED, "").replace(_BREAK, " ")

    def document(self) -> str:
        """As a here-document, in which quotes are ordinary text."""
        return self._quoted("")

    def _bare(self, *, splits: bool) -> str:
        out: list[str] = []
        while self._at < self._end:
            char = self._text[self._at]
            if run := self._run():
                out.append(run.translate(LIVE))
            elif char in "<>" and self._at in self._substitutions:
                self._substitute()
                out.append("/dev/fd/63")
            elif self._take("$'"):
                out.append(_QUOTED + self._escaped())
            elif self._take('$"') or self._take('"'):
                out.append(_QUOTED + self._quoted('"'))
            elif char in "$`":
                out.append(self._unquoted(self._expansion(quoted=False)) if splits else self._expansion())
            elif self._take("'"):
                out.append(_QUOTED + self._until("'"))
            elif self._take("\\"):
                out.append("" if self._take("\n") else _QUOTED + (self._run(quote_first=True) or self._one()))
            elif self._one() in " \t":
                out.append(_BREAK)
            else:
                # Bash would end the command here, and the grammar did not.
                if char != "#" or not out or out[-1] == _BREAK:
                    self._shell.effects.unread = True
                out.append(_BREAK if char == "\n" else char)
        return "".join(out)

    def _unquoted(self, value: str) -> str:
        return MANY if "IFS" in self._shell.names else value.translate(_FROM_VALUE)

    def _quoted(self, closing: str) -> str:
        out: list[str] = []
        while self._at < self._end:
            if run := self._run():
                out.append(run)
            elif self._text[self._at] in "$`":
                out.append(self._expansion())
            elif (char := self._one()) == closing:
                return "".join(out)
            elif char == "\\" and self._at < self._end and self._text[self._at] in f"$`\\\n{closing}":
                out.append(self._one().strip("\n"))
            else:
                out.append(char)
        self._shell.effects.unread |= bool(closing)
        return "".join(out)

    def _escaped(self) -> str:
        """The inside of `$'…'`."""
        text = self._until("'", escapes=True)
        if not text.isascii() or re.search(r"\\[^abfnrtvxu\\'\"0-3]|\\x(?![0-7][0-9a-fA-F])|\\u[dD]", text):
            return ANY
        try:
            return codecs.decode(text, "unicode_escape").partition("\0")[0]
        except UnicodeError:
            return ANY

    def _expansion(self, *, quoted: bool = True) -> str:
        unknown = ANY if quoted else MANY
        # Bash joins the lines first, so what follows an escaped newline can still be part of the name.
        name = _NAME.match(self._text, self._at + 1)
        after = name.end() if name else self._at + 1
        if self._text[self._at] == "$" and self._text.startswith("\\\n", after):
            self._shell.effects.unread |= not self._text[after + 2 : after + 3].isspace()
        if self._take("`"):
            script = re.sub(r"\\([$`\\])", r"\1", self._until("`", escapes=True))
            value = self._shell.substitute(script)
        elif self._text.startswith("$((", self._at) and self._is_arithmetic():
            self._at += 2
            self._within(self._enclosed("(", ")"))
            return FRESH
        elif self._text.startswith("$(", self._at):
            value = self._substitute()
        elif self._take("${"):
            value = self._parameter(self._enclosed("{", "}"))
        elif self._take("$") and (name := _NAME.match(self._text, self._at, self._end)):
            self._at = name.end()
            value = self._shell.variable(name[0])
            if name[0] not in self._shell.names:
                return value
        else:
            return "$"
        return unknown if len(value) > _LONGEST_VALUE else value.replace(ANY, unknown)

    def _is_arithmetic(self) -> bool:
        """`$((a) | b)` is a command in a subshell."""
        start = self._at
        self._at += 3
        self._enclosed("(", ")")
        closes = self._text.startswith(")", self._at)
        self._at = start
        return closes

    def _substitute(self) -> str:
        node = self._substitutions.get(self._at)
        if node is None or node.end_byte > self._end:
            self._at += 2
            start, end = self._enclosed("(", ")")
            return self._shell.substitute(decoded(self._text[start:end]))
        self._at = node.end_byte
        return self._shell.substitute_parsed(self._source, node)

    def _parameter(self, span: tuple[int, int]) -> str:
        start, end = span
        name = _NAME.match(self._text, start, end)
        if name and name.end() == end:
            return self._shell.variable(name[0])
        rest = self._within((name.end() if name else start, end))
        self._shell.effects.unread |= rest == "@P" or self._text[start : start + 1] in " \t\n|"  # These run commands.
        if name is None or name[0] in "#!":
            return FRESH if name and name[0] == "#" else ANY
        value = self._shell.variable(name[0])
        if rest.startswith(("=", ":=")):
            self._shell.names[name[0]] = ANY
        if rest.startswith((":-", ":?")) and value and not is_unbounded(value):
            return value
        affix = rest.lstrip("%#")
        if affix != rest and is_known(affix) and not any(char in affix for char in "*?[\\'\""):
            if rest[0] == "%" and (is_known(value) or value.endswith(affix)):
                return value.removesuffix(affix)
            if is_known(value):
                return value.removeprefix(affix)
        if rest == "%.*" and is_known(value):
            return value.rpartition(".")[0] if "." in value else value
        if rest == "##*/" and is_known(value):
            return value.rpartition("/")[2]
        return MANY if "[@]" in rest else ANY

    def _within(self, span: tuple[int, int]) -> str:
        after = self._at
        end = self._end
        self._at, self._end = span
        text = self._quoted("")
        self._at = after
        self._end = end
        return plain(text)

    def _enclosed(self, opening: str, closing: str) -> tuple[int, int]:
        start = self._at
        depth = 1
        quote = ""
        while self._at < self._end:
            if node := self._substitutions.get(self._at):
                self._at = node.end_byte
            elif (char := self._one()) == "\\" and quote != "'":
                self._at += 1
            elif quote or char in "'\"":
                quote = "" if char == quote else quote or char
            elif not (depth := depth + (char == opening) - (char == closing)):
                return start, self._at - 1
        self._shell.effects.unread = True
        return start, self._end

    def _until(self, closing: str, *, escapes: bool = False) -> str:
        start = self._at
        while (found := self._text.find(closing, self._at, self._end)) >= 0:
            self._shell.budget.spend()
            before = self._text[self._at : found]
            self._at = found + 1
            if not escapes or (len(before) - len(before.rstrip("\\"))) % 2 == 0:
                return decoded(self._text[start:found])
        self._shell.effects.unread, self._at = True, self._end
        return ANY

    def _run(self, *, quote_first: bool = False) -> str:
        """Ordinary text. With `quote_first`, only if it starts with a character of several bytes."""
        if quote_first and self._text[self._at : self._at + 1].isascii():
            return ""
        if (run := _ORDINARY.match(self._text, self._at, self._end)) is None:
            return ""
        self._at = run.end()
        return decoded(run[0]) if not quote_first else decoded(run[0]).translate(LIVE)

    def _one(self) -> str:
        self._at += 1
        if not self._at % 64:
            self._shell.budget.spend()
        return self._text[self._at - 1] if self._at <= self._end else ""

    def _take(self, text: str) -> bool:
        found = self._text.startswith(text, self._at, self._end)
        self._at += len(text) * found
        return found
