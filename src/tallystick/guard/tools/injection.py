"""Hands injected arguments to a tool and to its callbacks.

How it works. The rest of the guard calls a tool with a model's arguments, and a callback with an action. Here each is
wrapped so that it also gets its injected arguments. The declared tool is wrapped with none from a caller, so `provide`
serves whoever finds it in the registry: a resume, a reconcile, an undo. Each call gets a copy wrapped with its caller's
values. One caller's session, which may be of one tenant's database, thus never reads back another caller's action.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any

from tallystick.errors import InputError, suggest
from tallystick.guard.actions.action import current_action
from tallystick.guard.errors import NotApplied
from tallystick.guard.tools.injected import RECEIVERS
from tallystick.guard.tools.parameters import Parameters

CALLBACKS = ("preview", "backup", "readback", "accept", "compensate", "undo_readback")
_WRITERS = ("function", "compensate")


class Injection:
    """One tool's injected arguments. `code` has its `function` and its callbacks, as they were written."""

    def __init__(
        self, tool: str, parameters: Parameters, code: Mapping[str, Callable[..., Any]], provide: Mapping[str, Any]
    ) -> None:
        self._tool = tool
        self.function = code["function"]
        self._parameters = parameters
        self._sources = {name: _Source(each) for name, each in (parameters.dependencies | dict(provide)).items()}
        offered = {*parameters.injected, *provide}
        self._consumers = {"function": _Consumer(code["function"], parameters.injected, parameters.leading)}
        for role in code.keys() - {"function"}:
            names = list(inspect.signature(code[role]).parameters)
            leading = [name for name in names[:1] if name in RECEIVERS and name in offered]
            # The first one after that is the action, whatever it is called.
            wanted = leading + [name for name in names[len(leading) + 1 :] if name in offered]
            if wanted:
                self._consumers[role] = _Consumer(code[role], wanted, leading)
        self.names = {name for consumer in self._consumers.values() for name in consumer.wanted}
        for name in provide:
            if name in parameters.names:
                raise InputError(f"provide= names {name!r}, which a model gives to {tool}. Mark it Injected[…].")
        self.require_known(provide, "provide=")

    def require_known(self, given: Mapping[str, Any], option: str) -> None:
        for name in given.keys() - self.names:
            raise InputError(
                f"{option} names {name!r}, which is not an injected argument of {self._tool}. "
                f"{suggest(name, sorted(self.names))}"
            )

    def require_all(self, given: Mapping[str, Any]) -> None:
        """Raises `InputError` if the tool could not be run. It is asked first, so that no approval is used up."""
        for name in self._parameters.injected:
            if not (name in given or name in self._sources or name in self._parameters.injected_defaults):
                raise self._missing(name)

    def declared(self) -> dict[str, Callable[..., Any]]:
        """The code for when no caller is there, by its role. It still tells which module it came from."""
        return {role: functools.wraps(self._consumers[role].code)(code) for role, code in self.serving({}).items()}

    def serving(self, given: Mapping[str, Any]) -> dict[str, Callable[..., Any]]:
        """The code for one call, by its role."""
        return {role: self._wrapped(role, consumer, given) for role, consumer in self._consumers.items()}

    def _wrapped(self, role: str, consumer: _Consumer, given: Mapping[str, Any]) -> Callable[..., Any]:
        values = {}
        to_make = []
        for name in consumer.wanted:
            if name in given:
                values[name] = given[name]
            elif name in self._parameters.injected_defaults and name not in self._sources:
                values[name] = self._parameters.injected_defaults[name]
            else:
                to_make.append(name)

        def plain(*args: Any, **kwargs: Any) -> Any:
            if not to_make:
                return consumer.call(values, args, kwargs)
            with _Opened() as stack:
                made = {}
                for name in to_make:
                    with self._making(role, name):
                        made[name] = self._sources[name].open(stack)
                result = consumer.call(values | made, args, kwargs)
                if isinstance(result, Awaitable):
                    return _awaited_within(stack.pop_all(), result)
                return result

        async def awaited(*args: Any, **kwargs: Any) -> Any:
            async with _OpenedAsync() as stack:
                made = {}
                for name in to_make:
                    with self._making(role, name):
                        made[name] = await self._sources[name].aopen(stack)
                return await consumer.call(values | made, args, kwargs)

        return awaited if consumer.is_async else plain

    @contextmanager
    def _making(self, role: str, name: str) -> Any:
        """A write whose session could not be opened has not started, so its outcome is known."""
        try:
            if name not in self._sources:
                raise self._missing(name)
            yield
        except Exception as error:
            if role not in _WRITERS:
                raise
            # A driver's message may quote its connection string, and nothing injected may reach the record.
            why = str(error) if isinstance(error, InputError) else type(error).__name__
            raise NotApplied(f"`{name}` could not be provided ({why})") from error

    def _missing(self, name: str) -> InputError:
        return InputError(
            f"{self._tool} needs its injected argument `{name}`, and no caller gave one. "
            f'Pass it, or declare the tool with provide={{"{name}": …}}.'
        )


class _Consumer:
    """A tool's function or a callback. Of the injected arguments that it wants, `leading` go by position."""

    def __init__(self, code: Callable[..., Any], wanted: list[str], leading: list[str]) -> None:
        self.code = code
        self.wanted = wanted
        self.is_async = inspect.iscoroutinefunction(code)
        self._leading = leading

    def call(self, values: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        by_name = {name: value for name, value in values.items() if name not in self._leading}
        return self.code(*(values[name] for name in self._leading), *args, **kwargs, **by_name)


class _Source:
    """One entry of `provide`: a value, or a function that makes one."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._wants_action = False
        if inspect.isgeneratorfunction(source):
            self._source = contextmanager(source)
        elif inspect.isasyncgenfunction(source):
            self._source = asynccontextmanager(source)
        if inspect.isfunction(source) or inspect.ismethod(source) or isinstance(source, functools.partial):
            self._wants_action = any(
                each.default is each.empty and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
                for each in inspect.signature(source).parameters.values()
            )

    def open(self, stack: ExitStack) -> Any:
        if not callable(self._source):
            return self._source
        made = self._make()
        if isinstance(made, AbstractContextManager):
            return stack.enter_context(made)
        if isinstance(made, Awaitable | AbstractAsyncContextManager):
            if inspect.iscoroutine(made):
                made.close()
            raise InputError("Its provider is async, so the function that takes it must be `async def`")
        return made

    async def aopen(self, stack: AsyncExitStack) -> Any:
        if not callable(self._source):
            return self._source
        made = self._make()
        if isinstance(made, Awaitable) and not isinstance(made, AbstractAsyncContextManager):
            made = await made
        if isinstance(made, AbstractAsyncContextManager):
            return await stack.enter_async_context(made)
        if isinstance(made, AbstractContextManager):
            return stack.enter_context(made)
        return made

    def _make(self) -> Any:
        return self._source(current_action()) if self._wants_action else self._source()


class _Opened(ExitStack):
    """A provider that swallows the tool's exception, after a rollback, must not turn it into a success."""

    def __exit__(self, *raised: Any) -> None:
        super().__exit__(*raised)


class _OpenedAsync(AsyncExitStack):
    """As `_Opened`."""

    async def __aexit__(self, *raised: Any) -> None:
        await super().__aexit__(*raised)


async def _awaited_within(stack: ExitStack, work: Awaitable[Any]) -> Any:
    with stack:
        return await work
