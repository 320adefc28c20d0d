"""Measures of one ranked list, as trec_eval defines them. Each is from 0 to 1."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence

MEASURES = ("recall", "precision", "mrr", "ndcg")


def measures(ranking: Sequence[str], grades: Mapping[str, float], k: int) -> dict[str, float]:
    """Of the first `k` places. A document is relevant if its grade is above 0, and at least one must be.

    A document that comes again takes up its place and gains nothing, so repeating a hit raises no measure.
    """
    unseen = {document: grade for document, grade in grades.items() if grade > 0}
    ideal = sorted(unseen.values(), reverse=True)
    gains = [unseen.pop(document, 0) for document in ranking[:k]]
    hits = [rank for rank, gain in enumerate(gains, 1) if gain]
    return {
        "recall": len(hits) / len(ideal),
        "precision": len(hits) / k,
        "mrr": 1 / hits[0] if hits else 0.0,
        "ndcg": min(1.0, _discounted(gains) / _discounted(ideal[:k])),
    }


def _discounted(gains: Iterable[float]) -> float:
    return math.fsum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains, 1))
