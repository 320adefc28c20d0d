import gc
import os
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tallystick.evals.run import call_pool
from tallystick.evals.run.batches import collector, finding

from support.batches import BatchStandIn
from support.clean import clean_environment
from support.manual import NOT_RUN, ROOT, Page
from support.postgres import Postgres, programs
from support.project import Project, right_answer
from support.residents import end_residents

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("long", settings.get_profile("seeded"), max_examples=2000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))

IN_CI = bool(os.environ.get("CI"))
REFERENCE_DATA = Path(os.environ.get("TALLYSTICK_REFERENCE_DATA", "no-reference-data")).resolve()


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Two more than the cores, since tests also wait. Each worker takes about 600 MB."""
    return min((os.cpu_count() or 1) + 2, 6)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """It imports every framework, and each full garbage collection, then or later, would walk them all."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(scope="session")
def _homes(tmp_path_factory):
    return tmp_path_factory.mktemp("homes")


@pytest.fixture(autouse=True)
def _clean_process(_homes, monkeypatch):
    wanted = clean_environment(tempfile.mkdtemp(dir=_homes))
    wanted["SSL_CERT_DIR"] = wanted["HOME"]  # No public authority is trusted, and no HTTP client loads them all.
    for name in [name for name in os.environ if not name.startswith("PYTEST_")]:
        monkeypatch.delenv(name)
    for name, value in wanted.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(call_pool, "FIRST_WAIT", 0.002)
    monkeypatch.setattr(collector, "FIRST_POLL", 0.002)
    monkeypatch.setattr(finding, "SETTLE_SECONDS", 0.05)
    yield
    end_residents(wanted["HOME"])


def pytest_generate_tests(metafunc):
    only, both = map(metafunc.definition.get_closest_marker, ("only_on", "both_stores"))
    if (only or both) and "database" in metafunc.fixturenames:
        metafunc.parametrize("database", only.args if only else ["sqlite", "postgresql"], indirect=True)


@pytest.fixture(scope="session")
def postgres():
    if not programs():
        reason = "install PostgreSQL's server, as with `apt-get install postgresql`"
        return (pytest.fail if IN_CI else pytest.skip)(reason)
    with Postgres() as server:
        yield server


@pytest.fixture
def database(request):
    """The server when the test is on PostgreSQL, with no ledger in it yet. None on SQLite."""
    if getattr(request, "param", "sqlite") == "sqlite":
        return None
    server = request.getfixturevalue("postgres")
    server.reset()
    return server


@pytest.fixture
def project(tmp_path, monkeypatch, database):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, database and database.url)


@pytest.fixture
def page(request, project, monkeypatch):
    """The page that `@follows` names. Its commands find this Python's programs and the system's, and no others."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}")
    return Page((ROOT / request.param).read_text(encoding="utf-8"), project, NOT_RUN.get(request.param, ()))


@pytest.fixture
def api(monkeypatch):
    with BatchStandIn(right_answer) as stand_in:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", stand_in.url)
        yield stand_in


@pytest.fixture
def reference_data():
    if REFERENCE_DATA.is_dir():
        return REFERENCE_DATA
    reason = "set TALLYSTICK_REFERENCE_DATA to the folder of public model outputs (see CONTRIBUTING.md)"
    return pytest.fail(reason) if IN_CI else pytest.skip(reason)
