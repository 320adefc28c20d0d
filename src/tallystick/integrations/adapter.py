"""Declares a framework's tools to the guard, with their options. `framework_call.py` takes their calls to it."""

from __future__ import annotations

import inspect
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tallystick.errors import InputError, suggest
from tallystick.guard.actions.action import Action
from tallystick.guard.errors import NotApplied
from tallystick.guard.guard import BaseGuard
from tallystick.guard.tools.hints import fields_of
from tallystick.guard.tools.injected import Injected, readable_hints
from tallystick.integrations.closures import are_interchangeable, holds_values

ToolOptions = Mapping[str, Mapping[str, Any]]
"""The keywords of `guard.tool`, by the framework's name for each tool."""

_MOST_REMEMBERED = 10_000
_PER_REQUEST = "its function is made anew for each request, so resume the conversation"
_FROM_THE_FRAMEWORK = Injected[Any]

_declaring = threading.Lock()


@dataclass(frozen=True)
class FrameworkTool:
    name: str
    description: str
    schema: dict[str, Any]
    run: Callable[..., Any]
    """Runs it when the framework is not the caller, as in `guard.resume`. It is given the arguments as one dict."""
    needs: Collection[str] = ()
    """The keywords that `run` cannot do without. With no caller, `provide` has to make them."""
    offers: Collection[str] = ()
    """Other things of the framework's that a callback may name. With no caller they are None."""
    is_read: bool = False
    function: Callable[..., Any] | None = None
    """The user's own code, which the framework calls once for each call."""
    source: object = None
    """The user's own code where other code may run before it, which `function` rules out. Or else the tool itself."""
    hints: Mapping[str, Any] = field(default_factory=dict)
    """The type hints of its arguments, and under "return" of its result. They may mark one as sensitive."""

    @property
    def code(self) -> object:
        return self.source or self.function


class _Declaration:
    """A tool as an adapter gave it to the guard. An application may build its agent anew for each request.

    The guard keeps only the first, so it must not use for one request what was made for another.
    """

    def __init__(self, tool: FrameworkTool, options: dict[str, Any]) -> None:
        self.tool = tool
        self._options = {name: value for name, value in options.items() if name != "description"}
        self._is_per_request = False
        self.asked: deque[str] = deque(maxlen=_MOST_REMEMBERED)
        """The latest actions that were left waiting by a call of this tool in this process."""

    def stand_for(self, later: _Declaration) -> None:
        """Raises `InputError` where it cannot."""
        name = self._options["name"]
        if self.tool.schema != later.tool.schema or self._options.keys() != later._options.keys():
            raise InputError(f'This guard has another tool named {name}. Give one of them the option "name".')
        for option, value in self._options.items():
            if not are_interchangeable(value, later._options[option]):
                raise InputError(
                    f"This guard already has {name} with another `{option}`, and one must serve all of its calls. "
                    "Make it once, and take the user from the action or the framework's context. "
                    'If these are two tools, give one of them the option "name".'
                )
        if not are_interchangeable(self.tool.code, later.tool.code):
            self._is_per_request = True

    def check_resumable(self, action: Action) -> None:
        """Raises `NotApplied` unless the function is the one that the action's own request would have run.

        Another process may have asked for it, or this one before a restart. One request's closure then looks just like
        one that serves every request, so neither is run.
        """
        if self._is_per_request:
            why = _PER_REQUEST
        elif action.id in self.asked or not holds_values(self.tool.code, self.tool.schema.get("properties", ())):
            return
        else:
            why = (
                "its function is a closure or a method, whose values may be another request's, so resume the "
                "conversation. If it serves every request, define it at the top of a module or declare it with "
                "@guard.tool"
            )
        raise NotApplied(f"{action.tool} (action {action.id}) was not run, and still waits: {why}.", action)

    def run(self, args: dict[str, Any], **injected: Any) -> Any:
        """For a call with no framework, which would otherwise have run its own request's function."""
        if self._is_per_request:
            raise NotApplied(_PER_REQUEST)
        return self.tool.run(args, **injected)


class Adapter:
    def __init__(self, guard: BaseGuard, surface: str, options: ToolOptions | None) -> None:
        self.guard = guard
        self.surface = surface
        self._options = options or {}
        self._known: set[str] = set()

    def name_of(self, name: str) -> str:
        """What the guard calls the framework's tool."""
        return str(self._options.get(name, {}).get("name", name))

    def knows(self, name: str) -> bool:
        return name in self._known and self.guard.has_tool(self.name_of(name))

    def declare(self, tool: FrameworkTool) -> None:
        """A tool that the guard has already, from `@guard.tool`, stays as it was declared there."""
        given = self._options.get(tool.name, {})
        options = {"description": tool.description, "effect": "read" if tool.is_read else "write", **given}
        name = options["name"] = self.name_of(tool.name)
        declaration = _Declaration(tool, options)
        with _declaring:
            if not self.guard.has_tool(name):
                self.guard.tool(_with_signature(declaration), schema=tool.schema, **options)
            elif first := self._declaration_of(name):
                first.stand_for(declaration)
            elif given.keys() - {"name"}:
                raise InputError(f"{name} is declared with @guard.tool, so give its options there.")
            self._known.add(tool.name)

    def note_waiting(self, action: Action) -> None:
        if self.guard.has_tool(action.tool) and (declaration := self._declaration_of(action.tool)):
            declaration.asked.append(action.id)

    def _declaration_of(self, name: str) -> _Declaration | None:
        """None for a tool that `@guard.tool` declared."""
        return getattr(self.guard.registry.tools[name].written, "declaration", None)

    def check_options(self, *, is_complete: bool) -> None:
        """A misspelled name would leave a tool without its key. Where more tools may come, only a near one is wrong."""
        from difflib import get_close_matches

        for name in self._options.keys() - self._known:
            if is_complete or get_close_matches(name, self._known - self._options.keys(), cutoff=0.8):
                raise InputError(
                    f"There are options for {name!r}, and no such tool. {suggest(name, sorted(self._known))}"
                )


def hints_from(function: Any, schema: Any = None) -> dict[str, Any]:
    """`schema` is a class whose fields are the arguments, where the framework goes by that and not by the function."""
    hints = readable_hints(function)
    with suppress(NameError):
        for name, hint in fields_of(schema).items():
            hints[name] = tuple[hint, hints.get(name)]  # type: ignore[misc, valid-type]  # A mark in either counts.
    return hints


def finished(work: Any) -> Any:
    """The result of a coroutine, from code that may or may not be on an event loop."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, work).result()


def _with_signature(declaration: _Declaration) -> Callable[..., Any]:
    """`run`, with the framework's context as injected arguments."""
    tool = declaration.tool

    def run(args: dict[str, Any], **injected: Any) -> Any:
        return declaration.run(args, **injected)

    async def arun(args: dict[str, Any], **injected: Any) -> Any:
        return await declaration.run(args, **injected)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [inspect.Parameter("args", inspect.Parameter.POSITIONAL_ONLY)]
    parameters += [inspect.Parameter(name, keyword) for name in tool.needs]
    parameters += [inspect.Parameter(name, keyword, default=None) for name in tool.offers if name not in tool.needs]
    function: Any = arun if inspect.iscoroutinefunction(tool.run) else run
    function.declaration = declaration
    function.check_resumable = declaration.check_resumable
    function.stands_for = tool.function
    function.stands_for_source = tool.source
    function.stands_for_hints = tool.hints
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = dict.fromkeys((*tool.needs, *tool.offers), _FROM_THE_FRAMEWORK)
    return function  # type: ignore[no-any-return]
