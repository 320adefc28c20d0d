"""The guard as Claude meets it: `tool_use` blocks in and `tool_result` blocks out, or through the Agent SDK."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from tallystick.errors import InputError, TallystickError, suggest
from tallystick.guard.actions.action import Action
from tallystick.guard.actions.redactor import described, storable
from tallystick.guard.actions.transaction import ActionTransaction
from tallystick.guard.actions.trust import taint_key
from tallystick.guard.context import default_scope, named, using
from tallystick.guard.errors import GuardError
from tallystick.guard.execution.call import Origin
from tallystick.guard.guard import BaseGuard, Reconciliation
from tallystick.guard.recovery.undo import Override, UndoReport, undo_all
from tallystick.guard.registry import ReleaseCheck
from tallystick.guard.runtime.declared import DeclaredTools, sensitive_paths
from tallystick.guard.snapshots.recorder import store_of
from tallystick.guard.steps import Flow, adrive, drive
from tallystick.integrations.claude_code import files, tools
from tallystick.integrations.claude_code.aftermath import Aftermath, aftermath, note_restored
from tallystick.integrations.messages.blocks import Block as Block
from tallystick.integrations.messages.blocks import calls_in, field, request_id_of, result_content, why_cut_off
from tallystick.ledger import Ledger
from tallystick.providers.anthropic.tool_schemas import for_api, own_input
from tallystick.release.running import StandingReleaseCheck, claude_codes_endpoint, note_request

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeAgentOptions

    from tallystick.integrations.messages.tool_runner import GuardedRunner

SURFACE = "messages_api"
_CLAUDE_CODES_OWN = {"type": "preset", "preset": "claude_code"}
# What these return was made by Anthropic from the request alone. Every other server tool can bring in outside content.
_FROM_THE_REQUEST = ("tool_search_tool_result", "advisor_tool_result")
_ABOUT_THE_REPLY = ("request_id", "client", "request")


class _ReplyOptions(TypedDict, total=False):
    scope: str | None
    principal: str | None
    tenant: str | None
    request_id: str | None
    client: Any
    request: Mapping[str, Any]


class _CallOptions(_ReplyOptions, total=False):
    operation_id: str | None


def _agent_in(options: ClaudeAgentOptions | None) -> dict[str, Any]:
    """What the Agent SDK's options say of the agent, under the names that an `Origin` has for it."""
    if options is None:
        return {"effort": "", "endpoint": claude_codes_endpoint({})}
    found = {"effort": options.effort or "", "endpoint": claude_codes_endpoint(options.env)}
    if isinstance(options.system_prompt, str):
        found["system"] = options.system_prompt
    elif options.system_prompt == _CLAUDE_CODES_OWN:
        found["system"] = ""
    return found


