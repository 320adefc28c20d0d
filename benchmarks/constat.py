"""ConStat against its published tables, its error rates on imagined models, and its speed.

The tables need TALLYSTICK_REFERENCE_DATA.
"""

import os
import time
from pathlib import Path

import numpy as np
from contamination.simulated import SHARED, imagined, is_flagged_on_purpose, published

from tallystick.stats.constat import corrected_gap, plain_gap

DRAWS, DRAW_ROUNDS, REBUILDS = 1000, 500, 20
SETTINGS = {
    "20 references, 500 cases": {},
    "20 references, 500 cases, fresh ones easier": {"harder": -0.8},
    "10 references, 100 cases": {"references": 10, "cases": 100},
    "7 references, 500 cases": {"references": 7},
    "6 references, 500 cases": {"references": 6},
    "6 references, 30 cases": {"references": 6, "cases": 30},
    "10 references, all weaker than the candidate": {"references": 10, "ability": 3.5},
}


def speed():
    for cases in (1319, 10_000):
        scores = imagined(np.random.default_rng(0), 20, cases)
        start = time.process_time()
        corrected_gap(*scores)
        print(f"20 references, 10,000 rounds, {cases:,} cases a side: {time.process_time() - start:.1f} s of CPU")


def against_tables(data):
    print("| Table | Models | Mean error of delta | Largest | Margin over theirs | Same decision | Trained, flagged |")
    for table in ("gsm8k_rephrase", "gsm8k_synthetic"):
        found = [(row, corrected_gap(public, fresh)) for row, public, fresh in published(data, table)]
        errors = [abs(gap.delta - float(row["delta"])) for row, gap in found]
        margins = [(gap.delta - gap.lower) / (float(row["delta"]) - float(row["min_delta_095"])) for row, gap in found]
        same = sum((gap.p_value < 0.05) == (float(row["p_value"]) < 0.05) for row, gap in found)
        trained = [gap.p_value < 0.05 for row, gap in found if is_flagged_on_purpose(row)]
        print(
            f"| {table} | {len(found)} | {np.mean(errors):.4f} | {max(errors):.4f} | {np.median(margins):.2f} "
            f"| {same} | {sum(trained)} of {len(trained)} |"
        )
        for row, gap in found:
            if is_flagged_on_purpose(row) and float(row["p_value"]) > 0.01:
                print(f"  {row['model']}: published p {row['p_value']}, here {gap.p_value:.4f}")
                close_call(data, table, row)


def close_call(data, table, wanted):
    for shared in (SHARED, 0.0):
        rebuilt = (next(s for row, *s in published(data, table, shared, n) if row == wanted) for n in range(REBUILDS))
        p_values = np.array([corrected_gap(*scores, rounds=2000).p_value for scores in rebuilt])
        flagged = (p_values < 0.05).sum()
        print(f"    shared hardness {shared}: flagged in {flagged} of {REBUILDS}, median p {np.median(p_values):.3f}")


def error_rates():
    print("| Setting | Clean, flagged | Clean, upper bound below 0 | Plain gap above 0 | 20% leaked, flagged |")
    for name, setting in SETTINGS.items():
        random = np.random.default_rng(1)
        clean = [imagined(random, **setting) for _ in range(DRAWS)]
        gaps = [corrected_gap(*scores, rounds=DRAW_ROUNDS, seed=n) for n, scores in enumerate(clean)]
        leaked = (imagined(random, **setting, leaked=0.2) for _ in range(DRAWS // 10))
        shares = (
            [gap.p_value < 0.05 for gap in gaps],
            [gap.upper < 0 for gap in gaps],
            [plain_gap(public[0], fresh[0]).lower > 0 for public, fresh in clean[: DRAWS // 10]],
            [corrected_gap(*scores, rounds=DRAW_ROUNDS).p_value < 0.05 for scores in leaked],
        )
        print(f"| {name} | {' | '.join(f'{np.mean(each):.1%}' for each in shares)} |", flush=True)


if __name__ == "__main__":
    speed()
    error_rates()
    if folder := os.environ.get("TALLYSTICK_REFERENCE_DATA"):
        against_tables(Path(folder))
