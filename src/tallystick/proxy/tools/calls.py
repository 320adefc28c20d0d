"""The story of one `tools/call`: check the pin, pass the guard, wait for an approval, forward it, and answer."""

from __future__ import annotations

import asyncio
import time
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from tallystick.documents.settings import seconds
from tallystick.errors import TallystickError
from tallystick.guard.actions.action import Action, current_action
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.errors import ApprovalPending, GuardError, NotApplied
from tallystick.guard.execution.answers import Outcome
from tallystick.guard.execution.call import Origin
from tallystick.guard.execution.execution import call_flow
from tallystick.guard.execution.handover import handed_over
from tallystick.guard.questions import OpenQuestions
from tallystick.guard.steps import Commit, Flow, Step, adrive
from tallystick.proxy.background import BackgroundTasks
from tallystick.proxy.protocol import authorization, frames, headers, results
from tallystick.proxy.protocol.frames import Frame, Json
from tallystick.proxy.protocol.progress import RisingProgress
from tallystick.proxy.tools import rounds, tasks
from tallystick.proxy.tools.expressions import Undecided, reply_view
from tallystick.proxy.tools.pins import server_event
from tallystick.proxy.tools.toolbox import DeclaredTool, Toolbox, call_for
from tallystick.proxy.transports.link import Lost, report
from tallystick.proxy.upstream import Connection, EarlyReply, Upstream

T = TypeVar("T")

TOOL_USE_ID = "claudecode/toolUseId"
POLL_SECONDS, POLLS_PER_PROGRESS = 0.1, 10


@dataclass(slots=True)
class Delivery:
    """One request from a client, and how far it has got."""

    request: Frame
    origin: Origin
    connection: Connection
    answer: Callable[[Frame], None]
    notify: Callable[[Frame], None]
    headers: Mapping[str, str] | None = None
    may_wait: bool = True
    is_attended: bool = True
    """False while its response is cut off. The client may resume that, so the wait for an approval goes on."""
    cancellation: tasks.Cancellation = field(default_factory=tasks.Cancellation)
    progress: RisingProgress = field(default_factory=RisingProgress)
    declared: DeclaredTool = field(init=False)
    handed_over: Origin = field(init=False)
    """`origin`, with what a hook has seen of the call."""
    reply: Frame | None = field(init=False, default=None)
    """The server's, once the call has been sent."""


class ServerError(Exception):
    """Its text is stored in clear, so it holds nothing that the server said."""


_serving: ContextVar[Delivery] = ContextVar("tallystick_delivery")


