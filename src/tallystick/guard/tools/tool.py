"""A guarded tool, as it was declared."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any, Literal

import msgspec

from tallystick.digest import canonical
from tallystick.errors import InputError, suggest
from tallystick.guard.actions.action import Action
from tallystick.guard.tools.arguments import CheckedJsonSignature, JsonSignature, Signature
from tallystick.guard.tools.hints import to_data
from tallystick.guard.tools.injection import CALLBACKS, Injection
from tallystick.guard.tools.parameters import Parameters
from tallystick.guard.tools.sensitive import RESULT

Callback = Callable[[Action], Any]
FromArguments = str | Sequence[str] | Callable[[dict[str, Any]], object]

UNDO = ".undo"
_READBACK_FOR = 1.0
_LONGEST_READBACK_FOR = 5.0


class Tool(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    function: Callable[..., Any]
    signature: Signature | JsonSignature
    description: str = ""
    server: str = ""
    effect: Literal["read", "write"] = "write"
    repeatable: bool | None = False
    """None: only while no rule speaks of the call."""
    untrusted: bool = False
    run_when_approved: bool = False
    """It outlives its chat: an approved call is run with no caller."""
    key: FromArguments | None = None
    resource: FromArguments | None = None
    sensitive: tuple[str, ...] = ()
    preview: Callback | None = None
    backup: Callback | None = None
    readback: Callback | None = None
    accept: Callback | None = None
    compensate: Callback | None = None
    undo_readback: Callback | None = None
    timeout: float | None = None
    settles_within: float | None = None
    readback_for: float = 0
    private: bool = False
    """No one has marked its secrets, so all that it takes and gives is stored encrypted."""
    hosted: bool = False
    """Claude Code runs it. The guard is asked before, and told after."""
    contents: tuple[str, ...] = ()
    """Arguments that hold a file's text. They are shown by their size."""
    formerly: tuple[str, ...] = ()
    """Its earlier names."""
    distinct_from: tuple[str, ...] = ()
    """Other programs' tools that look like it, and that it is not."""
    injection: Injection | None = None
    """None for a tool that takes nothing from the application."""
    body: Callable[..., Any] | None = None
    """The user's function, where `function` only has a framework run it."""

    @property
    def key_names(self) -> Sequence[str]:
        """The arguments that make up its key. There are none when a function gives it."""
        return _names(self.key)

    @property
    def key_code(self) -> str | None:
        """Stands for the function that gives its key, if one does."""
        if not callable(self.key):
            return None
        code = getattr(self.key, "__code__", None)
        return _outline(code) if code else type(self.key).__qualname__

    @property
    def label(self) -> str:
        return label(self.server, self.name)

    @property
    def written(self) -> Callable[..., Any]:
        """Its function as the user wrote it."""
        if self.body:
            return self.body
        return self.injection.function if self.injection else self.function

    @property
    def is_undo(self) -> bool:
        return self.name.endswith(UNDO)

    def checked(self) -> Tool:
        """Raises `InputError` for a declaration that would protect less than it seems to."""
        from tallystick.guard.tools.deferred import refuse_generator

        for name in (self.name, *self.formerly):
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
                raise InputError(f"{name!r} cannot name a tool. Give name= up to 64 letters, digits, _ or -.")
        if self.effect not in ("read", "write"):
            raise InputError(f'The effect of {self.name} is {self.effect!r}. Write "read" or "write".')
        refuse_generator(self.function, f"The tool {self.name}")
        if self.compensate:
            refuse_generator(self.compensate, f"The compensation of {self.name}")
        for option in ("key", "readback", "backup", "compensate", "run_when_approved"):
            if self.effect == "read" and getattr(self, option) not in (None, False):
                raise InputError(
                    f'The tool {self.name} is a read, so {option}= has no use. Remove it, or make it a "write".'
                )
        for name in (*_names(self.key), *_names(self.resource)):
            self._require_argument(name)
        self.sensitive_paths(())
        return self

    def injecting(self, parameters: Parameters, provide: Mapping[str, Any]) -> Tool:
        """The tool whose function and callbacks get their injected arguments from `provide`."""
        if not (parameters.injected or provide):
            return self
        code = {role: getattr(self, role) for role in ("function", *CALLBACKS) if getattr(self, role)}
        injection = Injection(self.name, parameters, code, provide)
        if self.run_when_approved:
            injection.require_all({})  # Now, and not when someone has approved and no caller is there.
        return msgspec.structs.replace(self, injection=injection, **injection.declared())

    def serving(self, given: Mapping[str, Any], *, may_run: bool = True) -> Tool:
        """The tool for one call, with its caller's injected arguments. Raises `InputError` if they do not fit."""
        if self.injection is None:
            for name in given:
                raise InputError(f"inject= names {name!r}, and {self.name} has no injected argument.")
            return self
        self.injection.require_known(given, "inject=")
        if may_run:
            self.injection.require_all(given)
        return msgspec.structs.replace(self, **self.injection.serving(given))

    def sensitive_paths(self, from_settings: Sequence[str]) -> list[list[str]]:
        paths = [path.split(".") for path in (*self.sensitive, *self.signature.sensitive, *from_settings)]
        for path in paths:
            if path != [RESULT]:
                self._require_argument(path[0])
        return paths

    def _require_argument(self, name: str) -> None:
        is_described = isinstance(self.signature, CheckedJsonSignature) and bool(self.signature.names)
        if (is_described or isinstance(self.signature, Signature)) and name not in self.signature.names:
            raise InputError(f"The tool {self.name} has no argument {name!r}. {suggest(name, self.signature.names)}")


def default_readback_for(settles_within: float | None) -> float:
    return _READBACK_FOR if settles_within is None else min(settles_within, _LONGEST_READBACK_FOR)


def label(server: str, name: str) -> str:
    """The server is part of a tool's identity."""
    return f"{server}/{name}" if server else name


@lru_cache(maxsize=1024)
def _outline(code: CodeType) -> str:
    """The names and constants that the code uses. Its bytecode would differ from one Python to the next."""
    texts = [each for each in code.co_consts if isinstance(each, str | tuple)]
    inner = [_outline(each) for each in code.co_consts if isinstance(each, CodeType)]
    return repr((code.co_names, texts, inner))


def _names(source: FromArguments | None) -> Sequence[str]:
    if source is None or callable(source):
        return ()
    return [source] if isinstance(source, str) else source


def value_of(source: FromArguments, signature: Signature | JsonSignature, data: dict[str, Any]) -> str | None:
    """A key or a resource, as text. None when the arguments give none."""
    parts = [source(signature.typed(data))] if callable(source) else [data.get(name) for name in _names(source)]
    return key_text(key_parts(parts))


def key_parts(values: Sequence[Any]) -> list[str]:
    return [_as_name(to_data(value, order="deterministic")) for value in values]


def key_text(texts: list[str]) -> str | None:
    if not texts or not all(texts):
        return None
    return texts[0] if len(texts) == 1 else repr(texts)


def _as_name(data: Any) -> str:
    if data is None:
        return ""
    return data.strip() if isinstance(data, str) else canonical(data).decode()
