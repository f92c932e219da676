"""What the training rows show of a column: its range, precision and histogram."""

from typing import Any

import numpy as np

from service.engine.data.column import Column
from service.engine.jit import Array, inlined, kernel
from service.engine.sampling import systematic_sample

_SAMPLE = 4096  # rows behind the percentiles and the edges; the counts and the range are exact
MOST_DECIMALS = 8
_BLOCK = 1024
_MOST_EDGES = 9  # A repeated decile gains an edge only in place of its repeat.


def describe_levels(values: Array, n_levels: int) -> dict[str, Any]:
    counts = _level_counts(values, n_levels)
    return {"counts": counts, "missing_rate": counts[-1] / len(values)}


def describe_numbers(values: Array, special: list[float]) -> dict[str, Any]:
    """Return the statistics that a `Column` holds. `low` or `high` is infinite if a value is."""
    numbers, special_counts = _without(values, special)
    sample = _sorted_sample(numbers)
    percentiles, edges, ranges = np.empty(101), np.empty(_MOST_EDGES), np.zeros(_MOST_EDGES + 1, np.int64)
    n_edges, low, high, decimals = _summarise(numbers, sample, percentiles, edges, ranges)
    counts = ranges.tolist()[: n_edges + 1]
    missing = len(numbers) - sum(counts)
    fields = {
        "edges": edges.tolist()[:n_edges],
        "counts": [*counts, *special_counts, missing],
        "missing_rate": missing / len(values),
    }
    if n_edges:
        fields["low"], fields["high"], fields["percentiles"] = low, high, percentiles.tolist()
        fields["decimals"] = decimals if decimals <= MOST_DECIMALS else None
    return fields


def bin_counts(column: Column, values: Array) -> list[int]:
    """Count encoded values in the bins in which `column.counts` counts the training rows."""
    return tally(column, values, wants_decimals=False)[0]


def tally(column: Column, values: Array, wants_decimals: bool = True) -> tuple[list[int], float, float, int]:
    """Return the `bin_counts`, the lowest and highest number, and the most decimals."""
    if column.type == "categorical":
        return _level_counts(values, len(column.levels)), np.inf, -np.inf, 0
    numbers, special_counts = _without(np.require(values, np.float64, ["C", "W"]), column.special)
    ranges = np.zeros(len(column.edges) + 1, np.int64)
    extent = _scan(numbers, np.array(column.edges, np.float64), ranges, wants_decimals)
    return [*ranges.tolist(), *special_counts, len(numbers) - int(ranges.sum())], *extent


def _level_counts(values: Array, n_levels: int) -> list[int]:
    # Shifted so that missing comes first, then unseen, then the levels.
    shifted = np.fmax(values + 2, 0).astype(np.intp)
    missing, unseen, *levels = np.bincount(shifted, minlength=n_levels + 2).tolist()
    return [*levels, unseen, missing]


def _without(values: Array, special: list[float]) -> tuple[Array, list[int]]:
    if not special:
        return values, []
    return values[~np.isin(values, special)], [int(np.count_nonzero(values == code)) for code in special]


def _sorted_sample(numbers: Array) -> Array:
    """Any nulls come last."""
    sample = numbers.copy() if len(numbers) <= _SAMPLE else numbers[systematic_sample(len(numbers), _SAMPLE)]
    sample.sort()
    if len(numbers) > _SAMPLE and np.isnan(sample[_SAMPLE // 4 - 1]):
        return _sorted_sample(numbers[~np.isnan(numbers)])
    return sample


@kernel
def _summarise(
    numbers: Array, sample: Array, percentiles: Array, edges: Array, ranges: Array
) -> tuple[int, float, float, int]:
    """Fill `percentiles` (101,) and `edges` from the sorted `sample`, and `ranges` as `_scan` does.

    Return the number of edges, and then what `_scan` returns. The edges are the deciles. A value that fills
    two has its own bin, or 5% zeros would hide among 95% ones.
    """
    present, n_edges = len(sample), 0
    while present and np.isnan(sample[present - 1]):
        present -= 1
    for percent in range(101 if present else 0):
        percentiles[percent] = sample[percent * (present - 1) // 100]
    for percent in range(10, 100 if present else 0, 10):
        decile, below = percentiles[percent], percent * (present - 1) // 100
        if n_edges and edges[n_edges - 1] == decile:
            continue
        if percent < 90 and percentiles[percent + 10] == decile:
            while below >= 0 and sample[below] == decile:
                below -= 1
            if below >= 0 and not (n_edges and edges[n_edges - 1] == sample[below]):
                edges[n_edges], n_edges = sample[below], n_edges + 1
        edges[n_edges], n_edges = decile, n_edges + 1
    low, high, decimals = _scan(numbers, edges[:n_edges], ranges, True)
    percentiles[0], percentiles[100] = low, high
    return n_edges, low, high, decimals


@kernel
def _scan(numbers: Array, edges: Array, ranges: Array, wants_decimals: bool) -> tuple[float, float, int]:
    """Count `numbers` (n,) into `ranges` (n_edges + 1,). Return the lowest, highest and most decimals.

    Each step is a count over a block that stays in cache, which compiles to vector instructions.
    """
    low, high, decimals = np.inf, -np.inf, 0 if wants_decimals else MOST_DECIMALS + 1
    for start in range(0, len(numbers), _BLOCK):
        block = numbers[start : start + _BLOCK]
        below = 0
        for index in range(len(edges) + 1):
            count = _count_up_to(block, edges[index] if index < len(edges) else np.inf)
            ranges[index] += count - below
            below = count
        if _count_outside(block, low, high):
            for number in block:
                low = number if number < low else low
                high = number if number > high else high
        while decimals <= MOST_DECIMALS and _count_finer(block, 10.0**decimals):
            decimals += 1
    return low, high, decimals


@inlined
def _count_up_to(block: Array, edge: float) -> int:
    count = 0
    for i in range(len(block)):
        count += block[i] <= edge
    return count


@inlined
def _count_outside(block: Array, low: float, high: float) -> int:
    count = 0
    for i in range(len(block)):
        count += (block[i] < low) | (block[i] > high)
    return count


@inlined
def _count_finer(block: Array, scale: float) -> int:
    count = 0
    for i in range(len(block)):
        count += abs(np.rint(block[i] * scale) / scale - block[i]) > 0
    return count
