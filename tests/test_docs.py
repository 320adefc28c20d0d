"""The manual's examples run, and its generated parts are current."""

import ast
import asyncio
import dataclasses
import json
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
import typer
from claude_agent_sdk import ClaudeSDKClient

import tallystick
from tallystick import testing
from tallystick.cli import app
from tallystick.config.project import Config, load_project
from tallystick.documents.settings import Place, convert
from tallystick.documents.yaml_tree import parse
from tallystick.evals.run.session import Options
from tallystick.evals.suite.suite import Suite
from tallystick.guard.actions.lifecycle import Move
from tallystick.guard.policy.policy import Policy
from tallystick.testing.stand_in import message

from support.claude_code import ClaudeCode, bash
from support.judges import label_queue, ruled
from support.mcp_clients import BANK, RawClient, cli, effects, states
from support.project import MODEL, numbered
from support.receiver import SECRET, Receiver
from support.releases import secret_cases

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *(ROOT / "docs").rglob("*.md")]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


def command_lines(block):
    return re.findall(r"^(?:\$ |\w+=\S+ )?tallystick (.*)", block, re.MULTILINE)


def type_in(project, block, **placeholders):
    """Runs a block's `tallystick` commands in order, and gives their exit codes."""
    codes = []
    for line in command_lines(block):
        words = shlex.split(line.replace("~", str(Path.home())), comments=True)
        done = project.cli(*(placeholders.get(word, word) for word in words))
        print(line, done.stdout, done.stderr, sep="\n")
        codes.append(done.returncode)
    return codes


def test_every_command_and_option_that_is_shown_exists():
    text, root = "".join(read(page) for page in PAGES if page.name != "cli.md"), typer.main.get_command(app)
    lines = command_lines(text) + re.findall(r"`tallystick ([^`\n]+)`", text)
    assert lines
    for line in lines:
        command, words = root, line.split(" #")[0].split(" -- ")[0].split()
        while hasattr(command, "commands") and words and not words[0].startswith("--"):
            command = command.commands[words.pop(0)]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert set(re.findall(r"--[\w-]+", " ".join(words))) <= known | {"--help"}, line


def test_the_readmes_suite_runs(project, api):
    project.write("suite.yaml", blocks("README.md", "yaml")[0])
    project.write("cases.csv", "lang,question,answer\n" + "".join(f"ja,q{n},{n}\n" for n in range(12)))
    api.script = lambda request: request.prompt[1:]
    assert project.run().verdict == "PASS"


def test_the_python_example_runs(project):
    names = {}
    exec(blocks("docs/how-to/run-a-suite.md", "python")[0], names)
    names["test_arithmetic"]()
    assert project.ledger.exists()


@pytest.mark.parametrize(
    "page",
    [
        "reference/suites",
        "reference/checks",
        "concepts/gate",
        "how-to/judges",
        "how-to/scores",
        "how-to/classification",
        "how-to/extraction",
        "how-to/retrieval",
        "how-to/spending",
        "how-to/holdouts",
        "how-to/releases",
        "how-to/contamination",
        "how-to/agents",
        "how-to/other-models",
    ],
)
def test_suite_fragments_use_real_keys(page):
    rest = {"candidate": {"recorded": "x"}, "datasets": [], "checks": []}
    suites = [convert(rest | parse(block, page), Suite, Place(page)) for block in blocks(f"docs/{page}.md", "yaml")]
    assert suites


@pytest.mark.parametrize(
    "page",
    [
        "how-to/guard-tools",
        "reference/policy",
        "reference/shell",
        "how-to/mcp",
        "how-to/console",
        "how-to/postgresql",
        "how-to/notifications",
    ],
)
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


@pytest.mark.parametrize("page", ["concepts/ledger", "reference/console-runs", "how-to/console", "how-to/spending"])
def test_a_pages_first_commands_run(project, api, page):
    project.suite(numbered(1), candidate=MODEL).run()
    assert set(type_in(project, blocks(f"docs/{page}.md", "sh")[0])) == {0}


def test_the_policy_commands_run(project):
    for name in ("tallystick.yaml", "new.yaml"):
        project.write(name, blocks("docs/reference/policy.md", "yaml")[0])
    project.write("calls.yaml", "- {tool: refund, args: {cents: 6000}, resource: A1, expect: ask}")
    tallystick.Guard().close()
    assert set(type_in(project, blocks("docs/reference/policy.md", "sh")[0])) == {0}


def test_a_release_is_waived_signed_verified_and_rolled_back(project):
    japanese = {"slices": {"japanese": {"lang": "ja"}}, "gate": {"japanese": {"pass_rate": 0.8}}}
    run = project.suite(numbered(2, lang="ja"), ["a0", "wrong"], **japanese).run().run
    signing, afterwards = blocks("docs/how-to/releases.md", "sh")
    waiver, *rollback = afterwards.splitlines()
    assert set(type_in(project, "\n".join([waiver, signing, *rollback]), RUN=run)) == {0}


