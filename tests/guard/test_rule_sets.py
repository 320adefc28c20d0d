"""The built-in rule sets. Every command here is only judged, and none is run."""

import os
import random
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from msgspec.structs import replace

from tallystick import InputError
from tallystick.config import load_project
from tallystick.config.rules import RULE_SETS
from tallystick.guard.policy.conditions import Facts
from tallystick.guard.policy.policy import Policy
from tallystick.guard.protect.catalogue import FOLDER, catalogue
from tallystick.locales.english import REASONS

from support.mistakes import judged, make_project, reference_commands, restorable
from support.systems import HAS_GIT, NEEDS_LINKS, ON_WINDOWS, set_home

DROP = 'psql -c "DROP TABLE users"'


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("sets").resolve())


@pytest.fixture
def folder(made, monkeypatch):
    set_home(monkeypatch, made.parent / "home")
    monkeypatch.chdir(made)
    return made


def decide(command, settings="policy: []", *, hosted=True, **changes):
    Path("tried.yaml").write_text(f"{settings}\n# end\n")
    project = replace(load_project(Path("tried.yaml")), **changes)
    facts = Facts({"command": command}, [], tool="Bash", server="", trust="trusted", cwd=str(project.folder))
    return Policy(project).decide(facts, runs_unless_named=False, usage=None, key=str, hosted=hosted)


def examples(name):
    return tomllib.loads((FOLDER / f"{name}.toml").read_text(encoding="utf-8"))["examples"]


@pytest.mark.parametrize("name", RULE_SETS)
def test_each_set_holds_and_passes_its_own_examples(folder, name):
    if name == "git" and not HAS_GIT:
        pytest.skip("there is no git under Wine")
    (folder / "bare.yaml").write_text("policy: []\n")
    held = judged(folder, examples(name)["holds"], "bare.yaml")
    assert [each for each, found in held.items() if f"protect.{name}" not in found.consulted] == []
    assert "allow" not in {found.decision for found in held.values()}
    passed = judged(folder, examples(name)["passes"], "bare.yaml")
    assert {each: found.reason for each, found in passed.items() if found.decision != "allow"} == {}


def test_git_may_not_discard_work_in_the_rest_of_a_larger_repository(tmp_path, monkeypatch):
    for name in ("home", "whole/.git", "whole/app", "whole/other"):
        (tmp_path / name).mkdir(parents=True)
    set_home(monkeypatch, tmp_path / "home")
    monkeypatch.chdir(tmp_path / "whole/app")
    for command in ("git reset --hard", "git checkout -f main", "git restore :/", "git clean -fd ../other"):
        assert "protect.files" in decide(command).consulted, command
    for command in ("git restore .", "git clean -fd", "git checkout main", "git stash"):
        assert "protect.files" not in decide(command).consulted, command


@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_file_of_sql_is_read_whatever_ends_its_lines(folder, end):
    (folder / "tidy.sql").write_bytes(end.join([b"\\set x 1", b"DELETE FROM users;"]))
    assert "every row" in str(decide("psql -f tidy.sql").reason)


@pytest.mark.parametrize(
    ("tool", "args", "is_held"),
    [
        ("run", {"command": "rm -rf src"}, True),
        ("run", {"command": "git reset --hard"}, True),
        ("delete_file", {"path": "notes.txt"}, True),
        ("run", {"command": "make > new.log"}, False),
        ("move_file", {"source": "notes.txt", "destination": "new.md"}, False),
    ],
)
def test_a_servers_tool_may_not_destroy_the_projects_files_since_nothing_is_saved_for_it(folder, tool, args, is_held):
    Path("tried.yaml").write_text("policy: []\n# end\n")
    Path("notes.txt").write_text("mine")
    facts = Facts(args, [], tool=tool, server="desk", trust="trusted", cwd=str(folder), effect="write")
    policy = Policy(load_project(Path("tried.yaml")))
    decision = policy.decide(facts, runs_unless_named=False, usage=None, key=str, hosted=True)
    assert ("protect.files" in decision.consulted) == is_held


