"""The story of one `tools/call`: check the pin, pass the guard, wait for an approval, forward it, and answer."""

from __future__ import annotations

import asyncio
import json
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec.structs import replace

from tallystick.documents.settings import seconds
from tallystick.errors import TallystickError
from tallystick.guard.actions.action import Action
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.errors import ApprovalPending, GuardError, NotApplied
from tallystick.guard.execution.answers import Outcome
from tallystick.guard.execution.call import Origin
from tallystick.guard.execution.execution import call_flow
from tallystick.guard.execution.handover import handed_over
from tallystick.guard.steps import Commit, Flow, Step, adrive
from tallystick.proxy.protocol import authorization, frames, headers, results
from tallystick.proxy.protocol.frames import Frame, Json
from tallystick.proxy.tools.expressions import Undecided, reply_view
from tallystick.proxy.tools.pins import SERVERS
from tallystick.proxy.tools.toolbox import DeclaredTool, Toolbox, call_for
from tallystick.proxy.transports.link import Lost, report
from tallystick.proxy.upstream import Connection, EarlyReply, Unavailable, Upstream

T = TypeVar("T")

TOOL_USE_ID = "claudecode/toolUseId"
INPUT_SECONDS = 600.0
"""How long a call that has asked for input waits for the client to come back with it."""
POLL_SECONDS, POLLS_PER_PROGRESS = 0.1, 10


@dataclass(slots=True)
class Delivery:
    """One request from a client. An action takes several when its server asks for input."""

    request: Frame
    origin: Origin
    connection: Connection
    answer: Callable[[Frame], None]
    notify: Callable[[Frame], None]
    headers: Mapping[str, str] | None = None
    may_wait: bool = True
    is_cancelled: bool = False


@dataclass(slots=True)
class _Exchange:
    delivery: Delivery
    declared: DeclaredTool = field(init=False)
    reply: Frame | None = None


class ServerError(Exception):
    """Its text is stored in clear, so it holds nothing that the server said."""


_exchange: ContextVar[_Exchange] = ContextVar("tallystick_exchange")


