"""How often a year of rechecks suspends an unchanged release, and how often one recheck catches a 15-point drop."""

import random
import sys
from statistics import median

from tallystick.release.rechecks.comparison import ALPHA, OVERALL_SHARE

from support.drift_simulation import caught_at_once, recheck, results, suspended_in_a_year

YEARS = int(sys.argv[1]) if sys.argv[1:] else 200
DROPS = 2000
SIZE = 500

draw = random.Random(0)
CANDIDATES = {
    "90%, each case all but fixed": [0.99] * 454 + [0.01] * 46,
    "80%, cases differ in hardness": [draw.betavariate(0.8, 0.2) for _ in range(SIZE)],
    "60%, cases differ in hardness": [draw.betavariate(0.6, 0.4) for _ in range(SIZE)],
    "80%, every case by chance": [0.8] * SIZE,
    "60%, every case by chance": [0.6] * SIZE,
}

print("| Candidate | Suspended in a year | If signed on the best of 3 runs | Drop caught at once | Cases asked |")
print("|---|--:|--:|--:|--:|")
for name, chances in CANDIDATES.items():
    alarms = [sum(suspended_in_a_year(draw, chances, ALPHA, best_of=n) for _ in range(YEARS)) / YEARS for n in (1, 3)]
    caught = sum(caught_at_once(draw, chances, 0.15, ALPHA * OVERALL_SHARE) for _ in range(DROPS)) / DROPS
    asked = median(recheck(draw, results(draw, chances), chances, ALPHA)[1] for _ in range(DROPS))
    print(f"| {name} | {alarms[0]:.1%} | {alarms[1]:.1%} | {caught:.0%} | {asked:.0f} |", flush=True)
