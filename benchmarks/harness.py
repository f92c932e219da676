"""Time whytree and its peers side by side, and print the ratios."""

import os
import statistics
import time
from pathlib import Path

QUICK = os.environ.get("BENCH_QUICK") == "1"
REFERENCE = Path(os.environ.get("WHYTREE_REFERENCE_DIR", "../shared/reference"))


def seconds(work, budget=5.0, most=7):
    """The median of up to `most` runs. The first is a warm-up, unless it alone uses up the budget."""
    runs = []
    while not runs or (len(runs) <= most and sum(runs) < budget):
        start = time.perf_counter()
        work()
        runs.append(time.perf_counter() - start)
    return statistics.median(runs[1:] or runs)


def report(work, ours, peers, unit="s"):
    """One table row for each peer. A ratio over 1 is a win; a unit that ends in `/s` is a rate."""
    for peer, theirs in peers.items():
        ratio = ours / theirs if unit.endswith("/s") else theirs / ours
        print(f"| {work} | {ours:.4g} {unit} | {peer} | {theirs:.4g} {unit} | {ratio:.1f}x |", flush=True)


def compare(work, ours, peers):
    report(work, seconds(ours), {peer: seconds(theirs) for peer, theirs in peers.items()})
