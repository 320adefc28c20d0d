"""Answers each hook event. A call passes only once it is on record, and is then left to Claude Code's own rules."""

from __future__ import annotations

import copy
import os
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from tallystick.errors import InputError
from tallystick.guard.actions import confirmations, sessions
from tallystick.guard.actions.confirmations import PromptAnswer
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.payload_view import PayloadView
from tallystick.guard.actions.records import Payload, Record
from tallystick.guard.actions.redactor import storable
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.errors import ApprovalPending, GuardError
from tallystick.guard.execution import handover, hosting
from tallystick.guard.execution.admission import decision_on
from tallystick.guard.execution.call import Call, Origin, hosted_key
from tallystick.guard.execution.execution import Execution
from tallystick.guard.registry import Registry
from tallystick.guard.runtime.declared import sensitive_paths
from tallystick.guard.snapshots.recorder import store_of
from tallystick.guard.snapshots.views import is_command
from tallystick.guard.steps import Blocking, Flow
from tallystick.guard.tools.tool import Tool
from tallystick.integrations.claude_code import events, files, open_calls, tools, wording
from tallystick.integrations.claude_code.events import Answer, ChangedPath, HookEvent
from tallystick.integrations.claude_code.host import Host
from tallystick.integrations.claude_code.undo import watching
from tallystick.integrations.claude_code.undo.readbacks import prepare_readback
from tallystick.locales.reasons import Reason

_STRICTEST_FIRST = ("deny", "ask", "allow")