class Guard(BaseGuard):
    """Runs tools only as a policy allows and as they were approved, at most once, and then checks their effects.

    One guard serves any number of threads and tasks, and any number of processes may share its ledger. End it with
    `close()`, or use it in a `with`. Any method raises `LedgerError` when the ledger cannot be used.

    Args:
        config: The path of a tallystick.yaml. By default the nearest one at or above the working folder.
        principal: For whom calls are made, unless `context` says otherwise. By default the OS account.
        tenant: The only tenant whose actions this guard can see or decide on. With none, it sees them all.
        ledger: The file or URL of a ledger to use in place of the project's.
        clock: For tests: a function that gives the time in seconds.

    Raises:
        InputError: The settings or the policy cannot be used.
        LedgerError: The ledger cannot be opened.

    Example:
        with Guard("tallystick.yaml", principal="support-bot") as guard:
            print(guard.actions(needing_attention=True))
    """

    def _release_check(self, ledger: Ledger, tools: DeclaredTools) -> ReleaseCheck:
        return StandingReleaseCheck(ledger, tools)

    def tool_definitions(self) -> list[Block]:
        """This guard's tools, for the `tools` of a request to the Messages API.

        An argument whose name the API rejects gets an alias, which `handle` turns back.

        Example:
            reply = client.messages.create(**params, tools=guard.tool_definitions())
        """
        return [
            {"name": name, "description": tool.description, "input_schema": for_api(tool.signature.schema)}
            for name, tool in self.registry.tools.offered().items()
        ]

    def handle(self, tool_use: object, **options: Unpack[_CallOptions]) -> Block:
        """Answers one `tool_use` block with a `tool_result`. A refusal or a failure is a result with `is_error`.

        Args:
            tool_use: The SDK's block, or the same as a dict.
            options: `operation_id` as for `context`, and those of `handle_message`.

        Raises:
            InputError: This is not a `tool_use` block with an id and a name.
            TypeError: There is no such option.

        Example:
            result = guard.handle(reply.content[-1], scope="chat-82")
        """
        return drive(self._handle(tool_use, self._origin_for(options, _CallOptions)))

    async def ahandle(self, tool_use: object, **options: Unpack[_CallOptions]) -> Block:
        """`handle` for async code, with the same `tool_use`, `options` and errors.

        Example:
            result = await guard.ahandle(reply.content[-1], scope="chat-82")
        """
        return await adrive(self._handle(tool_use, self._origin_for(options, _CallOptions)))

    def handle_message(self, message: object, **options: Unpack[_ReplyOptions]) -> list[Block]:
        """The `tool_result` blocks for all of a reply's tool calls, in order; none when it has none.

        Call it for every reply, since it also records what server tools did. Calls in a reply that was cut off are not
        run.

        Args:
            message: The SDK's message, or the same as a dict.
            options: The keywords below.
            scope, principal, tenant: As for `context`.
            request_id: The API's id for the request, which a streamed reply does not carry.
            client, request: The client and the parameters that it was called with, for a policy that requires a
                release.

        Raises:
            TypeError: There is no such option.

        Example:
            results = guard.handle_message(reply, scope="chat-82")
        """
        return [drive(call) for call in drive(self._calls_of(message, options))]

    async def ahandle_message(self, message: object, **options: Unpack[_ReplyOptions]) -> list[Block]:
        """`handle_message` for async code, with the same `message`, `options` and errors.

        The calls run side by side, and each gets its own outcome.

        Example:
            results = await guard.ahandle_message(reply, scope="chat-82")
        """
        return list(await asyncio.gather(*map(adrive, await adrive(self._calls_of(message, options)))))

    def tool_runner(
        self,
        client: Any,
        *,
        scope: str | None = None,
        principal: str | None = None,
        tenant: str | None = None,
        **params: Any,
    ) -> GuardedRunner:
        """The Anthropic SDK's tool runner over this guard's tools.

        Args:
            client: An Anthropic client, sync or async.
            scope, principal, tenant: As for `context`.
            params: The runner's own, such as `model`, `max_tokens` and `messages`.

        Example:
            guard.tool_runner(client, scope="chat-82", **params).until_done()
        """
        from tallystick.integrations.messages.tool_runner import GuardedRunner

        origin = self._origin(scope=scope, principal=principal, tenant=tenant)
        note_request(origin, params)
        origin.endpoint = str(client.base_url)
        return GuardedRunner(client, origin, params, self.tool_definitions(), self._observe, self._handle)

    def agent_options(
        self,
        options: ClaudeAgentOptions | None = None,
        *,
        scope: str | None = None,
        principal: str | None = None,
        tenant: str | None = None,
        defer: bool = True,
    ) -> ClaudeAgentOptions:
        """A copy of the Agent SDK's options in which every tool call passes the guard.

        Args:
            options: Your `ClaudeAgentOptions`. Their hooks and `can_use_tool` are kept.
            scope, principal, tenant: As for `context`. The scope is by default the session's id.
            defer: A call that needs approval ends the run as deferred; resume it with options made here. With False,
                the model is told to wait instead.

        Example:
            from claude_agent_sdk import ClaudeAgentOptions

            options = guard.agent_options(ClaudeAgentOptions(allowed_tools=["Bash"]), principal="build-bot")
        """
        from tallystick.integrations.agent_sdk import guarded

        origin = self._origin(scope=scope, principal=principal, tenant=tenant)
        if origin.scope == default_scope(origin.principal):
            origin.scope = ""
        for name, value in _agent_in(options).items():
            setattr(origin, name, value)
        return guarded(self.registry, origin, options, defer=defer)

    def agent_context(self, options: ClaudeAgentOptions) -> AbstractContextManager[None]:
        """Says which agent makes the calls inside a `with` block, for a policy that requires a release.

        Put it around an Agent SDK client whose in-process tools call the guard.

        Args:
            options: That client's `ClaudeAgentOptions`.

        Example:
            with guard.agent_context(client.options):
                await client.connect()
        """
        from tallystick.integrations.agent_sdk import permissions_of

        return using(_agent_in(options) | named(model=options.model) | {"host_rules": permissions_of(options)})

    async def rewind(self, client: Any, user_message_id: str, *, scope: str) -> Aftermath:
        """The Agent SDK's `rewind_files`, with each file read back. It returns an `Aftermath` of what remains.

        Args:
            client: The session's `ClaudeSDKClient`.
            user_message_id: The message to which the files go back.
            scope: The session's scope, which is by default its id.

        Raises:
            NotPermitted: It would overwrite a change by a person or a command. Nothing is rewound.
            InputError: The scope has no action.

        Example:
            remains = await guard.rewind(client, "the message's uuid", scope="the session's id")
        """
        from tallystick.integrations.claude_code.rewind import rewind

        return await rewind(self.registry, client, user_message_id, self.selected(None, scope))

    def _declare_file_tools(self) -> None:
        """So that this process can read back and undo any Claude Code session's edits."""
        store = store_of(self.registry)
        for name in files.PATHS:
            if name not in self.registry.tools.offered():
                self.registry.declare(tools.hosted_tool(self.registry.policy().project.config, "", name, store=store))

    def _reconcile(self) -> Flow[Reconciliation]:
        self._declare_file_tools()
        return super()._reconcile()

    def _resolve(self, action_id: str, by: str | None, *, applied: bool, note: str, override: bool) -> Flow[Action]:
        self._declare_file_tools()
        return super()._resolve(action_id, by, applied=applied, note=note, override=override)

    def _undo(self, action_id: str | None, scope: str | None, override: Override | None) -> Flow[UndoReport]:
        registry, records = self.registry, self.selected(action_id, scope)
        self._declare_file_tools()
        yield from note_restored(registry, records)
        report = yield from undo_all(registry, records, self._origin(), override)
        if any(each.hosted for each in records):
            report.session = aftermath(registry, records)
        return report

    def _origin_for(self, options: _ReplyOptions, kind: Any) -> Origin:
        for name in options.keys() - kind.__optional_keys__:  # A misspelled `tenant` must not pass for none.
            raise TypeError(f"There is no option {name!r}. {suggest(name, sorted(kind.__optional_keys__))}")
        origin = self._origin(**{name: value for name, value in options.items() if name not in _ABOUT_THE_REPLY})
        if client := options.get("client"):
            origin.endpoint = str(client.base_url)
        if (request := options.get("request")) is not None:
            note_request(origin, request)
        origin.request_id = options.get("request_id")
        return origin

    def _calls_of(self, message: object, options: _ReplyOptions) -> Flow[list[Flow[Block]]]:
        """Notes what the reply's server tools did, and returns a flow for each of its own calls."""
        origin = self._origin_for(options, _ReplyOptions)
        origin.request_id = origin.request_id or request_id_of(message)
        origin.model = origin.model or field(message, "model")
        yield from self._observe(message, origin)
        return [self._handle(block, origin, why_cut_off(message)) for block in calls_in(message)]

    def _handle(self, tool_use: object, origin: Origin, refusal: str | None = None) -> Flow[Block]:
        call_id, name = field(tool_use, "id"), field(tool_use, "name")
        is_call = field(tool_use, "type") in (None, "tool_use")
        if not (is_call and call_id and isinstance(call_id, str) and isinstance(name, str)):
            raise InputError(
                "This is not a tool_use block with an id and a name. Pass whole replies to handle_message."
            )
        yield from self._tell_trial(tool_use)
        origin = copy.copy(origin)
        origin.delivery, origin.surface = call_id, SURFACE
        result: Block = {"type": "tool_result", "tool_use_id": call_id}
        if toolset := field(tool_use, "toolset_name"):
            result["toolset_name"] = toolset
            refusal = f"This {name} belongs to the toolset {toolset}, which the guard does not run."
        try:
            if refusal:
                raise InputError(refusal)
            tool = self._tool(name)
            given = own_input(tool.signature.schema, field(tool_use, "input"))
            outcome = yield from self._call(tool, {} if given is None else given, origin)
        except GuardError as error:
            problem = str(error)
        except Exception as error:  # noqa: BLE001 - a read's or a repeatable tool's own exception
            if isinstance(error, TallystickError) and not origin.has_started:
                problem = f"{error} Nothing ran."
            else:
                sensitive = sensitive_paths(tool, self.registry.policy())
                said = type(error).__name__ if sensitive else described(error, given)
                problem = f"{name} failed: {said}"
        else:
            return result | {"content": result_content(outcome)}
        return result | {"content": problem, "is_error": True}

    def _observe(self, message: object, origin: Origin) -> Flow[None]:
        """Server tools and the MCP connector ran at Anthropic, beyond the guard's reach. They can only be noted."""
        vault = self.registry.vault
        content = list(field(message, "content") or ())
        blocks = [each for each in content if str(field(each, "type")).endswith(("_tool_use", "_tool_result"))]

        def note(txn: ActionTransaction) -> None:
            for block in blocks:
                kind = field(block, "type")
                about = {key: field(block, key) for key in ("type", "name", "server_name")}
                about |= {"tool_use_id": field(block, "id") or field(block, "tool_use_id")}
                about |= {"request_id": origin.request_id}
                about |= {"principal": origin.principal, "tenant": origin.tenant, "scope": origin.scope}
                facts = {key: value for key, value in about.items() if value is not None} | {"guarded": False}
                outside = kind.endswith("_result") and kind not in _FROM_THE_REQUEST
                states = {taint_key(vault, origin): "observed"} if outside else None
                txn.raw.append("observed", "observed", facts, payload=vault.trace(storable(block)), states=states)

        if blocks:
            yield self.registry.commit(note)
        calls = [block for block in content if field(block, "type") == "tool_use"]
        if calls and (trial := self.registry.sandbox):
            # The function that is tested returns only its last words.
            texts = (str(field(block, "text")) for block in content if field(block, "type") == "text")
            yield from trial.note_words("assistant", "".join(texts))
        for block in calls:  # The SDK's runner answers an unknown tool without `_handle`.
            yield from self._tell_trial(block)

    def _tell_trial(self, tool_use: object) -> Flow[None]:
        if trial := self.registry.sandbox:
            yield from trial.note_call(field(tool_use, "id"), field(tool_use, "name"), field(tool_use, "input"))
