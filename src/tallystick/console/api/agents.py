"""The three ways in which an agent's token proposes: a call of the server's tools, a hook event, and MCP.

The token names the principal and the tenant. Nothing in a request can.
"""

from __future__ import annotations

import re
from functools import partial
from typing import Annotated, Any

import msgspec
from starlette.responses import Response

from tallystick.console import log
from tallystick.console.auth.users import AGENTS
from tallystick.console.refusal import Refusal
from tallystick.console.routing import Reply, Route, Visit, json_reply
from tallystick.errors import TallystickError, suggest
from tallystick.guard.actions.confirmations import PromptAnswer
from tallystick.guard.actions.lifecycle import State
from tallystick.guard.actions.redactor import storable
from tallystick.guard.context import agent_named, using
from tallystick.guard.errors import GuardError
from tallystick.guard.execution.call import Origin
from tallystick.guard.execution.execution import call_flow
from tallystick.guard.steps import adrive
from tallystick.integrations.claude_code import events
from tallystick.integrations.claude_code.forwarding import CHECKED, MARK, UNCHECKED
from tallystick.integrations.claude_code.remote import RemoteAgent
from tallystick.proxy.protocol import authorization
from tallystick.proxy.transports import issuer
from tallystick.proxy.transports.asgi import HttpRequest, Receive, Scope, Send

Name = Annotated[str, msgspec.Meta(pattern=r"\S", max_length=500)]


_ABSOLUTE = r"(/|[A-Za-z]:/)[^\0${}]*"
"""On the agent's machine, with forward slashes."""


class Offer(msgspec.Struct):
    """A tool, as the Messages API takes it."""

    name: str
    description: str
    input_schema: dict[str, Any]


class Proposal(msgspec.Struct, forbid_unknown_fields=True):
    """`model`, `system`, `effort` and `endpoint` say what the agent is, for a policy that requires a release."""

    tool: str
    args: dict[str, Any] = {}
    scope: Name | None = None
    operation_id: Name | None = None
    tool_use_id: Name | None = None
    model: Name | None = None
    system: str | None = None
    effort: Name | None = None
    endpoint: Name | None = None


class CallOutcome(msgspec.Struct):
    """`outcome` is "result", or else the code of the guard's refusal, which `message` explains to a model."""

    outcome: str
    action: str
    state: State
    result: Any = None
    replayed: bool = False
    message: str | None = None


def list_tools(visit: Visit) -> Response:
    """The tools of the guard that `app:` names."""
    return json_reply([Offer(name, tool.description, tool.signature.schema) for name, tool in visit.site.tools.items()])


async def propose_call(visit: Visit) -> Response:
    """Runs one of the server's tools under the guard. Once a waiting call is approved, the same call runs it."""
    given, tools = visit.json(Proposal), visit.site.tools
    if given.tool not in tools:
        raise Refusal(404, "There is no such tool. {hint}", hint=suggest(given.tool, tools))
    origin = _origin(visit, given.scope or f"{visit.user.principal}/api")
    origin.operation_id, origin.delivery = given.operation_id, given.tool_use_id
    agent = agent_named(given.model, given.system, given.effort, given.endpoint)
    origin = msgspec.structs.replace(origin, **agent)
    visit.require_policy()
    try:
        # Any guarded tool that this one calls must see the same agent.
        with using(agent):
            done = await adrive(call_flow(visit.registry, tools[given.tool], given.args, origin))
    except GuardError as error:
        return json_reply(CallOutcome(error.code, error.action.id, error.action.state, message=str(error)))
    except TallystickError:
        raise
    except Exception as error:  # noqa: BLE001 - a read or a repeatable tool, whose own exception comes back
        log.error("The tool %s raised %s", given.tool, type(error).__name__)
        raise Refusal(502, "The tool failed ({kind}). It is safe to call again.", kind=type(error).__name__) from None
    return json_reply(CallOutcome("result", done.action.id, done.action.state, storable(done.result), done.replayed))


