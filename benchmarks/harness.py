"""Time whytree and its peers side by side, and print each result as a row of one table."""

import os
import re
import statistics
import time
from pathlib import Path

import psutil

QUICK = os.environ.get("BENCH_QUICK") == "1"
HEADER = "| Work | whytree | Fastest peer | Ratio | Other peers |\n|---|---|---|---|---|"
BUDGET, MOST_RUNS, LONG = (0.2, 3, 1.0) if QUICK else (1.5, 7, 2.5)


def seconds(work, budget=BUDGET, most=MOST_RUNS):
    """The median of up to `most` runs after a warm-up. Work that takes longer than LONG is run once."""
    runs = [_once(work)]
    while len(runs) <= most and sum(runs[1:]) < budget and runs[0] < max(LONG, budget):
        runs.append(_once(work))
    return statistics.median(runs[1:] or runs)


def _once(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_bytes(work):
    """Above what the process held before. Linux only."""
    before = psutil.Process().memory_info().rss
    Path("/proc/self/clear_refs").write_text("5")
    work()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) - before


def compare(work, ours, peers):
    report(work, seconds(ours), {peer: seconds(theirs) for peer, theirs in peers.items()})


def report(work, ours, peers, unit="s"):
    """A ratio over 1 is a win. A unit that ends in `/s` is a rate."""
    ratios = {peer: ours / theirs if unit.endswith("/s") else theirs / ours for peer, theirs in peers.items()}
    fastest, *others = sorted(ratios, key=ratios.get)
    rest = ", ".join(f"{peer} {_times(ratios[peer])}" for peer in others)
    _row(work, _figure(ours, unit), fastest, _times(ratios[fastest]), rest)


def alone(work, ours, unit="s"):
    """For work that no peer does."""
    _row(work, _figure(ours, unit), "", "", "")


def _figure(amount, unit):
    if unit == "s" and amount < 1:
        amount, unit = (amount * 1e3, "ms") if amount >= 1e-3 else (amount * 1e6, "µs")
    return f"{amount:,.0f} {unit}" if amount >= 9.95 else f"{amount:#.2g} {unit}"


def _times(ratio):
    return f"{ratio:.0f}x" if ratio >= 9.95 else f"{ratio:.1f}x" if ratio >= 1 else f"{ratio:.2g}x"


def _row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)