class ServerCalls:
    """All the calls to one server. With `owns_loop`, a call that is alone waits for the disk without a thread."""

    def __init__(self, upstream: Upstream, *, owns_loop: bool = False) -> None:
        self.upstream, self._registry, self._owns_loop = upstream, upstream.registry, owns_loop
        self._toolbox = Toolbox(upstream, self._forward, self._call_for)
        self._running = BackgroundTasks()
        self._questions = OpenQuestions[Frame]()

    def start(self, delivery: Delivery) -> None:
        self._running.start(self._serve(delivery))

    async def finish(self) -> None:
        """Once the connections are closed, lets every call record how it ended."""
        await asyncio.gather(*self._running)

    async def _serve(self, delivery: Delivery) -> None:
        _serving.set(delivery)
        try:
            answer = await self._answer(delivery)
        except Exception as error:  # noqa: BLE001 - a client must never be left waiting
            report(traceback.format_exc())
            text = f"Tallystick failed ({type(error).__name__}). Have a person check whether the call ran."
            answer = results.refusal(delivery.request, text, code="internal")
        delivery.answer(answer)

    async def _answer(self, delivery: Delivery) -> Frame:
        try:
            outcome = await self._until_decided(delivery)
            return results.succeeded(delivery.request, delivery.reply, outcome, delivery.declared.definition)
        except GuardError as error:
            if delivery.reply and rounds.is_question(delivery.reply):
                if isinstance(error, NotApplied):
                    return await self._question(delivery, delivery.reply, error.action)
            elif delivery.reply and delivery.reply.is_unfinished:
                return delivery.reply
            return results.failed(delivery.request, delivery.reply, str(error), error.action, error.code)
        except EarlyReply as error:
            return error.reply.edited(["id"], delivery.request.id)
        except TallystickError as error:
            await self._note_refusal(delivery, error)
            ran = "The call had been sent." if delivery.reply else "Nothing ran."
            return results.refusal(delivery.request, f"{error} {ran}", code=error.code)
        except (ServerError, TimeoutError):
            # A read's or a repeatable tool's failure is the server's own business.
            if delivery.reply:
                return results.without_credentials(delivery.reply)
            return results.refusal(delivery.request, "The call was never finished.", code="timeout")

    async def _until_decided(self, delivery: Delivery) -> Outcome:
        registry, give_up = self._registry, None
        origin = replace(delivery.origin)
        if isinstance(tool_use_id := delivery.request.meta.get(TOOL_USE_ID), str) and tool_use_id:
            origin.delivery = tool_use_id
            origin = await self._drive(handed_over(registry, origin, self.upstream.name))
            if delivery.connection.gave_outside_content:  # Only a tool call tells which session the client is in.
                await self.upstream.distrust(origin)
        arguments = frames.member(delivery.request.params, "arguments")
        delivery.handed_over = origin
        if rounds.is_answer(delivery.request):
            origin.continues = self._round_key(delivery, delivery.request.params.get("requestState"))
        while True:
            delivery.declared = await self._declared(delivery)
            if origin.continues:
                await self._stop_if_declined(delivery, origin.continues)
            try:
                return await self._drive(call_flow(registry, delivery.declared.tool, arguments, origin))
            except ApprovalPending as pending:
                place = registry.policy().project.place["servers"][self.upstream.name]["wait"]
                give_up = give_up or time.monotonic() + seconds(self.upstream.settings.wait, place)
                if not await self._is_decided_by(give_up, delivery, pending.action):
                    raise
                origin = replace(origin, resumes=registry.actions.find(pending.action.id, None))
            except NotApplied as refusal:
                if delivery.reply or not _awaited_authorization(origin, refusal.action):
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
            why = "A write cannot be run as a task, whose outcome the guard would not see. Call it plainly."
            unsupported = EarlyReply(frames.failure(request.id, frames.METHOD_NOT_FOUND, why))
            await self._note_refusal(delivery, unsupported)
            raise unsupported
        return declared

    async def _is_decided_by(self, give_up: float, delivery: Delivery, action: Action) -> bool:
        token, polls = delivery.request.meta.get("progressToken"), 0
        words = f"Waiting for approval: tallystick actions approve {action.id}"
        report(words)
        while delivery.may_wait and (left := give_up - time.monotonic()) > 0:
            if token is not None and polls % POLLS_PER_PROGRESS == 0:
                delivery.notify(delivery.progress.waiting(token, words))
            await asyncio.sleep(min(POLL_SECONDS, left))
            if not delivery.may_wait or delivery.connection.link.ended.is_set():
                break
            # With no one to hear the outcome, an approval is kept for when the client resumes, or calls again.
            if delivery.is_attended and self._registry.actions.find(action.id, None).state is not State.PENDING:
                return True
            polls += 1
        return False

    async def _forward(self, arguments: Json) -> Json:
        """The guarded function: the only way by which a client's call reaches the server."""
        delivery = _serving.get()
        declared = delivery.declared
        delivery.reply = reply = await self._send(delivery, arguments)
        if isinstance(reply, Lost):
            raise ServerError(reply.why) if reply.was_sent else NotApplied(reply.why)
        if why := _why_not_begun(reply):
            if await rounds.has_left_effect(declared.tool):
                raise ServerError("the server acted, and then answered as if it had not begun")
            raise NotApplied(why)
        if not reply.failed:
            if reply.is_unfinished and declared.tool.effect == "write":
                raise ServerError("the server did not finish it")
            return reply.result
        # No other error code proves that nothing ran: a server passes on any that its tool met, even a protocol's.
        with suppress(Undecided):
            if declared.not_applied and declared.not_applied.holds({"args": arguments, "result": reply_view(reply)}):
                raise NotApplied("its error is one that `not_applied` names")
        raise ServerError("the server reported an error")

    async def _send(self, delivery: Delivery, arguments: Json) -> Frame:
        tool = delivery.declared.tool
        request = delivery.request
        if delivery.cancellation.is_asked:
            return Lost(request.id, "the client cancelled it before it was sent", was_sent=False)
        if self._questions:
            key = rounds.key_in_memory(current_action(), delivery.connection.link, request)
            if asked := self._questions.to_ask_again(key, is_answered=rounds.is_answer(request)):
                return asked.edited(["id"], request.id)
        if any(isinstance(value, float | list | dict) for value in arguments.values()):
            # The policy read 5000.00000000000000009 as 5000.0, and so must the server.
            request = request.edited(["params", "arguments"], arguments)
        try:
            if tool.effect == "write":
                return await tasks.result_of(delivery.connection, request, tool.signature.schema, delivery.cancellation)
            return await delivery.connection.link.ask(request, tool.signature.schema)
        except asyncio.CancelledError:
            delivery.reply = Lost(request.id, "the tool's time ran out", was_sent=True)
            raise

    async def _question(self, delivery: Delivery, question: Frame, action: Action) -> Frame:
        """The round is in the ledger before the client can answer it."""
        key = self._round_key(delivery, question.result.get("requestState"))
        await self._registry.commit(lambda txn: rounds.note_question(txn, action.id, key)).arun()
        if rounds.opens_exchange(delivery.request, question):
            self._questions.keep(rounds.key_in_memory(action, delivery.connection.link, delivery.request), question)
        return question

    async def _stop_if_declined(self, delivery: Delivery, key: str) -> None:
        """Sent on, a refusal would get a polite success, from which no one could tell whether the write was made."""
        declared = delivery.declared
        request = delivery.request
        if declared.tool.effect == "read" or declared.has_optional_input or not rounds.is_declined(request):
            return
        asked = await self._registry.commit(lambda txn: rounds.note_declined(txn, key)).arun()
        action = self._registry.actions.action(asked) if asked else None
        text = f"The user declined the server's question, so {declared.tool.name} was not continued."
        raise EarlyReply(results.refusal(request, text, action, "input_declined"))

    def _round_key(self, delivery: Delivery, state: object) -> str:
        vault = self._registry.vault
        return rounds.key_of(vault, self.upstream.name, delivery.handed_over, delivery.request, state)

    async def _call_for(self, action: Action, method: str, params: Json) -> Frame:
        """Sends a look or a compensation on the connection of the call that is being served."""
        delivery = _serving.get(None)
        if delivery is None or delivery.connection.upstream is not self.upstream:
            # Any call reads back what a dead process left, even a call to another server, which would find nothing.
            raise Undecided(f"no connection to {self.upstream.name} is at hand")
        return await call_for(delivery.connection, frames.envelope_of(delivery.request), action, method, params)

    async def _note_refusal(self, delivery: Delivery, error: TallystickError) -> None:
        """Leaves a trace in the ledger of a call that was refused before it became an action."""
        name = delivery.request.params["name"][:200].encode(errors="replace").decode()
        facts = {"tool": name, "code": error.code, "principal": delivery.origin.principal}
        with suppress(TallystickError):
            await server_event(self._registry, self.upstream.name, "call_refused", facts).arun()

    async def _drive(self, flow: Flow[T]) -> T:
        return await adrive(flow, self._is_lone_commit if self._owns_loop else None)

    def _is_lone_commit(self, step: Step) -> bool:
        """A trip to a thread costs as much as the commit, and gains nothing while no other call could share it."""
        return isinstance(step, Commit) and len(self._running) == 1


def _why_not_begun(reply: Frame) -> str | None:
    """For the answers by which the protocol lets a server put a call off."""
    if rounds.is_question(reply):
        return "the server asked for input first"
    if tasks.is_demanded(reply):
        return "it runs only as a task of 2026-07-28, which the proxy does not follow"
    return authorization.VISIT_FIRST if authorization.wants_a_visit(reply) else None


def _awaited_authorization(origin: Origin, earlier: Action) -> bool:
    """Whether this delivery was refused before for want of it. A client then sends the call again under its old id."""
    if origin.delivery is None or origin.resumes or origin.delivery.endswith(earlier.id):
        return False
    return earlier.reason.startswith(authorization.NOT_AUTHORIZED)
