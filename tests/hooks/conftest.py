import pytest

from tallystick import Guard

from support.claude_code import ClaudeCode
from support.hooks import Hook


@pytest.fixture
def folder(project):
    project.write(
        "tallystick.yaml",
        """
policy:
  - {shell: touch forbidden, then: deny, reason: Not that file}
  - {shell: touch gated*, then: ask}
  - {shell: touch allowed, then: allow}
  - {path: gated.txt, then: ask}
""",
    )
    return project.folder.resolve()


@pytest.fixture
def guard(folder):
    with Guard() as guard:
        yield guard


@pytest.fixture
def claude(folder, api):
    return ClaudeCode(folder, api)


@pytest.fixture
def hook(folder):
    return Hook(folder)
