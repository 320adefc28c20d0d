"""Servers that are not quite as the specification has them: OpenAPI's schemas, and prints among the messages."""

import json
import sys

import pytest

from tallystick.proxy.protocol import frames
from tallystick.proxy.protocol.salvage import Salvage
from tallystick.proxy.protocol.schemas import SchemaSignature

from support.mcp_clients import BANK, configure, states, words

REPLY = '{"jsonrpc":"2.0","id":1,"result":{"text":"東京 {\\""}}'
QUESTION = '{"jsonrpc":"2.0","id":1,"method":"elicitation/create"}'


def signature(schema):
    whole = {"type": "object", "properties": {"a": schema}, "$defs": {"n": {"type": "integer"}}}
    return SchemaSignature({"name": "t", "inputSchema": whole}, "")


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"type": "string", "nullable": True}, None, 1),
        ({"type": "string", "x-nullable": True}, None, 1),
        ({"type": "string", "enum": ["x"], "nullable": True}, None, "y"),
        ({"$ref": "#/$defs/n", "nullable": True}, None, "y"),
        ({"allOf": [{"$ref": "#/$defs/n"}], "nullable": True}, None, "y"),
        ({"oneOf": [{"type": "integer"}, {"type": "boolean"}], "nullable": True}, None, "y"),
        ({"type": "array", "items": {"type": "integer", "nullable": True}}, [None], None),
        ({"type": "string", "nullable": False}, "x", None),
        ({"type": "object", "properties": {"nullable": True, "type": {"type": "string"}}}, {}, {"type": None}),
        ({"const": {"type": "string", "nullable": True}}, {"type": "string", "nullable": True}, None),
    ],
)
def test_nullable_lets_null_through_and_nothing_else(schema, right, wrong):
    signature(schema).check({"a": right})
    with pytest.raises(ValueError, match="`a"):
        signature(schema).check({"a": wrong})


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (f"Working...{REPLY}", [REPLY]),
        (f'\x1b[2K{{"half 処理中 {REPLY} done', [REPLY]),
        (QUESTION + REPLY, [QUESTION, REPLY]),
        (f'log {{"level":"debug","sent":{REPLY}}}', []),
        ('got {"jsonrpc":"2.0","id":1,"method":"tools/call"}', []),
        ('got {"id": 7, "jsonrpc": "2.0", "result": {}}', []),
        ('row {"id":1,"result":"ok"}', []),
    ],
)
def test_a_servers_own_messages_are_found_among_its_prints_but_not_its_echoes(line, expected):
    salvage = Salvage()
    salvage.note_sent(frames.success(7, {}))
    assert [each.body for each in salvage.messages_in(b"\xff" + line.encode())] == list(map(json.loads, expected))


def test_a_reply_that_follows_text_with_no_newline_is_answered(proxy):
    chatty = (
        "import runpy, sys; bank = runpy.run_path(sys.argv[1])['main'].__globals__; send = bank['send']\n"
        "bank['send'] = lambda **message: (sys.stdout.buffer.write(b'Working...'), send(**message))\n"
        "bank['main']()"
    )
    configure([{"tool": "*", "then": "allow"}], bank={"command": [sys.executable, "-S", "-c", chatty, BANK[-1]]})
    assert (words(proxy().call("pay", cents=1)), states()) == ("paid", ["EXECUTED"])
