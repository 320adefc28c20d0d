"""Says why the CEL library gave up on an expression, in words that quote none of the data."""

from __future__ import annotations

MAX_ITERATIONS = 10_000
"""The library's own budget for one evaluation."""


def why_stopped(error: Exception) -> str:
    if "Iteration budget exceeded" in str(error):
        return f"it loops over more than {MAX_ITERATIONS:,} items; loop over fewer, or test size() first"
    return "it ran out of memory; build smaller values" if isinstance(error, MemoryError) else type(error).__name__
