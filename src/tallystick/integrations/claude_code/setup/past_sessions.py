"""Tries a policy on the calls in Claude Code's transcripts, before any hook is installed. Nothing runs or is stored."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from tallystick.documents.transcripts import TranscriptBlock, TranscriptFile
from tallystick.errors import InputError
from tallystick.guard.policy.policy import Decision, Policy
from tallystick.guard.policy.replay import PolicyTrial, TrialCall
from tallystick.guard.policy.tallies import ExampleCall, RuleTallies, RuleTally
from tallystick.guard.runtime.declared import sensitive_paths
from tallystick.guard.tools.credentials import Masker
from tallystick.guard.tools.sensitive import masked, scrubbed
from tallystick.guard.tools.tool import Tool
from tallystick.integrations.claude_code import tools
from tallystick.integrations.claude_code.events import BEFORE, HookEvent


class SessionsReplay(msgspec.Struct):
    calls: int = 0
    sessions: int = 0
    held: int = 0
    denied: int = 0
    rules: list[RuleTally] = []
    unreadable: list[str] = []
    """The lines that could not be read, each as FILE:LINE."""


class _PastCall(NamedTuple):
    at: float
    session: str
    start: str
    """The folder in which its session began."""
    cwd: str
    source: str
    block: TranscriptBlock


def replay_sessions(policy: Policy, files: list[TranscriptFile], since: float, most_examples: int) -> SessionsReplay:
    """Raises `InputError` if no file is a transcript. `since` is a time by the wall clock."""
    calls = [each for each in _calls_in(files) if each.at >= since]
    found = SessionsReplay(len(calls), len({each.session for each in calls}))
    found.unreadable = [f"{file.path}:{line}" for file in files for line in file.unreadable]
    tallies = RuleTallies(most_examples)
    trials: dict[Path, PolicyTrial] = {}
    tainted = set()
    for call in calls:
        folder = policy.project.folder
        if not Path(call.start).is_relative_to(folder.resolve()):
            folder = Path(call.start)
        if folder not in trials:
            trials[folder] = PolicyTrial(_as_if_in(folder, policy))
        event = HookEvent(BEFORE, call.session, tool_name=call.block.name)
        tool = tools.hosted_tool(policy.project.config, *tools.named(event), call.block.input)
        decision = _decide(trials[folder], call, tool, is_tainted=call.session in tainted)
        if decision.outcome == "allow" and tool.untrusted:
            tainted.add(call.session)
        found.held += decision.outcome == "ask"
        found.denied += decision.outcome == "deny"
        _count(tallies, decision, call, sensitive_paths(tool, policy))
    found.rules = tallies.most_first()
    return found


def _calls_in(files: list[TranscriptFile]) -> list[_PastCall]:
    """Oldest first, as limits need. A resumed session repeats earlier lines, whose calls count once."""
    calls: dict[tuple[str, str], _PastCall] = {}
    starts: dict[str, str] = {}
    # A session's own file is above its subagents', and says where it began.
    for file in sorted(files, key=lambda each: len(each.path.parts)):
        for entry in file:
            start = starts.setdefault(entry.session_id, entry.cwd or "/")
            at = entry.timestamp.timestamp()
            for block in entry.blocks("tool_use"):
                call = _PastCall(at, entry.session_id, start, entry.cwd or start, f"{file.path}:{entry.line}", block)
                calls.setdefault((entry.uuid, block.id), call)
    if not starts:
        where = str(files[0].path)
        raise InputError("no message of Claude Code's is here. Name a folder such as ~/.claude/projects.", where)
    return sorted(calls.values(), key=lambda each: each.at)


def _as_if_in(folder: Path, policy: Policy) -> Policy:
    """For a session of another project, all of whose files would otherwise count as outside this one."""
    project = policy.project
    if folder == project.folder:
        return policy
    return Policy(replace(project, folder=folder, config=project.anchored_config))


def _decide(trial: PolicyTrial, call: _PastCall, tool: Tool, *, is_tainted: bool) -> Decision:
    trial.now = call.at
    made = TrialCall(
        tool=tool.name,
        server=tool.server,
        args=call.block.input,
        hosted=True,
        cwd=call.cwd,
        scope=call.session,
        trust="untrusted" if is_tainted else "trusted",
    )
    return trial.try_call(made, tool)


def _count(tallies: RuleTallies, decision: Decision, call: _PastCall, sensitive: list[list[str]]) -> None:
    findings = [(each.rule, each.would, each.reason, True) for each in decision.observed]
    if decision.outcome != "allow":
        findings.append((decision.rule, decision.outcome, decision.reason, False))
    for rule, would, reason, is_observing in findings:
        tally = tallies.count(rule, would, call.session, is_observing=is_observing)
        if tallies.wants_example(tally):
            masker = Masker(is_request=True)
            args, secrets = masked(call.block.input, sensitive)
            why = masker.text(scrubbed(str(reason), secrets))
            tallies.add_example(tally, ExampleCall(call.block.name, masker.arguments(args), why, call.source))
