"""CEL expressions over a call. Anything but a value of the expected type is an error, never a yes or a no."""

from __future__ import annotations

from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from tallystick.documents.cel import Program, why_stopped
from tallystick.documents.cel.tree import Node
from tallystick.documents.settings import Place
from tallystick.errors import InputError

if TYPE_CHECKING:
    from tallystick.guard.tools.tool import Tool

_NAMES = ("tool", "server", "principal", "tenant", "scope", "resource", "trust")
_POISON = object()  # The library cannot convert it, so whatever reads it fails.


class Unevaluable(Exception):
    pass


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    variables = {"args": cel.Type.Map(cel.Type.STRING, cel.Type.DYN), **dict.fromkeys(_NAMES, cel.Type.STRING)}
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])


class Declared(NamedTuple):
    """What the guard knows of a tool besides its name."""

    schema: dict[str, Any]
    schema_digest: str = ""
    formerly: tuple[str, ...] = ()


_UNDECLARED = Declared({})


def declared_by(tool: Tool) -> Declared:
    return Declared(tool.signature.schema, tool.signature.digest, tool.formerly)


class Facts:
    """What a condition can see of a call. A name with no value, like a tool's missing resource, cannot be read."""

    def __init__(
        self, args: dict[str, Any], unreadable: list[str], declared: Declared = _UNDECLARED, /, **named: str | None
    ) -> None:
        self.args, self._unreadable, self.named = args, unreadable, named
        self.declared = declared
        self._activations: dict[tuple[str, ...], Any] = {}

    @property
    def variables(self) -> dict[str, Any]:
        return {"args": self.args, **self.named}

    def activation(self, names: tuple[str, ...]) -> Any:
        """The arguments and those names, as the library takes them. Each name costs a conversion."""
        if names not in self._activations:
            named = {name: value for name in names if (value := self.named.get(name)) is not None and "\0" not in value}
            args = self.args | dict.fromkeys(self._unreadable, _POISON) if self._unreadable else self.args
            self._activations[names] = _environment().Activation({"args": args, **named})
        return self._activations[names]


class Expression:
    def __init__(self, source: str, place: Place, *kinds: str) -> None:
        """`kinds` are the CEL types that it may give."""
        from cel_expr_python import cel

        self.source, self._error = source, cel.Type.ERROR
        self._names = tuple(name for name in _NAMES if name in source)
        self._kinds = [getattr(cel.Type, kind) for kind in kinds]
        try:
            self._program = Program(_environment(), source)
        except RuntimeError as error:
            problem = str(error).splitlines()[0].rpartition("<input>:")[2]
            raise place.error(f"this is not valid CEL ({problem}). It can use args, {', '.join(_NAMES)}.") from None
        if self._program.return_type not in (*self._kinds, cel.Type.DYN):
            raise place.error(
                f"this gives a {self._program.return_type.name()}, not a {' or '.join(kinds)}. Rewrite it."
            )

    @property
    def tree(self) -> Node:
        return self._program.root

    def value(self, facts: Facts) -> Any:
        """Raises `Unevaluable`."""
        try:
            result = self._program.evaluate(facts.activation(self._names), facts.variables)
        except Exception as error:  # noqa: BLE001 - the library raises several kinds
            raise Unevaluable(f"`{self.source}` failed ({why_stopped(error)})") from None
        if (kind := result.type()) not in self._kinds:
            why = str(result.value())[:200] if kind == self._error else f"it gave a {kind.name()}"
            raise Unevaluable(f"`{self.source}` cannot be evaluated ({why})")
        return result.value()


class NoneHolds:
    """Whether each of some conditions is plainly false. CEL's `||` is false only then, and never hides an error."""

    def __init__(self, conditions: list[Expression]) -> None:
        self._any: Expression | None = None
        if len(conditions) > 1:
            with suppress(InputError):  # Together they may pass one of the parser's limits.
                # The line break ends any comment.
                self._any = Expression(" || ".join(f"({each.source}\n)" for each in conditions), Place("when"), "BOOL")

    def __call__(self, facts: Facts) -> bool:
        """False also where that is not known."""
        try:
            return self._any is not None and not self._any.value(facts)
        except Unevaluable:
            return False
