import json

import pytest

from support.receiver import SECRET, Receiver


@pytest.fixture
def receiver(project, monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("HOOK_SECRET", SECRET)
        monkeypatch.setenv("SLACK_URL", f"{receiver.url}/slack/T0KEN")
        yield receiver


@pytest.fixture
def configure(project, receiver):
    """Writes a tallystick.yaml with the webhook `ops`, and by default starts no courier."""

    def write(ops=(), others=(), **settings):
        hook = {"url": f"{receiver.url}/hook", "secret_env": "HOOK_SECRET", "courier": False} | dict(ops)
        project.write("tallystick.yaml", json.dumps({"notifications": {"ops": hook, **dict(others)}, **settings}))

    return write
