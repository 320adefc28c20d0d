import time

import pytest

from support.console import serving
from support.shop import Shop


@pytest.mark.both_stores
def test_the_server_delivers_and_shows_what_failed(project, receiver, configure):
    shop, receiver.status = Shop(project), 503
    configure(policy=[{"tool": "refund", "then": "ask"}])
    with serving(project.folder, guard=shop.guard) as console:
        action, approver = console.client("agent").refund()["action"], console.client("approver")
        for _ in range(600):
            if "being retried: 1 (" in approver.get("/inbox").text:
                break
            time.sleep(0.05)
        assert "503" in approver.get("/inbox").text
        assert "tallystick_undelivered_notifications 1" in approver.get("/metrics").text
    assert (receiver.types()[0], shop.guard.action(action).state) == ("action.pending", "PENDING")
