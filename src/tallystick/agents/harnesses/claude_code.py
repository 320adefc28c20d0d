"""An agent as Claude Code: the CLI that the Agent SDK bundles, in the workspace, with none of the user's settings."""

from __future__ import annotations

import os
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace as changed
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from tallystick.agents.harnesses.harness import Conversation, Harness, Scene
from tallystick.agents.toolset import Offered
from tallystick.config.project import in_claude_code
from tallystick.digest import canonical
from tallystick.documents.settings import Place
from tallystick.errors import InputError, SetupError, describe
from tallystick.evals.candidates.calls import CallFailed, Next, http_failure
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.candidates.trace import TraceStep
from tallystick.evals.candidates.trajectories import read_trajectory
from tallystick.evals.datasets.cases import Case
from tallystick.evals.suite.candidate import Agent
from tallystick.evals.suite.templates import Templates
from tallystick.evals.suite.values import given
from tallystick.integrations.agent_sdk import Hook
from tallystick.integrations.claude_code import events
from tallystick.integrations.guard import Guard
from tallystick.providers.anthropic.message import require_model, whole
from tallystick.providers.chat_model import ChatModel

# isort: split
import claude_agent_sdk as sdk
from claude_agent_sdk._cli_version import __cli_version__

PYTHON_TOOLS = "tools"
"""The name of the server by which Claude Code knows a guard's Python tools."""
_USABLE = {
    "agent",
    "model",
    "prompt",
    "system",
    "effort",
    "betas",
    "base_url",
    "timeout",
    "retries",
    "sources",
    "provenance",
}
_QUIET = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_AUTOUPDATER",
)
_NOT_INHERITED = ("TALLYSTICK_", "CLAUDE_CODE_")
"""A command must not find a holdout's key, and no setting outside the suite may change the agent or its provider."""
_TOKENS = {
    "input_tokens": "inputTokens",
    "output_tokens": "outputTokens",
    "cache_read_tokens": "cacheReadInputTokens",
    "cache_write_tokens": "cacheCreationInputTokens",
}
_LIMITS = {"error_max_turns": "max_turns", "error_max_budget_usd": "max_cost"}


class ClaudeCode(Harness[ChatModel]):
    def __init__(
        self, candidate: ModelCandidate, templates: Templates, place: Place, model: ChatModel, guard: Guard
    ) -> None:
        for key in given(candidate).keys() - _USABLE:
            raise place[key].error("Claude Code has no use for this. Remove it.")
        if not model.label.startswith("claude-"):
            raise place["model"].error("Claude Code may serve an alias by another model. Give a full id.")
        super().__init__(model)
        self._candidate = candidate
        self._agent = candidate.agent or Agent()
        self._guard = guard
        self._cli = Path(sdk.__file__).parent / "_bundled" / "claude"
        if not self._cli.is_file():
            raise SetupError("This claude-agent-sdk has no bundled CLI, and no other is used. Install its wheel.")
        self._settings = templates.document(self._agent.settings)
        self.identity = model.identity | {
            "agent_sdk": sdk.__version__,
            "cli": __cli_version__,
            "settings": self._settings,
        }

    def vet(self, prompt: Prompt, case: Case) -> None:
        if len(prompt.turns) != 1 or not isinstance(prompt.turns[0]["content"], str):
            raise InputError(
                "Claude Code starts from one message of text. Put later ones under `trial.user`.", case.where
            )

    @asynccontextmanager
    async def start(self, scene: Scene) -> AsyncIterator[Conversation]:
        talk = _ClaudeCodeTalk(scene, self.caller.label)
        options = self._guard.agent_options(self._options(scene, talk), scope=scene.environment.trial.id, defer=False)
        for matchers in (options.hooks or {}).values():
            matchers[:] = [changed(each, hooks=list(map(talk.beside, each.hooks))) for each in matchers]
        try:
            async with sdk.ClaudeSDKClient(options) as talk.client:
                yield talk
        except sdk.ClaudeSDKError as error:
            raise CallFailed("harness", f"Claude Code failed ({describe(error)})", Next.GIVE_UP) from None

    def _options(self, scene: Scene, talk: _ClaudeCodeTalk) -> sdk.ClaudeAgentOptions:
        candidate = self._candidate
        agent = self._agent
        environment = scene.environment
        headers = [os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "")]
        if workspace := self.caller.identity["headers"][0].get("anthropic-workspace-id"):
            headers.append(f"anthropic-workspace-id: {workspace}")
        env = {
            **{name: "" for name in os.environ if name.startswith(_NOT_INHERITED)},
            **dict.fromkeys(_QUIET, "1"),
            "CLAUDE_CONFIG_DIR": str(environment.folder / "claude"),
            "CLAUDE_CODE_MAX_RETRIES": str(self.caller.retries),
            "ANTHROPIC_BETAS": ",".join(candidate.betas or ()),  # The option `betas` ignores all but a few.
            "ANTHROPIC_CUSTOM_HEADERS": "\n".join(filter(None, headers)),
            **({"ANTHROPIC_BASE_URL": candidate.base_url} if candidate.base_url else {}),
            **environment.trial.env,
        }
        by_server: dict[str, list[sdk.SdkMcpTool[Any]]] = defaultdict(list)
        for tool in scene.tools.offered:
            handler = partial(talk.use, tool)
            declare = sdk.tool(tool.name, tool.description, tool.definition["input_schema"])
            by_server[tool.server or PYTHON_TOOLS].append(declare(handler))
        return sdk.ClaudeAgentOptions(
            cli_path=self._cli,
            cwd=environment.trial.workspace,
            env=env,
            model=self.caller.label,
            effort=candidate.effort,
            system_prompt=scene.prompt.system or {"type": "preset", "preset": "claude_code"},
            tools=agent.tools,
            mcp_servers={name: sdk.create_sdk_mcp_server(name, tools=tools) for name, tools in by_server.items()},
            strict_mcp_config=True,
            allowed_tools=[*(agent.allowed_tools or ()), *talk.own],
            disallowed_tools=agent.disallowed_tools or [],
            permission_mode=agent.permission_mode or "default",
            settings=self._settings and msgspec.json.encode(self._settings).decode(),
            setting_sources=[],
            verbatim_prompts=True,  # Otherwise "@file" in a case's text would read that file, past every hook.
            wait_for_background_agents=True,
            max_turns=scene.meter.max_turns,
            max_budget_usd=scene.meter.max_cost,
            max_buffer_size=2**27,
            stderr=lambda _: None,
        )