def test_a_holdout_is_sealed_run_and_revealed(project):
    cases = secret_cases(12)
    project.write(
        "cases.csv", "id,question,answer\n" + "".join("{id},{question},{answer}\n".format(**c) for c in cases)
    )
    project.write("examples.csv", "question\nAn example\n")
    project.suite(outputs=[{"id": case["id"], "output": case["answer"]} for case in cases], datasets=["cases.sealed"])
    assert set(type_in(project, "".join(blocks("docs/how-to/holdouts.md", "sh")))) == {0}


def test_a_judge_is_believed_once_its_sample_is_labelled(project, api):
    api.script = lambda _: ruled("pass", "pass")
    project.suite(numbered(20), ["Fine."] * 20)
    rest = 'candidate: {recorded: outputs.jsonl, prompt: "{{ question }}"}\ndatasets: [cases.jsonl]\n'
    project.write("suite.yaml", rest + blocks("docs/how-to/judges.md", "yaml")[0])
    assert project.run().verdict == "INCONCLUSIVE"
    label_queue(project, lambda _: "pass")
    report = project.run()
    assert (report.verdict, report.calls.made) == ("PASS", 0)


def test_the_proxys_settings_allow_read_back_and_undo_a_payment(project):
    settings = blocks("docs/how-to/mcp.md", "yaml")[0].replace("[bank-server, --live]", json.dumps(BANK))
    project.write("tallystick.yaml", settings)
    client = RawClient("--name", "bank")
    try:
        client.greet().call("pay", ticket="T1", cents=500, card="4242424242424242")
        client.call("pay", ticket="T2", cents=500, then="decline")
    finally:
        client.close()
    assert states() == ["VERIFIED", "NOT_APPLIED"]
    assert cli("actions", "undo", cli("actions", "list")[1][-1]["id"])[1]["complete"]
    assert effects()[-1] == {"ticket": "T1"}


def test_the_agent_sdk_example_defers_a_call_and_resumes_it(project, api):
    project.write("tallystick.yaml", "policy: [{shell: touch released, then: ask}]")
    claude = ClaudeCode(project.folder, api)
    claude.script(bash("touch released"))
    source = blocks("docs/how-to/claude-code.md", "python")[0].replace("...", "guard.approve(action.id, by='lead')")
    with tallystick.Guard() as guard:
        names = {"ClaudeAgentOptions": claude.options, "ClaudeSDKClient": ClaudeSDKClient, "dataclasses": dataclasses}
        example = eval(compile(source, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names | {"guard": guard})
        asyncio.run(asyncio.wait_for(example, 120))
        assert [each.state for each in guard.actions()] == ["EXECUTED"]
    assert (project.folder / "released").exists()


def test_the_webhook_is_sent_and_verifies_as_shown(project, monkeypatch):
    with Receiver() as receiver:
        monkeypatch.setenv("OPS_WEBHOOK_SECRET", SECRET)
        monkeypatch.setenv("FINANCE_SLACK_URL", f"{receiver.url}/slack")
        settings = blocks("docs/how-to/notifications.md", "yaml")[0].replace("https://ops.example.com", receiver.url)
        project.write("tallystick.yaml", re.sub(r"(?m)^  \w+:$", r"\g<0>\n    courier: false", settings))
        with tallystick.Guard() as guard, pytest.raises(tallystick.ApprovalPending):
            guard.tool(lambda: None, name="pay")()
        assert project.cli("notifications", "send").returncode == 0
    _, headers, body = next(each for each in receiver.posts if each[0] == "/tallystick")
    exec(
        blocks("docs/how-to/notifications.md", "python")[0],
        names := {"secret": SECRET, "request_body": body, "request_headers": headers},
    )
    assert (names["message"]["type"], len(receiver.slack())) == ("action.pending", 1)


def test_the_guards_examples_run(project, api):
    project.write(
        "tallystick.yaml",
        blocks("docs/reference/policy.md", "yaml")[0] + blocks("docs/how-to/guard-tools.md", "yaml")[0],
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
    exec("".join(blocks("docs/how-to/guard-tools.md", "python")), {"shop": shop, "client": anthropic.Anthropic()})
    assert shop.refunded() == {"cents": 800}


def test_the_example_of_a_users_own_fault_test_runs(project):
    shutil.copytree(ROOT / "examples" / "refunds", "refunds", ignore=shutil.ignore_patterns(".*"))
    project.write(
        "refunds/test_it.py", "import shop\nfrom agent import guard\n" + blocks("docs/how-to/agents.md", "python")[0]
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "refunds"]
    assert "1 passed" in subprocess.check_output(command, text=True)