class Handler:
    """`origin` names the principal and tenant. A blank scope stands for each session's id."""

    def __init__(self, registry: Registry, origin: Origin, host: Host) -> None:
        self._registry, self._base, self._host = registry, origin, host
        # So that an edit which an earlier hook left unknown can be read back.
        for name in files.PATHS.keys() - registry.tools.keys():
            registry.tools[name] = tools.hosted_tool(
                registry.policy().project.config, "", name, store=store_of(registry)
            )

    def handle(self, event: HookEvent) -> Flow[Answer]:
        kind = event.hook_event_name
        if kind == events.BEFORE:
            return (yield from self._before(event))
        if kind in events.AFTER:
            return (yield from self._under_last_policy()._after(event))
        if kind == "PermissionRequest":
            yield from self.note_gate(event, "permission_prompt")
        elif kind == "PostToolBatch" or kind in events.TURN_ENDS:
            yield from self._close(event)
        if event.may_embed:
            return (yield from self._typed(event))
        return {}

    def rewritten(self, event: HookEvent, by: str) -> Flow[Answer]:
        """The call is about to run with the arguments in `event`, so those are what must be judged."""
        ran = self._call(event)

        def has_passed(txn: ActionTransaction) -> bool:
            record = self._record(txn, event.tool_use_id)
            if record is None:
                return handover.is_offered(txn, ran)
            if record.state is State.DISPATCHED and record.fingerprint == ran.fingerprint:
                return True
            hosting.refused(txn, record, {"by": by}, Reason.of("rewritten"))
            return False

        if (yield self._registry.commit(has_passed)):
            return {}
        return (
            yield from self._before(
                msgspec.structs.replace(event, tool_use_id=event.tool_use_id + open_calls.REWRITTEN)
            )
        )

    def note_gate(self, event: HookEvent, gate: str, answer: str | None = None) -> Flow[None]:
        """PermissionRequest carries no id, so it is noted only where a single running action fits it."""
        fingerprint = self._call(event).fingerprint

        def work(txn: ActionTransaction) -> None:
            if event.tool_use_id:
                found = list(filter(None, [self._record(txn, event.tool_use_id)]))
            else:
                found = [each for each in hosting.in_flight(txn, event.thread) if each.fingerprint == fingerprint]
            if len(found) == 1:
                txn.note(found[0], "gate_consulted", {"gate": gate, "answer": answer})
                if answer == "deny":
                    hosting.refused(txn, found[0], {"by": "host", "gate": gate}, Reason.of("host_refused"))

        yield self._registry.commit(work)

    def _before(self, event: HookEvent) -> Flow[Answer]:
        if not (event.tool_name and event.tool_use_id) or event.tool_input is None:
            return events.stop("deny", "The event lacks the tool's name, id or input. Nothing ran.")
        # One prompt cannot speak for a skill's several commands, which it would not show.
        if embedded := self._embedded_calls(event) if event.may_embed else []:
            if not (refusals := (yield from self._release_all([event, *embedded]))):
                return {}
        else:
            try:
                return self._leave_to_run((yield from self._admit(event, has_prompt=self._host.has_prompt(event))))
            except GuardError as error:
                refusals = [(event, error)]
        # A deferred call of a subagent is dropped without a word to anyone.
        may_defer = self._host.can_defer and not event.agent_id
        is_waiting = all(isinstance(error, ApprovalPending) for _, error in refusals)
        why = wording.of_refusals(event, refusals, self._with_next_step)
        return events.stop("defer" if may_defer and is_waiting else "deny", why)

    def _leave_to_run(self, record: Record | None) -> Answer:
        """From the ledger, so that an event which is delivered again asks for the confirmation again."""
        if record is None or not record.is_confirming:
            return {}
        (asked,) = self._registry.ledger.events(record.subject, kind=confirmations.ASKED)
        reason = PayloadView(self._registry.vault).shown(asked.kind, asked.payload(Payload))
        return events.stop("ask", f"{reason.rstrip('.')}. Your answer is recorded in action {record.id}.")

    def _typed(self, event: HookEvent) -> Flow[Answer]:
        """A slash command or a prompt. It is no call itself, and has no id."""
        # Where the hook is installed twice, both must make the same id, or each would want an approval of its own.
        typed = event.hook_event_name, event.command_name, event.command_args, event.prompt
        call_id = f"{event.prompt_id or os.urandom(16).hex()}~{self._registry.vault.digest(*typed)[:8]}"
        event = msgspec.structs.replace(event, tool_use_id=call_id)
        if refusals := (yield from self._release_all(self._embedded_calls(event))):
            return events.deny(event.hook_event_name, wording.of_refusals(event, refusals, self._with_next_step))
        return {}

    def _embedded_calls(self, event: HookEvent) -> list[HookEvent]:
        """Each as a shell or Read call of its own, so that every rule, limit and approval for those holds for it.

        One that is not known has no `command`, and the policy asks about a Bash call that it cannot read.
        """
        return [
            msgspec.structs.replace(
                event,
                tool_name=embedded.tool_name,
                tool_input=msgspec.to_builtins(embedded),
                tool_use_id=f"{event.tool_use_id}#{number}",
            )
            for number, embedded in enumerate(self._host.embedded(event))
        ]

    def _release_all(self, calls: list[HookEvent]) -> Flow[list[wording.Refusal]]:
        """The calls run together or not at all. Gives the refusals, if any.

        The strictest go first, so that a denial or a wait uses up no approval and no limit for the rest. All that
        need approval ask at once.
        """
        outcomes = ["allow"] * len(calls)
        if len(calls) > 1:
            policy, checked = self._registry.policy(), [self._call(each) for each in calls]
            outcomes = yield self._registry.commit(
                lambda txn: [decision_on(txn, each, policy).outcome for each in checked]
            )
        refusals: list[wording.Refusal] = []
        released: list[HookEvent] = []
        for outcome, call in sorted(
            zip(outcomes, calls, strict=True), key=lambda pair: _STRICTEST_FIRST.index(pair[0])
        ):
            if refusals and (outcome != "ask" or not isinstance(refusals[-1][1], ApprovalPending)):
                break
            try:
                yield from self._admit(call)
                released.append(call)
            except GuardError as error:
                refusals.append((call, error))

        def take_back(txn: ActionTransaction) -> None:
            for record in filter(None, (self._record(txn, each.tool_use_id) for each in released)):
                hosting.refused(txn, record, {"by": "guard"}, Reason.of("skill_not_passed"))

        if refusals and released:
            yield self._registry.commit(take_back)
        return refusals

    def _admit(self, event: HookEvent, *, has_prompt: bool = False) -> Flow[Record | None]:
        """Raises the `GuardError` that says why the call must not run. None if it is left to a proxy."""
        registry, origin = self._registry, self._origin(event)
        seen = {"transcript": event.transcript_path, "rules": (rules := self._host.rules())}
        if not origin.authenticated:  # A server has them from the hook, if at all.
            origin.host_rules = rules["seen"]
        origin.host = {"mode": event.permission_mode, "agent": event.agent_id}
        origin.host["session"] = yield from sessions.noted(registry, event.session_id, seen)
        if event.mcp_server and (yield from self._hand_over(event, origin)):
            return None
        origin.has_prompt = has_prompt
        watch = self._watch() if watching.is_command(event) else None
        origin.unsaved = yield from self._why_unsaved(event, watch)
        execution = Execution(registry, self._tool(event), event.tool_input, origin)
        record = yield from execution.admit_hosted(self._host.owner(event, registry.locks))
        if watch:
            yield from watch.begin(event, record)
        return record

    def _watch(self) -> watching.CommandWatch | None:
        """None where the files are on another machine."""
        return watching.CommandWatch(self._registry, self._host)

    def _why_unsaved(self, event: HookEvent, watch: watching.CommandWatch | None) -> Flow[Reason | None]:
        """Saves the project's files, if the call is a command that may change them."""
        if watch and watching.is_command(event):
            return (yield from watch.save(event))
        path = (event.tool_input or {}).get(files.PATHS.get(event.tool_name, ""))
        if isinstance(path, str) and files.is_too_large(store_of(self._registry), Path(event.cwd, path)):
            return Reason.of("destroys_unsaved", path=path, why=Reason.of("unsaved_too_large"))
        return None

    def _changes(self, event: HookEvent, record: Record, *, is_late: bool = False) -> Flow[list[ChangedPath]]:
        watch = self._watch()
        assert watch is not None
        changed = yield from watch.finish(event, record, is_late=is_late)
        yield from watching.tidy(self._registry)
        return changed

    def _judge(self, record: Record, ran: Call, changed: list[ChangedPath]) -> Flow[Reason | None]:
        return watching.judge_changes(self._registry, record, ran, changed)

    def _under_last_policy(self) -> Handler:
        """What a command did must be recorded above all when it has removed or broken the policy."""
        registry = self._registry
        try:
            if not registry.policy().project.is_empty:
                return self
        except InputError:
            pass
        handler = copy.copy(self)
        handler._registry = registry.under(registry.policies.latest(), registry.why_unreleased)
        return handler

    def _hand_over(self, event: HookEvent, origin: Origin) -> Flow[bool]:
        """Whether the call is on its way to a Tallystick proxy, which will guard it instead."""

        def addresses() -> list[Any]:
            assert event.mcp_server is not None
            entry = self._host.server_entry(event, event.mcp_server)
            words = [os.path.expandvars(str(word)) for word in entry.get("args", ())]
            if "url" in entry:
                return [os.path.expandvars(str(entry["url"])).rstrip("/")]
            return [words[index:] for index, word in enumerate(words) if word == "proxy"]

        return (yield from handover.offer(self._registry, self._call(event, origin), addresses))

    def _after(self, event: HookEvent) -> Flow[Answer]:
        registry, ran = self._registry, self._call(event)
        failed = event.hook_event_name != "PostToolUse"
        record, was_proxied = yield registry.commit(
            lambda txn: (self._record(txn, event.tool_use_id), handover.close(txn, ran, failed=failed))
        )
        said = registry.vault.trace(storable(event.error) if failed else event.tool_response)
        if was_proxied:
            return {}
        if record is None:
            facts = {"name": event.tool_name, "tool_use_id": event.tool_use_id, "guarded": False}
            facts |= {"principal": ran.origin.principal, "scope": ran.origin.scope}
            yield registry.commit(lambda txn: txn.raw.append("observed", "observed", facts, payload=said))
            return {"systemMessage": f"Tallystick: {event.tool_name} ran without passing the guard."}
        # Before the command counts as over, so that another which ends meanwhile sees it as running or as finished.
        changed = (yield from self._changes(event, record)) if is_command(record) else []
        if event.tool_name in events.EMBEDDING_TOOLS:
            yield from self._finish_embedded(event)
        if not failed and event.tool_response == events.NO_RESPONSE:
            yield from hosting.never_reported(registry, {record.id: None})
            breach = yield from self._judge(record, ran, changed)
            return wording.of_breach(event, record, breach) if breach else {}
        if ran.tool.backup:
            prepare_readback(registry, event, record, ran, failed=failed)
        record = yield from hosting.reported(registry, record.id, ran, said, failed=failed)
        if ran.tool.backup:
            is_verified = record.state is State.VERIFIED
            yield Blocking(partial(files.note_written, store_of(registry), record.id, is_verified=is_verified))
            yield from watching.tidy(registry)
        if breach := (yield from self._judge(record, ran, changed)):
            return wording.of_breach(event, record, breach)
        return wording.of_mismatch(event, record) if record.state is State.MISMATCH else {}

    def _finish_embedded(self, event: HookEvent) -> Flow[None]:
        """A skill's own commands get no event, and have ended by the time that it returns."""
        thread = f"{event.thread}{event.tool_use_id}#"
        for record in (yield self._registry.commit(lambda txn: hosting.in_flight(txn, thread))):
            if is_command(record):
                yield from self._changes(event, record)

    def _prompt_answers(self, event: HookEvent, call_ids: list[str]) -> Flow[dict[str, PromptAnswer]]:
        from tallystick.integrations.claude_code.refusals import prompt_answers

        return prompt_answers(event, call_ids)

    def _close(self, event: HookEvent) -> Flow[None]:
        commit = self._registry.commit
        unanswered, found = yield commit(
            lambda txn: (open_calls.unanswered(txn, event), open_calls.unreported(txn, event, self._record))
        )
        if unanswered:
            said = yield from self._prompt_answers(event, list(unanswered))
            answers = {unanswered[call_id]: answer for call_id, answer in said.items()}
            yield commit(lambda txn: confirmations.record_answers(txn, answers))
        if found:
            from tallystick.integrations.claude_code.refusals import refusals

            facts = yield from refusals(event, [call for _, call in found])
            for record, call in found:
                if is_command(record) and facts[call.tool_use_id] is None:
                    # Only the end of a batch follows at once on the command's own.
                    yield from self._changes(event, record, is_late=event.hook_event_name != "PostToolBatch")
            yield from hosting.never_reported(self._registry, {one.id: facts[call.tool_use_id] for one, call in found})

    def _with_next_step(self, error: GuardError) -> str:
        """The refusal, and where a person can settle it."""
        return wording.with_next_step(self._registry, self._host.project, error)

    def _record(self, txn: ActionTransaction, call_id: str) -> Record | None:
        """The call's action. Where its arguments were rewritten, that is the one made for the new arguments."""
        keys = [
            hosted_key(self._registry.vault, self._base.tenant, call_id + each) for each in ("", open_calls.REWRITTEN)
        ]
        first = txn.named_by(keys[0])
        return (txn.named_by(keys[1]) if first and first.state is State.NOT_APPLIED else None) or first

    def _tool(self, event: HookEvent) -> Tool:
        config = self._registry.policy().project.config
        return tools.hosted_tool(config, *tools.named(event), event.tool_input, store=store_of(self._registry))

    def _origin(self, event: HookEvent) -> Origin:
        return msgspec.structs.replace(
            self._base,
            scope=self._base.scope or event.session_id,
            delivery=event.tool_use_id,
            surface=self._host.surface,
            cwd=event.cwd or None,
            thread=event.thread + event.tool_use_id,
            model=event.model if isinstance(event.model, str) else None,
        )

    def _call(self, event: HookEvent, origin: Origin | None = None) -> Call:
        registry, tool = self._registry, self._tool(event)
        sensitive = sensitive_paths(tool, registry.policy())
        return Call(tool, event.tool_input, origin or self._origin(event), registry.vault, sensitive)
