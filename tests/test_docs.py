"""The examples in the reference and the concepts run, links lead somewhere, and generated pages are current."""

import json
import re
import runpy
import shlex
from pathlib import Path

import msgspec
import pytest
import typer

import tallystick
from tallystick import testing
from tallystick.cli import build_app
from tallystick.config.project import Config, load_project
from tallystick.documents.settings import Place, convert
from tallystick.documents.yaml_tree import parse
from tallystick.evals.run.session import Options
from tallystick.evals.suite.suite import Suite
from tallystick.guard.actions.lifecycle import Move
from tallystick.guard.policy.policy import Policy

from support.project import MODEL, numbered

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").rglob("*.md")]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


def command_lines(block):
    return re.findall(r"^(?:\$ |\w+=\S+ )?tallystick (.*)", block, re.MULTILINE)


def type_in(project, block):
    """Runs a block's `tallystick` commands in order, and gives their exit codes."""
    codes = []
    for line in command_lines(block):
        words = shlex.split(line.replace("~", str(Path.home())), comments=True)
        done = project.cli(*words)
        print(line, done.stdout, done.stderr, sep="\n")
        codes.append(done.returncode)
    return codes


def test_every_command_and_option_that_is_shown_exists():
    text, root = "".join(read(page) for page in PAGES if page.name != "cli.md"), typer.main.get_command(build_app())
    lines = command_lines(text) + re.findall(r"`tallystick ([^`\n]+)`", text)
    assert lines
    for line in lines:
        command, words = root, line.split(" #")[0].split(" -- ")[0].split()
        while hasattr(command, "commands") and words and not words[0].startswith("--"):
            command = command.commands[words.pop(0)]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= known | {"--help"}, line


@pytest.mark.parametrize("page", ["reference/suites", "reference/checks", "concepts/gate"])
def test_suite_fragments_use_real_keys(page):
    rest = {"candidate": {"recorded": "x"}, "datasets": [], "checks": []}
    suites = [convert(rest | parse(block, page), Suite, Place(page)) for block in blocks(f"docs/{page}.md", "yaml")]
    assert suites


@pytest.mark.parametrize("page", ["reference/policy", "reference/shell"])
def test_settings_are_valid(project, page):
    files = [project.write(f"{n}.yaml", block) for n, block in enumerate(blocks(f"docs/{page}.md", "yaml"))]
    (project.folder / "shared").mkdir()
    project.write("shared/organisation.yaml", "policy: []")
    assert [Policy(load_project(file)) for file in files]


def test_the_generated_pages_are_current():
    made = runpy.run_path(str(ROOT / "scripts" / "generate_docs.py"))["pages"]()
    assert [page for page, text in made.items() if read(f"docs/{page}") != text] == [], "run `make docs`"


def test_the_state_diagram_has_exactly_the_lifecycles_moves():
    arrows = re.findall(r"(\w+) --> (\w+): (.*)", blocks("docs/concepts/architecture.md", "mermaid")[0])
    drawn = {(source, target, event) for source, target, events in arrows for event in events.split(", ")}
    assert drawn == {(source, move.target, move.event) for move in Move for source in move.sources}


def test_every_public_name_is_in_the_reference():
    named = set(re.findall(r"`(?:testing\.)?(\w+)`", read("docs/api.md")))
    assert {*tallystick.__all__, *testing.__all__, *Options.__annotations__} - named == set()


@pytest.mark.parametrize("settings", [Suite, Config])
def test_every_key_is_documented(settings):
    written = "".join(read(page) for page in PAGES if page.name != "cli.md")
    named = set(re.findall(r"\w+", " ".join(re.findall(r"```yaml.*?```|`[^`\n]+`", written, re.DOTALL))))
    records = msgspec.json.schema(settings)["$defs"]
    assert [f"{name}.{key}" for name in records for key in records[name]["properties"] if key not in named] == []


def test_each_guarantee_names_a_test_that_exists():
    tables = read("docs/concepts/guarantees.md").split("\n## ", 1)[1]
    rows = re.findall(r"^\| (?!Guarantee ).*", tables, re.MULTILINE)
    assert rows
    for row in rows:
        tests = re.findall(r"\[`(test_\w+)`\]\(\.\./\.\./(.*?)\)", row)
        assert tests, row
        assert [name for name, file in tests if f"def {name}(" not in read(file)] == []


def test_links_between_pages_lead_somewhere():
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
            target = page.parent / (file or page.name)
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", read(target).lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page.name, file, anchor)


@pytest.mark.parametrize(
    ("page", "index"), [("README.md", 1), ("docs/reference/policy.md", 0), ("docs/reference/shell.md", 0)]
)
def test_the_policies_decide_as_they_read(project, page, index):
    project.write("tallystick.yaml", blocks(page, "yaml")[index])
    call = ("Bash", '{"command": "git push"}') if "shell" in page else ("refund", '{"cents": 6000}')
    done = project.cli("policy", "test", call[0], "--args", call[1], "--resource", "A1")
    assert re.search(r"^ask +\w+ +policy\[", done.stdout, re.MULTILINE), done.stdout + done.stderr


def test_the_doubtful_commands_ask_under_the_policies_named(project):
    def decisions(policy, commands):
        project.write("tallystick.yaml", policy)
        project.write("calls.yaml", json.dumps([{"tool": "Bash", "args": {"command": each}} for each in commands]))
        return {each["decision"] for each in project.json("policy", "test", "calls.yaml")[1]}

    def commands_under(words):
        rows = re.findall(rf"^\| (.*) \| {words}", read("docs/reference/shell.md"), re.MULTILINE)
        return [each.replace("\\|", "|").replace("…", "x") for row in rows for each in re.findall("`(.*?)`", row)]

    assert decisions("policy: []", commands_under("Any policy")) == {"ask"}
    harmless = [each for each in commands_under("Neither") if not each.startswith("time for")]
    assert decisions("policy: [{shell: git push, then: ask}]", harmless) == {"allow"}


def test_each_rule_needs_as_many_cases_as_the_table_says(project):
    rows = re.findall(r"^\| `(\w+): ([\d.]+)`.* \| (\d+) \|$", read("docs/concepts/gate.md"), re.MULTILINE)
    assert rows
    for rule, bar, needed in rows:
        keys = {"baseline": {"recorded": "outputs.jsonl"}, "gate": {"overall": {rule: float(bar)}}}
        sizes = int(needed) - 1, int(needed)
        verdicts = [project.suite(numbered(n), [f"a{i}" for i in range(n)], **keys).run().verdict for n in sizes]
        assert verdicts == ["INCONCLUSIVE", "PASS"], (rule, bar)


@pytest.mark.parametrize("page", ["concepts/ledger", "reference/console-runs"])
def test_a_pages_first_commands_run(project, api, page):
    project.suite(numbered(1), candidate=MODEL).run()
    assert set(type_in(project, blocks(f"docs/{page}.md", "sh")[0])) == {0}


def test_the_policy_commands_run(project):
    for name in ("tallystick.yaml", "new.yaml"):
        project.write(name, blocks("docs/reference/policy.md", "yaml")[0])
    project.write("calls.yaml", "- {tool: refund, args: {cents: 6000}, resource: A1, expect: ask}")
    tallystick.Guard().close()
    assert set(type_in(project, blocks("docs/reference/policy.md", "sh")[0])) == {0}
