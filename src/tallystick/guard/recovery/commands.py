"""Undoes what one of Claude Code's commands did to the project's files.

The undo is an action, `Bash.undo`, which the policy decides on and which is read back. Unlike another tool's undo it
can be *partial*: it restores the paths that are as the command left them, and leaves those with later work in them.
The command then stays as it was, and can be undone again. The undo keeps what it replaces, so it too can be undone.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

from tallystick.guard.actions.action import Action, Preview, Readback, current_action
from tallystick.guard.actions.approvals import Signer
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.records import Record
from tallystick.guard.errors import ApprovalPending, Denied, Duplicate, GuardError, NotApplied, reason_of
from tallystick.guard.execution.call import Origin
from tallystick.guard.execution.execution import Execution
from tallystick.guard.recovery.decisions import Decider
from tallystick.guard.recovery.undo_outcome import UndoOutcome
from tallystick.guard.registry import Registry
from tallystick.guard.snapshots import changes, disk, restoring, views
from tallystick.guard.snapshots.changes import PathChange
from tallystick.guard.snapshots.entries import as_text, is_same
from tallystick.guard.snapshots.footprint import Footprint
from tallystick.guard.snapshots.recorder import Recorder
from tallystick.guard.snapshots.recordings import RecordedAction, Recording, recorded
from tallystick.guard.snapshots.restoring import RestoreStep
from tallystick.guard.snapshots.store import CopyUnavailable
from tallystick.guard.steps import Blocking, Flow
from tallystick.guard.tools.arguments import Signature
from tallystick.guard.tools.tool import UNDO, Tool
from tallystick.locales.reasons import Reason, joined

_HOW_TO_OVERRIDE = "To restore them anyway: --override --note TEXT."
_NAMED = 5
_PREVIEWED = 200


class _Plan(NamedTuple):
    recording: Recording
    steps: list[RestoreStep]

    @property
    def to_do(self) -> list[RestoreStep]:
        return [step for step in self.steps if step.prospect == "restore"]

    @property
    def left(self) -> list[RestoreStep]:
        return [step for step in self.steps if step.prospect not in restoring.SETTLED]


def undo_command(
    registry: Registry, record: Record, origin: Origin, together: Collection[str], override: tuple[Signer, str] | None
) -> Flow[UndoOutcome]:
    """`together` are all the actions that are being undone."""
    undos = dispatched_undos(registry, record)
    if record.state is State.COMPENSATED and not (undos and undos[-1].state is State.COMPENSATED):
        return UndoOutcome("undone")
    if only_read(registry, record):
        return UndoOutcome("no_effect")
    if record.authenticated:
        return UndoOutcome("no_undo", Reason.of("copies_elsewhere", action=record.id))
    if record.state is State.DISPATCHED:
        return UndoOutcome("held", Reason.of("still_running"))
    if registry.actions.details(record).args is None:
        return UndoOutcome("no_undo", Reason.of("copies_erased"))
    undo = CommandUndo(registry)
    try:
        plan: _Plan = yield Blocking(lambda: undo.plan(record.id, together, override=override is not None))
    except CopyUnavailable as error:
        return UndoOutcome("no_undo", reason_of(error))
    if all(step.prospect == "not_its_own" for step in plan.steps) and not undos:
        if plan.recording.is_contained:
            return UndoOutcome("no_effect")
        return UndoOutcome("no_undo", Reason.of("changed_no_files"))
    reason = _why_left(plan, record)
    how_to_override = _HOW_TO_OVERRIDE if any(step.prospect in restoring.OVERRIDABLE for step in plan.left) else ""
    if reason and not plan.to_do:
        return UndoOutcome("held", reason, how_to_override)
    if override:
        yield from Decider(registry, record, override[0]).override_undo(undo.digest(plan), override[1])

    shared_with = {other for step in plan.steps for other in step.change.shared_with}
    args = {
        "action": record.id,
        "attempt": len(undos) + 1,
        "together": sorted(shared_with.intersection(together)),
        "override": override is not None,
        "partial": bool(reason),
    }
    try:
        done = yield from Execution(registry, undo.tool(record.tool), args, origin).flow()
    except (Denied, ApprovalPending, Duplicate) as error:
        return UndoOutcome("held", error=error)
    except GuardError as error:
        return UndoOutcome("failed", error=error)
    if done.action.state is not State.VERIFIED:
        return UndoOutcome("unconfirmed", Reason.of("files_unconfirmed"))
    if reason:
        return UndoOutcome("held", Reason.of("restored", paths=len(plan.to_do)) + reason, how_to_override)
    return UndoOutcome("undone")


def has_lost_its_copy(registry: Registry, record: Record) -> bool:
    """For a file edit. One that format 1 stored has its copy in the ledger."""
    backup = registry.actions.details(record).backup
    if not (isinstance(backup, dict) and backup.get("copy")):
        return False
    with Recorder(registry).store.opened() as store:
        return not store.has(bytes.fromhex(backup["copy"]))


def only_read(registry: Registry, record: Record) -> bool:
    """Whether the command's words show that it changed nothing."""
    args = None if record.undoes else registry.actions.details(record).args
    return args is not None and Footprint(record.tool, args, "/").only_reads


