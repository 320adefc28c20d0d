"""Resources and prompts from an untrusted server are outside content, as its tools' results are."""

import pytest

from tallystick import Guard

from support.claude_code import ClaudeCode, use
from support.mcp_clients import SDK_SERVER, TALLYSTICK, code, configure, states, words

ALLOW = [{"tool": "*", "then": "allow"}]


@pytest.mark.parametrize(
    ("method", "settings", "then"),
    [
        ("resources/read", {"trust": "untrusted"}, "approval_pending"),
        ("prompts/get", {"tools": {"*": {"trust": "untrusted"}}}, "approval_pending"),
        ("resources/read", {}, None),
        ("resources/list", {"trust": "untrusted"}, None),
    ],
)
def test_content_from_an_untrusted_server_makes_the_scope_untrusted(proxy, method, settings, then):
    configure(ALLOW, bank=settings, other={})
    reader, writer = (proxy("--name", name, "--scope", "job") for name in ("bank", "other"))
    assert reader.ask(method, {"x": 1})["result"] == {"params": {"x": 1}}
    assert code(writer.call("pay", cents=1)) == then


def test_a_tool_has_its_servers_trust_unless_it_has_its_own(proxy):
    configure(ALLOW, bank={"trust": "untrusted", "tools": {"echo": {"effect": "read", "trust": "trusted"}}})
    client = proxy()
    client.call("echo")
    assert words(client.call("pay", cents=1)) == "paid"
    assert "Untrusted" in words(client.call("pay", cents=2))


def test_a_resource_that_claude_code_reads_reaches_the_scope_of_its_session(tmp_path, api):
    configure(ALLOW, sdk={"command": SDK_SERVER, "trust": "untrusted"})
    claude = ClaudeCode(tmp_path, api)
    servers = {"sdk": {"command": TALLYSTICK[0], "args": [*TALLYSTICK[1:], "proxy", "--name", "sdk"]}}
    read, write = use("ReadMcpResourceTool", server="sdk", uri="test://static-text"), use("mcp__sdk__test_simple_text")
    with Guard() as guard:
        options = guard.agent_options(claude.options(mcp_servers=servers, allowed_tools=[read["name"], write["name"]]))
        told = claude.run(options, read, write).told
    assert "static text resource" in told[read["id"]]
    assert "Untrusted" in told[write["id"]]
    assert states()[-1] == "PENDING"
