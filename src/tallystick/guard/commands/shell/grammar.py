"""Parses Bash with tree-sitter, and finds the places where that grammar and Bash would disagree."""

from __future__ import annotations

import re
from functools import cache
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, Any

from tallystick.guard.commands.parts import Budget, TooMuch

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_CHUNK = 4096
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
# The grammar fails on `<<EOF 2>&1 | tail` and on `<<EOF; ls`. It accepts the redirections first, and `&&`.
_AFTER_HEREDOC = rb"""(?<!<)(<<-? ?(?:\w+|'\w+'|"\w+"))((?: +[\d&]?>[>&]? ?[\w./-]+)*) *(?:(;)(?= *\w)|(?=[|&]))"""
_TIMED_COMPOUND = rb"time +(?:-p +)?(?=(?:for|while|until|if|case|\{)\s)"


@cache
def _language() -> Language:
    from tree_sitter import Language

    # The package's own `__init__` imports importlib.resources, which costs a hook more than all the parsing.
    package = PathFinder.find_spec("tree_sitter_bash")
    folders = package.submodule_search_locations if package else None
    spec = PathFinder.find_spec("tree_sitter_bash._binding", folders) if folders else None
    if spec and spec.loader and (binding := spec.loader.create_module(spec)):
        spec.loader.exec_module(binding)
        return Language(binding.language())
    import tree_sitter_bash

    return Language(tree_sitter_bash.language())


class ParsedScript:
    """A parsed script. Raises `TooMuch`."""

    def __init__(self, script: str, budget: Budget) -> None:
        data = script.encode(errors="surrogatepass")
        self.root = _parse(data, budget)
        if self.root.has_error and b"<<" in data:
            reordered = re.sub(
                _AFTER_HEREDOC, lambda found: b" ".join([found[2], found[1], b"&&" * bool(found[3])]), data
            )
            if not (root := _parse(reordered, budget)).has_error:
                data = reordered
                self.root = root
        if b"time " in data and (untimed := _untimed(data, self.root, budget)) != data:
            data = untimed
            self.root = _parse(untimed, budget)
        self.text = data.decode("latin-1")
        """One character for each byte, so that the tree's offsets apply. `decoded` gives real text."""

    def of(self, node: Node) -> str:
        return self.text[node.start_byte : node.end_byte]

    def is_misread(self, node: Node) -> bool:
        """Whether the grammar accepts here what Bash would refuse, or read in another way."""
        start = node.start_byte
        if node.type == "comment":  # To Bash, `#` starts one only at the start of a word.
            before = self.text[max(start - 2, 0) : start]
            return bool(before) and (before[-1] not in " \t\n;&|(" or before[:-1] == "\\")
        if node.type == "compound_statement" and self.text[start] == "{":
            return self.text[start + 1 : start + 2] not in " \t\n("
        if node.type == "negated_command" and self.text[max(start - 80, 0) : start].rstrip()[-2:].count("|") == 1:
            return True
        stray = self.text[node.end_byte : node.end_byte + 80].lstrip(" \t").startswith(";;")
        return stray and node.parent is not None and node.parent.type in ("program", "subshell", "do_group")

    def heredoc(self, redirect: Node) -> tuple[int, int, bool] | None:
        """Where its body starts and ends, and whether it is expanded. None if Bash would end it elsewhere."""
        nodes = {child.type: child for child in redirect.children}
        if not nodes.keys() >= {"heredoc_start", "heredoc_end"}:
            return None
        opening = self.of(nodes["heredoc_start"])
        closing = nodes["heredoc_end"]
        name = opening.replace("'", "").replace('"', "").replace("\\", "")
        start = self.text.rfind("\n", 0, nodes.get("heredoc_body", closing).start_byte) + 1
        lines = self.text[start : closing.end_byte].split("\n")
        ends = [(line.lstrip("\t") if "<<-" in nodes else line) == name for line in lines]
        closed = self.text[closing.end_byte : closing.end_byte + 1] in "\n)"
        joined = name == opening and any(line.endswith("\\") and name.startswith(line[:-1]) for line in lines)
        if any(ends[:-1]) or not (ends[-1] and closed) or joined or any(char in name for char in ";&|<>()$"):
            return None
        return start, closing.end_byte - len(lines[-1]), name == opening


def substitutions(nodes: list[Node], budget: Budget) -> dict[int, Node]:
    """The outermost `$(…)` and `<(…)` within the nodes, by where they start."""
    found = {}
    waiting = list(nodes)
    while waiting:
        budget.spend()
        node = waiting.pop()
        if node.type in _SUBSTITUTIONS:
            found[node.children[0].end_byte - 2] = node
        else:
            waiting += node.children
    return found


def decoded(text: str) -> str:
    """Raises `UnicodeError`."""
    return text if text.isascii() else text.encode("latin-1").decode(errors="surrogatepass")


def _untimed(data: bytes, root: Node, budget: Budget) -> bytes:
    """The grammar takes the keyword `time` for a program, and so misreads a loop or a group that follows it."""

    def blanked(found: re.Match[bytes]) -> bytes:
        budget.spend()
        start = found.start()
        end = found.start() + len("time")
        name = word.parent if (word := root.descendant_for_byte_range(start, end)) else None
        if name is None or name.type != "command_name" or name.byte_range != (start, end) or name.prev_sibling:
            return found[0]
        return b" " * len(found[0])

    return re.sub(_TIMED_COMPOUND, blanked, data)


def _parse(data: bytes, budget: Budget) -> Node:
    from tree_sitter import Parser

    def read(at: int, _: Any) -> bytes:
        """Some input takes the parser quadratic time. Ending the input is the way to stop it."""
        return b"" if budget.is_spent else data[at : at + _CHUNK]

    tree = Parser(_language()).parse(data if len(data) < _CHUNK else read)
    if budget.is_spent:
        raise TooMuch
    return tree.root_node
