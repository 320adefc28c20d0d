"""What each adapter adds to a guarded call: the framework with the guard, less the framework alone and the guard alone.

The three are timed in turn, call by call, in CPU time, so that a busy machine slows them alike.
"""

import argparse
import asyncio
import inspect
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import claude_agent_sdk
from fastmcp import FastMCP
from langchain_core.tools import tool
from mcp.types import CallToolRequestParams
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models.test import TestModel
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RunUsage

from tallystick import Guard
from tallystick.integrations import fastmcp, in_process, langchain, pydantic_ai

OPTIONS = {"refund": {"key": "ticket"}}
tickets = (f"T{number}" for number in itertools.count())


def plain(ticket: str, cents: int) -> int:
    """Refund a ticket."""
    return cents


async def refund(ticket: str, cents: int) -> int:
    """Refund a ticket."""
    return cents


def in_langchain(guard):
    own = tool("refund")(plain)
    used = langchain.guard_tools(guard, [own], OPTIONS)[0] if guard else own
    config = {"configurable": {"thread_id": "chat"}}
    return lambda args: used.invoke({"type": "tool_call", "name": "refund", "id": args["ticket"], "args": args}, config)


def in_pydantic_ai(guard):
    """Around the capability's hook. A whole run takes far longer, and its noise would hide the difference."""
    if not guard:
        return lambda args: refund(**args)
    capability = pydantic_ai.guard_tools(guard, OPTIONS)
    capability.declare(Agent(TestModel(), tools=[refund]))
    ctx = RunContext(deps=None, model=TestModel(), usage=RunUsage(), conversation_id="chat")
    definition = ToolDefinition(name="refund")
    return lambda args: capability.wrap_tool_execute(
        ctx,
        call=ToolCallPart("refund", args, args["ticket"]),
        tool_def=definition,
        args=args,
        handler=lambda given: refund(**given),
    )


def in_fastmcp(guard):
    server = FastMCP("shop", tools=[refund])
    if guard:
        fastmcp.guard_server(guard, server, OPTIONS)
    return lambda args: server.call_tool("refund", args)


def in_agent_sdk(guard):
    @claude_agent_sdk.tool("refund", "Refund a ticket.", {"ticket": str, "cents": int})
    async def handler(args):
        return {"content": [{"type": "text", "text": str(args["cents"])}]}

    if guard:
        config = in_process.guarded_server(guard, "shop", [handler], OPTIONS)
    else:
        config = claude_agent_sdk.create_sdk_mcp_server("shop", tools=[handler])
    call = config["instance"].get_request_handler("tools/call").handler
    return lambda args: call(None, CallToolRequestParams(name="refund", arguments=args))


async def measure(application, guard, calls):
    """Median milliseconds for the framework alone, the guard alone, and the two together."""
    is_sync = application is in_langchain
    guard.tool(plain if is_sync else refund, name="direct", key="ticket")
    call = guard.call if is_sync else guard.acall
    ways = [application(None), lambda args: call("direct", args, call_id=args["ticket"]), application(guard)]
    times = [[], [], []]
    for _ in range(calls):
        for way, taken in zip(ways, times, strict=True):
            began = time.process_time()
            result = way({"ticket": next(tickets), "cents": 5})
            if inspect.isawaitable(result):
                await result
            taken.append((time.process_time() - began) * 1000)
    assert len(guard.actions(tool="refund", state="EXECUTED")) == calls
    return [statistics.median(each) for each in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=500)
    calls = parser.parse_args().calls
    print(f"{'CPU ms':14}{'framework':>10}{'guard':>10}{'together':>10}{'added':>10}")
    for application in (in_langchain, in_pydantic_ai, in_fastmcp, in_agent_sdk):
        with tempfile.TemporaryDirectory() as folder:
            settings = Path(folder, "tallystick.yaml")
            settings.write_text('policy: [{tool: "*", then: allow}]')
            with Guard(settings) as guard:
                framework, direct, together = asyncio.run(measure(application, guard, calls))
        figures = (framework, direct, together, together - framework - direct)
        print(f"{application.__name__.removeprefix('in_'):14}" + "".join(f"{each:10.2f}" for each in figures))


if __name__ == "__main__":
    main()
