"""What a suite says about its candidates."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from tallystick.documents.settings import Duration, FileName, Settings
from tallystick.evals.suite.http import Http, inputs_in
from tallystick.evals.suite.values import File, Function

Effort = Literal["low", "medium", "high", "xhigh", "max"]
_Rate = Annotated[float, Meta(ge=0, le=1_000_000)]


class Turn(Settings, frozen=True, kw_only=True):
    """One message of a conversation. Its content is a template.

    Fields:
        role: "user" or "assistant".
        content: What is said, in one of a candidate's `messages`.

    Example:
        Turn(role="user", content="My order is {{ order }}.")
    """

    role: Literal["user", "assistant"]
    content: str


class PromptOrigin(Settings, frozen=True, kw_only=True):
    """Where a prompt came from. It goes into release evidence as declared."""

    tool: str
    date: str | None = None
    target_model: str | None = None


class Price(Settings, frozen=True, kw_only=True):
    """What a model's tokens cost, in US dollars a million. It takes the place of any list price.

    Fields:
        input, output: The `price` of the tokens that are sent, and of those that are written.
        cache_read, cache_write: Of tokens read from a prompt cache, and written to one. By default as `input`.

    Example:
        Candidate(provider="openai", model="qwen3", prompt="{{ question }}", price=Price(input=0.2, output=0.6))
    """

    input: _Rate
    output: _Rate
    cache_read: _Rate | None = None
    cache_write: _Rate | None = None


class Agent(Settings, frozen=True, kw_only=True):
    """Makes the candidate an agent: its model, or its own code, works with guarded tools in a trial.

    Fields:
        guard: The guard that has its tools, as `file.py:name`.
        servers: MCP servers from tallystick.yaml.
        harness: "loop" for a tool loop around the model, or "claude_code".
        max_turns, max_cost: The replies (by default 20) and US dollars of one trial. An agent that needs more fails.
        tools, allowed_tools, disallowed_tools, permission_mode, settings: Claude Code's options of those names.

    Example:
        Candidate(model="claude-sonnet-5-6", prompt="{{ request }}", agent=Agent(guard="agent.py:guard"))
    """

    guard: str | None = None
    servers: list[str] | None = None
    harness: Literal["loop", "claude_code"] | None = None
    max_turns: Annotated[int, Meta(ge=1, le=1000)] | None = None
    max_cost: Annotated[float, Meta(gt=0)] | None = None

    tools: list[str] | None = None
    allowed_tools: list[str] | None = None
    disallowed_tools: list[str] | None = None
    permission_mode: Literal["default", "acceptEdits", "plan", "dontAsk", "bypassPermissions"] | None = None
    settings: dict[str, Any] | None = None


class Prompted(Settings, frozen=True, kw_only=True):
    """What a candidate is asked. A recorded one may say so too, so that one line switches it to live."""

    prompt: str | File | None = None
    system: str | File | None = None
    messages: str | list[Turn] | None = None
    attachments: str | list[str] | None = None
    provenance: dict[str, PromptOrigin] | None = None


class Live(Prompted, frozen=True, kw_only=True):
    """What is shared by the kinds that are called during the run."""

    agent: Agent | None = None
    timeout: Duration | None = None
    retries: Annotated[int, Meta(ge=0, le=20)] | None = None
    sources: list[str] | None = None
    unbound: list[str] | None = None
    build: Function | None = None


class ModelSettings(Live, frozen=True, kw_only=True):
    """How a model is called. A new setting goes here, with a line in the docstring of `Candidate`."""

    provider: str | None = None
    provider_settings: dict[str, Any] | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    region: str | None = None
    project: str | None = None
    workspace: str | None = None
    max_tokens: Annotated[int, Meta(ge=1)] | None = None
    effort: Effort | None = None
    thinking: str | dict[str, Any] | None = None
    tools: list[dict[str, Any]] | File | None = None
    tool_choice: str | dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None
    cache: bool | None = None
    stop_sequences: list[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    betas: list[str] | None = None
    stream: bool | None = None
    extra_body: dict[str, Any] | None = None


class Candidate(ModelSettings, frozen=True, kw_only=True):
    """What is tested: exactly one of model, python, http and recorded. A baseline may be a stored run or a release.

    In YAML it is `candidate` or `baseline`.

    Fields:
        model: The model to call.
        python: A function, sync or async, or its name as `file.py:function`. It is given the rendered prompt.
        http: An app behind a URL, as an `Http`.
        recorded: A file of outputs that were made elsewhere.
        run, release: For a baseline: a stored run, or a release.
        agent: Makes the model or the function an `Agent`.
        provenance: Where each prompt came from, for the release's evidence.
        prompt, system: A template, or a `File` that holds one.
        messages: The conversation before `prompt`: a list of `Turn`, or `"{{ column }}"`.
        attachments: Images or PDF files, which are added to the last user turn.
        timeout: For one try. By default 600 s for a model, and 300 s for a function or an app.
        retries: After an API or network error. By default 3 for a model or an app, and 0 for a function.
        provider: Who serves the model: "anthropic" (the default), "bedrock", "vertex", "foundry", "openai" for any
            server that is compatible with it, or a registered provider.
        provider_settings: A registered provider's own settings.
        base_url, region, project: Override the environment.
        api_key_env: The name of the environment variable that holds this server's key.
        price: The model's `Price`, where none is listed or yours differs.
        workspace: The id of the Anthropic workspace that each call names.
        max_tokens: By default 16,000, since thinking counts against it.
        effort: "low", "medium", "high", "xhigh" or "max".
        thinking: "adaptive", "disabled", "between_tools", or the API's object.
        tools, tool_choice: Tools that are offered to the model and never run, and how it chooses among them.
        output_schema: A JSON Schema for structured output.
        cache: Mark the request for prompt caching.
        stream: By default, only where `max_tokens` is too large for the SDK to do without.
        stop_sequences, temperature, top_p, top_k, betas, extra_body: Passed on to the API.
        sources: More files that shape a function's answers, as paths or patterns.
        unbound: Files that a function reads, and that may change after a release.
        build: A function that says which build of a deployed app is answering.
        ledger: "production" lets a function with no trial call guarded tools on production's ledger.
        columns, encoding, sheet: How to read a `recorded` file, as for a `Dataset`.

    Example:
        Candidate(model="claude-sonnet-5-6", system=File(file="system.md"), prompt="{{ question }}")
    """

    model: str | None = None
    python: Function | None = None
    http: Http | None = None
    recorded: FileName | None = None
    run: str | None = None
    release: str | None = None

    ledger: Literal["production"] | None = None

    columns: dict[str, str] | None = None
    encoding: str | None = None
    sheet: str | None = None


def with_implied_inputs(candidate: Candidate) -> Candidate:
    """An app that is given no prompt is asked what its request holds of the case."""
    if candidate.http is None or candidate.prompt is not None or candidate.messages is not None:
        return candidate
    return replace(candidate, **inputs_in(candidate.http))
