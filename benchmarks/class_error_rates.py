"""How often the gate passes a classifier whose precision, recall or F1 is exactly at the bar."""

import sys

from support.class_simulation import CLASSIFIERS, rule_at_the_truth, share_passed, share_passed_stopping_early
from support.simulation import allowed

RUNS = dict.fromkeys((20, 50, 200, 500, 2000), 4000)
EARLY_RUNS = {20: 1000, 200: 500, 2000: 200}

titles = [*(f"N = {size:,}" for size in RUNS), *(f"Early, {size:,}" for size in EARLY_RUNS)]
print(f"| Rule | Classifier | {' | '.join(titles)} |")
print("|---|---|" + "--:|" * len(titles))
is_too_often = False
for ratio in ("precision", "recall", "f1"):
    for classifier in CLASSIFIERS:
        rule = rule_at_the_truth(ratio, classifier)
        cells = []
        for simulate, sizes in ((share_passed, RUNS), (share_passed_stopping_early, EARLY_RUNS)):
            for size, runs in sizes.items():
                share = simulate(rule, classifier, size, runs)
                is_too_often |= share > allowed(runs)
                cells.append(f"{share:.1%}")
        print(f"| `min_{ratio}: {rule.bar:.2f}` | {classifier} | {' | '.join(cells)} |", flush=True)
sys.exit(is_too_often)
