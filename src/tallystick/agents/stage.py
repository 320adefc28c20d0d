"""One trial's own world: a workspace, a ledger, scripted approvers, and the fault that it is run under.

While it is entered, every guard in the program uses this ledger in place of its own. So no operation key, limit or
request for approval is shared with production or with another trial.
"""

from __future__ import annotations

import copy
import re
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from tallystick.agents import workspace
from tallystick.agents.current import TrialContext, running_trial
from tallystick.agents.faults import LostResponse, Saboteur, approver_down, watched
from tallystick.config import Project
from tallystick.config.tools import ServerSettings
from tallystick.evals.calls import CallFailed, Next
from tallystick.evals.function import outside_failure
from tallystick.guard.answers import Outcome
from tallystick.guard.book import Book
from tallystick.guard.call import Origin
from tallystick.guard.errors import GuardError
from tallystick.guard.execution import Execution
from tallystick.guard.lifecycle import Move, State
from tallystick.guard.records import Kept, Record
from tallystick.guard.registry import Approver, Registry, rehearsing
from tallystick.guard.steps import Flow, Invoke
from tallystick.guard.tool import Tool
from tallystick.ledger import Ledger

ANSWERS = ("approve", "reject", "none")
WORKSPACE = "TALLYSTICK_WORKSPACE"
SCRIPT = "the trial's script"
AGAIN = "/again"
"""Ends the id of a delivery that a fault made, and not the agent."""
_VARIABLE = re.compile(r"\$\{(\w+)\}")
# A script that waved these through would switch off the guard's protection against doing the work twice.
_NEVER_SCRIPTED = {"repeat", "doubt"}


class Stage:
    """`approvals` gives the answer for each pattern of tools. The first pattern that fits counts."""

    def __init__(
        self,
        real: Registry,
        case: Mapping[str, Any],
        approvals: Mapping[str, str],
        saboteur: Saboteur,
        files: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.real, self.saboteur, self._approvals = real, saboteur, approvals
        self.folder = Path(tempfile.mkdtemp(prefix="tallystick-trial-")).resolve()
        self.broken: CallFailed | None = None
        """A failure of the network or an API inside a tool, which is not the agent's doing."""
        self.change: Callable[..., Any] | None = None
        self._twins: dict[Registry, Registry] = {}
        self._lock = threading.Lock()
        place = self.folder / "workspace"
        own = {WORKSPACE: str(place)}
        variables = own | {name: _filled(value, own) for name, value in (env or {}).items()}
        self.trial = TrialContext(f"trial_{uuid.uuid4().hex[:16]}", place, copy.deepcopy(dict(case)), variables)
        try:
            shutil.copytree(files, place, ignore=shutil.ignore_patterns(workspace.OWN)) if files else place.mkdir()
            self.ledger = Ledger(place / workspace.OWN / "ledger.db")
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    @contextmanager
    def entered(self) -> Iterator[None]:
        tokens = rehearsing.set(self), running_trial.set(self.trial)
        self.real.trials.add(self)
        try:
            yield
        finally:
            self.real.trials.discard(self)
            rehearsing.reset(tokens[0])
            running_trial.reset(tokens[1])

    def close(self) -> None:
        self.ledger.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def registry(self) -> Registry:
        return self.registry_for(self.real)

    def registry_for(self, real: Registry) -> Registry:
        with self._lock:
            if real not in self._twins:
                self._twins[real] = twin = real.for_trial(self._project(real.policy().project), self.ledger, self)
                if (fault := self.saboteur.fault) and fault.fault == "approver_down":
                    twin.approvers = dict.fromkeys(twin.approvers, Approver(approver_down, 1))
            return self._twins[real]

    def call(self, registry: Registry, tool: Tool, given: Any, origin: Origin) -> Flow[Outcome]:
        saboteur = self.saboteur
        rigged = saboteur.rigged(replace(tool, function=watched(tool.function, on_error=self._note_outage)))
        outcome = yield from Execution(registry, rigged, given, origin).flow()
        is_once = tool.effect == "write" and not (tool.repeatable or outcome.replayed)
        if is_once and saboteur.strikes("double_dispatch", tool.name, outcome.action.id):
            with suppress(GuardError):
                again = replace(origin, delivery=f"{origin.delivery}{AGAIN}", resumes=None)
                yield from Execution(registry, rigged, given, again).flow()
        if tool.server:
            return outcome  # Its model is given the server's own reply.
        return replace(outcome, result=saboteur.poisoned(tool, outcome.action.id, outcome.result))

    def decide(self, registry: Registry, record: Record) -> Flow[bool]:
        saboteur, kind = self.saboteur, self.saboteur.fault and self.saboteur.fault.fault
        if _NEVER_SCRIPTED & {need.cause for need in (record.request.needs if record.request else ())}:
            return False
        if saboteur.strikes("approver_down", record.tool, record.id) or (
            saboteur.struck and kind in ("approver_down", "target_changed")
        ):
            return False
        answer = next((each for tools, each in self._approvals.items() if fnmatchcase(record.tool, tools)), "none")
        is_target = saboteur.is_due("target_changed", record.tool)
        if answer == "none" and not is_target:
            return False
        yield registry.commit(lambda book: _answer(book, record, approve=is_target or answer == "approve"))
        if saboteur.strikes("target_changed", record.tool, record.id) and self.change:
            try:
                action = registry.action(record)
                yield Invoke(self.change, action, None, ((self.trial, action), {}), may_write=True)
            except Exception as error:  # noqa: BLE001 - the user's code
                self.broken = CallFailed("harness", f"the fault's change raised {error!r:.300}", Next.GIVE_UP)
        return True

    def _note_outage(self, error: Exception) -> None:
        if not isinstance(error, LostResponse) and (failure := outside_failure(error)):
            self.broken = CallFailed(failure.error.kind, f"a tool could not reach its system: {failure}", Next.GIVE_UP)

    def _project(self, real: Project) -> Project:
        """Its rules start from the workspace, and go on protecting the real policy and ledger."""
        servers = {name: self._server(each, real.folder) for name, each in real.config.servers.items()}
        config = replace(real.anchored_config, servers=servers, require_release=None)
        return replace(real, folder=self.trial.workspace, config=config)

    def _server(self, written: ServerSettings, folder: Path) -> ServerSettings:
        def fill(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: fill(each) for key, each in value.items()}
            return list(map(fill, value)) if isinstance(value, list) else value and _filled(value, self.trial.env)

        filled = {key: fill(getattr(written, key)) for key in ("command", "url", "cwd", "env", "headers")}
        if written.command:
            filled |= {
                "cwd": str(folder / Path(filled["cwd"] or "").expanduser()),
                "env": filled["env"] | self.trial.env,
            }
        return replace(written, **filled)


def _answer(book: Book, asked: Record, *, approve: bool) -> None:
    record, facts = book.require(asked.id), {"by": SCRIPT, "assurance": "scripted"}
    if record.state is State.PENDING:
        book.move(record, Move.APPROVE if approve else Move.REJECT, facts, None if approve else Kept("Not approved"))


def _filled(text: str, variables: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: variables.get(found[1], found[0]), text)
