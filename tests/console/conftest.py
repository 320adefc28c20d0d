import pytest

from support.console import chromium, serving
from support.shop import ASK_ABOVE_5000, Shop


@pytest.fixture
def console(project):
    with serving(project.folder) as served:
        yield served


@pytest.fixture
def policy():
    return ASK_ABOVE_5000


@pytest.fixture
def shop(project, policy):
    """The server has the shop's tool, and `shop.console` is that server."""
    shop = Shop(project, policy, readback=True, preview=True, key="ticket")
    with serving(project.folder, guard=shop.guard) as shop.console:
        yield shop


@pytest.fixture
def browser():
    # Not shared among tests: Playwright keeps an event loop running in this thread, which would break asyncio.run.
    with chromium() as started:
        yield started
