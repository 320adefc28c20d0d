"""A model candidate's settings as Chat Completions parameters. A setting with no counterpart is refused."""

from __future__ import annotations

from typing import Any

from tallystick.documents.settings import Place
from tallystick.evals.candidates.definitions import ModelCandidate
from tallystick.evals.suite.templates import Templates

Json = dict[str, Any]

LIMIT_NAMES = ("max_tokens", "max_completion_tokens")

_ONLY_FOR_CLAUDE = {
    "thinking": "Remove it, and set `effort`.",
    "cache": "Remove it: these servers cache by themselves.",
    "betas": "Remove it.",
    "region": "Remove it, and set `base_url`.",
    "project": "Remove it, and set OPENAI_PROJECT_ID.",
    "workspace": "Remove it.",
}
_TOOL_MODES = {"auto": "auto", "any": "required", "none": "none"}
# Of these, `n` and `functions` would bring replies or calls that no check is shown.
_NOT_EXTRA = {"messages", "stream", "n", "functions"}


def shared_params(candidate: ModelCandidate, templates: Templates, place: Place, limit: Json) -> Json:
    """The parameters that every case's request has. `limit` is that on the reply's length, under the server's name."""
    if not candidate.model.strip():
        raise place["model"].error("the model's name is blank. Give the one that the server knows it by.")
    for key, fix in _ONLY_FOR_CLAUDE.items():
        if getattr(candidate, key):
            raise place[key].error(f"the provider openai takes no `{key}`. {fix}")
    params = {
        "model": candidate.model.strip(),
        **limit,
        "reasoning_effort": candidate.effort,
        "tools": _tools(templates.document(candidate.tools), place["tools"]),
        **_tool_choice(candidate.tool_choice, place["tool_choice"]),
        "response_format": _response_format(templates.document(candidate.output_schema)),
        "stop": candidate.stop_sequences,
        "temperature": candidate.temperature,
        "top_p": candidate.top_p,
        "top_k": candidate.top_k,
    }
    params = {key: value for key, value in params.items() if value is not None}
    extra = candidate.extra_body or {}
    for key in extra.keys() & {*params, *_NOT_EXTRA}:
        raise place["extra_body"][key].error("the candidate sets this itself. Remove it here.")
    for key in extra.keys() & LIMIT_NAMES:
        if type(extra[key]) is not int or extra[key] < 1:
            raise place["extra_body"][key].error("expected a number of tokens, such as 1000.")
    return params | extra


def _tools(tools: Any, place: Place) -> list[Json] | None:
    if not tools:
        return None
    if not isinstance(tools, list) or not all(map(_is_function, tools)):
        raise place.error(
            "expected a list of tools, each with a name and an input_schema, as for Claude. "
            "Tools that Anthropic defines or runs cannot be offered to this provider."
        )
    listed = []
    for tool in tools:
        function = {key: tool[key] for key in ("name", "description", "strict") if key in tool}
        listed.append({"type": "function", "function": function | {"parameters": tool["input_schema"]}})
    return listed


def _is_function(tool: Any) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("name"), str) and isinstance(tool.get("input_schema"), dict)


def _tool_choice(choice: str | Json | None, place: Place) -> Json:
    if choice is None:
        return {}
    if isinstance(choice, str):
        choice = {"type": choice} if choice in _TOOL_MODES else {"type": "tool", "name": choice}
    params: Json = {}
    match choice:
        case {"type": "tool", "name": str(name)}:
            params["tool_choice"] = {"type": "function", "function": {"name": name}}
        case {"type": str(mode)} if mode in _TOOL_MODES:
            params["tool_choice"] = _TOOL_MODES[mode]
        case _:
            raise place.error("expected auto, any, none or a tool's name.")
    if choice.get("disable_parallel_tool_use"):
        params["parallel_tool_calls"] = False
    return params


def _response_format(schema: Json | None) -> Json | None:
    if schema is None:
        return None
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema, "strict": _is_closed(schema)}}


def _is_closed(part: Any) -> bool:
    """OpenAI enforces a schema only if each object requires all its properties and allows no more, and else refuses."""
    if isinstance(part, list):
        return all(map(_is_closed, part))
    if not isinstance(part, dict):
        return True
    if part.get("type") == "object":
        is_all_required = all(name in part.get("required", ()) for name in part.get("properties", ()))
        if part.get("additionalProperties") is not False or not is_all_required:
            return False
    return all(map(_is_closed, part.values()))