def answer_hook(visit: Visit) -> Response:
    """Answers a Claude Code hook event. Before a call, any failure is a denial with status 200, which blocks."""
    name = events.BEFORE
    may_block = True
    mark = CHECKED
    try:
        event = events.known_event(visit.body)
        name = event.hook_event_name
        may_block = event.may_block
        answer = visit.site.hooks.answer(event, _caller(visit))
    except Exception as error:
        if not may_block:
            raise
        log.error("A hook event could not be checked: %r", error)
        why = error.message if isinstance(error, Refusal) else "The server's log says why."
        answer, mark = events.deny(name, f"This call could not be checked, so it was denied. {why}"), UNCHECKED
    response = json_reply(answer)
    response.headers[MARK] = mark
    return response


def reach_server(visit: Visit) -> Reply:
    if (proxy := visit.site.proxies.by_name.get(visit.params["server"])) is None:
        raise Refusal(404, "There is no such MCP server. Write it under `servers`, and start the server again.")
    return proxy


def describe_server(visit: Visit) -> Reply:
    """Anyone may ask, so it answers alike for a name that no server has."""
    return json_reply(authorization.resource_metadata(visit.site.url, f"/mcp/{visit.params['server']}"))


def reach_issuer(visit: Visit) -> Reply:
    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        await issuer.answer(HttpRequest(scope, receive, send), visit.site.url, visit.site.proxies.holder_of)

    return answer


def _origin(visit: Visit, scope: str) -> Origin:
    return Origin(principal=visit.user.principal, tenant=visit.user.tenant, scope=scope, authenticated=True)


def _caller(visit: Visit) -> RemoteAgent:
    project, home = (visit.query.get(name, "") for name in ("project", "home"))
    settings = visit.query.get("settings")
    worktrees = tuple(filter(None, visit.query.get("worktrees", "").split("\n")))
    if not all(re.fullmatch(_ABSOLUTE, each) for each in (project, home, settings or "/", *worktrees)):
        raise Refusal(400, "The address needs ?project= and &home=, the agent's two folders as absolute paths.")
    proxied = visit.query.get("proxied")
    hosted = proxied if proxied in visit.site.proxies.by_name else None
    refused = tuple(filter(None, visit.query.get("refused", "").split(",")))
    has_transcript = "transcript" in visit.query
    origin = _origin(visit, "")
    try:
        answers = msgspec.json.decode(visit.query.get("answers", "{}"), type=dict[str, PromptAnswer])
    except msgspec.DecodeError as error:
        raise Refusal(400, f"?answers= must give an answer for each call's id, as JSON: {error}.") from None
    return RemoteAgent(
        visit.user.name, origin, project, home, hosted, has_transcript, refused, settings, worktrees, answers
    )


_route = partial(Route, roles=AGENTS, by_tenant=True, kind="api")
_HOOK_QUERIES = {
    "project": "The project's folder on the agent's machine",
    "home": "The home folder there",
    "worktrees": "The project's folder in each other git worktree there, one on each line",
    "proxied": "The MCP server here to which the call is going, if any",
    "transcript": "Given, the answer may list `unreported` calls. Look them up, and send the event again with refused",
    "refused": "The ids, joined by commas, of the calls that Claude Code did not start",
    "answers": "As JSON, how Claude Code's prompt was answered for each of those calls' ids",
}
OAUTH_ROUTES = [
    Route("GET", authorization.METADATA_PATH + "/mcp/{server}", describe_server, None, kind="api"),
    *(Route(method, path, reach_issuer, None, kind="stream") for method, path in issuer.ENDPOINTS),
]
ROUTES = [
    _route("GET", "/api/tools", list_tools, gives=list[Offer]),
    _route("POST", "/api/calls", propose_call, takes=Proposal, gives=CallOutcome),
    _route("POST", "/api/hook", answer_hook, takes=events.HookEvent, gives=dict[str, Any], queries=_HOOK_QUERIES),
    _route("POST", "/mcp/{server}", reach_server, kind="stream"),
    _route("GET", "/mcp/{server}", reach_server, kind="stream"),
    _route("DELETE", "/mcp/{server}", reach_server, kind="stream"),
]
