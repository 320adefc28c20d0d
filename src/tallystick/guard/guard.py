"""The verbs for recorded actions: list, decide on, resume, reconcile and undo them.

Each finds who is asking, and hands over to a flow or a transaction. Tools are declared and called in `calling.py`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tallystick.documents.settings import Duration, Place, seconds
from tallystick.errors import InputError
from tallystick.guard.actions import approvals
from tallystick.guard.actions.action import Action, now_running
from tallystick.guard.actions.lifecycle import WAITING, State
from tallystick.guard.actions.records import Record
from tallystick.guard.calling import CallingGuard
from tallystick.guard.errors import NotPermitted
from tallystick.guard.execution.answers import Outcome, stored_outcome
from tallystick.guard.execution.call import Origin
from tallystick.guard.policy import groups
from tallystick.guard.recovery import readbacks
from tallystick.guard.recovery.decisions import Decider
from tallystick.guard.recovery.resuming import Resumer
from tallystick.guard.recovery.undo import Override, UndoReport, undo_all
from tallystick.guard.steps import Flow, adrive, drive
from tallystick.identity import account

RECONCILE_SECONDS = 1.5


@dataclass
class Reconciliation:
    """What `guard.reconcile` returns.

    Fields:
        settled: The actions whose outcome is now known.
        unsettled: Those that a person has to resolve, or a later readback may.

    Example:
        print(len(guard.reconcile().unsettled), "actions need a person")
    """

    settled: list[Action]
    unsettled: list[Action]


class BaseGuard(CallingGuard):
    """The whole guard, apart from what needs Claude."""

    def resume(self, action_id: str) -> Any:
        """Makes a waiting action's call again, as its own principal and in its own scope, and returns its result.

        The tool runs at most once, however often this is called.

        Args:
            action_id: The id of the action, which is usually an approved one.

        Raises:
            GuardError: As for `call`. It is `ApprovalPending` if the action still waits.
            InputError: There is no such action, or its tool is not declared in this program.

        Example:
            guard.approve(action.id, by="lead")
            result = guard.resume(action.id)
        """
        return drive(self._resume(action_id)).result

    async def aresume(self, action_id: str) -> Any:
        """`resume` for async code, with the same `action_id` and errors.

        Example:
            result = await guard.aresume(action.id)
        """
        return (await adrive(self._resume(action_id))).result

    def resume_approved(self) -> list[Action]:
        """Runs each approved action of a `run_when_approved` tool, oldest first, and returns them as they then stand.

        Each runs at most once, however many processes do this. One that fails is logged, and does not stop the rest.

        Example:
            for action in guard.resume_approved():
                print(action.id, action.state)
        """
        return [self._shown(record) for record in drive(self._resumer().run_approved())]

    async def aresume_approved(self) -> list[Action]:
        """`resume_approved` for async code.

        Example:
            tried = await guard.aresume_approved()
        """
        return [self._shown(record) for record in await adrive(self._resumer().run_approved())]

    async def keep_resuming(self, *, poll: Duration = 1, report: Callable[[Action], object] | None = None) -> None:
        """Does `resume_approved` until it is cancelled. Run it as a task in your own server.

        It also reads back those of the actions whose outcome is unknown, and outlasts a broken policy or ledger. Once
        it is cancelled, a tool that is running has 30 s to finish.

        Args:
            poll: The time between looks at the ledger.
            report: Is given each action that has been tried or settled.

        Example:
            import asyncio

            task = asyncio.create_task(guard.keep_resuming())
        """
        pause = seconds(poll, Place("poll"))
        await self._resumer().watch(pause, lambda record: report and report(self._shown(record)))

    def approve(self, action_id: str, *, by: str | None = None) -> Action:
        """Gives one person's approval, and returns the action. It runs nothing: the same call, or `resume`, does.

        Args:
            action_id: The id of a pending action.
            by: Who approves. By default the OS account.

        Raises:
            NotPermitted: The action is not pending, this person may not approve it, or a tool is asking.

        Example:
            guard.approve(action.id, by="lead")
        """
        return self.registry.actions.action(drive(self._decider(action_id, by).approve()))

    def reject(self, action_id: str, *, by: str | None = None, reason: str = "") -> Action:
        """Rejects a waiting action, and returns it.

        Args:
            action_id: The action's id.
            by: Who rejects. By default the OS account.
            reason: What the model is told, now and when it makes the same call again.

        Raises:
            NotPermitted: The action is not waiting, this person may not decide on it, or a tool is asking.

        Example:
            guard.reject(action.id, by="lead", reason="The order was already replaced.")
        """
        return self.registry.actions.action(drive(self._decider(action_id, by).reject(reason)))

    def resolve(
        self, action_id: str, *, applied: bool, by: str | None = None, note: str = "", override: bool = False
    ) -> Action:
        """Reads back an unknown or disputed outcome, records what a person found, and returns the action.

        Args:
            action_id: The action's id.
            applied: Whether the effect happened. False lets the operation be tried again.
            by: Who found that. By default the OS account.
            note: Why, for the record.
            override: Record the finding although the evidence contradicts it. It needs a `note`.

        Raises:
            NotPermitted: The evidence contradicts the finding, or this person is outside the action's approver group.

        Example:
            guard.resolve(action.id, applied=False, by="lead", note="The bank has no such payment.")
        """
        return drive(self._resolve(action_id, by, applied=applied, note=note, override=override))

    async def aresolve(
        self, action_id: str, *, applied: bool, by: str | None = None, note: str = "", override: bool = False
    ) -> Action:
        """`resolve` for async code, with the same `action_id`, `applied`, `by`, `note`, `override` and errors.

        An async readback runs on the caller's event loop.

        Example:
            await guard.aresolve(action.id, applied=True, by="lead")
        """
        return await adrive(self._resolve(action_id, by, applied=applied, note=note, override=override))

    def accept(self, action_id: str, *, by: str | None = None, note: str = "") -> Action:
        """Accepts an outcome as it is, and returns the action. That does not make it verified.

        Args:
            action_id: The action's id.
            by: Who accepts. By default the OS account.
            note: Why, for the record.

        Raises:
            NotPermitted: The action's state does not allow it, or this person is outside its approver group.

        Example:
            guard.accept(action.id, by="lead", note="The customer agreed to the smaller refund.")
        """
        return self.registry.actions.action(drive(self._decider(action_id, by).accept(note)))

    def record_receipt(self, action_id: str, receipt: Any) -> None:
        """Stores a receipt however late it comes. One for an action settled as not applied reopens it as MISMATCH.

        Args:
            action_id: The action's id.
            receipt: What the outside system gave as proof, such as its transaction id.

        Raises:
            InputError: There is no such action.

        Example:
            guard.record_receipt(action.id, {"transaction": "tx_81"})
        """
        self.registry.actions.record_receipt(self._find(action_id).id, receipt)

    def reconcile(self) -> Reconciliation:
        """Finds actions whose process died, and settles every unknown outcome that a readback can.

        It runs no tool, and returns a `Reconciliation`.

        Example:
            for action in guard.reconcile().unsettled:
                print(action.id, action.reason)
        """
        return drive(self._reconcile())

    async def areconcile(self) -> Reconciliation:
        """`reconcile` for async code.

        Example:
            unsettled = (await guard.areconcile()).unsettled
        """
        return await adrive(self._reconcile())

    def undo(
        self,
        action_id: str | None = None,
        *,
        scope: str | None = None,
        override: bool = False,
        by: str | None = None,
        note: str = "",
    ) -> UndoReport:
        """Undoes one action, or all the writes of a scope in reverse order, and returns an `UndoReport`.

        Each target is read back first, and its undo is held if it has changed since or cannot be read. One failure does
        not stop the rest.

        Args:
            action_id: The one action to undo.
            scope: Or the conversation or job to undo.
            override: Undo one action although its target has changed or cannot be read.
            by, note: Who overrides, and why, for the record.

        Raises:
            InputError: Both or neither of `action_id` and `scope` are given, nothing matches, or a scope is overridden.
            NotPermitted: This person may not override.

        Example:
            undone = guard.undo(scope="chat-81")
            print(undone.complete, undone.reasons)
        """
        return drive(self._undo(action_id, scope, _override(scope, override, by, note)))

    async def aundo(
        self,
        action_id: str | None = None,
        *,
        scope: str | None = None,
        override: bool = False,
        by: str | None = None,
        note: str = "",
    ) -> UndoReport:
        """`undo` for async code, with the same `action_id`, `scope`, `override`, `by`, `note` and errors.

        Example:
            undone = await guard.aundo(action.id)
        """
        return await adrive(self._undo(action_id, scope, _override(scope, override, by, note)))

    def action(self, action_id: str) -> Action:
        """One `Action`, as it stands now.

        Args:
            action_id: Its id.

        Raises:
            InputError: This tenant has no such action.

        Example:
            print(guard.action(action.id).state)
        """
        return self._shown(self.registry.actions.current(action_id, self._tenant()))

    def actions(
        self,
        *,
        state: State | str | None = None,
        tool: str | None = None,
        scope: str | None = None,
        needing_attention: bool = False,
        limit: int | None = None,
    ) -> list[Action]:
        """The actions that meet all the given conditions, newest first.

        Args:
            state: Only those in this `State`.
            tool: Only this tool's.
            scope: Only those of this conversation or job.
            needing_attention: Only those that are waiting, unknown, disputed, or not recovered.
            limit: The most to return.

        Example:
            for action in guard.actions(state="PENDING", limit=10):
                print(action.id, action.tool, action.owner)
        """
        found = self.registry.actions.select(self._tenant(), state, tool, scope, needing_attention)
        return [self._shown(record) for record in islice(found, limit)]

    def _resume(self, action_id: str) -> Flow[Outcome]:
        registry = self.registry
        record = self._find(action_id)
        if record.hosted:
            raise InputError(f"Claude Code runs {record.tool}. Resume its session, or ask it to make the call again.")
        if (tool := registry.tools.of(record)) is None:
            raise InputError(
                f"The tool {record.tool} is not declared in this program, so it cannot resume {record.id}."
            )
        args = registry.actions.details(record).args
        if args is None and record.state not in WAITING:
            return stored_outcome(registry.actions, record)
        # An adapter may hold only another request's function. Refused before admission, the approval stands.
        if record.state in WAITING and (check := getattr(tool.written, "check_resumable", None)):
            check(registry.actions.action(record))
        return (yield from self._call(tool, args, Origin.resuming(record)))

    def _resumer(self) -> Resumer:
        return Resumer(self.registry, self._tenant(), self._resume)

    def _reconcile(self) -> Flow[Reconciliation]:
        registry = self.registry
        open_ones = [record for record in registry.actions.refresh(self._tenant()) if record.state not in WAITING]
        yield from readbacks.settle(registry, open_ones, patience=RECONCILE_SECONDS)
        found = [registry.actions.find(record.id, None) for record in open_ones]
        return Reconciliation(
            [registry.actions.action(record) for record in found if not record.needs_attention],
            [registry.actions.action(record) for record in found if record.needs_attention],
        )

    def _undo(self, action_id: str | None, scope: str | None, override: Override | None) -> Flow[UndoReport]:
        return undo_all(self.registry, self.selected(action_id, scope), self._origin(), override)

    def selected(self, action_id: str | None, scope: str | None) -> list[Record]:
        """The stored records that an undo would cover. It undoes nothing.

        Args:
            action_id, scope: One action, or one conversation or job. The other is None.

        Raises:
            InputError: Both or neither are given, or nothing matches.

        Example:
            print(len(guard.selected(None, "chat-81")))
        """
        if (action_id is None) == (scope is None):
            raise InputError("Name either one action or a scope to undo.")
        registry = self.registry
        tenant = self._tenant()
        registry.actions.refresh(tenant)
        if action_id is not None:
            return [self._find(action_id)]
        # A scope's name means something only within its tenant.
        records = [
            each
            for each in registry.actions.records("", tenant, scope=scope)
            if each.tenant == tenant and not each.undoes
        ]
        if not records:
            raise InputError(f"There is no action in the scope {scope!r}. Check its name, and the tenant.")
        return records

    def _resolve(self, action_id: str, by: str | None, *, applied: bool, note: str, override: bool) -> Flow[Action]:
        record = yield from self._decider(action_id, by).resolve(applied=applied, note=note, override=override)
        return self.registry.actions.action(record)

    def _decider(self, action_id: str, by: str | None) -> Decider:
        signer = _signer(by)
        return Decider(self.registry, self.registry.actions.current(action_id, self._tenant()), signer)

    def _shown(self, record: Record) -> Action:
        return self.registry.actions.action(groups.for_showing(record, self.registry.policy))

    def _find(self, action_id: str) -> Record:
        return self.registry.actions.find(action_id, self._tenant())

    def _tenant(self) -> str | None:
        return self._origin().tenant


def _signer(by: str | None) -> approvals.Signer:
    if now_running():
        raise NotPermitted(
            "A tool cannot decide on an action. That is for a person, or an approver named in the policy."
        )
    if by is None:
        return approvals.Signer(account(), is_account=True)
    if not by.strip() or by.strip().casefold().startswith(approvals.AUTOMATIC):
        raise NotPermitted(f"{by!r} is not a person's name. Say who decides.")
    return approvals.Signer(by.strip())


def _override(scope: str | None, override: bool, by: str | None, note: str) -> Override | None:
    if not override:
        return None
    if scope is not None:
        raise InputError("An override covers one action. Undo the scope, then override each one that is held.")
    return Override(_signer(by), note)