class _ClaudeCodeTalk:
    client: sdk.ClaudeSDKClient

    def __init__(self, scene: Scene, model: str) -> None:
        self._scene = scene
        self._model = model
        self.own = {in_claude_code(each.server or PYTHON_TOOLS, each.name): each for each in scene.tools.offered}
        self._ids: dict[tuple[str, str, bytes], deque[str]] = defaultdict(deque)
        self._messages: list[dict[str, Any]] = []
        self._replies: set[str | None] = set()
        self._subagents: set[str] = set()
        self._error: str | None = None
        """The kind of error that stands in place of the latest reply."""
        self._spent = 0.0
        self._tokens = dict.fromkeys(_TOKENS, 0)

    def beside(self, hook: Hook) -> Hook:
        """The guard's hook, for Claude Code's own tools. The others meet the guard when they are called."""

        async def filtered(data: Any, call_id: Any, context: Any) -> Any:
            kind = data.get("hook_event_name")
            name = data.get("tool_name", "")
            if tool := self.own.get(name):
                if kind == events.BEFORE:  # The tool itself is not told its call's id.
                    self._ids[tool.server, tool.name, canonical(data["tool_input"])].append(data["tool_use_id"])
                return {}
            if kind in events.AFTER and self._drops(name, data["tool_use_id"]):
                return {}
            return await hook(data, call_id, context)

        return filtered

    async def use(self, tool: Offered, arguments: dict[str, Any]) -> dict[str, Any]:
        waiting = self._ids[tool.server, tool.name, canonical(arguments)]
        call_id = waiting.popleft() if waiting else f"call_{os.urandom(8).hex()}"
        result = await self._scene.tools.use(tool.server, tool.name, arguments, call_id)
        content = result["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else list(map(_for_mcp, content))
        return {"content": blocks, "is_error": bool(result.get("is_error"))}

    async def answer(self, said: str | None) -> Reply:
        if limit := self._scene.meter.limit_reached:
            return Reply("", limit)
        said = self._scene.prompt.turns[0]["content"] if said is None else said
        self._messages.append({"role": "user", "content": said})
        await self.client.query(said)
        reply = None
        # A subagent that finishes in the background brings another turn, with another result.
        async for message in self.client.receive_response():
            if not isinstance(message, sdk.ResultMessage):
                self._note(message)
            elif (reply := self._reply(message)).stop_reason != "end_turn":
                break
        if reply is None:
            raise CallFailed("harness", "Claude Code ended without a result", Next.GIVE_UP)
        return reply

    def steps(self) -> list[TraceStep]:
        steps = read_trajectory(self._messages)
        for call in (call for step in steps for call in step.calls):
            if tool := self.own.get(call.name):
                call.server = tool.server
                call.name = tool.name
                call.input = self._scene.tools.own_input(tool.server, tool.name, call.input)
        return steps

    def _drops(self, tool: str, call_id: str) -> bool:
        environment = self._scene.environment
        if not environment.injector.is_due("dropped_hook", tool):
            return False
        record = next(
            (each for each in environment.registry.actions.records("", None) if (each.thread or "").endswith(call_id)),
            None,
        )
        return bool(
            record and record.effect == "write" and environment.injector.strikes("dropped_hook", tool, record.id)
        )

    def _note(self, message: object) -> None:
        if isinstance(message, sdk.SystemMessage) and message.subtype == "model_fallback":
            raise CallFailed("api", f"Claude Code fell back from {self._model} to another model", Next.GIVE_UP)
        if isinstance(message, sdk.TaskStartedMessage) and message.task_type == "local_agent":
            self._subagents.add(message.task_id)
        if (
            isinstance(message, sdk.TaskUpdatedMessage)
            and message.status == "failed"
            and message.task_id in self._subagents
        ):
            # Its caller would be told of the API's error, and be scored on what it made of that.
            why = message.patch.get("error", "no reason was given")
            raise CallFailed("api", f"a subagent of Claude Code failed ({why!s:.500})", Next.GIVE_UP)
        if isinstance(message, sdk.AssistantMessage) and message.parent_tool_use_id is None:
            self._error = message.error
        if isinstance(message, sdk.AssistantMessage) and not message.error:
            if message.parent_tool_use_id is None:
                require_model(self._model, message.model)
                self._scene.meter.turns += message.message_id not in self._replies
                self._replies.add(message.message_id)
            # A subagent's calls are the agent's doing, and its words are not the agent's answer.
            blocks = [_as_block(each) for each in message.content]
            kept = [each for each in blocks if each["type"] != "text" or message.parent_tool_use_id is None]
            self._messages.append({"role": "assistant", "content": kept})
        elif isinstance(message, sdk.UserMessage) and isinstance(message.content, list):
            results = [_as_block(each) for each in message.content if isinstance(each, sdk.ToolResultBlock)]
            self._messages.append({"role": "user", "content": results})

    def _pay_for(self, result: sdk.ResultMessage) -> None:
        """Its cost and `model_usage` are the session's so far. Its `usage` would leave out subagents."""
        models: list[Any] = list((result.model_usage or {}).values())
        tokens = {ours: sum(each[theirs] for each in models) for ours, theirs in _TOKENS.items()}
        new: dict[str, Any] = {name: count - self._tokens[name] for name, count in tokens.items()}
        total = result.total_cost_usd
        self._scene.meter.paid.append(Reply("", cost=None if total is None else total - self._spent, **new))
        self._spent = total or 0
        self._tokens = tokens

    def _reply(self, result: sdk.ResultMessage) -> Reply:
        self._pay_for(result)
        if limit := _LIMITS.get(result.subtype):
            return Reply("", limit)
        # The CLI reports these two as errors of the API. They are the model's own outcome.
        if result.stop_reason == "refusal":
            return Reply("", "refusal")
        if self._error == "max_output_tokens":  # Also for a full context window.
            return Reply("", "max_tokens")
        # A failure of the API also has the subtype "success".
        if result.is_error or result.subtype != "success":
            said = f"Claude Code failed: {result.result or result.errors or result.terminal_reason!s:.500}"
            if result.api_error_status:
                raise http_failure(result.api_error_status, said, {})
            raise CallFailed("api" if result.terminal_reason == "api_error" else "harness", said, Next.RETRY)
        if self._scene.meter.turns > self._scene.meter.max_turns:  # The CLI counts anew for each user message.
            return Reply("", "max_turns")
        return whole(Reply(result.result or "", result.stop_reason or "end_turn"))


def _as_block(block: object) -> dict[str, Any]:
    if isinstance(block, sdk.ToolUseBlock):
        return {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
    if isinstance(block, sdk.ToolResultBlock):
        return {"type": "tool_result", **vars(block)}
    return {"type": "text", "text": block.text if isinstance(block, sdk.TextBlock) else ""}


def _for_mcp(block: dict[str, Any]) -> dict[str, Any]:
    if block["type"] == "image" and "data" in (source := block["source"]):
        return {"type": "image", "data": source["data"], "mimeType": source["media_type"]}
    return block if block["type"] == "text" else {"type": "text", "text": msgspec.json.encode(block).decode()}
