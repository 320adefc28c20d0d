"""Writes the parts of the manual that come from the code. `make docs` runs it, and a test says when that is due."""

import inspect
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

import typer
from typer.core import TyperCommand, TyperGroup

import tallystick
from tallystick import testing
from tallystick.cli import build_app
from tallystick.cli.output import json_bytes
from tallystick.evals.suite.schema import suite_schema
from tallystick.guard.actions.lifecycle import Move, State
from tallystick.guard.tools import injected, sensitive

DOCS = Path(__file__).parent.parent / "docs"
ALIASES = {"Injected": injected, "Sensitive": sensitive}

CLI_HEAD = """\
# Command reference

This is the `--help` of every command, written by `make docs`.
[Run a suite](../how-to/run-a-suite.md#exit-codes) has the exit codes.
"""

API_HEAD = """\
# Python reference

These are the public names of `tallystick`, its adapters and `tallystick.testing`. `make docs` writes this page from
their docstrings.
In the examples, `guard` is a `Guard`, `action` an `Action`, `report` a `Report`, and `refund` a guarded tool. `shop` is
your own system, and `client`, `params` and `reply` are an SDK's client, a request's parameters and its answer.
"""
API_SECTIONS = {
    "Running a suite": "[Run a suite](how-to/run-a-suite.md) shows these at work, and [Agents](how-to/agents.md) "
    "explains trials.",
    "Building a suite": "Each takes its YAML keys as keywords, and `run` raises `InputError` for a value that does not "
    "fit. [Suites](reference/suites.md), [checks](reference/checks.md) and [the gate](concepts/gate.md) say more.",
    "The guard": "[Guard tools](how-to/guard-tools.md) shows these at work, and [Actions](concepts/actions.md) "
    "explains states, unknown outcomes and undo.",
    "Adapters": "Each is in the module that its name gives. [Frameworks](how-to/frameworks.md) shows them at work.",
    "Errors": "Each says what happened, and what to do next.",
    "Extending": "[Extending](how-to/extending.md) shows how to package what you register.",
    "In your own server": "Import these from the modules that their names give.",
    "For your tests": "These are in `tallystick.testing`. [Agents](how-to/agents.md#faults) has a whole test.",
}
SERVER_NAMES = ("proxy.app.ProxyApp", "notifications.deliver_forever")
ADAPTER_NAMES = (
    "integrations.langchain.guard_tools",
    "integrations.pydantic_ai.guard_tools",
    "integrations.fastmcp.guard_server",
    "integrations.in_process.guarded_server",
)
LEADING = (
    *("run", "arun", "compare", "dry_run", "Report", "Reply"),
    *("Suite", "Candidate", "Dataset", "Check", "Rules"),
    *("Guard", "Action", "TallystickError", "GuardError"),
)
"""These open their sections. The other names follow by the alphabet."""
WITH_METHODS = ("Guard", "Action", "Report")
COLUMNS = {"Args": "Argument", "Fields": "Field", "Returns": "In the result", "Raises": "Raises"}


def commands(command: TyperCommand | TyperGroup, name: str, parent: typer.Context | None) -> Iterator[typer.Context]:
    context = typer.Context(command, parent, name, terminal_width=120, max_content_width=120)
    if not isinstance(command, TyperGroup):
        yield context
        return
    for child_name, child in command.commands.items():
        if isinstance(child, TyperCommand | TyperGroup) and not child.hidden:
            yield from commands(child, child_name, context)


def cli_page() -> str:
    root = typer.main.get_command(build_app())
    assert isinstance(root, TyperGroup)
    index, sections = ["| Command | What it does |", "|---|---|"], []
    for context in commands(root, "tallystick", None):
        name = context.command_path.removeprefix("tallystick ")
        summary = context.command.get_short_help_str(limit=200).replace("|", r"\|")
        index.append(f"| [`{name}`](#{name.replace(' ', '-')}) | {summary} |")
        context.help_option_names = []
        sections.append(f"## {name}\n\n```text\n{context.get_help()}\n```\n")
    return "\n".join([CLI_HEAD, *index, "", *sections])


def state_diagram() -> str:
    """One arrow for each pair of states, named for the events that record it."""
    lines = ["stateDiagram-v2", f"    [*] --> {State.PROPOSED}"]
    for source in State:
        for target in State:
            if events := dict.fromkeys(move.event for move in Move if source in move.sources and move.target is target):
                lines.append(f"    {source} --> {target}: {', '.join(events)}")
    return "\n".join(lines)


