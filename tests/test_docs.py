"""The manual's examples run, and its generated parts are current."""

import re
import runpy
import shutil
import subprocess
import sys
import types
from pathlib import Path

import anthropic
import pytest

import tallystick
from tallystick import testing
from tallystick.documents.settings import Place, convert
from tallystick.documents.yaml_tree import parse
from tallystick.evals.suite import Suite
from tallystick.testing.stand_in import message

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def test_the_readmes_suite_runs(project, api):
    project.write("suite.yaml", blocks("README.md", "yaml")[0])
    project.write("cases.csv", "lang,question,answer\n" + "".join(f"ja,q{n},{n}\n" for n in range(12)))
    api.script = lambda request: request.prompt[1:]
    assert project.run().verdict == "PASS"


def test_the_python_example_runs(project):
    names = {}
    exec(blocks("docs/running.md", "python")[0], names)
    names["test_arithmetic"]()
    assert project.ledger.exists()


@pytest.mark.parametrize(
    "page", ["suites", "checks", "gate", "judges", "spending", "holdouts", "releases", "contamination", "agents"]
)
def test_suite_fragments_use_real_keys(page):
    rest = {"candidate": {"recorded": "x"}, "datasets": [], "checks": []}
    suites = [convert(rest | parse(block, page), Suite, Place(page)) for block in blocks(f"docs/{page}.md", "yaml")]
    assert suites


def test_the_pages_that_come_from_the_code_are_current():
    pages = runpy.run_path(str(ROOT / "scripts" / "generate_docs.py"))["pages"]()
    stale = [name for name, text in pages.items() if (ROOT / "docs" / name).read_text(encoding="utf-8") != text]
    assert not stale, "run `make docs`"


def test_each_guarantee_names_a_test_that_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs" / "guarantees.md").read_text(encoding="utf-8")))
    code = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").glob("**/test_*.py"))
    assert (len(named) > 30, named - set(re.findall(r"def (test_\w+)", code))) == (True, set())


def test_each_public_name_is_in_the_reference():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    assert {*tallystick.__all__, *testing.__all__} - listed == set()


def test_links_between_pages_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_guards_examples_run(project, api):
    project.write(
        "tallystick.yaml",
        blocks("docs/policy.md", "yaml")[0].replace("per: resource", "per: scope") + blocks("docs/guard.md", "yaml")[0],
    )
    source = (ROOT / "examples" / "refunds" / "shop.py").read_text(encoding="utf-8")
    shop = types.ModuleType("shop")
    shop.__file__ = str(project.folder / "shop.py")
    exec(source, vars(shop))
    tallystick.Guard().close()
    shop.open_shop()
    call = {
        "type": "tool_use",
        "id": "t",
        "name": "refund",
        "input": {"ticket_id": "T8", "order_id": "A1", "cents": 300},
    }
    api.script = lambda request: (
        message(content=[call], stop_reason="tool_use") if len(api.requests) == 1 else message("Done.")
    )
    exec("".join(blocks("docs/guard.md", "python")), {"shop": shop, "client": anthropic.Anthropic()})
    assert shop.refunded() == {"cents": 800}


def test_the_example_of_a_users_own_fault_test_runs(project):
    shutil.copytree(ROOT / "examples" / "refunds", "refunds", ignore=shutil.ignore_patterns(".*"))
    project.write(
        "refunds/test_it.py", "import shop\nfrom agent import guard\n" + blocks("docs/agents.md", "python")[0]
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "refunds"]
    assert "1 passed" in subprocess.check_output(command, text=True)
