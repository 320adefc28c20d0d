import pytest

from support.mcp_clients import RawClient


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def proxy():
    """Starts `tallystick proxy` with those arguments, by default for the bank, and shakes hands."""
    started = []

    def start(*arguments):
        started.append(RawClient(*(arguments or ("--name", "bank"))))
        return started[-1].greet()

    yield start
    for client in started:
        client.close()
