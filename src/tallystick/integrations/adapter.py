"""What the adapters for frameworks share: declaring a framework's tools, and taking one of its calls to the guard.

The guard sees the arguments as the model wrote them, checked against the schema that the model was shown. If it admits
the call, the framework runs the tool in its own way, with its own context. An adapter says only what the framework's
results and exceptions mean, and how to answer in its terms.
"""

from __future__ import annotations

import inspect
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from traceback import walk_tb
from typing import Any

import msgspec

from tallystick.errors import InputError, TallystickError, suggest
from tallystick.guard.actions.action import Action
from tallystick.guard.actions.lifecycle import WAITING
from tallystick.guard.errors import ApprovalPending, GuardError, NotApplied, OutcomeUnknown, Stopped
from tallystick.guard.execution.answers import Outcome
from tallystick.guard.guard import BaseGuard
from tallystick.guard.tools.hints import fields_of
from tallystick.guard.tools.injected import Injected, readable_hints
from tallystick.guard.unsent.clients import package_of
from tallystick.integrations.closures import are_interchangeable, holds_values
from tallystick.integrations.messages.blocks import result_content

ToolOptions = Mapping[str, Mapping[str, Any]]
"""The keywords of `guard.tool`, by the framework's name for each tool."""

MOST_ATTEMPTS = 100
_MOST_REMEMBERED = 10_000
_PER_REQUEST = "its function is made anew for each request, so resume the conversation"
_FROM_THE_FRAMEWORK = Injected[Any]

_declaring = threading.Lock()


class ReportedError(Exception):
    """A tool answered with an error. That does not say that it changed nothing."""


class StoppedMidway(Exception):
    """A tool asked to be run again, with no evidence that it had changed nothing. It is like any other exception."""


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


