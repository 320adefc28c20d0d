"""A server made with the real SDK, which speaks both generations. It has some of the conformance suite's fixtures."""

import asyncio
import json
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import Field


def build():
    server = MCPServer("fixtures", log_level="CRITICAL")

    @server.tool()
    def test_simple_text() -> str:
        """Gives text."""
        return "This is a simple text response for testing."

    @server.tool()
    def test_error_handling() -> str:
        """Fails."""
        raise ToolError("This tool intentionally returns an error for testing")

    @server.tool()
    async def test_tool_with_progress(ctx: Context) -> str:
        """Reports progress."""
        for done in (0, 50, 100):
            await ctx.report_progress(done, 100)
            await asyncio.sleep(0.02)
        return "Done"

    @server.tool()
    def route(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        """Has an argument that is repeated in a header."""
        return region

    @server.tool()
    def test_input_required_result_elicitation(ctx: Context) -> str | InputRequiredResult:
        """Asks for a name, and then has an effect."""
        if not (answer := (ctx.input_responses or {}).get("user_name")):
            schema = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}
            question = ElicitRequest(params=ElicitRequestFormParams(message="Your name?", requested_schema=schema))
            return InputRequiredResult(input_requests={"user_name": question})
        with Path("effects").open("a") as file:
            file.write(json.dumps(answer.content) + "\n")
        return f"Hello, {answer.content['name']}!"

    @server.resource("test://static-text", description="Text.")
    def static_text() -> str:
        return "This is the content of the static text resource."

    @server.prompt()
    def test_simple_prompt() -> str:
        """A prompt."""
        return "This is a simple prompt for testing."

    return server


if __name__ == "__main__":
    build().run()