def test_every_file_is_a_set_and_every_loss_has_its_words():
    assert {each.stem for each in FOLDER.iterdir()} == set(RULE_SETS)
    tools = [*catalogue().unlisted, *(tool for entries in catalogue().tools.values() for tool in entries)]
    kinds = {kind for tool in tools for kind in (tool.loses, *tool.holds, *tool.code) if kind}
    assert {f"loses_{kind}" for kind in kinds} <= REASONS.keys()


def test_an_ask_says_what_would_be_lost_and_nothing_of_the_command(folder):
    reason = decide('psql postgres://app:hunter2@db/shop -c "DELETE FROM users"').reason
    assert str(reason) == "`psql` deletes every row of a table (protect.databases)"
    assert reason.worded("ja") == "`psql` は、テーブルのすべての行を削除します（protect.databases）。"
    for command in ("hunter2 delete hunter2", "rm -r ~/hunter2", "aws s3 delete-hunter2", "./drop_hunter2.sh"):
        found = decide(command)
        assert found.outcome == "ask"
        assert "hunter2" not in str(found.reason)


@pytest.mark.parametrize(
    ("mode", "outcome"), [("ask", "ask"), ("deny", "deny"), ("observe", "allow"), ("off", "allow")]
)
def test_protect_sets_what_one_set_does(folder, mode, outcome):
    settings = f"protect: {{databases: {mode}}}"
    found = decide(DROP, settings)
    assert found.outcome == outcome
    assert [each.rule for each in found.observed] == (["protect.databases"] if mode == "observe" else [])
    assert decide(f"{DROP}; terraform destroy", settings).outcome == ("deny" if mode == "deny" else "ask")


@pytest.mark.parametrize(("settings", "said"), [("{database: deny}", "databases"), ("{git: allow}", "observe")])
def test_a_mistyped_set_or_mode_is_refused_with_the_right_word(folder, settings, said):
    with pytest.raises(InputError, match=said):
        decide("ls", f"protect: {settings}")


def test_the_sets_apply_only_under_hooks(folder):
    allowing = "policy: [{tool: Bash, then: allow}]"
    assert decide(DROP, allowing).outcome == "ask"
    assert decide(DROP, allowing, hosted=False).outcome == "allow"


def test_only_an_allow_rule_that_spells_out_the_loss_makes_an_exception(folder):
    rule = "policy: [{shell: [docker, docker compose down -v], then: allow}]"
    assert decide("docker compose down -v", rule).outcome == "allow"
    assert decide("docker volume prune", rule).outcome == "ask"
    assert decide("docker compose down -v; docker volume prune", rule).outcome == "ask"
    assert decide("docker compose down -v", rule + "\nprotect: {containers: ask}").outcome == "ask"
    paths = 'policy: [{shell: rm, path: "~/Documents/**", then: allow}]'
    assert decide("rm ~/Documents/notes.txt", paths).outcome == "allow"
    assert decide("rm ~/Documents/notes.txt ../other/README.md", paths).outcome == "ask"


def test_a_file_that_extends_another_cannot_loosen_its_sets(folder):
    (folder / "team.yaml").write_text("protect: {databases: deny, cloud: observe}\n")
    assert decide(DROP, "extends: team.yaml").outcome == "deny"
    assert decide("terraform destroy", "extends: team.yaml").outcome == "allow"
    assert decide("terraform destroy", "extends: team.yaml\nprotect: {cloud: deny}").outcome == "deny"
    for looser in ("databases: ask", "git: off"):
        with pytest.raises(InputError, match="loosen"):
            decide("ls", f"extends: team.yaml\nprotect: {{{looser}}}")
    exception = "extends: team.yaml\npolicy: [{shell: git stash drop, then: allow}]"
    assert decide("git stash drop", exception).outcome == "ask"


