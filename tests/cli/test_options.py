"""An option is honoured or refused, and a command that checked nothing does not succeed."""

import shlex

import pytest

from tallystick.errors import InputError
from tallystick.guard.policy.replay import TrialCall, try_calls

from support import commands
from support.project import numbered
from support.shop import ASK_ABOVE_5000, Shop


@pytest.mark.parametrize(
    "line",
    [
        "policy replay --transcripts --tenant acme",
        "policy replay --transcripts --ledger other.db",
        "policy replay --examples 5",
        "policy test calls.yaml --tenant acme",
        "policy test calls.yaml --untrusted",
        "policy test calls.yaml --not-hosted",
        "actions undo act_1 --note why",
        "run --language ja",
        "runs show --case c0 --failures",
        "runs export --json --format csv",
        "runs export --out summary.md --language ja",
        "judge calibrate verdicts.csv --check polite",
        "release verify last --key key.pem --without-history",
        "release rollback 67a0 --reason why --suite other",
        "release reinstate 67a0 --reason why --suite other",
        "servers token bank ann --revoke --scope chat",
        "hook --project here",
        "serve --oidc-claim sub",
        "ledger erase act_1 --trust-clock",
    ],
)
def test_an_option_that_would_be_ignored_is_refused(project, line):
    with pytest.raises(InputError, match="has no effect"):
        commands.run(*line.split())


@pytest.mark.parametrize(
    ("line", "why"), [("run --csv out --junit ./out", "same file"), ("actions list --attention --tenant ''", "blank")]
)
def test_a_slip_that_would_lose_a_result_is_refused(project, line, why):
    with pytest.raises(InputError, match=why):
        commands.run(*shlex.split(line))


def test_a_filter_that_cannot_narrow_an_erasure_erases_nothing(project):
    shop = Shop(project)
    shop.handle(tenant="acme")
    run = project.suite(numbered(1), ["a0"]).run().run
    for what in ("--expired", run):
        with pytest.raises(InputError, match="nothing was erased"):
            commands.run("ledger", "erase", what, "--tenant", "acme")
    assert shop.guard.actions()[0].args["ticket"] == "T1"
    assert "a0" in commands.run("runs", "show", run, "--case", "c0")


def test_a_json_file_of_calls_is_not_taken_for_a_tools_name(project):
    project.write("tallystick.yaml", ASK_ABOVE_5000)
    project.write("calls.json", '[{"tool": "refund", "args": {"cents": 6000}, "expect": "ask"}]')
    assert commands.run("policy", "test", "calls.json").splitlines()[1].split()[:2] == ["ask", "refund"]


def test_a_replay_of_no_call_is_inconclusive(project):
    Shop(project).handle(tenant="acme")
    assert project.cli("policy", "replay", "--tenant", "acne").returncode == 3


@pytest.mark.medium
def test_another_suites_evidence_is_not_verified(project):
    project.suite(numbered(1), ["a0"], name="triage").run()
    project.cli("ledger", "keygen", "key")
    commands.run("release", "sign", "latest", "--key", "key.pem", "--out", "evidence.json")
    verify = ("release", "verify", "evidence.json", "--key", "key.pub.pem", "--suite")
    assert [project.cli(*verify, suite).returncode for suite in ("triage", "refunds")] == [0, 1]


def test_a_servers_tool_is_not_tried_as_the_python_tool_of_the_same_name(project):
    registry = Shop(project).guard.registry
    calls = [TrialCall(tool="refund", server=server, args={"amount": 1}) for server in ("bank", "")]
    assert [each.decision for each in try_calls(registry.policy(), calls, registry.tools)] == ["allow", "deny"]
