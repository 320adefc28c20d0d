"""A pause, as an MCP client meets it."""

from support import commands
from support.mcp_clients import code, configure, effects, words


def test_a_running_proxy_obeys_a_pause_at_its_next_call(proxy):
    configure(policy=[{"tool": "*", "then": "allow"}], bank={})
    client = proxy()
    assert words(client.call("pay", cents=1)) == "paid"
    commands.run("pause", "--tool", "mcp__bank__*", "--json")
    assert code(client.call("pay", cents=2)) == "paused"
    assert effects() == [{"cents": 1}]
    commands.run("unpause", "--json")
    assert words(client.call("pay", cents=2)) == "paid"
