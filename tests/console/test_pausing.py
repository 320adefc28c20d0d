"""Pausing from the console and the API."""

import re

import pytest

from tallystick.guard.errors import Paused

from support.claude_code import use
from support.hooks import Hook
from support.shop import refused


@pytest.mark.parametrize(
    ("language", "words"), [("en", "All writes are paused"), ("ja", "書き込みを一時停止しています")]
)
def test_one_button_pauses_and_every_page_says_so_until_it_is_lifted(shop, language, words):
    client = shop.console.client("approver", language=language)
    client.submit("/pause")
    refused(Paused, shop.refund, "T1", 500)
    assert all(words in client.get(path).text for path in ("/inbox", "/actions", "/runs", "/pause"))
    shown = re.search(r'name="at" value="([^"]+)"', client.get("/pause").text)[1]
    client.submit("/pause")
    assert client.submit("/unpause", tool="*", at=shown).status_code == 409
    shown = re.search(r'name="at" value="([^"]+)"', client.get("/pause").text)[1]
    client.submit("/unpause", tool="*", at=shown)
    shop.refund("T1", 500)
    assert (shop.paid, words in client.get("/inbox").text) == ([500], False)


def test_an_agents_token_is_held_by_a_pause_and_cannot_lift_it(shop):
    person = shop.console.client("approver", name="ann")
    agent = shop.console.client("agent")
    assert [each["by"] for each in person.post("/api/pause", json={}).json()["pauses"]] == ["ann"]
    assert agent.post("/api/unpause", json={}).status_code == 403
    assert "a person has paused" in str(agent.refund(cents=500))
    event = Hook("/elsewhere/shop").event("PreToolUse", use("Bash", command="make"), has_prompt=True)
    answer = agent.post("/api/hook", params={"project": "/elsewhere/shop", "home": "/elsewhere"}, content=event).json()
    assert answer["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert shop.paid == []
    assert person.post("/api/unpause", json={}).json() == {"pauses": []}
    agent.refund(cents=500)
    assert shop.paid == [500]
