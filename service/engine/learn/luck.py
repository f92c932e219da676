"""Test items against luck. Of 100,000 items that mean nothing, the luckiest looks like a strong signal.

Each item's p-value is a Chernoff bound, which unlike chi-squared holds for a few rows of a rare class. The
p-values then pass or fail together, at a false discovery rate.
"""

import numpy as np

from service.engine.data.sample import Sample, weights_of
from service.engine.data.sparse import SparseRows
from service.engine.jit import Array, kernel
from service.engine.learn.grower.sparse_dataset import SparseDataset, build_sparse_dataset

FALSE_DISCOVERIES = 0.005  # the share of the items kept that may be noise

_MOST_BINS = 8  # of an item's values
_FEWEST_ROWS = 5
_WEIGHT, _SQUARES, _TARGETS = range(3)


def proven_items(
    sample: Sample, n_classes: int, false_discoveries: float = FALSE_DISCOVERIES, least_rows: int = 1
) -> Array:
    """Return the features of the items that the sample reads and that predict `y`, the surest first.

    An item's share of the chance to pass is in inverse proportion to its rank by number of rows, so that the
    many rare items cost the common ones little power (Genovese et al. 2006)."""
    assert isinstance(sample.values, SparseRows)
    data = build_sparse_dataset(sample.values, _MOST_BINS, max(least_rows, _FEWEST_ROWS))
    if data is None:
        return np.empty(0, np.intp)
    items = data.items
    n_rows = data.bin_starts[items["stop_bin"]] - data.bin_starts[items["first_bin"]]
    ranks = len(items) - np.sort(n_rows).searchsorted(n_rows)  # Equally common items share the last rank.
    logs = _log_p_values(data, sample, n_classes) + np.log(ranks * (1 / ranks).sum())
    order = np.argsort(logs, kind="stable")
    passing = np.flatnonzero(logs[order] <= np.log(false_discoveries * np.arange(1, len(order) + 1)))
    return np.asarray(items["feature"][order[: passing.max(initial=-1) + 1]], np.intp)


def _log_p_values(data: SparseDataset, sample: Sample, n_classes: int) -> Array:
    """Test the rows beyond each of an item's thresholds, seen from 0, against the other rows."""
    (stats, variance), items = _row_stats(sample, n_classes), data.items
    sums = np.zeros((len(data.item_of), stats.shape[1]))
    _sum_beyond(data, stats, sums)
    evidence = np.zeros(len(sums))
    for stripe, is_null in zip(data.stripes, data.is_null, strict=True):
        bins = slice(items["first_bin"][stripe["first_item"]], items["stop_bin"][stripe["stop_item"] - 1])
        total = stats[~is_null].sum(axis=0)  # A null cell says nothing of any one item.
        means = total[_TARGETS:] / total[_WEIGHT]
        by_side = [_evidence(side, means, variance) for side in (sums[bins], total - sums[bins])]
        evidence[bins] = (by_side[0] + by_side[1]).max(axis=1)
    n_tests = 2 * (stats.shape[1] - _TARGETS) * (items["stop_bin"] - items["first_bin"])
    return np.asarray(np.log(n_tests) - np.maximum.reduceat(evidence, items["first_bin"]))


def _row_stats(sample: Sample, n_classes: int) -> tuple[Array, float]:
    """Return each row's weight, its part of the variance of a sum, and its weighted targets, from 0 to 1.
    Also return the variance of a normal distribution whose tails bound the targets'.

    A group counts as one row, since one customer's rows share their items and their outcome. A weight that
    only restores a class's share adds no variance, so it is taken out. A number becomes its rank.
    """
    weight, y = weights_of(sample), sample.y
    if n_classes:
        labels = y.astype(np.intp)
        weight = weight * np.bincount(labels)[labels] / np.bincount(labels, weight)[labels]
        targets, variance = labels[:, None] == np.arange(n_classes)[-1 if n_classes == 2 else 0 :], 1 / 4
    else:
        ascending = np.sort(y)
        ranks = (ascending.searchsorted(y) + ascending.searchsorted(y, "right")) / (2 * len(y))
        span = np.ptp(ranks) or 1.0
        targets, variance = (ranks - ranks.min())[:, None] / span, 1 / (12 * span**2)
    sizes = 1 if sample.groups is None else np.bincount(sample.groups)[sample.groups]
    return np.column_stack([weight / sizes, weight**2 / sizes, (weight / sizes)[:, None] * targets]), variance


def _evidence(sums: Array, means: Array, variance: float) -> Array:
    """Return (sets, targets): minus the logarithm of the chance of so uneven a set of rows.

    Hoeffding's bound is the tighter for classes, and for a number that is nearly always 0, such as a loss.
    """
    weight = np.maximum(sums[:, _WEIGHT, None], 1e-300)
    n_rows = np.where(
        weight > 1e-9 * weight.max(), weight**2 / np.maximum(sums[:, _SQUARES, None], 1e-300), 0
    )
    own, means = np.clip(sums[:, _TARGETS:] / weight, 1e-12, 1 - 1e-12), np.clip(means, 1e-12, 1 - 1e-12)
    hoeffding = own * np.log(own / means) + (1 - own) * np.log((1 - own) / (1 - means))
    return np.asarray(n_rows * np.maximum(hoeffding, (own - means) ** 2 / (2 * variance)))


@kernel
def _sum_beyond(data: SparseDataset, stats: Array, sums: Array) -> None:
    """Fill `sums` (bins, stats) for the rows in each bin or further from 0."""
    for at in range(len(sums)):
        for row in data.rows[data.bin_starts[at] : data.bin_starts[at + 1]]:
            for k in range(stats.shape[1]):
                sums[at, k] += stats[row, k]
    for item in data.items:
        for k in range(stats.shape[1]):
            for at in range(item.first_bin + 1, item.zero_bin):
                sums[at, k] += sums[at - 1, k]
            for at in range(item.stop_bin - 2, item.zero_bin - 1, -1):
                sums[at, k] += sums[at + 1, k]
