import pytest

from support.console import chromium, serving


@pytest.fixture
def console(project):
    with serving(project.folder) as served:
        yield served


@pytest.fixture
def browser():
    # Not shared among tests: Playwright keeps an event loop running in this thread, which would break asyncio.run.
    with chromium() as started:
        yield started
