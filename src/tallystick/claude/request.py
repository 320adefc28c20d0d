"""A model candidate's settings as Messages API parameters."""

from __future__ import annotations

from typing import Any

from tallystick.claude.message import Message
from tallystick.documents.settings import Place
from tallystick.errors import suggest
from tallystick.evals.prompts import Prompt
from tallystick.evals.suite import Candidate
from tallystick.evals.templates import Templates

DEFAULT_MAX_TOKENS = 16_000  # Thinking counts against it, and current models always think.

_THINKING_TYPES = ("adaptive", "disabled", "between_tools")
_CACHE = {"type": "ephemeral"}


def shared_params(candidate: Candidate, templates: Templates, place: Place) -> dict[str, Any]:
    """The parameters that every case's request has."""
    if not (candidate.model or "").strip():
        raise place["model"].error("the model's name is blank. Give one, such as claude-sonnet-5-6.")
    output_config: dict[str, Any] = {"effort": candidate.effort} if candidate.effort else {}
    if candidate.output_schema is not None:
        output_config["format"] = {"type": "json_schema", "schema": templates.document(candidate.output_schema)}
    thinking, tool_choice, tools = candidate.thinking, candidate.tool_choice, templates.document(candidate.tools)
    if isinstance(thinking, str):
        if thinking not in _THINKING_TYPES:
            raise place["thinking"].error(
                f"{thinking!r} is not a kind of thinking. {suggest(thinking, _THINKING_TYPES)}"
            )
        thinking = {"type": thinking}
    if isinstance(tool_choice, str):
        named = tool_choice not in ("auto", "any", "none")
        tool_choice = {"type": "tool", "name": tool_choice} if named else {"type": tool_choice}
    if tools is not None and not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        raise place["tools"].error("expected a list of tool definitions, each with a name and an input_schema.")
    params = {
        "model": str(candidate.model).strip(),
        "max_tokens": candidate.max_tokens or DEFAULT_MAX_TOKENS,
        "output_config": output_config or None,
        "thinking": thinking,
        "tools": tools,
        "tool_choice": tool_choice,
        "stop_sequences": candidate.stop_sequences,
        "temperature": candidate.temperature,
        "top_p": candidate.top_p,
        "top_k": candidate.top_k,
    }
    params = {key: value for key, value in params.items() if value is not None}
    for key in (candidate.extra_body or {}).keys() & {*params, "messages", "system", "stream"}:
        raise place["extra_body"][key].error("the candidate sets this itself. Remove it here.")
    return params | (candidate.extra_body or {})


def case_params(shared: dict[str, Any], prompt: Prompt, *, cache: bool) -> dict[str, Any]:
    """`cache` marks the end of what cases have in common: the system text, or with none, the tools or the request."""
    params = {**shared, "messages": prompt.messages()}
    if prompt.system:
        params["system"] = (
            [{"type": "text", "text": prompt.system, "cache_control": _CACHE}] if cache else prompt.system
        )
    elif cache and (tools := shared.get("tools")):
        params["tools"] = [*tools[:-1], {"cache_control": _CACHE, **tools[-1]}]
    elif cache:
        params["cache_control"] = _CACHE
    return params


def continued(params: dict[str, Any], parts: list[Message]) -> dict[str, Any]:
    """The request that goes on with a paused turn. A server tool's work can only go on in its own container."""
    going_on = params | {"messages": params["messages"] + [{"role": "assistant", "content": p.content} for p in parts]}
    if used := [part.container.id for part in parts if part.container]:
        given = params.get("container")
        going_on["container"] = given | {"id": used[-1]} if isinstance(given, dict) else used[-1]
    return going_on
