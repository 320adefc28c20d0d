"""Per-case scores for tests and benchmarks: of imagined models, and rebuilt from ConStat's published accuracies."""

import csv
import json

import numpy as np

SHARED = 0.6
"""The part of a case's hardness that is the same for every model. It gives about the spread that ConStat published."""


def imagined(random, references=20, cases=500, *, harder=0.8, ability=None, leaked=0.0):
    """Public and fresh scores, the candidate's first. It has learnt the share `leaked` of the public cases by heart."""
    abilities = np.append(random.uniform(-1, 1.5) if ability is None else ability, random.uniform(-2, 2.5, references))

    def scores(hardness):
        odds = abilities[:, None] - random.normal(hardness, 1.5, cases)
        return (random.logistic(size=odds.shape) < odds).astype(float)

    public, fresh = scores(0), scores(harder)
    public[0, random.random(cases) < leaked] = 1
    return public, fresh


def with_accuracies(random, accuracies, cases, shared):
    noise = random.normal(size=(len(accuracies), cases))
    hardness = shared**0.5 * random.normal(size=cases) + (1 - shared) ** 0.5 * noise
    return (hardness.argsort().argsort() < np.round(np.array(accuracies) * cases)[:, None]).astype(float)


def published(data, table, shared=SHARED, seed=0):
    """Each row of a table, with public and fresh scores that have its accuracies and those of the references."""
    with (data / "constat" / "tables" / f"{table}.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    names = json.loads((data / "constat" / "reference_models.json").read_bytes())
    references = [next(row for row in rows if row["model"] == name) for name in names]
    whole, fresh_cases = _cases(references[0], "score_model"), _cases(references[0], "score_model_ref")
    for number, row in enumerate(rows):
        random, cases = np.random.default_rng([seed, number]), _cases(row, "score_model")
        # A model that was trained on half of the benchmark is tested on that half; `no_cont` is of the other.
        on_public = [
            (float(each["score_model"]) * whole - float(each["no_cont"]) * (whole - cases)) / cases
            for each in references
        ]
        on_fresh = [float(each["score_model_ref"]) for each in (row, *references)]
        public = with_accuracies(random, [float(row["score_model"]), *on_public], cases, shared)
        yield row, public, with_accuracies(random, on_fresh, fresh_cases, shared)


def is_flagged_on_purpose(row):
    return "contamination-models-" in row["model"] and float(row["p_value"]) < 0.05


def _cases(row, column):
    score = float(row[column])
    return round(score * (1 - score) / float(row[f"{column}_std"]) ** 2)
