"""Turn smoothed fine bins into a table that people can read: few bins, and no turn that may be chance."""

import numpy as np

from service.engine.jit import Array, allocating_kernel, inlined
from service.engine.tree.additive import pool_violators

LEAST_VARIANCE = 0.0005  # of the log-odds. An input or a turn that adds less is worth under a point.
_TURN_FROM = 8.0  # the chi-squared that a stretch against the trend must be worth
BIN_FROM = 0.15  # and a further bin. Smoothed values hold little noise, so this is far less.
_DIGIT_COST = 0.001  # the share of a table's worth that is given up for a cut with one digit less
_MOST_EDGES = 256

_ROWS, _PRECISION, _TOTAL, _COST = range(4)  # the sums below an edge, and the cost of cutting there


@allocating_kernel
def straighten(estimates: Array, precision: Array, values: Array) -> None:
    """Flatten the rises and falls of the smoothed `values` that the `estimates` barely need, least first."""
    n, needed = len(values), _TURN_FROM
    for own in precision:
        needed += LEAST_VARIANCE * own
    turns, signs, trial = np.empty(n + 1, np.int64), np.empty(n), np.empty(n)
    for _ in range(n):
        n_runs = _find_runs(values, turns, signs)
        least, cheapest = needed, -1
        for run in range(n_runs if n_runs > 1 else 0):
            low, high = turns[max(run - 1, 0)], turns[min(run + 2, n_runs)] + 1
            for at in range(low, high):
                trial[at] = values[at]
            pool_violators(trial[low:high], precision[low:high], -signs[run])
            loss = 0.0
            for at in range(low, high):
                loss += precision[at] * ((estimates[at] - trial[at]) ** 2 - (estimates[at] - values[at]) ** 2)
            if loss < least:
                least, cheapest = loss, run
        if cheapest < 0:
            break
        low, high = turns[max(cheapest - 1, 0)], turns[min(cheapest + 2, n_runs)] + 1
        pool_violators(values[low:high], precision[low:high], -signs[cheapest])


@inlined
def _find_runs(values: Array, turns: Array, signs: Array) -> int:
    """Count the stretches that only rise or only fall. Each has a sign, and starts at a turn."""
    n_runs = 0
    for at in range(len(values) - 1):
        sign = 1.0 if values[at + 1] > values[at] else -1.0
        if abs(values[at + 1] - values[at]) > 1e-9 and (n_runs == 0 or sign != signs[n_runs - 1]):
            turns[n_runs], signs[n_runs] = at if n_runs else 0, sign
            n_runs += 1
    turns[n_runs] = len(values) - 1
    return n_runs


def merge(
    values: Array,
    precision: Array,
    rows: Array,
    digits: Array,
    least_rows: int,
    most_bins: int,
    bin_from: float = BIN_FROM,
) -> Array:
    """Return the bin that each of the `values` joins. Neighbours merge, with the least squared error.

    `digits` has the length of the cut in each gap between the values.
    """
    centred = values - np.average(values, weights=precision)
    sums = np.zeros((4, len(values) + 1))
    np.cumsum([rows, precision, precision * centred], axis=1, out=sums[:_COST, 1:])
    sums[_COST, 1:-1] = bin_from + _DIGIT_COST * (precision * centred**2).sum() * digits
    edges = np.arange(len(values) + 1)
    if len(values) > _MOST_EDGES:
        by_rows = sums[_ROWS].searchsorted(np.linspace(0, sums[_ROWS, -1], _MOST_EDGES // 2))
        by_step = np.argsort(np.abs(np.diff(values)))[-_MOST_EDGES // 2 :] + 1
        edges = np.unique([*by_rows, *by_step, len(values)])
    starts = np.zeros(len(values), np.intp)
    starts[edges[_best_edges(sums.take(edges, axis=1), float(least_rows), most_bins)]] = 1
    return starts.cumsum()


@allocating_kernel
def _best_edges(sums: Array, least_rows: float, most_bins: int) -> Array:
    """Find the inner edges by dynamic programming (Fisher 1958). `sums` is (4, edges)."""
    n = sums.shape[1]
    gains, before = np.empty((n, most_bins + 1)), np.zeros((n, most_bins + 1), np.int64)
    gains[:] = -np.inf
    gains[0, 0] = 0.0
    for end in range(1, n):
        for start in range(end):
            if sums[_ROWS, end] - sums[_ROWS, start] < least_rows:
                break
            gain = (sums[_TOTAL, end] - sums[_TOTAL, start]) ** 2
            gain = gain / (sums[_PRECISION, end] - sums[_PRECISION, start] + 1e-9) - sums[_COST, end]
            for count in range(most_bins):
                if gains[start, count] + gain > gains[end, count + 1]:
                    gains[end, count + 1], before[end, count + 1] = gains[start, count] + gain, start
    n_bins = 1
    for count in range(2, most_bins + 1):
        n_bins = count if gains[-1, count] > gains[-1, n_bins] else n_bins
    edges, end = np.empty(n_bins - 1, np.int64), n - 1
    for count in range(n_bins, 1, -1):
        edges[count - 2] = end = before[end, count]
    return edges