def public_names() -> dict[str, object]:
    """Each public object by its name below `tallystick`. A class's methods follow it, in the order of the source."""
    found = {}
    others = sorted(set(tallystick.__all__) - set(LEADING), key=str.lower)
    for name in (*LEADING, *others, *ADAPTER_NAMES, *SERVER_NAMES, *(f"testing.{each}" for each in testing.__all__)):
        found[name] = pkgutil.resolve_name(f"tallystick.{name}")
        if name in WITH_METHODS:
            for base in reversed(found[name].__mro__):
                for method, value in vars(base).items():
                    if inspect.isfunction(value) and not method.startswith("_"):
                        found[f"{name}.{method}"] = value
    return found


def docstring(name: str, value: object) -> str:
    if name in ALIASES:  # A type alias keeps no docstring at run time.
        return re.search(rf'^{name} = .*?"""(.*?)"""', inspect.getsource(ALIASES[name]), re.DOTALL | re.MULTILINE)[1]
    return inspect.cleandoc(value.__doc__ or "")


def api_section(name: str, value: object) -> str:
    if name.startswith("testing."):
        return "For your tests"
    if name in ADAPTER_NAMES:
        return "Adapters"
    if name in SERVER_NAMES:
        return "In your own server"
    if name.startswith("register_"):
        return "Extending"
    if inspect.isclass(value) and issubclass(value, Exception):
        return "Errors"
    if name in ALIASES or value.__module__.startswith(("tallystick.guard", "tallystick.integrations")):
        return "The guard"
    if value.__module__.startswith("tallystick.evals.suite") or name == "Check":
        return "Building a suite"
    return "Running a suite"


def call_form(name: str, value: object) -> str:
    """How a function is called, with its defaults and without its type hints."""
    signature = inspect.signature(value)
    parameters = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    form = f"{name}{inspect.Signature(parameters)}"
    if inspect.iscoroutinefunction(value):
        form = f"await {form}"
    return textwrap.fill(form, 116, subsequent_indent="    ")


def as_markdown(text: str) -> Iterator[str]:
    """A docstring's prose as it is, each of its lists as a table, and its example as a block of code."""
    prose, _, example = text.partition("\nExample:\n")
    for paragraph in prose.strip().split("\n\n"):
        title, _, entries = paragraph.partition(":\n")
        if title not in COLUMNS:
            yield paragraph
            continue
        rows = [f"| {COLUMNS[title]} | {'When' if title == 'Raises' else 'Meaning'} |", "|---|---|"]
        for entry in re.sub(r"\n {8}", " ", entries).splitlines():
            names, _, meaning = entry.strip().replace("|", r"\|").partition(": ")
            rows.append(f"| `{names.replace(', ', '`, `')}` | {meaning} |")
        yield "\n".join(rows)
    # Outside a docstring, the formatter wants two blank lines around a function.
    code = re.sub(r"\n\n(?=@|def )|(\n    .*)\n\n(?=\S)", r"\1\n\n\n", textwrap.dedent(example).strip())
    yield f"```python\n{code}\n```"


def api_page() -> str:
    sections: dict[str, dict[str, object]] = {title: {} for title in API_SECTIONS}
    for name, value in public_names().items():
        sections[api_section(name, value)][name] = value
    blocks = [API_HEAD.strip()]
    for title, members in sections.items():
        if not members:
            continue
        index = ", ".join(f"[`{name}`](#{name.lower().replace('.', '')})" for name in members)
        blocks += [f"## {title}", API_SECTIONS[title], index]
        for name, value in members.items():
            blocks.append(f"### `{name}`")
            if inspect.isfunction(value):
                blocks.append(f"```text\n{call_form(name, value)}\n```")
            blocks += as_markdown(docstring(name, value))
    return "\n\n".join(blocks) + "\n"


def pages() -> dict[str, str]:
    architecture = (DOCS / "concepts" / "architecture.md").read_text(encoding="utf-8")
    return {
        "api.md": api_page(),
        "reference/cli.md": cli_page(),
        "suite.schema.json": json_bytes(suite_schema()).decode(),
        "concepts/architecture.md": re.sub(r"stateDiagram-v2[^`]*", state_diagram() + "\n", architecture),
    }


if __name__ == "__main__":
    for page, text in pages().items():
        (DOCS / page).write_text(text, encoding="utf-8")
