"""A rule with `observe: true` records what it would have done, and changes nothing."""

import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tallystick import Denied, Duplicate, Guard
from tallystick.config import Config, Project
from tallystick.documents import settings
from tallystick.guard.policy.policy import Policy
from tallystick.guard.policy.replay import TrialCall, try_calls

from support.commands import run

POLICY = """
policy:
  - {tool: deploy, then: allow}
  - {name: production, tool: deploy, when: "args.target.contains('prod')", then: ask, observe: true}
  - {name: unused, tool: drop, then: deny, observe: true}
"""
RULES = st.fixed_dictionaries(
    {"shell": st.sampled_from(["git push", "git", "make"]), "then": st.sampled_from(["allow", "ask", "deny"])}
)


def with_deploy(guard):
    @guard.tool
    def deploy(target: str) -> str:
        return "deployed"

    return deploy


@pytest.mark.both_stores
def test_an_observing_rule_holds_nothing_and_shows_what_it_would_have_done(project):
    project.write("tallystick.yaml", POLICY)
    with Guard() as guard:
        deploy = with_deploy(guard)
        assert [deploy("staging"), deploy("https://ci:hunter2secret@prod.example")] == ["deployed"] * 2
        latest = guard.actions()[0].id
    assert "policy[1] production would ask" in run("actions", "show", latest)
    summary = json.loads(run("policy", "observed", "--json"))
    assert (summary["calls"], summary["stricter"], summary["unmatched"]) == (2, 1, ["policy[2] unused"])
    (tally,) = summary["rules"]
    assert (tally["rule"], tally["would"], tally["examples"][0]["source"]) == ("policy[1] production", "ask", latest)
    shown = run("policy", "observed")
    assert "prod.example" in shown
    assert "hunter2secret" not in shown


@pytest.mark.medium
@given(st.lists(RULES, max_size=3), st.lists(RULES, min_size=1, max_size=3), st.booleans())
def test_observing_rules_never_change_a_decision(in_force, observing, hosted):
    def decided(rules):
        config, place = settings.parse(yaml.safe_dump({"policy": rules}), "tallystick.yaml", Config)
        commands = ("git push", "git $SUB", "make && git status", "ls")
        calls = [TrialCall(tool="Bash", args={"command": each}, hosted=hosted) for each in commands]
        tried = try_calls(Policy(Project(Path("/project"), config, place)), calls, {})
        return [(each.decision, each.rule, each.reason) for each in tried]

    assert decided(in_force + [rule | {"observe": True} for rule in observing]) == decided(in_force)


def test_an_observing_rule_does_not_make_a_write_repeatable(project):
    project.write("tallystick.yaml", POLICY + "  - {tool: deploy, then: allow, repeatable: true, observe: true}")
    with Guard() as guard:
        deploy = with_deploy(guard)
        deploy("staging")
        with pytest.raises(Duplicate):
            deploy("staging")


def test_an_observing_limit_counts_and_keeps_its_count_when_it_is_turned_on(project):
    limit = POLICY + "limits: [{tool: deploy, max: 1, per: tool, observe: true}]\n"
    project.write("tallystick.yaml", limit)
    with Guard() as guard:
        deploy = with_deploy(guard)
        assert [deploy("a"), deploy("b")] == ["deployed"] * 2
        (tally,) = json.loads(run("policy", "observed", "--json"))["rules"]
        assert (tally["rule"], tally["would"], tally["calls"]) == ("limits[0]", "deny", 1)
        project.write("tallystick.yaml", limit.replace("tool, observe: true", "tool"))
        with pytest.raises(Denied, match="limit"):
            deploy("c")
