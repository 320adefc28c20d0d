"""How often a mean of a calibrated judge's grades passes on new replies. A number gives the runs of each cell."""

import sys

from support.grade_simulation import EVEN, JUDGES, MOSTLY_4, TWO_PEAKS, share_passing

RUNS = int(sys.argv[1]) if sys.argv[1:] else 200
COLUMNS = {
    "At the bar, like the file": (EVEN, 0),
    "At the bar, mostly 4s": (MOSTLY_4, 0),
    "At the bar, 1s and 5s": (TWO_PEAKS, 0),
    "Mostly 4s, bar at 3": (MOSTLY_4, 1),
}

print(f"| Judge | {' | '.join(COLUMNS)} |")
print("|---|" + "--:|" * len(COLUMNS))
for judge in JUDGES:
    shares = (share_passing(judge, EVEN, replies, RUNS, slack=slack) for replies, slack in COLUMNS.values())
    print(f"| {judge.capitalize()} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
