"""How a shard stores its features, and adds rows to their bins."""

import math
from typing import Any, NamedTuple

import numpy as np

from service.engine.jit import Array, inlined, subroutine
from service.engine.jit.intrinsics import add_vector
from service.engine.learn.grower.binning import MOST_BINS
from service.engine.learn.grower.criteria import fill
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import GRADIENT, HESSIAN
from service.engine.learn.grower.histogram import TOGETHER, flat
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.state import record_type
from service.engine.tree.nodes import starts

FIRST_BIN = 2  # of the features. The bins before it have a histogram's totals.

# What one pass adds rows to: a feature, or a bundle of two whose bins together fit in a byte.
_COLUMN = record_type(feature=int, partner=int, first_bin=int, n_bins=int)
# A feature's row in `Columns.wide`, or -1; and the factor of its bins in a bundle that replaced them.
_STORED = record_type(wide=int, scale=int)

_MOST_COLUMNS = 32  # of a task


class Columns(NamedTuple):
    columns: Array  # the bundles, then the other features, from the fewest bins to the most
    stored: Array  # (features,)
    bundles: Array  # (bundles, rows); empty if each is kept in the bins of its first feature
    wide: Array  # (features of more than MOST_BINS, rows)
    groups: Array  # (tasks of a shard + 1,) the first column of each
    n_bins: int  # of a histogram: the features' bins, and then the bundles'


def laid_out(data: Dataset) -> Dataset:
    """Give every feature its place in a histogram, even a category with too many levels for a byte."""
    n_bins = np.maximum(data.features["n_bins"], data.features["n_codes"])
    return data.with_features(n_bins=n_bins, first_bin=FIRST_BIN + starts(n_bins))


def wide_type(features: Array) -> type:
    return np.uint16 if features["n_bins"].max() <= 1 << 16 else np.uint32


def wide_rows(features: Array) -> Array:
    """Return each feature's place among those of more than MOST_BINS, or -1."""
    is_wide = features["n_bins"] > MOST_BINS
    return np.where(is_wide, is_wide.cumsum() - 1, -1)


def plan_columns(
    data: Dataset, wide: Array, n_rows: int, may_bundle: bool, n_tasks: int, in_place: bool = False
) -> Columns:
    """Bundle each feature of few bins with the largest that fits, so that one addition serves both.
    `in_place`, the bundles take no memory, but no other plan can then use the dataset."""
    n_bins, first_bins = data.features["n_bins"].tolist(), data.features["first_bin"].tolist()
    waiting, plain, bundled = sorted(range(len(n_bins)), key=n_bins.__getitem__), [], []
    first_bin, stored = first_bins[-1] + n_bins[-1], np.ones(len(n_bins), _STORED)
    stored["wide"] = wide_rows(data.features)
    while waiting:
        largest = waiting.pop()
        if may_bundle and waiting and (size := n_bins[largest] * n_bins[waiting[0]]) <= MOST_BINS:
            bundled.append((largest, waiting.pop(0), first_bin, size))
            first_bin += size
        else:
            plain.append((largest, -1, first_bins[largest], n_bins[largest]))
    bundles, bins = np.empty((0 if in_place else len(bundled), n_rows), np.uint8), data.bins[:, :n_rows]
    for at, (feature, partner, _, _) in enumerate(bundled):
        bundle = bins[feature] if in_place else bundles[at]
        bundle[:] = bins[feature] * np.uint8(n_bins[partner]) + bins[partner]
        stored["scale"][feature] = n_bins[partner] if in_place else 1
    columns = np.array(bundled + plain[::-1], _COLUMN)
    n_tasks, n_passes = max(n_tasks, len(columns) // _MOST_COLUMNS), math.ceil(len(columns) / TOGETHER)
    groups = np.unique(np.minimum(np.arange(n_tasks + 1) * n_passes // n_tasks * TOGETHER, len(columns)))
    return Columns(columns, stored, bundles, np.asarray(wide, wide_type(data.features)), groups, first_bin)


@inlined
def rank_of(plan: Columns, wide: int, bins: Array, row: int) -> int:
    """`wide` is the feature's row in `plan.wide`, or -1 if its `bins` (rows,) have the rank."""
    return (int(bins[row]) if wide < 0 else int(plan.wide[wide & INDEX, row])) & INDEX


@inlined
def _pass(data: Dataset, plan: Columns, at: int, histogram: Array) -> tuple[Array, Array]:
    """A column's bins (rows,), and its part of the histogram."""
    column = plan.columns[at]
    bins = plan.bundles[at] if at < len(plan.bundles) else data.bins[column.feature]
    return bins, flat(histogram[column.first_bin :])


@subroutine
def _add_together(passes: tuple[tuple[Array, Array], ...], ids: Array, sums: Array) -> None:
    """Most of boosting's time is spent here. It is a function apart, so that it has all the registers."""
    for i in range(len(ids)):
        row, own = ids[i], (sums[2 * i + GRADIENT], sums[2 * i + HESSIAN])
        for k in range(TOGETHER):
            add_vector(passes[k][1], 2 * passes[k][0][row], own)


@inlined
def add_rows(
    data: Dataset, plan: Columns, at: int, count: int, ids: Array, sums: Array, histogram: Array
) -> None:
    """Add rows `ids` (n,), with `sums` (n, 2), to the bins of `count` columns."""
    if count == TOGETHER and plan.columns[at + TOGETHER - 1].n_bins <= MOST_BINS:
        first = _pass(data, plan, at, histogram), _pass(data, plan, at + 1, histogram)
        second = _pass(data, plan, at + 2, histogram), _pass(data, plan, at + 3, histogram)
        return _add_together(first + second, ids, flat(sums))
    for k in range(at, at + count):
        column, (bins, own) = plan.columns[k], _pass(data, plan, k, histogram)
        wide = plan.stored[column.feature].wide
        for i in range(len(ids)):
            rank = rank_of(plan, wide, bins, ids[i])
            add_vector(own, 2 * rank, (sums[i, GRADIENT], sums[i, HESSIAN]))
    return None


@inlined
def unbundle(features: Array, bundle: Any, histogram: Array) -> None:
    """A bundle's bins are a table, whose two margins are its features' bins."""
    feature, partner, cell = features[bundle.feature], features[bundle.partner], bundle.first_bin
    for own in (feature, partner):
        fill(flat(histogram[own.first_bin : own.first_bin + own.n_bins]), 0)
    for i in range(feature.first_bin, feature.first_bin + feature.n_bins):
        for j in range(partner.first_bin, partner.first_bin + partner.n_bins):
            sums, cell = (histogram[cell & INDEX, GRADIENT], histogram[cell & INDEX, HESSIAN]), cell + 1
            add_vector(histogram, 2 * i, sums)
            add_vector(histogram, 2 * j, sums)
