"""The manual's examples run, and its generated parts are current."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
import types
from pathlib import Path

import anthropic
import msgspec
import pytest

import tallystick
from tallystick import testing
from tallystick.config.project import Config
from tallystick.documents.settings import Place, convert
from tallystick.documents.yaml_tree import parse
from tallystick.evals.session import Options
from tallystick.evals.suite import Suite
from tallystick.guard.lifecycle import Move
from tallystick.testing.stand_in import message

from support.project import numbered

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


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


def test_the_generated_pages_are_current():
    made = runpy.run_path(str(ROOT / "scripts" / "generate_docs.py"))["pages"]()
    assert [page for page, text in made.items() if read(f"docs/{page}") != text] == [], "run `make docs`"


def test_the_state_diagram_has_exactly_the_lifecycles_moves():
    arrows = re.findall(r"(\w+) --> (\w+): (.*)", blocks("docs/architecture.md", "mermaid")[0])
    drawn = {(source, target, event) for source, target, events in arrows for event in events.split(", ")}
    assert drawn == {(source, move.target, move.event) for move in Move for source in move.sources}


def test_every_public_name_is_in_the_reference():
    named = set(re.findall(r"`(\w+)`", read("docs/api.md")))
    assert {*tallystick.__all__, *testing.__all__, *Options.__annotations__} - named == set()


@pytest.mark.parametrize("settings", [Suite, Config])
def test_every_key_is_documented(settings):
    written = "".join(read(page) for page in PAGES if page.name != "cli.md")
    named = set(re.findall(r"\w+", " ".join(re.findall(r"```yaml.*?```|`[^`\n]+`", written, re.DOTALL))))
    records = msgspec.json.schema(settings)["$defs"]
    assert [f"{name}.{key}" for name in records for key in records[name]["properties"] if key not in named] == []


def test_each_guarantee_names_a_test_that_exists():
    tables = read("docs/guarantees.md").split("\n## ", 1)[1]
    rows = re.findall(r"^\| (?!Guarantee ).*", tables, re.MULTILINE)
    assert rows
    for row in rows:
        tests = re.findall(r"\[`(test_\w+)`\]\(\.\./(.*?)\)", row)
        assert tests, row
        assert [name for name, file in tests if f"def {name}(" not in read(file)] == []


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", read(target).lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, file, anchor)


@pytest.mark.parametrize(("page", "index"), [("README.md", 1), ("docs/policy.md", 0), ("docs/shell.md", 0)])
def test_the_policies_decide_as_they_read(project, page, index):
    project.write("tallystick.yaml", blocks(page, "yaml")[index])
    call = ("Bash", '{"command": "git push"}') if "shell" in page else ("refund", '{"cents": 6000}')
    done = project.cli("policy", "test", call[0], "--args", call[1], "--resource", "A1")
    assert re.search(r"^ask +\w+ +policy\[", done.stdout, re.MULTILINE), done.stdout + done.stderr


def test_the_ledgers_commands_run(project):
    project.suite(numbered(1), ["a0"]).run()
    for line in blocks("docs/ledger.md", "sh")[0].splitlines():
        assert project.cli(*shlex.split(line, comments=True)[1:]).returncode == 0, line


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
