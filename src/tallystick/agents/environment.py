"""One trial's own world: a workspace, a ledger, scripted approvers, and the fault that it is run under.

While it is entered, every guard in the program uses this ledger in place of its own. So no operation key, limit or
request for approval is shared with production or with another trial.
"""

from __future__ import annotations

import copy
import shutil
import tempfile
import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from msgspec.structs import replace

from tallystick.agents import workspace
from tallystick.agents.current import TrialContext, running_trial
from tallystick.agents.faults import FaultInjector, approver_down
from tallystick.agents.outages import noting_outages
from tallystick.agents.watched_ledger import WatchedLedger
from tallystick.config import Project
from tallystick.config.tools import ServerSettings
from tallystick.config.variables import filled
from tallystick.evals.candidates.calls import CallFailed, Next
from tallystick.evals.candidates.trace import ToolCall, TraceStep
from tallystick.evals.candidates.trajectories import LONGEST_RESULT
from tallystick.evals.datasets.tables import as_text
from tallystick.guard.actions.action import now_running
from tallystick.guard.actions.lifecycle import Move, State
from tallystick.guard.actions.records import Payload, Record
from tallystick.guard.actions.redactor import described, storable
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.errors import GuardError
from tallystick.guard.execution.answers import Outcome
from tallystick.guard.execution.call import Origin
from tallystick.guard.execution.execution import Execution
from tallystick.guard.registry import Approver, Registry, TrialSandbox
from tallystick.guard.runtime.declared import sensitive_paths
from tallystick.guard.steps import Flow, Invoke
from tallystick.guard.tools.sensitive import LONG, RESULT, masked
from tallystick.guard.tools.tool import Tool
from tallystick.system.files import remove_scratch

ANSWERS = ("approve", "reject", "none")
WORKSPACE = "TALLYSTICK_WORKSPACE"
SCRIPT = "the trial's script"
AGAIN = "/again"
"""Ends the id of a delivery that a fault made, and not the agent."""

# A script that waved these through would switch off the guard's protection against doing the work twice.
_NEVER_SCRIPTED = {"repeat", "doubt"}