class FrameworkCall:
    """One tool call of a framework's. A subclass runs it, and words the answers."""

    def __init__(
        self,
        adapter: Adapter,
        name: str,
        args: Any,
        call_id: str | None,
        context: Mapping[str, Any],
        inject: Mapping[str, Any],
    ) -> None:
        self.name = name
        self.args = args
        self.call_id = call_id
        self._adapter = adapter
        self._context = context
        self._inject = inject
        self._has_started = False
        self._results: list[Any] = []
        """The framework's own result, once it has given one."""
        self._is_error = False
        self._signal: Exception | None = None
        """The framework's control flow, which goes on its way once the guard has recorded the call."""

    # For a subclass

    def run(self) -> Any:
        raise NotImplementedError

    async def arun(self) -> Any:
        raise NotImplementedError

    def data_of(self, result: Any) -> Any:
        """What to record of the framework's result. Raises `ReportedError` or `NotApplied` for one that is none."""
        return result

    def never_began(self, error: Exception) -> bool:
        """Whether this is how the framework refuses a call before the tool's body."""
        return False

    def stop_in(self, error: BaseException | None) -> Exception | None:
        """What the tool raised, if this is how the framework stops a tool in order to run it again."""
        return None

    def functions(self) -> Iterable[object]:
        """The ways into the tool's own code, whose source may show that it stopped before its effect."""
        return ()

    def hands_on(self, error: Exception) -> bool:
        """Whether this is how a tool that has done its part passes control elsewhere."""
        return False

    def returned(self, result: Any) -> Any:
        """The answer when the tool's own result is at hand."""
        return result

    def stored(self, outcome: Outcome, text: str) -> Any:
        """The answer when the tool's own result is not at hand. `text` says so, and has what the guard kept."""
        raise NotImplementedError

    def refused(self, text: str) -> Any:
        raise NotImplementedError

    def paused(self, pending: ApprovalPending) -> Any:
        return self.refused(str(pending))

    # For an adapter

    def answer(self) -> Any:
        guard = self._adapter.guard
        ended: Outcome | Exception
        for options in self._attempts():
            try:
                with guard.context(**self._context):
                    ended = guard.call(self._adapter.name_of(self.name), self.args, through=self._through, **options)
            except Exception as error:  # noqa: BLE001 - `_answer` raises what is not the guard's
                ended = error
            if not self._was_stopped_earlier(ended):
                break
        return self._answer(ended)

    async def aanswer(self) -> Any:
        guard = self._adapter.guard
        name = self._adapter.name_of(self.name)
        ended: Outcome | Exception
        for options in self._attempts():
            try:
                with guard.context(**self._context):
                    ended = await guard.acall(name, self.args, through=self._athrough, **options)
            except Exception as error:  # noqa: BLE001 - `_answer` raises what is not the guard's
                ended = error
            if not self._was_stopped_earlier(ended):
                break
        return self._answer(ended)

    def _attempts(self) -> Iterator[dict[str, Any]]:
        """A tool that stopped for input comes again under the same id, which the guard would answer as before.

        So each attempt has an id of its own, made from the framework's. A later delivery walks the same ids, and ends
        at the attempt that ran.
        """
        options = {"surface": self._adapter.surface, "inject": self._inject}
        yield options | {"call_id": self.call_id}
        if self.call_id:
            for attempt in range(2, MOST_ATTEMPTS + 1):
                yield options | {"call_id": f"{self.call_id}/{attempt}"}

    def _was_stopped_earlier(self, ended: Outcome | Exception) -> bool:
        if self._has_started:
            return False
        if isinstance(ended, OutcomeUnknown):  # A repeatable tool may have stopped midway.
            record = self._adapter.guard.registry.actions.find(ended.action.id, None)
            return record.is_harmless and not record.operations
        return isinstance(ended, NotApplied)

    def _through(self) -> Any:
        self._has_started = True
        try:
            result = self.run()
        except Exception as error:  # noqa: BLE001 - the user's code
            return self._after_error(error)
        return self._after_result(result)

    async def _athrough(self) -> Any:
        self._has_started = True
        try:
            result = await self.arun()
        except Exception as error:  # noqa: BLE001 - the user's code
            return self._after_error(error)
        return self._after_result(result)

    def _after_result(self, result: Any) -> Any:
        self._results.append(result)
        self._is_error = True
        data = self.data_of(result)
        self._is_error = False
        return data

    def _after_error(self, error: Exception) -> Any:
        if self.never_began(error):
            self._signal = error
            raise NotApplied(f"the tool stopped with {type(error).__name__}") from error
        if stop := self.stop_in(error):
            self._signal = error
            raise stopped(stop, self.functions()) from error
        if isinstance(error, NotApplied) and error.action is None:
            self._signal = self.stop_in(error.__cause__)  # The tool vouches for its own stop.
        if self.hands_on(error):
            self._signal = error
            return f"The tool handed the call on, with {type(error).__name__}."
        raise error

    def _answer(self, ended: Outcome | Exception) -> Any:
        # A tool whose effect was found after it stopped will not run again, so it must not ask for that.
        is_recovered = isinstance(ended, Outcome) and ended.recovered
        if self._signal and isinstance(ended, Outcome | NotApplied | StoppedMidway) and not is_recovered:
            raise self._signal
        if isinstance(ended, Outcome):
            if self._results and not (self._is_error or ended.recovered or ended.action.awaits_readback):
                return self.returned(self._results[0])
            content = result_content(ended)
            return self.stored(ended, content if isinstance(content, str) else msgspec.json.encode(content).decode())
        if self._is_error and isinstance(ended, ReportedError | NotApplied):
            return self.returned(self._results[0])  # A read's own error, or the tool's question for its client.
        if isinstance(ended, GuardError) and ended.action and ended.action.state in WAITING:
            self._adapter.note_waiting(ended.action)
        if isinstance(ended, ApprovalPending):
            return self.paused(ended)
        if isinstance(ended, GuardError):
            return self.refused(str(ended))
        if isinstance(ended, TallystickError) and not self._has_started:
            return self.refused(f"{ended} Nothing ran.")
        raise ended  # A read's or a repeatable tool's own exception, which the framework handles as it always did.


def stopped(stop: Exception, functions: Iterable[object]) -> Stopped | StoppedMidway:
    """What the guard is told of a tool that asks to be run again. Its asking does not show that it did nothing."""
    from tallystick.guard.unsent.first_step import stopped_before_any_step

    what = f"the tool stopped with {type(stop).__name__}"
    if said := getattr(stop, "message", ""):
        what += f' "{said}"'
    if stopped_before_any_step(functions, stop):
        return Stopped(what)
    return StoppedMidway(f"{what} after a step that may have had an effect, and did not raise NotApplied")


def about(pending: ApprovalPending) -> dict[str, Any]:
    """What a pause tells the application. It is stored with the conversation, so it holds no argument."""
    action = pending.action
    return {"action": action.id, "tool": action.tool, "owner": action.owner, "message": str(pending)}


def decoded(text: Any) -> Any:
    """A framework gives a tool's dict or list as text. A compensation wants it as data."""
    if isinstance(text, str) and text.startswith(("{", "[")):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(text)
    return text


def is_raised_by(package: str, error: Exception) -> bool:
    """Whether it is the framework's own. One from a tool's body, as when that calls another tool, has its frame."""
    return all(package_of(frame) in (package, "tallystick") for frame, _ in walk_tb(error.__traceback__))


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
