"""Spans for a run, for each try of a call, and for each graded trial."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from tallystick import tracing
from tallystick.evals.candidates.calls import Caller, CallFailed
from tallystick.evals.candidates.prompts import Prompt
from tallystick.evals.candidates.replies import Reply
from tallystick.evals.datasets.cases import Case
from tallystick.evals.reports import measures
from tallystick.evals.reports.report import Report

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer

_PROVIDERS = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "foundry": "azure.ai.inference"}
_SCORES = {"passed": 1.0, "failed": 0.0}


@contextmanager
def run_span(suite: str) -> Iterator[dict[str, Report]]:
    """The caller adds its reports to what this gives."""
    reports: dict[str, Report] = {}
    if (tracer := tracing.tracer()) is None:
        yield reports
        return
    attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": suite}
    with tracing.span(tracer, f"invoke_workflow {suite}", attributes) as span:
        try:
            yield reports
        except BaseException as error:
            tracing.fail(span, type(error).__name__)
            raise
        span.set_attribute("tallystick.run.ids", [each.run for each in reports.values()])
        span.set_attribute("tallystick.run.verdicts", [each.verdict for each in reports.values()])
        if span.is_recording():
            for report in reports.values():
                _trials(tracer, report)


async def traced_call(caller: Caller, prompt: Prompt, case: Case, role: str) -> Reply:
    if tracing.is_silenced():
        with tracing.unsampled():
            return await caller.call(prompt, case)
    if (tracer := tracing.tracer()) is None:
        return await caller.call(prompt, case)
    attributes: dict[str, Any] = {"tallystick.case.id": case.id, "tallystick.role": role}
    if priced := caller.priced:
        operation = "chat"
        provider = caller.identity.get("provider", "anthropic")
        attributes["gen_ai.provider.name"] = _PROVIDERS.get(provider, provider)
        attributes |= {"gen_ai.request.model": caller.label, "gen_ai.request.max_tokens": priced.max_tokens}
    else:
        operation = "invoke_agent"
        attributes["gen_ai.agent.name"] = caller.label
    attributes["gen_ai.operation.name"] = operation
    with tracing.span(tracer, f"{operation} {caller.label}", attributes, client=bool(priced)) as span:
        try:
            reply = await caller.call(prompt, case)
        except BaseException as error:
            kind = error.status or error.error.kind if isinstance(error, CallFailed) else type(error).__name__
            tracing.fail(span, str(kind))
            raise
        span.set_attributes(tracing.known(_of_reply(reply)))
        if reply.crash:
            tracing.fail(span, "crash")
        # An agent's conversation may repeat what it passed in a sensitive field.
        if priced and tracing.wants_content():
            span.set_attributes(_content(prompt, reply))
        return reply


def _of_reply(reply: Reply) -> dict[str, Any]:
    return {
        "gen_ai.response.finish_reasons": reply.stop_reason and [reply.stop_reason],
        # The conventions count cached tokens as input, and Anthropic does not.
        "gen_ai.usage.input_tokens": reply.input_tokens + reply.cache_read_tokens + reply.cache_write_tokens or None,
        "gen_ai.usage.output_tokens": reply.output_tokens or None,
        "gen_ai.usage.cache_read.input_tokens": reply.cache_read_tokens or None,
        "gen_ai.usage.cache_creation.input_tokens": reply.cache_write_tokens or None,
        "tallystick.request.id": reply.request_id,
        "tallystick.cost": reply.cost,
    }


def _content(prompt: Prompt, reply: Reply) -> dict[str, str]:
    def parts(content: Any) -> list[dict[str, str]]:
        blocks = [content] if isinstance(content, str) else [each["text"] for each in content if "text" in each]
        return [{"type": "text", "content": text} for text in blocks]

    found = {
        "gen_ai.input.messages": [{"role": turn["role"], "parts": parts(turn["content"])} for turn in prompt.turns],
        "gen_ai.output.messages": [
            {"role": "assistant", "parts": parts(reply.text), "finish_reason": reply.stop_reason}
        ],
        "gen_ai.system_instructions": prompt.system and parts(prompt.system),
    }
    return {name: msgspec.json.encode(value).decode() for name, value in found.items() if value}


def _trials(tracer: Tracer, report: Report) -> None:
    for case in report.cases:
        for repeat, trial in enumerate(case.trials):
            where = {"tallystick.run.id": report.run, "tallystick.case.id": case.id, "tallystick.repeat": repeat}
            result = {
                "gen_ai.evaluation.name": report.suite,
                "gen_ai.evaluation.score.label": trial.status,
                "gen_ai.evaluation.score.value": _SCORES.get(trial.status),
            }
            with tracing.span(tracer, f"trial {report.suite}", where | result) as span:
                span.add_event("gen_ai.evaluation.result", tracing.known(result))
                for name, value in measures.cells(trial):
                    if name.startswith("scores.") or len(trial.checks or ()) > 1:
                        part = "label" if isinstance(value, str) else "value"
                        own = {"gen_ai.evaluation.name": name, f"gen_ai.evaluation.score.{part}": value}
                        span.add_event("gen_ai.evaluation.result", tracing.known(own))
                if trial.error_kind:
                    tracing.fail(span, trial.error_kind)