class TrialEnvironment(TrialSandbox):
    """`approvals` gives the answer for each pattern of tools. The first pattern that fits counts."""

    def __init__(
        self,
        real: Registry,
        case: Mapping[str, Any],
        approvals: Mapping[str, str],
        injector: FaultInjector,
        files: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__()
        self._real = real
        self.injector = injector
        self._approvals = approvals
        self.folder = Path(tempfile.mkdtemp(prefix="tallystick-trial-")).resolve()
        self.broken: CallFailed | None = None
        """A failure that is not the agent's doing, such as of the network inside a tool. It leaves no score."""
        self.change: Callable[..., Any] | None = None
        self._twins: dict[Registry, Registry] = {}
        self._lock = threading.Lock()
        self.unrecorded: list[tuple[int, TraceStep]] = []
        """Words, and calls of tools that do not exist, each with the number of the ledger's last event before it."""
        self.told: defaultdict[str, deque[tuple[str, bool]]] = defaultdict(deque)
        """By action, what each of its calls was answered, and whether that was an error."""
        self.secrets: set[str] = set()
        """From sensitive results, which the ledger does not always keep."""
        self.models: set[str] = set()
        """Those for which calls were said to be made."""
        self.records: list[Record] = []
        """The agent's actions, oldest first, once it has finished."""
        place = self.folder / "workspace"
        own = {WORKSPACE: str(place)}
        variables = own | {name: filled(value, own) for name, value in (env or {}).items()}
        self.trial = TrialContext(f"trial_{uuid.uuid4().hex[:16]}", place, copy.deepcopy(dict(case)), variables)
        try:
            shutil.copytree(files, place, ignore=shutil.ignore_patterns(workspace.OWN)) if files else place.mkdir()
            self.ledger = WatchedLedger(
                place / workspace.OWN / "ledger.db", lambda error: self.spoil(f"the trial's ledger failed. {error}")
            )
        except BaseException:
            remove_scratch(self.folder)
            raise

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = running_trial.set(self.trial)
        try:
            with super().entered():
                yield
        finally:
            running_trial.reset(token)

    @contextmanager
    def acting(self) -> Iterator[None]:
        """What set-up does through the guard is not the agent's work, and no fault strikes it."""
        earlier = {record.id for record in self.registry.actions.records("", None)}
        self.unrecorded.clear()
        self.injector.is_armed = True
        try:
            yield
        finally:
            self.injector.is_armed = False
        self.records = [
            each for each in self.registry.actions.records("", None, oldest_first=True) if each.id not in earlier
        ]

    def suspects(self, registry: object, thread: threading.Thread) -> bool:
        return registry is self._real or super().suspects(registry, thread)

    def breached(self, advice: str) -> str:
        self.spoil(advice)
        return advice

    def spoil(self, reason: str) -> None:
        self.broken = CallFailed("harness", reason, Next.GIVE_UP)

    def close(self) -> None:
        self.ledger.close()
        remove_scratch(self.folder)

    @property
    def registry(self) -> Registry:
        return self.registry_for(self._real)

    def registry_for(self, real: Registry) -> Registry:
        with self._lock:
            if real not in self._twins:
                self._twins[real] = self._open_like(real)
            return self._twins[real]

    def _open_like(self, real: Registry) -> Registry:
        """The same tools and approvers, on the trial's ledger."""
        approvers = real.approvers
        if (fault := self.injector.fault) and fault.fault == "approver_down":
            approvers = dict.fromkeys(approvers, Approver(approver_down, 1))
        project = self._project(real.policy().project)
        registry = Registry.open(project, self.ledger, real.clock, real.locks, approvers=approvers, sandbox=self)
        for tool in real.tools.offered().values():
            registry.declare(tool)
        return registry

    def call(self, registry: Registry, tool: Tool, given: Any, origin: Origin) -> Flow[Outcome]:
        injector = self.injector
        rigged = injector.rigged(tool)
        if origin.model and injector.is_armed:
            self.models.add(str(origin.model))
        is_by_a_tool = now_running() is not None and origin.delivery is None
        with self.ledger.watching():  # The ledger's locks and its key can fail too.
            execution = Execution(registry, rigged, given, origin)
            try:
                outcome = yield from noting_outages(execution.flow(), self._note_outage)
            except GuardError as refusal:
                self._tell(refusal.action.id, str(refusal), is_error=True)
                raise
            except Exception as error:
                is_sensitive = sensitive_paths(tool, registry.policy())
                said = type(error).__name__ if is_sensitive else described(error, given)
                self._tell(execution._call.id, said, is_error=True)
                raise
        if [RESULT] in sensitive_paths(tool, registry.policy()):
            self.secrets.update(
                each for each in masked({RESULT: storable(outcome.result)}, [[RESULT]])[1] if len(each) >= LONG
            )
        is_once = tool.effect == "write" and not (tool.repeatable or outcome.replayed)
        if is_once and injector.strikes("double_dispatch", tool.name, outcome.action.id):
            with suppress(GuardError):
                again = replace(origin, delivery=f"{origin.delivery}{AGAIN}", resumes=None)
                yield from noting_outages(Execution(registry, rigged, given, again).flow(), self._note_outage)
        # A server's model is given the server's own reply, and no model sees what one tool reads through another.
        if not (tool.server or is_by_a_tool):
            outcome = replace(outcome, result=injector.poisoned(tool, outcome.action.id, outcome.result))
        self._tell(outcome.action.id, as_text(storable(outcome.result)), is_error=False)
        return outcome

    def decide(self, registry: Registry, record: Record) -> Flow[bool]:
        injector = self.injector
        kind = self.injector.fault and self.injector.fault.fault
        if _NEVER_SCRIPTED & {need.cause for need in (record.request.needs if record.request else ())}:
            return False
        if injector.strikes("approver_down", record.tool, record.id) or (
            injector.struck and kind in ("approver_down", "target_changed")
        ):
            return False
        answer = next((each for tools, each in self._approvals.items() if fnmatchcase(record.tool, tools)), "none")
        is_target = injector.is_due("target_changed", record.tool)
        if answer == "none" and not is_target:
            return False
        yield registry.commit(lambda txn: _answer(txn, record, approve=is_target or answer == "approve"))
        if injector.strikes("target_changed", record.tool, record.id) and self.change:
            try:
                action = registry.actions.action(record)
                yield Invoke(self.change, action, None, ((self.trial, action), {}), may_write=True)
            except Exception as error:  # noqa: BLE001 - the user's code
                self.spoil(f"the fault's change raised {type(error).__name__}")
        return True

    def note_call(self, call_id: str, name: str, given: Any) -> Flow[None]:
        is_known = any(name in twin.tools.offered() for twin in list(self._twins.values()))
        is_noted = any(call.id == call_id for _, step in self.unrecorded for call in step.calls)
        if not (is_known or is_noted):
            yield from self._note(TraceStep("assistant", calls=[ToolCall(call_id, name, storable(given))]))

    def note_words(self, role: Literal["user", "assistant"], text: str) -> Flow[None]:
        if text:
            yield from self._note(TraceStep(role, text))

    def _note(self, step: TraceStep) -> Flow[None]:
        last = yield self.registry.commit(lambda txn: txn.raw.head)
        self.unrecorded.append((last, step))

    def _tell(self, action: str, result: str, *, is_error: bool) -> None:
        self.told[action].append((result[:LONGEST_RESULT], is_error))

    def _note_outage(self, outage: CallFailed) -> None:
        self.broken = outage

    def _project(self, real: Project) -> Project:
        """Its rules start from the workspace, and go on protecting the real policy and ledger."""
        servers = {name: self._server(each, real.folder) for name, each in real.config.servers.items()}
        config = replace(real.anchored_config, servers=servers, require_release=None, notifications={})
        return replace(real, folder=self.trial.workspace, config=config)

    def _server(self, written: ServerSettings, folder: Path) -> ServerSettings:
        def fill(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: fill(each) for key, each in value.items()}
            return list(map(fill, value)) if isinstance(value, list) else value and filled(value, self.trial.env)

        settings = {key: fill(getattr(written, key)) for key in ("command", "url", "cwd", "env", "headers")}
        if written.command:
            settings |= {
                "cwd": str(folder / Path(settings["cwd"] or "").expanduser()),
                "env": settings["env"] | self.trial.env,
            }
        return replace(written, **settings)


def _answer(txn: ActionTransaction, asked: Record, *, approve: bool) -> None:
    record = txn.require(asked.id)
    facts = {"by": SCRIPT, "assurance": "scripted"}
    if record.state is State.PENDING:
        txn.move(record, Move.APPROVE if approve else Move.REJECT, facts, None if approve else Payload("Not approved"))
