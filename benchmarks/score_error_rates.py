"""How often a score's mean passes when it is exactly at its bar. A number multiplies the runs."""

import sys

from support.simulated_scores import SHAPES, drop_at_its_limit, mean_at_its_bar, share_that_pass
from support.simulation import allowed

TIMES = int(sys.argv[1]) if sys.argv[1:] else 1
SIZES = (20, 50, 200, 2000)
ROWS = [
    *(("min_mean", shape, mean_at_its_bar(shape)) for shape in SHAPES),
    *(("max_drop", shape, drop_at_its_limit(shape)) for shape in ("skewed towards 1", "two peaks")),
]

print(f"| Rule | Scores | Stops early | {' | '.join(f'N = {size:,}' for size in SIZES)} |")
print("|---|---|---|" + "--:|" * len(SIZES))
too_often = False
for stop_early, runs in ((False, 2000 * TIMES), (True, 200 * TIMES)):
    for name, shape, population in ROWS:
        shares = [share_that_pass(*population, size, runs, stop_early=stop_early) for size in SIZES]
        too_often |= max(shares) > allowed(runs)
        cells = [f"`{name}`", shape, "yes" if stop_early else "no", *(f"{share:.1%}" for share in shares)]
        print(f"| {' | '.join(cells)} |", flush=True)
print("\nA mean 0.1 above its bar, on 200 cases:")
for shape in SHAPES:
    print(f"  {shape}: passes {share_that_pass(*mean_at_its_bar(shape, 0.1), 200, 500 * TIMES):.1%}")
sys.exit(too_often)
