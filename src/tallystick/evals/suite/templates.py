"""Fills a suite's templates with a case's columns, in one pass: text from a case is never read as a template."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from tallystick.documents.nesting import TooDeep, decode_json
from tallystick.documents.settings import Place
from tallystick.documents.text import read_text
from tallystick.errors import InputError, suggest
from tallystick.evals.candidates.code.sources import Code
from tallystick.evals.datasets.cases import Case
from tallystick.evals.datasets.tables import Row, as_text, column_key
from tallystick.evals.datasets.tables.rows import Spelled
from tallystick.evals.suite.plugins import PluginFiles, Plugins
from tallystick.evals.suite.values import File

_FUEL = 5_000_000
_LONGEST_TAG = 10_000  # The library walks an expression by recursion, and a far longer one overflows its stack.
_RAW = re.compile(r"\{%[-+\s]*raw[-+\s]*%\}.*?endraw", re.DOTALL)
_ONE_EXPRESSION = re.compile(r"\{\{((?:(?!\{\{|\}\}).)*)\}\}", re.DOTALL)
_NAMED_COLUMN = re.compile(r"""\bcase(?:\.(\w+)|\[\s*['"]([^'"]+)['"]\s*\])""")
_CODE = re.compile(r"\{[{%](.*?)[%}]\}", re.DOTALL)
_IN_SUM = re.compile(r"(?<![\w.])(\w+)\s*(?=[+*<>])|[+*<>]=?\s*(\w+)\b(?!\s*[|.\[(])")
_IN_TEST = re.compile(r"\b(?:if|elif|and|or|not)\s+(\w+)(?=\s*(?:$|-?\s*;|and\b|or\b|else\b))")
_NUMERAL = re.compile(r"-?[0-9.]+")
_FALSE = re.compile(r"false|0", re.IGNORECASE)
_ODD_NAMES = 'A column whose name has punctuation is written {{ case["its-name"] }}.'
_BUILT_IN = frozenset({"case", "range", "dict", "namespace", "debug"})


def columns_named(expression: str) -> set[str]:
    """The columns that an expression reaches as `case.name` or `case["name"]`, as they are spelled there."""
    return {dotted or quoted for dotted, quoted in _NAMED_COLUMN.findall(expression)}


class Template:
    """`escape` is applied to each value that is put into surrounding text."""

    def __init__(self, source: str, place: Place, escape: Callable[[str], str] = str) -> None:
        self.source = source
        self.is_constant = "{{" not in source and "{%" not in source
        self.columns: set[str] = set()
        self.uses_whole_case = False
        self._place = place
        whole = _ONE_EXPRESSION.fullmatch(source.strip())
        self._expression = whole[1].strip() if whole else None
        self._column = column_key(self._expression) if self._expression and self._expression.isidentifier() else None
        if self._column in (*_BUILT_IN, "true", "false", "none"):
            self._column = None
        if self._column:
            self.columns = {self._column}
        elif not self.is_constant:
            self._compile(escape)

    def value(self, case: Case) -> Any:
        """The template's value. One that is a single `{{ … }}` keeps a list or an object whole."""
        if self.is_constant:
            return self.source
        if self._column:
            try:
                return case.row[self._column]
            except KeyError:
                raise self._missing(self._column, case) from None
        import minijinja

        self._refuse_text_as_value(case)
        context = self._context(case.row)
        try:
            # An undefined expression evaluates to None. Rendering it gives the error.
            value = self._environment.eval_expr(self._expression, **context) if self._expression else None
            return self._environment.render_template("template", **context) if value is None else value
        except minijinja.TemplateError as error:
            if absent := sorted(self.columns - case.row.keys()):
                raise self._missing(absent[0], case) from None
            why = error.detail or error.kind
            if error.kind == "OutOfFuel":
                why = f"it takes over {_FUEL:,} steps, or builds text that is too long"
            problem = f"the template at {self._place} fails on this case ({why}). Fix either one."
            raise InputError(problem, case.where) from None

    def text(self, case: Case) -> str:
        return as_text(self.value(case))

    def _compile(self, escape: Callable[[str], str]) -> None:
        import minijinja

        if any(len(tag) > _LONGEST_TAG for tag in _CODE.findall(_RAW.sub("", self.source))):
            raise self._place.error(
                f"a tag of the template has over {_LONGEST_TAG:,} characters. Split it, or move its data to a column."
            )
        self._environment = minijinja.Environment(
            undefined_behavior="strict", fuel=_FUEL, debug=False, finalizer=lambda value: escape(as_text(value))
        )
        try:
            self._environment.add_template("template", self.source)
            self._names = self._environment.undeclared_variables_in_template("template")
        except minijinja.TemplateError as error:
            raise self._place.error(
                f"line {error.line} of the template is not valid ({error.detail}). "
                f"{_ODD_NAMES} Put {{% raw %}} and {{% endraw %}} around braces that are meant as text."
            ) from None
        self._spellings = columns_named(self.source)
        code = " ; ".join(_CODE.findall(self.source))
        self.uses_whole_case = "case" in self._names and bool(re.search(r"\bcase\b", _NAMED_COLUMN.sub("", code)))
        self._in_sums = {name for pair in _IN_SUM.findall(code) for name in pair} & self._names
        self._in_tests = set(_IN_TEST.findall(code)) & self._names
        self.columns = {column_key(name) for name in (self._names - _BUILT_IN) | self._spellings}

    def _refuse_text_as_value(self, case: Case) -> None:
        """Cells are text, so 2 + 3 would be 23, and "false" would be true."""
        for names, looks, fix in (
            (self._in_sums, _NUMERAL, "Write `{} | float` or `| int` to compute with it, or join text with `~`."),
            (self._in_tests, _FALSE, "Compare it, as in `{} | lower == 'true'`."),
        ):
            for name in names:
                if isinstance(cell := _for_template(case.row.get(name)), str) and looks.fullmatch(cell.strip()):
                    problem = f"the template at {self._place} uses the text {cell!r} as a value. {fix.format(name)}"
                    raise InputError(problem, case.where)

    def _context(self, row: Row) -> dict[str, Any]:
        context = {name: _for_template(row[name]) for name in self._names if name in row}
        if "case" in self._names and "case" not in context:
            context["case"] = {name: _for_template(row[name]) for name in (*row, *self._spellings) if name in row}
        return context

    def _missing(self, column: str, case: Case) -> InputError:
        return InputError(
            f"there is no column {column!r}, which {self._place} uses. {suggest(column, case.row)}"
            + ("" if all(name.isidentifier() for name in case.row) else f" {_ODD_NAMES}"),
            case.where,
        )


