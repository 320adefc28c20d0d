"""How often the gate passes a candidate that is exactly at the bar, and one that is well above it."""

import sys

from support.simulation import PAIRINGS, SPREADS, allowed, max_drop_passes, pass_rate_passes

RUNS = 10_000
SIZES = (20, 50, 200, 500, 2000)

rows = {}
for repeats in (1, 4):
    for name in SPREADS if repeats > 1 else list(SPREADS)[:1]:
        shares = [pass_rate_passes(0.8, 0.8, size, repeats, name, RUNS) for size in SIZES]
        rows[f"`pass_rate: 0.8` | {repeats} | {name}"] = shares
    for name in PAIRINGS if repeats > 1 else list(PAIRINGS)[:2]:
        shares = [max_drop_passes(0.15, 0.15, size, repeats, name, RUNS) for size in SIZES]
        rows[f"`max_drop: 0.15` | {repeats} | {name}"] = shares

print(f"| Rule | Repeats | Candidate | {' | '.join(f'N = {size:,}' for size in SIZES)} |")
print("|---|--:|---|" + "--:|" * len(SIZES))
for name, shares in sorted(rows.items(), reverse=True, key=lambda row: row[0].split()[0]):
    print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")
print("\nA 95% candidate against a bar of 0.9, on 200 cases:")
for repeats, name in [(1, "all cases alike"), *((4, name) for name in SPREADS)]:
    print(f"  repeats {repeats}, {name}: passes {pass_rate_passes(0.95, 0.9, 200, repeats, name, RUNS):.1%}")
sys.exit(max(map(max, rows.values())) > allowed(RUNS))
