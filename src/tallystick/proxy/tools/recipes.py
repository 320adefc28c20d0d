"""Previews, backups, readbacks and compensations that are written in YAML, as calls to the server's other tools."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Protocol

from tallystick.config.tools import Compensation, Lookup, ToolSettings
from tallystick.documents.settings import Place
from tallystick.guard.actions.action import Action, Preview, Readback
from tallystick.guard.errors import NotApplied
from tallystick.proxy.protocol import authorization, frames
from tallystick.proxy.protocol.frames import Frame, Json
from tallystick.proxy.tools.expressions import Formula, Undecided, reply_view, result_view
from tallystick.proxy.transports.link import Lost

_BEFORE = ("args",)
_AFTER = ("args", "backup", "reply")
_NOTHING = {"absent": True}


class RequestSender(Protocol):
    def __call__(self, action: Action, method: str, params: Json) -> Awaitable[Frame]:
        """Sends a request on behalf of an action. Raises a `TallystickError` only when nothing was sent."""


class _Step:
    def __init__(
        self, written: Lookup | Compensation, place: Place, names: tuple[str, ...], call: RequestSender
    ) -> None:
        uri = getattr(written, "read", None)
        if (written.call is None) == (uri is None) or (uri is not None and written.args):
            raise place.error("give either `call` with its `args`, or `read`.")
        self.place, self._tool, self._call = place, written.call or frames.READ, call
        self._args = {key: Formula(source, place["args"][key], names) for key, source in written.args.items()}
        self._formulas = {
            key: Formula(source, place[key], names if key in ("read", "when") else (*names, "result"))
            for key in ("read", "absent", "summary", "snapshot", "match", "when")
            if (source := getattr(written, key, None)) is not None
        }

    def formula(self, key: str) -> Formula | None:
        return self._formulas.get(key)

    async def send(self, action: Action, known: Json) -> Frame:
        if uri := self.formula("read"):
            return await self._call(action, frames.READ, {"uri": uri.value(known)})
        arguments = {key: each.value(known) for key, each in self._args.items()}
        return await self._call(action, frames.CALL, {"name": self._tool, "arguments": arguments})

    async def look(self, action: Action, known: Json) -> Json:
        """An error says nothing about the target, unless `absent` knows it. Raises `Undecided`."""
        reply = await self.send(action, known)
        if isinstance(reply, Lost) or reply.is_unfinished:
            raise Undecided(f"{self._tool} gave no result")
        found, absent = reply_view(reply), self.formula("absent")
        if absent and absent.holds(known | {"result": found}):
            return _NOTHING  # With no text, so that an undo can never write the error message back.
        if reply.failed:
            raise Undecided(f"{self._tool} gave an error, which {self.place.path}.absent does not explain")
        return found


class Recipes:
    """Raises `InputError` for settings that cannot work."""

    def __init__(self, name: str, settings: ToolSettings, place: Place, call: RequestSender) -> None:
        self._name = name
        self._steps: dict[str, _Step] = {}
        for key in ("preview", "backup", "readback", "compensate", "undo_readback"):
            if written := getattr(settings, key):
                names = _BEFORE if key in ("preview", "backup") else _AFTER
                self._steps[key] = _Step(written, place[key], names, call)

    async def preview(self, action: Action) -> Preview:
        step, known = self._steps["preview"], {"args": action.args}
        known["result"] = found = await step.look(action, known)
        summary, snapshot = step.formula("summary"), step.formula("snapshot")
        return Preview(
            str(summary.value(known)) if summary else f"Run {self._name}",
            snapshot.value(known) if snapshot else found,
            None if summary else {"now": found.get("text", "(absent)")[:2000]},
        )

    async def backup(self, action: Action) -> Json:
        return await self._steps["backup"].look(action, {"args": action.args})

    async def readback(self, action: Action) -> Readback:
        found, matches = await self._compare("readback", action)
        if matches:
            return Readback.match(found)
        return Readback.absent() if found in (_NOTHING, action.backup) else Readback.mismatch(found)

    async def undo_readback(self, action: Action) -> Readback:
        found, matches = await self._compare("undo_readback", action)
        return Readback.match(found) if matches else Readback.mismatch(found)

    async def compensate(self, action: Action) -> Json:
        step, known = self._steps["compensate"], _known(action)
        try:
            if (when := step.formula("when")) and not when.holds(known):
                raise NotApplied(f"{step.place.path}.when does not hold for this action")
            reply = await step.send(action, known)
        except Undecided as error:
            raise NotApplied(str(error)) from None
        if isinstance(reply, Lost):
            if not reply.was_sent:
                raise NotApplied(reply.why)
        elif authorization.wants_a_visit(reply):
            raise NotApplied(authorization.VISIT_FIRST)
        if reply.failed or reply.is_unfinished:
            raise Undecided(f"{step.place.path} was sent, and the server did not report success")
        return reply.result

    async def _compare(self, key: str, action: Action) -> tuple[Json, bool]:
        step, known = self._steps[key], _known(action)
        found, match = await step.look(action, known), step.formula("match")
        assert match is not None
        try:
            return found, match.holds(known | {"result": found})
        except Undecided:
            if found == _NOTHING:
                return found, False
            raise


def _known(action: Action) -> Json:
    known: Json = {"args": action.args}
    if action.backup is not None:
        known["backup"] = action.backup
    if action.result is not None:
        known["reply"] = result_view(action.result)
    return known