def _for_template(value: Any) -> Any:
    return str(value) if isinstance(value, Spelled) else value


class Templates:
    """Makes a suite's templates, and so learns which columns the suite uses. It holds the suite's code too."""

    def __init__(self, folder: Path, plugins: PluginFiles | None = None) -> None:
        self.folder = folder
        self.code = Code(folder)
        self.plugins = Plugins(plugins or PluginFiles(), self.code, folder)
        self.columns: set[str] = set()
        self._made: list[Template] = []

    @property
    def use_whole_cases(self) -> bool:
        return any(template.uses_whole_case for template in self._made)

    def make(self, source: object, place: Place, escape: Callable[[str], str] = str) -> Template:
        text = self.read(source) if isinstance(source, File) else as_text(source)
        template = Template(text, place, escape)
        self.columns |= template.columns
        self._made.append(template)
        return template

    def columns_only_in(self, some: Collection[Template]) -> set[str]:
        """Those that no other of the suite's templates uses. A baseline's own copy of one is no other."""
        sources = {template.source for template in some}
        own = {column for template in some for column in template.columns}
        return own.difference(*(template.columns for template in self._made if template.source not in sources))

    def read(self, source: File) -> str:
        # A checkout on Windows must have the same digest as any other.
        return read_text(self.folder / source.file).replace("\r\n", "\n")

    def document(self, value: Any) -> Any:
        """A JSON value as given, or the content of the JSON or YAML file that `{file: …}` names."""
        from tallystick.documents import yaml_tree

        if isinstance(value, dict) and list(value) == ["file"]:
            value = File(file=str(value["file"]))
        if not isinstance(value, File):
            return value
        name = str(self.folder / value.file)
        if name.lower().endswith(".json"):
            import json

            try:
                return decode_json(self.read(value), json.loads)
            except TooDeep as error:
                raise InputError(f"{error}. Flatten them.", name) from None
            except json.JSONDecodeError as error:
                raise InputError(f"this is not valid JSON ({error.msg}). Fix it.", f"{name}:{error.lineno}") from None
        return yaml_tree.resolve(yaml_tree.parse(self.read(value), name))
