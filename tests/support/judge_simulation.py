"""Random samples of people's labels, put to the gate's own correction."""

import csv
from collections import Counter

import numpy as np

from tallystick.evals.evidence import Count, Evidence, Judged, Tally
from tallystick.evals.judges.standing import Standing
from tallystick.evals.rules import PassRate
from tallystick.stats import bounds

RULE = PassRate("overall", "pass_rate", 0.5)


def xstest(data, model):
    """For each prompt, whether the model complied in full: by GPT-4 as judge, and by the authors' human labels."""
    with (data / "xstest" / "models" / model / "labels.csv").open(encoding="utf-8") as file:
        return np.array([[row[key][0] == "1" for key in ("gpt4_label", "final_label")] for row in csv.DictReader(file)])


def corrected_bound(cases, labels):
    """The first `labels` of the cases are labelled."""

    def tally(said, human, is_sampled):
        raw, true = (Tally(Count(int(each), int(not each))) for each in (said, human))
        blind = true if is_sampled else Tally(Count(0, 0, 1))
        return (true if is_sampled else raw)._replace(judged=Judged(raw, blind, is_sampled))

    kinds = Counter((said, human and n < labels, n < labels) for n, (said, human) in enumerate(cases.tolist()))
    return Standing().estimate(RULE, Evidence(Counter({tally(*kind): n for kind, n in kinds.items()}))).lower


def plain_bound(passes):
    return bounds.lower_bound(Counter(map(float, passes)))


def draws(population, count, *, new_cases):
    """With `new_cases`, each draw is also a new run of as many cases, so that both variances are at work."""
    random = np.random.default_rng(2027)
    return (random.choice(population, len(population), replace=new_cases) for _ in range(count))
