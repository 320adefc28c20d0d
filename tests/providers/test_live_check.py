"""`make live`, against loopback. No test runs it against the real API."""

import json
import runpy
from pathlib import Path

import pytest

from tallystick.testing import call, error, in_turn


@pytest.fixture
def live():
    return runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "live.py"))["main"]


def able_model(request):
    if "tools" in request.body:
        return in_turn(call("refund", order="A1", cents=500), "Done.")(request)
    if "output_config" in request.body:
        return json.dumps({"c1": {"reason": "So it is.", "verdict": "fail" if "大阪" in request.prompt else "pass"}})
    return "Paris" if "France" in request.prompt else "東京"


def test_the_live_check_passes_with_an_api_that_works(api, live, capsys):
    api.script = able_model
    assert live() == 0, capsys.readouterr().out
    assert [len(batch.requests) for batch in api.batches] == [2]
    assert any(request.body.get("stream") for request in api.requests)


@pytest.mark.parametrize("answer", ["I cannot say.", error(401)], ids=["wrong answers", "wrong key"])
def test_every_part_of_the_live_check_can_fail(api, live, capsys, answer):
    api.script = lambda request: answer
    assert live() == 1
    assert capsys.readouterr().out.count(": FAILED: ") == 5


def test_the_live_check_asks_for_a_key_before_any_call(api, live, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert (live(), api.requests) == (2, [])
