"""Follows a script without running it, and lists every command and redirection that it may perform.

Variables and the working folder are tracked. Where two branches leave one with different values, it is unknown from
then on. Each step also gives what it would print, as a word, since that may become another command's arguments.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from tallystick.guard.commands.parts import Budget, Effects, Part, TooMuch
from tallystick.guard.commands.shell import globs
from tallystick.guard.commands.shell.grammar import ParsedScript, decoded
from tallystick.guard.commands.shell.programs import UNSURE_FOLDER, run, set_variable
from tallystick.guard.commands.shell.quoting import Reader
from tallystick.guard.commands.shell.state import Shell
from tallystick.guard.commands.shell.words import ANY, FOUND, FRESH, MANY, NO_INPUT, is_known

if TYPE_CHECKING:
    from tree_sitter import Node

_LONGEST = 2_000_000
_DEEPEST = 60
_MOST_TURNS = 40
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_SEQUENCES = ("program", "compound_statement", "do_group")
_BRANCHES = ("if_statement", "elif_clause", "else_clause", "case_statement", "case_item", "ERROR")
_STATEMENTS = {
    *_SEQUENCES,
    *_BRANCHES,
    *("command", "declaration_command", "unset_command", "test_command", "negated_command", "redirected_statement"),
    *("list", "pipeline", "subshell", "variable_assignment", "variable_assignments", "function_definition"),
    *("for_statement", "c_style_for_statement", "while_statement", "comment", "file_redirect"),
}


def read_command(
    command: str | list[str],
    cwd: str,
    effects: Effects,
    budget: Budget,
    stdin: str = NO_INPUT,
    *,
    is_powershell: bool = False,
) -> None:
    """Adds the parts of a script, or of a program with its arguments, to `effects`."""
    shell = Interpreter(effects, cwd, budget)
    try:
        effects.unread |= b"\0" in "".join(command).encode()
        if isinstance(command, list):
            run(shell, Part(command), stdin)
        elif is_powershell:
            shell.windows_script("powershell", command)
        else:
            shell.script(command, stdin)
    except (TooMuch, RecursionError, UnicodeError):
        effects.unread = True


class Interpreter(Shell):
    """Walks the syntax tree. `_depth` is how far down it is."""

    _depth = 0

    def script(self, text: str, stdin: str = ANY) -> str:
        if len(text) > _LONGEST:
            raise TooMuch
        source = ParsedScript(text, self.budget)
        self.effects.unread |= source.root.has_error or not is_known(text)
        outer, self.paths = self.paths, self.paths._replace(in_bash=True)
        output = self.walk(source, source.root, stdin)
        self.paths = outer
        return output

    def windows_script(self, program: str, text: str) -> None:
        if len(text) > _LONGEST:
            raise TooMuch
        self.effects.unread |= not is_known(text)
        outer, self.paths = self.paths, self.paths._replace(in_bash=False)
        if program == "cmd":
            from tallystick.guard.commands.windows.cmd import follow_cmd

            follow_cmd(self, text)
        else:
            from tallystick.guard.commands.windows.powershell import follow_powershell

            follow_powershell(self, text)
        self.paths = outer

    def substitute(self, text: str) -> str:
        before = dict(self.names)
        output = self.script(text)
        self.names = before
        return output.rstrip("\n")

    def substitute_parsed(self, source: ParsedScript, node: Node) -> str:
        before = dict(self.names)
        output = self._sequence(source, node.named_children, ANY)
        self.names = before
        return output.rstrip("\n")

    def walk(self, source: ParsedScript, node: Node, stdin: str, redirects: Sequence[Node] = ()) -> str:
        self.budget.spend(1 + len(self.names) // 10)
        self._depth += 1
        if self._depth > _DEEPEST:
            raise TooMuch
        self.effects.unread |= source.is_misread(node)
        output = self._statement(source, node, stdin, redirects)
        self._depth -= 1
        return output

    def _statement(self, source: ParsedScript, node: Node, stdin: str, redirects: Sequence[Node]) -> str:
        kind = node.type
        children = node.named_children
        # The grammar hangs a redirection on a whole chain. It belongs to the last command.
        if kind == "redirected_statement" and children and children[0].type not in _REDIRECTS:
            return self.walk(source, children[0], stdin, [*children[1:], *redirects])
        if kind == "list":
            return self._chain(source, node, stdin, redirects)
        if kind in ("pipeline", "negated_command"):
            before = dict(self.names)
            for child in children:
                self.names = dict(before)
                stdin = self.walk(source, child, stdin, redirects if child == children[-1] else ())
            self._settle()
            self._merge(before)  # In zsh, the last command runs in the shell itself.
            return stdin
        if kind in ("command", "redirected_statement", "file_redirect"):
            return self._command(source, [*([node] if kind == "file_redirect" else children), *redirects], stdin)
        stdin, extra, tails = self._redirect(source, redirects, stdin)
        self.effects.unread |= bool(extra)
        output = self._compound(source, node, stdin)
        return self._continue(source, tails, ANY if redirects else output)

    def _compound(self, source: ParsedScript, node: Node, stdin: str) -> str:
        kind = node.type
        children = node.named_children
        before = dict(self.names)
        if kind == "comment":
            return ""
        if kind == "test_command" or (kind == "compound_statement" and source.of(node).startswith("((")):
            Reader(self, source, [node]).document()
            self.effects.parts.append(Part(["test", MANY]))
        elif kind in _SEQUENCES or kind == "variable_assignments":
            return self._sequence(source, children, stdin)
        elif kind == "subshell":
            output = self._sequence(source, children, stdin)
            self.names = before
            return output
        elif kind == "variable_assignment":
            self._assign(source, node)
        elif kind in ("declaration_command", "unset_command"):
            self._declare(source, node)
        elif kind == "function_definition" and (body := node.child_by_field_name("body")):
            self.names = {"PWD": self.cwd}
            self._sequence(source, children[1:], ANY)
            self.names, self.functions[source.of(children[0])] = before, (source, body)
        elif kind in ("for_statement", "while_statement", "c_style_for_statement"):
            self._loop(source, node, stdin)
        elif kind in _BRANCHES:
            for child in children:
                if child.type in _BRANCHES:
                    self._merge(before)
                entry = dict(self.names)
                self._sequence(source, [child], stdin)
                if child.type in _BRANCHES:
                    self._merge(entry)
            self._merge(before)
        else:
            Reader(self, source, [node]).document()
        return ANY

    def _sequence(self, source: ParsedScript, nodes: list[Node], stdin: str) -> str:
        outputs = []
        for node in nodes:
            before = dict(self.names)
            outputs.append(self.walk(source, node, stdin))
            self._settle()
            if node.type in _STATEMENTS and (after := node.next_sibling) and after.type == "&":
                self.names = before
        return outputs[0] if len(outputs) == 1 else ANY

    def _chain(self, source: ParsedScript, node: Node, stdin: str, redirects: Sequence[Node]) -> str:
        links: list[Node] = []
        while node.type == "list":  # A long chain is a deep tree.
            node, *rest = node.children
            links += reversed(rest)
        self.walk(source, node, stdin)
        stops: list[dict[str, str]] = []
        """The states in which the chain may have stopped so far."""
        for link in reversed(links):
            if link.type == "&&":
                stops.append(dict(self.names))
            elif link.type == "||" and not source.of(link.next_named_sibling or link).startswith(("exit", "return")):
                self.join([*stops, dict(self.names)])
                stops = [dict(self.names)]
            elif link.type == "||":
                stops = []
                self.names.pop(UNSURE_FOLDER, None)
            else:
                self.walk(source, link, stdin, redirects if link == links[0] else ())
        self.join(stops)
        return ANY

    def _loop(self, source: ParsedScript, node: Node, stdin: str) -> None:
        if node.type == "for_statement" and (variable := node.child_by_field_name("variable")):
            name = source.of(variable)
            given = node.children_by_field_name("value")
            values = self._words(source, given) if given else [MANY]
            if len(values) > _MOST_TURNS:
                values = [_like_all(values)]
            set_variable(self, name, ANY)
            before = dict(self.names)
            for value in values:
                self.names[name] = value.replace(MANY, ANY)
                self._turns(source, node.children_by_field_name("body"), stdin, once=is_known(value))
                self._merge(before)
        else:
            if node.type == "c_style_for_statement":
                self.names |= {
                    source.of(each).partition("=")[0].strip(): FRESH
                    for each in node.children_by_field_name("initializer")
                }
                Reader(self, source, [node], (node.start_byte, node.children[-1].start_byte)).document()
            body = node.named_children if node.type == "while_statement" else node.children_by_field_name("body")
            self._turns(source, body, stdin, once=False)

    def _turns(self, source: ParsedScript, body: list[Node], stdin: str, *, once: bool) -> None:
        """What one turn changes is unknown in the next, until a turn changes nothing more."""
        while True:
            before = dict(self.names)
            exits = len(self.exits)
            self._sequence(source, body, stdin)
            self.join([before, *self.exits[exits:]])
            if once or self.names == before:
                return

    def _command(self, source: ParsedScript, nodes: list[Node], stdin: str) -> str:
        runs: list[list[Node]] = [[]]
        before = dict(self.names)
        for node in nodes:
            if node.type in _STATEMENTS or node.type in _REDIRECTS:
                runs.append([])
            else:
                runs[-1].append(node)
        words = [word for each in runs if each for word in self._words(source, each)]
        stdin, extra, tails = self._redirect(source, [node for node in nodes if node.type in _REDIRECTS], stdin)
        part = Part(words + extra)
        assigned = []
        for node in nodes:
            if node.type == "variable_assignment":
                assigned.append(self._assign(source, node, part))
            elif node.type in _STATEMENTS and node.type not in _REDIRECTS:
                self.walk(source, node, stdin)
        output = run(self, part, stdin) if part.words else ANY
        self.names = {name: value for name, value in self.names.items() if name not in assigned}
        self.names |= {name: before[name] for name in assigned if name in before}
        if any(
            ">" in source.of(node)[:2] and source.of(node)[0] != "2" for node in nodes if node.type == "file_redirect"
        ):
            output = ANY
        return self._continue(source, tails, output)

    def _continue(self, source: ParsedScript, tails: list[Node], output: str) -> str:
        """The grammar puts the rest of a here-document's first line inside the redirection."""
        for tail in tails:
            before = dict(self.names)
            output = self.walk(source, tail, output if tail.type == "pipeline" else ANY)
            self._settle()
            self._merge(before)
        return output

    def _redirect(self, source: ParsedScript, nodes: Sequence[Node], stdin: str) -> tuple[str, list[str], list[Node]]:
        """Gives the input, and the arguments and commands that the grammar took for part of a redirection."""
        extra: list[str] = []
        tails: list[Node] = []
        for node in nodes:
            children = [child for child in node.named_children if child.type != "file_descriptor"]
            if node.type == "heredoc_redirect":
                inner = [child for child in children if child.type in _REDIRECTS]
                tails += [child for child in children if child.type in _STATEMENTS and child not in inner]
                if arguments := node.children_by_field_name("argument"):
                    extra += self._words(source, arguments)
                stdin, more, _ = self._redirect(source, inner, self._document(source, node))
                extra += more
            elif node.type == "herestring_redirect" and children:
                stdin = globs.plain(Reader(self, source, children).value())
            elif node.type != "file_redirect":
                tails.append(node)
            elif children:
                operator = next(child.type for child in node.children if not child.is_named)
                targets = self._words(source, children) or [ANY]
                self.effects.unread |= "\n" in source.text[node.start_byte : children[0].start_byte].replace("\\\n", "")
                extra += targets[not operator.endswith("-") :]
                if operator[0] == "<":
                    stdin = self.text_of(targets[:1]) if operator == "<" else ANY
                if not (operator.endswith(("&", "-")) and (targets[0].isdigit() or "-" in (targets[0], operator[-1]))):
                    self.redirect(targets[0], "read" if operator[0] == "<" else "write", appends=">>" in operator)
        return stdin, extra, tails

    def _document(self, source: ParsedScript, node: Node) -> str:
        if (found := source.heredoc(node)) is None:
            self.effects.unread = True
            return ANY
        start, end, expanded = found
        text = source.text[start:end]
        if expanded and ("$" in text or "`" in text or "\\" in text):
            return Reader(self, source, [node], (start, end)).document()
        return decoded(text)

    def _words(self, source: ParsedScript, nodes: list[Node]) -> list[str]:
        return [each for word in Reader(self, source, nodes).words() for each in globs.expand(word, self)]

    def _assign(self, source: ParsedScript, node: Node, command: Part | None = None) -> str:
        target = node.children[0]
        given = node.child_by_field_name("value")
        name = source.of(target).partition("[")[0]
        self.effects.unread |= not (name.isascii() and name.isidentifier())
        if target.type == "subscript" or (given and given.type == "array"):
            Reader(self, source, [node]).document()
            value = ANY
        else:
            value = Reader(self, source, [given]).value() if given else ""
            value = globs.plain(globs.with_home(value, self.variable("HOME")))
        set_variable(self, name, self.variable(name) + value if node.children[1].type == "+=" else value, command)
        return name

    def _declare(self, source: ParsedScript, node: Node) -> None:
        words = [source.of(node.children[0])]
        for child in node.named_children:
            if child.type == "variable_assignment":
                words.append(self._assign(source, child))
            else:
                words += (given := self._words(source, [child]))
                for word in given:
                    if "=" in word or words[0] != "export":
                        set_variable(self, word.partition("=")[0], ANY)
        # After `declare -n`, one variable is another under a second name.
        self.effects.unread |= words[0] in ("declare", "typeset", "local") and "-n" in words
        self.effects.parts.append(Part(words))

    def _settle(self) -> None:
        """A `cd` that may have failed leaves the folder unknown, once the script goes on either way."""
        if self.names.pop(UNSURE_FOLDER, None):
            self.names["PWD"] = ANY

    def join(self, states: list[dict[str, str]]) -> None:
        for state in states:
            self._merge(state)
        self._settle()

    def _merge(self, other: dict[str, str]) -> None:
        ours = self.names
        self.names = {name: ours[name] if ours.get(name) == other.get(name) else ANY for name in ours | other}


def _like_all(values: list[str]) -> str:
    """One word that may be any of them."""
    if not all(is_known(value) and ".." not in value for value in values):
        return ANY
    start = os.path.commonprefix(values)  # noqa: RUF071
    end = os.path.commonprefix([value[len(start) :][::-1] for value in values])[::-1]  # noqa: RUF071
    return (
        start
        + (FOUND if start or not any(value.startswith(("/", "\\")) or value[1:2] == ":" for value in values) else ANY)
        + end
    )