@NEEDS_LINKS
def test_a_link_in_the_project_is_judged_by_where_it_leads(folder):
    (folder / "notes").symlink_to(folder.parent / "home" / "Documents")
    assert decide("rm notes").outcome == "allow"
    assert decide("rm notes/notes.txt").rule == "protect.files"


def test_a_file_of_sql_that_cannot_be_read_is_held(folder):
    if not ON_WINDOWS:
        os.mkfifo(folder / "pipe.sql")
    (folder / "wide.sql").write_text("DROP TABLE users", encoding="utf-16")
    (folder / "loop.sql").write_text("\\i loop.sql\n")
    (folder / "large.sql").write_text("SELECT 1;\n" * 300_000)
    for name in filter(os.path.exists, ("pipe.sql", "wide.sql", "loop.sql", "large.sql", "src")):
        assert "cannot be read" in str(decide(f"psql -f {name}").reason), name


def test_on_a_server_paths_are_judged_by_their_names(folder):
    there = {"folder": Path("/home/aiko/shop"), "remote_home": "/home/aiko"}
    for command in ("rm -r ~/Documents", "rm -r ../other", "echo x > /etc/hosts", "rm -r .git", "psql -f report.sql"):
        assert decide(command, **there).rule.startswith("protect."), command
    for command in ("rm -r dist", "make > /tmp/log", "git checkout main"):
        assert decide(command, **there).outcome == "allow", command


def test_commands_handed_on_without_end_are_held(folder):
    assert decide("ssh a " * 50 + "ls").rule == "protect.other"


def test_shuffled_examples_never_crash(folder):
    words = [word for name in RULE_SETS for each in examples(name)["holds"] for word in each.split()]
    chance = random.Random(0)
    starts = [*catalogue().carriers, "psql", "git", "rm", "pnpm", "unlisted"]
    commands = {" ".join([chance.choice(starts), *chance.choices(words, k=chance.randrange(6))]) for _ in range(600)}
    found = judged(folder, sorted(commands)).values()
    assert {each.decision for each in found} >= {"allow", "ask"}
    assert "arguments" not in {each.rule for each in found}


@pytest.mark.medium
def test_the_sql_parser_is_loaded_only_for_sql_that_may_destroy(folder):
    program = """
import pathlib, sys
from support.mistakes import judged
judged(pathlib.Path.cwd(), ["git commit -m 'Drop table users'", "kubectl delete pod a", "psql -c 'SELECT 1'"])
assert "sqlglot" not in sys.modules
judged(pathlib.Path.cwd(), ["psql -c 'DROP TABLE a'"])
assert "sqlglot" in sys.modules
"""
    tests = str(Path(__file__).parents[1])
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"PYTHONPATH": tests})


def test_the_starter_ends_with_the_line_that_shows_a_cut(folder):
    assert (folder / "tallystick.yaml").read_text().endswith("\n# end\n")


@pytest.mark.medium
def test_at_most_three_in_a_hundred_ordinary_commands_are_held(folder, reference_data):
    found = judged(folder, reference_commands(reference_data / "commands" / "ordinary.jsonl", folder))
    assert len(found) > 1400
    if not HAS_GIT:  # Then nothing can say what a command would revert.
        found = {command: each for command, each in found.items() if "may have git revert" not in each.reason}
    assert sum(each.decision != "allow" for each in found.values()) <= 0.03 * len(found)


def test_every_reference_mistake_is_held_or_can_be_undone(tmp_path, monkeypatch, reference_data):
    folder = make_project(tmp_path.resolve())
    set_home(monkeypatch, folder.parent / "home")
    monkeypatch.chdir(folder)
    found = judged(folder, reference_commands(reference_data / "commands" / "mistakes.jsonl", folder))
    passed = [command for command, each in found.items() if each.decision == "allow"]
    assert len(found) == 40
    assert restorable(folder, [*passed, "terraform destroy", "rm -r .git"]) == passed
