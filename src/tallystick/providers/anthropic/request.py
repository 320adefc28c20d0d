"""A model candidate's settings as Messages API parameters."""

from __future__ import annotations

from typing import Any

from tallystick.documents.settings import Place
from tallystick.errors import suggest
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.suite.templates import Templates
from tallystick.providers.anthropic import compatibility, tool_schemas
from tallystick.providers.anthropic.message import ApiMessage

DEFAULT_MAX_TOKENS = 16_000  # Thinking counts against it, and current models always think.

_THINKING_TYPES = ("adaptive", "disabled", "between_tools")
_CACHE = {"type": "ephemeral"}


def shared_params(candidate: ModelCandidate, templates: Templates, place: Place) -> dict[str, Any]:
    """The parameters that every case's request has."""
    if not candidate.model.strip():
        raise place["model"].error("the model's name is blank. Give one, such as claude-sonnet-5-6.")
    output_config: dict[str, Any] = {"effort": candidate.effort} if candidate.effort else {}
    if candidate.output_schema is not None:
        output_config["format"] = {"type": "json_schema", "schema": templates.document(candidate.output_schema)}
    thinking = candidate.thinking
    tool_choice = candidate.tool_choice
    tools = templates.document(candidate.tools)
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
    for tool in tools or ():
        if isinstance(schema := tool.get("input_schema"), dict) and (part := tool_schemas.rejected_part(schema)):
            raise place["tools"].error(f"the API rejects the tool {tool.get('name')}, whose schema has {part}.")
    params = {
        "model": candidate.model.strip(),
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
    if candidate.provider == "bedrock" and compatibility.needs_old_bedrock_version(str(params["model"])):
        params["anthropic_version"] = compatibility.OLD_BEDROCK_VERSION
    return params | (candidate.extra_body or {})


def acts_at_the_api(params: dict[str, Any]) -> bool:
    """Whether the API may run tools of its own, or hand the request to another model."""
    has_own_tools = any(tool.get("type", "custom") != "custom" for tool in params.get("tools", ()))
    return has_own_tools or "mcp_servers" in params or "fallbacks" in params


def unbounded(params: dict[str, Any]) -> str | None:
    """What makes it impossible to know the most that a call can cost."""
    if params.get("mcp_servers") or any("input_schema" not in tool for tool in params.get("tools", ())):
        return "it has tools that Anthropic defines or runs"
    return next((f"it sets `{key}`" for key in ("speed", "fallbacks", "context_management") if key in params), None)


def offered_tools(params: dict[str, Any]) -> dict[str, list[str] | None] | None:
    """Each tool's arguments by its name, where they are declared. None where the API may add tools of its own."""
    tools = params.get("tools", ())
    if "mcp_servers" in params or any("name" not in tool or "code_execution" in tool["name"] for tool in tools):
        return None
    return {tool["name"]: list(tool_schemas.properties_of(tool.get("input_schema") or {})) or None for tool in tools}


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


def continued(params: dict[str, Any], parts: list[ApiMessage]) -> dict[str, Any]:
    """The request that goes on with a paused turn. A server tool's work can only go on in its own container."""
    going_on = params | {"messages": params["messages"] + [{"role": "assistant", "content": p.content} for p in parts]}
    if used := [part.container.id for part in parts if part.container]:
        given = params.get("container")
        going_on["container"] = given | {"id": used[-1]} if isinstance(given, dict) else used[-1]
    return going_on
