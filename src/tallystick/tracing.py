"""Makes spans. Until the program itself has loaded OpenTelemetry and set a provider, nothing is imported.

No span records an exception's message or stack, since either can quote an argument or a case.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer, TracerProvider

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_own: list[TracerProvider] = []
"""The provider that `use` was given, if any."""
_tracers: dict[TracerProvider, Tracer | None] = {}
_silences: list[None] = []
"""One entry for each silence in force. Unlike a counter, a list needs no lock among threads."""


def tracer() -> Tracer | None:
    """None unless spans would be kept."""
    if "opentelemetry.sdk.trace" not in sys.modules or _silences:
        return None
    from opentelemetry import trace

    provider = _own[0] if _own else trace.get_tracer_provider()
    if provider not in _tracers:
        is_real = not isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
        _tracers[provider] = provider.get_tracer("tallystick") if is_real else None
    return _tracers[provider]


def use(provider: TracerProvider) -> None:
    """For Tallystick's spans alone. The global provider is left for users' code to set."""
    _own[:] = [provider]


def wants_content() -> bool:
    return os.environ.get(CONTENT_VARIABLE, "").lower() in ("true", "span_only", "span_and_event")


def is_silenced() -> bool:
    return bool(_silences)


@contextmanager
def silenced(*, for_good: bool) -> Iterator[None]:
    """For a run on a sealed holdout. It holds for the whole process, since a candidate's threads inherit no context.

    With `for_good` it is never lifted, as a candidate that timed out may still be running after the run.
    """
    _silences.append(None)
    try:
        yield
    finally:
        if not for_good:
            _silences.pop()


@contextmanager
def unsampled() -> Iterator[None]:
    """Other libraries' spans inside this are dropped, by any sampler that follows its parent's decision."""
    if "opentelemetry.trace" not in sys.modules:
        yield
        return
    from opentelemetry import trace

    ids = (int.from_bytes(os.urandom(size)) | 1 for size in (16, 8))
    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(next(ids), next(ids), is_remote=False))):
        yield


@contextmanager
def span(
    by: Tracer, name: str, attributes: Mapping[str, Any], *, client: bool = False, since: float | None = None
) -> Iterator[Span]:
    """The current span while it lasts. `since` is when it began, if not now."""
    from opentelemetry.trace import SpanKind

    with by.start_as_current_span(
        name,
        kind=SpanKind.CLIENT if client else SpanKind.INTERNAL,
        attributes=known(attributes),
        start_time=None if since is None else int(since * 1e9),
        record_exception=False,
        set_status_on_exception=False,
    ) as made:
        yield made


def fail(failed: Span, error_type: str) -> None:
    from opentelemetry.trace import StatusCode

    failed.set_attribute("error.type", error_type)
    failed.set_status(StatusCode.ERROR)


def known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None and value != ""}
