"""The rules of an extended file stand, and the file that extends it cannot loosen them."""

import pytest

from tallystick import Denied, Guard, InputError
from tallystick.config import cache, load_project
from tallystick.config.project import as_last_used
from tallystick.config.seen import remember
from tallystick.guard.policy.policy import Policy
from tallystick.guard.policy.replay import TrialCall, try_calls

BASE = """
approvers: {ops: [ann]}
approvals: {approvers: ops}
tools: {"send_*": {repeatable: false, sensitive: [body]}}
policy:
  - {name: no drops, tool: drop, then: deny}
  - {shell: make deploy, then: ask}
  - {path: "migrations/**", access: write, then: deny}
  - {shell: git push --force, then: deny}
limits: [{tool: send_mail, max: 1}]
"""
OWN = "extends: ../shared/organisation.yaml\n"


@pytest.fixture
def base(project):
    (project.folder / "shared").mkdir()
    (project.folder / "app").mkdir()
    project.write("shared/organisation.yaml", BASE)
    return project.folder / "shared/organisation.yaml"


@pytest.fixture
def own(base):
    def write(text=""):
        file = base.parent.parent / "app/tallystick.yaml"
        file.write_text(OWN + text)
        return file

    return write


def decisions(project, *calls):
    made = [
        TrialCall(tool="Bash", args={"command": each}, cwd=str(project.folder)) if " " in each else TrialCall(tool=each)
        for each in calls
    ]
    return [(each.decision, each.rule) for each in try_calls(Policy(project), made, {})]


def test_the_extended_rules_stand_whatever_this_file_allows(own):
    file = own('policy: [{tool: "*", then: allow}, {shell: git push --force-with-lease, then: allow}]')
    calls = ("drop", "make deploy", "rm migrations/1.sql", "git push --force-with-lease", "send_mail", "send_mail")
    name = "../shared/organisation.yaml"
    expected = [
        ("deny", f"{name} policy[0] no drops"),
        ("ask", f"{name} policy[1]"),
        ("deny", f"{name} policy[2]"),
        ("deny", f"{name} policy[3]"),
        ("allow", "policy[0]"),
        ("deny", f"{name} limits[0]"),
    ]
    assert decisions(load_project(file), *calls) == expected
    (file.parent / ".tallystick").mkdir()
    cache.keep(load_project(file))
    assert cache.load(file).place.node is None
    assert decisions(cache.load(file), *calls) == expected


@pytest.mark.parametrize(
    "loosening",
    [
        "approvers: {ops: [ann, me]}",
        "approvers: {us: [me]}\napprovals: {approvers: us}",
        "approvals: {auto: robot}",
        "approvals: {confirm: true}",
        "approvals: {escalate_to: ops}",
        "tools: {send_mail: {repeatable: true}}",
        "tools: {write_file: {effect: read}}",
        "servers: {files: {tools: {write_file: {paths: []}}}}",
        "tools: {run: {shell: note}}",
        "servers: {mail: {tools: {send_mail: {repeatable: true}}}}",
    ],
)
def test_a_setting_that_the_extended_rules_lean_on_cannot_be_changed(own, loosening):
    with pytest.raises(InputError, match=r"tallystick.yaml:\d.*organisation.yaml"):
        load_project(own(loosening))


def test_a_tool_that_no_extended_rule_looks_into_is_this_files_to_describe(base, own):
    base.write_text("policy: [{tool: write_file, path: private, access: write, then: deny}]\n")
    assert load_project(own("tools: {search: {effect: read, paths: []}}")).config.tools["search"].effect == "read"


def test_this_file_cannot_turn_an_extended_sql_rule_to_another_argument(base, own):
    base.write_text("policy: [{tool: query, sql: destructive, then: deny}]\n")
    with pytest.raises(InputError, match=r"tallystick.yaml:\d.*organisation.yaml"):
        load_project(own("tools: {query: {sql: note}}"))


def test_this_file_can_add_to_the_settings(own):
    config = load_project(own('approvers: {us: [me]}\ntools: {"send_*": {key: id, sensitive: [to]}}')).config
    assert (config.approvers, config.approvals.approvers) == ({"ops": ["ann"], "us": ["me"]}, "ops")
    sending = config.tool_settings("", "send_mail")
    assert (sending.key, sending.repeatable, sending.sensitive) == ("id", False, ["body", "to"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: ../app/tallystick.yaml", "in a circle"),
        ("extends: organisation.yaml", "in a circle"),
        ("extends: gone.yaml", "organisation.yaml:1.*there is no file"),
        ("extends: https://example.invalid/rules.yaml", "path of a file"),
        ("", "organisation.yaml.*empty"),
        ("policy:\n  - {then: deny}", r"organisation.yaml:2.*policy\[0\]"),
    ],
)
def test_an_extended_file_that_cannot_be_used_stops_the_guard(base, own, text, message):
    base.write_text(text)
    with pytest.raises(InputError, match=message):
        Policy(load_project(own()))


def test_every_file_of_a_chain_is_in_force_and_protected(base, own):
    (base.parent / "company.yaml").write_text("policy: [{tool: wire, then: deny}]")
    base.write_text(BASE + "extends: company.yaml")
    calls = ("wire", "rm ../shared/company.yaml", "echo > ../shared/organisation.yaml", "mv ../shared ../old")
    rules = [rule for _, rule in decisions(load_project(own()), *calls)]
    assert rules == ["../shared/company.yaml policy[0]", *["self-protection"] * 3]


@pytest.mark.medium
def test_a_running_guard_follows_the_extended_file(base, own):
    file = own("policy: [{tool: wire, then: allow}]")
    with Guard(file) as guard:

        @guard.tool
        def wire(cents: int) -> int:
            return cents

        assert wire(1) == 1
        before = guard.registry.policy().digest
        cache.keep(load_project(file))
        base.write_text(BASE.replace("tool: drop", "tool: [drop, wire]"))
        with pytest.raises(Denied, match="organisation"):
            wire(2)
        assert guard.registry.policy().digest != before
        assert decisions(cache.load(file), "wire")[0][0] == "deny"
        base.unlink()
        with pytest.raises(InputError, match="Restore"):
            wire(3)


def test_a_moved_project_has_no_last_used_settings_for_the_file_that_it_extends(tmp_path):
    (before := tmp_path / "before").mkdir()
    (before / "base.yaml").write_text(BASE)
    (file := before / "tallystick.yaml").write_text("extends: base.yaml\n")
    remember(file, load_project(file).seen)
    assert as_last_used(file)
    assert as_last_used(before.rename(tmp_path / "after") / "tallystick.yaml") is None