def dispatched_undos(registry: Registry, record: Record) -> list[Record]:
    """Of a command or any other action, oldest first."""
    dispatches = registry.ledger.events(record.subject, kind="undo_dispatched")
    return [registry.actions.find(event.facts(dict[str, Any])["undo"], None) for event in dispatches]


def _why_left(plan: _Plan, record: Record) -> Reason | None:
    """None if the undo would leave nothing of the command's."""
    left = [views.described(step, plan.recording.project) for step in plan.left]
    if not left and record.is_unknown and not record.is_harmless:
        return Reason.of("rest_unknown")
    if not left:
        return None
    named = (Reason.of("path_left", path=each.path, outlook=each.outlook) for each in left[:_NAMED])
    return Reason.of("paths_left", paths=len(left), named=joined("clauses", named), action=record.id)


class CommandUndo:
    """The tool that restores files."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._recorder = Recorder(registry)
        self._store = self._recorder.store

    def tool(self, shell: str) -> Tool:
        def undo(action: str, attempt: int, together: list[str], override: bool, partial: bool) -> dict[str, int]:
            return self._restore(current_action())

        name = shell.removesuffix(UNDO) + UNDO
        return Tool(
            name=name,
            function=undo,
            signature=Signature(undo, name),
            private=True,
            key=("action", "attempt"),
            preview=self._preview,
            readback=self._read_back,
            settles_within=0,
        )

    def plan(self, action_id: str, together: Collection[str], *, override: bool) -> _Plan:
        with self._store.opened() as store:
            own = recorded(store, action_id)
            if own is None:
                raise CopyUnavailable(Reason.of("no_copies"))
            found = self._recorder.changes_of(own)
            project = own.recording.project
            if not (disk.is_folder(project) or any(change.path == project for change in found)):
                raise CopyUnavailable(Reason.of("project_gone", folder=as_text(project)))
            undone = {*together, *views.undone_among(self._registry, found)}
            return _Plan(own.recording, restoring.plan(store, found, undone, override=override))

    def digest(self, plan: _Plan) -> str:
        """Of all that the undo would replace, so that an approval does not cover a later change."""
        replaced = [(step.change.path, step.now and (step.now.mode, step.now.copy)) for step in plan.to_do]
        return self._registry.vault.digest(replaced, len(plan.left))

    def _plan_for(self, undo: Action) -> _Plan:
        return self.plan(undo.args["action"], undo.args["together"], override=undo.args["override"])

    def _preview(self, undo: Action) -> Preview:
        plan = self._plan_for(undo)
        lines = [
            f"{'restore' if step.change.before else 'remove'} {as_text(step.change.path, plan.recording.project)}"
            for step in plan.to_do[:_PREVIEWED]
        ]
        summary = f"Put back what action {undo.args['action']} changed. Paths: {len(plan.to_do):,}"
        return Preview(summary, self.digest(plan), "\n".join(lines))

    def _restore(self, undo: Action) -> dict[str, int]:
        plan = self._plan_for(undo)
        if self.digest(plan) != undo.snapshot or (plan.left and not undo.args["partial"]):
            raise NotApplied("the files changed while the undo was being prepared; run it again")
        began = self._registry.clock()
        with self._store.opened() as store:
            own_changes = [
                PathChange(
                    step.change.path,
                    step.now and restoring.look(store, step.change.path, step.change.after, keep=True),
                    step.change.before,
                    disk.now(),
                )
                for step in plan.to_do
            ]
            list_id = changes.stored(store, own_changes)
            recording = Recording(plan.recording.project, is_bounded=True, is_contained=True, changes=list_id)
            RecordedAction(undo.id, began, began, recording).keep(store)
            restoring.carry_out(store, plan.to_do)
        return {"restored": len(plan.to_do), "left": len(plan.left)}

    def _read_back(self, undo: Action) -> Readback:
        with self._store.opened() as store:
            own = recorded(store, undo.id)
            if own is None:
                return Readback.absent()
            intended = self._recorder.changes_of(own)
            absent = restoring.absent_twins(each.path for each in intended)
            found = {each.path: restoring.look(store, each.path) for each in intended if each.path not in absent}
            wrong = [each.path for each in intended if not is_same(found.get(each.path), each.after)]
        if wrong:
            return Readback.mismatch(
                {"not_restored": [as_text(each, own.recording.project) for each in wrong[:_NAMED]]}
            )
        return Readback.match({"restored": len(intended)})