class ServerCalls:
    """All the calls to one server. With `owns_loop`, a call that is alone waits for the disk without a thread."""

    def __init__(self, upstream: Upstream, *, owns_loop: bool = False) -> None:
        self.upstream, self._registry, self._owns_loop = upstream, upstream.registry, owns_loop
        self._toolbox = Toolbox(upstream, self._forward, self._call_for)
        self._running: set[asyncio.Task[None]] = set()
        self._awaiting_input: dict[bytes, list[asyncio.Future[Delivery]]] = {}

    def start(self, delivery: Delivery) -> None:
        params = delivery.request.params
        if "requestState" in params or "inputResponses" in params:
            for waiting in self._awaiting_input.get(_round(delivery, params.get("requestState")), ()):
                if not waiting.done():
                    waiting.set_result(delivery)
                    return
        task = asyncio.create_task(self._serve(_Exchange(delivery)))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def finish(self) -> None:
        """Once the connections are closed, lets every call record how it ended."""
        for waiting in (each for round_ in self._awaiting_input.values() for each in round_ if not each.done()):
            waiting.set_exception(ServerError("the proxy stopped while the server waited for input"))
        await asyncio.gather(*self._running)

    async def _serve(self, exchange: _Exchange) -> None:
        _exchange.set(exchange)
        try:
            answer = await self._answer(exchange)
        except Exception as error:  # noqa: BLE001 - a client must never be left waiting
            report(traceback.format_exc())
            text = f"Tallystick failed ({type(error).__name__}). Have a person check whether the call ran."
            answer = results.refusal(exchange.delivery.request, text, code="internal")
        exchange.delivery.answer(answer)

    async def _answer(self, exchange: _Exchange) -> Frame:
        try:
            outcome = await self._until_decided(exchange)
            return results.succeeded(exchange.delivery.request, exchange.reply, outcome, exchange.declared.definition)
        except GuardError as error:
            if exchange.reply and exchange.reply.is_unfinished:
                return exchange.reply
            return results.failed(exchange.delivery.request, exchange.reply, str(error), error.action, error.code)
        except EarlyReply as error:
            return error.reply.edited(["id"], exchange.delivery.request.id)
        except TallystickError as error:
            await self._note_refusal(exchange.delivery, error)
            ran = "The call had been sent." if exchange.reply else "Nothing ran."
            return results.refusal(exchange.delivery.request, f"{error} {ran}", code=error.code)
        except (ServerError, TimeoutError):
            # A read's or a repeatable tool's failure is the server's own business.
            if exchange.reply:
                return results.without_credentials(exchange.reply)
            return results.refusal(exchange.delivery.request, "The call was never finished.", code="timeout")

    async def _until_decided(self, exchange: _Exchange) -> Outcome:
        delivery, registry, give_up = exchange.delivery, self._registry, None
        origin = replace(delivery.origin)
        if isinstance(tool_use_id := delivery.request.meta.get(TOOL_USE_ID), str) and tool_use_id:
            origin.delivery = tool_use_id
            origin = await self._drive(handed_over(registry, origin, self.upstream.name))
            if delivery.connection.gave_outside_content:  # Only a tool call tells which session the client is in.
                await self.upstream.distrust(origin)
        arguments = frames.member(delivery.request.params, "arguments")
        while True:
            exchange.declared = await self._declared(delivery)
            try:
                return await self._drive(call_flow(registry, exchange.declared.tool, arguments, origin))
            except ApprovalPending as pending:
                place = registry.policy().project.place["servers"][self.upstream.name]["wait"]
                give_up = give_up or time.monotonic() + seconds(self.upstream.settings.wait, place)
                if not await self._is_decided_by(give_up, delivery, pending.action):
                    raise
                origin = replace(origin, resumes=registry.actions.find(pending.action.id, None))
            except NotApplied as refusal:
                if exchange.reply or not _awaited_authorization(origin, refusal.action):
                    raise
                # Named after the refused attempt, so that this one too runs once however often it is delivered.
                origin = replace(origin, delivery=f"{origin.delivery}/{refusal.action.id}")

    async def _declared(self, delivery: Delivery) -> DeclaredTool:
        request = delivery.request
        found = await delivery.connection.definition(request.params["name"], frames.envelope_of(request))
        declared = self._toolbox.declare(*found)
        if delivery.headers and (
            refusal := headers.mismatch(request, declared.tool.signature.schema, delivery.headers)
        ):
            raise EarlyReply(refusal)
        if request.params.get("task") is not None and declared.tool.effect == "write":
            raise Unavailable(
                "A write cannot be run as a task, whose outcome the guard would not see. Call it plainly."
            )
        return declared

    async def _is_decided_by(self, give_up: float, delivery: Delivery, action: Action) -> bool:
        token, polls = delivery.request.meta.get("progressToken"), 0
        words = f"Waiting for approval: tallystick actions approve {action.id}"
        report(words)
        while delivery.may_wait and (left := give_up - time.monotonic()) > 0:
            if token is not None and polls % POLLS_PER_PROGRESS == 0:
                # Progress must rise, and the server's own may follow. So this stays far below its first step.
                rising = (time.monotonic() % 1e9) / 1e12
                delivery.notify(
                    frames.notification(frames.PROGRESS, {"progressToken": token, "progress": rising, "message": words})
                )
            await asyncio.sleep(min(POLL_SECONDS, left))
            if not delivery.may_wait or delivery.connection.link.ended.is_set():
                break
            if self._registry.actions.find(action.id, None).state is not State.PENDING:
                return True
            polls += 1
        return False

    async def _forward(self, arguments: Json) -> Json:
        """The guarded function: the only way by which a client's call reaches the server."""
        exchange = _exchange.get()
        declared, is_first_round = exchange.declared, True
        while True:
            exchange.reply = reply = await self._send(exchange, arguments)
            if reply.result.get("resultType") != "input_required":
                break
            exchange.reply = None
            exchange.delivery, is_first_round = await self._next_round(exchange.delivery, reply), False
        if isinstance(reply, Lost):
            raise NotApplied(reply.why) if is_first_round and not reply.was_sent else ServerError(reply.why)
        if is_first_round and authorization.wants_a_visit(reply):
            raise NotApplied(authorization.VISIT_FIRST)
        if not reply.failed:
            if reply.is_unfinished and declared.tool.effect == "write":
                raise ServerError("the server did not finish it")
            return reply.result
        # No other error code proves that nothing ran: a server passes on any that its tool met, even a protocol's.
        with suppress(Undecided):
            if declared.not_applied and declared.not_applied.holds({"args": arguments, "result": reply_view(reply)}):
                raise NotApplied("its error is one that `not_applied` names")
        raise ServerError("the server reported an error")

    async def _send(self, exchange: _Exchange, arguments: Json) -> Frame:
        delivery, tool = exchange.delivery, exchange.declared.tool
        request = frames.without_tasks(delivery.request) if tool.effect == "write" else delivery.request
        if delivery.is_cancelled:
            return Lost(request.id, "the client cancelled it before it was sent", was_sent=False)
        if any(isinstance(value, float | list | dict) for value in arguments.values()):
            # The policy read 5000.00000000000000009 as 5000.0, and so must the server.
            request = request.edited(["params", "arguments"], arguments)
        try:
            return await delivery.connection.link.ask(request, tool.signature.schema)
        except asyncio.CancelledError:
            exchange.reply = Lost(request.id, "the tool's time ran out", was_sent=True)
            raise

    async def _next_round(self, delivery: Delivery, question: Frame) -> Delivery:
        """The action stays dispatched meanwhile, and only the same call with the server's own state continues it."""
        key = _round(delivery, question.result.get("requestState"))
        waiting: asyncio.Future[Delivery] = asyncio.get_running_loop().create_future()
        self._awaiting_input.setdefault(key, []).append(waiting)
        delivery.answer(question)
        try:
            return await asyncio.wait_for(waiting, INPUT_SECONDS)
        except TimeoutError:
            raise ServerError("the server asked for input, and the client never gave it") from None
        finally:
            self._awaiting_input[key].remove(waiting)
            if not self._awaiting_input[key]:
                del self._awaiting_input[key]

    async def _call_for(self, action: Action, method: str, params: Json) -> Frame:
        """Sends a look or a compensation on the connection of the call that is being served."""
        exchange = _exchange.get(None)
        if exchange is None or exchange.delivery.connection.upstream is not self.upstream:
            # Any call reads back what a dead process left, even a call to another server, which would find nothing.
            raise Undecided(f"no connection to {self.upstream.name} is at hand")
        delivery = exchange.delivery
        return await call_for(delivery.connection, frames.envelope_of(delivery.request), action, method, params)

    async def _note_refusal(self, delivery: Delivery, error: TallystickError) -> None:
        """Leaves a trace in the ledger of a call that was refused before it became an action."""
        name = delivery.request.params["name"][:200].encode(errors="replace").decode()
        facts = {"tool": name, "code": error.code, "principal": delivery.origin.principal}
        subject = SERVERS + self.upstream.name
        with suppress(TallystickError):
            await self._registry.commit(lambda txn: txn.raw.append(subject, "call_refused", facts)).arun()

    async def _drive(self, flow: Flow[T]) -> T:
        return await adrive(flow, self._is_lone_commit if self._owns_loop else None)

    def _is_lone_commit(self, step: Step) -> bool:
        """A trip to a thread costs as much as the commit, and gains nothing while no other call could share it."""
        return isinstance(step, Commit) and len(self._running) == 1


def _awaited_authorization(origin: Origin, earlier: Action) -> bool:
    """Whether this delivery was refused before for want of it. A client then sends the call again under its old id."""
    if origin.delivery is None or origin.resumes or origin.delivery.endswith(earlier.id):
        return False
    return earlier.reason.startswith(authorization.NOT_AUTHORIZED)


def _round(delivery: Delivery, state: Any) -> bytes:
    """What the next round of a call must have in common with the last: all that the first round was checked for."""
    origin, params = delivery.origin, delivery.request.params
    who = origin.tenant, origin.principal, origin.scope, delivery.request.meta.get(TOOL_USE_ID)
    call = params["name"], frames.member(params, "arguments"), params.get("task")
    repeated = {name: value for name, value in (delivery.headers or {}).items() if name.startswith(headers.PARAMETER)}
    return json.dumps([who, call, repeated, state], sort_keys=True).encode()
