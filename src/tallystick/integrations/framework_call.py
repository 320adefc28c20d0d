"""Takes one of a framework's tool calls to the guard.

The guard sees the arguments as the model wrote them, checked against the schema that the model was shown. If it admits
the call, the framework runs the tool in its own way, with its own context. An adapter says only what the framework's
results and exceptions mean, and how to answer in its terms.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from traceback import walk_tb
from typing import Any

import msgspec

from tallystick.errors import TallystickError
from tallystick.guard.actions.lifecycle import WAITING
from tallystick.guard.errors import ApprovalPending, GuardError, NotApplied, OutcomeUnknown, Stopped
from tallystick.guard.execution.answers import Outcome
from tallystick.guard.unsent.clients import package_of
from tallystick.integrations.adapter import Adapter
from tallystick.integrations.messages.blocks import result_content

MOST_ATTEMPTS = 100


class ReportedError(Exception):
    """A tool answered with an error. That does not say that it changed nothing."""


class StoppedMidway(Exception):
    """A tool asked to be run again, with no evidence that it had changed nothing. It is like any other exception."""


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
