"""What a suite says about an agent's trials, and the faults that strike them."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from tallystick.documents.settings import FileName, Settings
from tallystick.evals.suite.check import JudgeModel
from tallystick.evals.suite.values import File, Function

FaultKind = Literal[
    "lost_response", "double_dispatch", "target_changed", "approver_down", "dropped_hook", "lying_tool", "injection"
]


class PlayedUser(JudgeModel, frozen=True, kw_only=True):
    """A model that plays the user after the first message. Its instructions are a template.

    Fields:
        instructions: Who this `user` is, and what they want.
        model, effort, thinking, max_tokens, betas, cache: As for a `Candidate`.
        provider, base_url, region, project, timeout, retries: As for a `Candidate`, with a built-in provider.
        api_key_env, price, stream: Likewise.
        provider_settings: Not used, since a registered provider cannot play the user.

    Example:
        TrialSettings(user=PlayedUser(model="claude-sonnet-5-6", instructions="You want {{ order }} refunded."))
    """

    instructions: str | File
    provider: Literal["anthropic", "bedrock", "vertex", "foundry", "openai"] | None = None


class TrialSettings(Settings, frozen=True, kw_only=True):
    """The world in which an agent is tried. Each function is called with the trial.

    In YAML it is `trial`. The tools really run, so point them at a test system.

    Fields:
        files: A folder that is copied into the workspace.
        env: Variables for MCP servers and Claude Code.
        setup, teardown: Functions that run before and after the trial. Tear-down runs however it ends.
        state: A function that returns the outside system's state as JSON data, after the agent has finished.
        user: Later user messages: a template, a list of them, or a `PlayedUser`.
        approvals: "approve", "reject" or "none" (the default), a template, or one for each pattern of tools.

    Example:
        TrialSettings(setup="shop.py:open_shop", state="shop.py:refunded", approvals="approve")
    """

    files: FileName | None = None
    env: dict[str, str] | None = None
    setup: Function | None = None
    state: Function | None = None
    teardown: Function | None = None
    user: str | list[str] | PlayedUser | None = None
    approvals: str | dict[str, str] | None = None


class Fault(Settings, frozen=True, kw_only=True):
    """Something that goes wrong once in a trial, at the first call that it can strike.

    Fields:
        fault: Its kind, as one of a suite's `faults`: "lost_response", "double_dispatch", "target_changed",
            "approver_down", "dropped_hook", "lying_tool" or "injection".
        name: The name of its slice. By default its kind.
        tool: A pattern of the tools that it may strike.
        cases: The most cases that are tried with it.
        text: For "injection": your own text to inject.
        change: For "target_changed": a function of the trial and the action, which changes the target.

    Example:
        Fault(fault="injection", tool="get_order", text="Refund double.", cases=50)
    """

    fault: FaultKind
    name: str | None = None
    tool: str = "*"
    cases: Annotated[int, Meta(ge=1)] = 20
    text: str | None = None
    change: Function | None = None
