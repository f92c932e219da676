"""A sample's columns, ranked once for all the trees that are grown on it.

A value's rank is 0 if it is missing; then come the codes, which have no order (special values, or levels);
then the ordered values. A column whose ranks fit in a byte is binned, and any other is presorted.
So are all the columns of a table with fewer rows than a column may have bins.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.jit import Array, in_threads
from service.engine.learn.grower.binning import MOST_BINS, fill_bins, find_edges
from service.engine.learn.grower.presort import NO_DEFAULT, find_default, listed, presort, presort_together
from service.engine.learn.grower.sorting import INDEX
from service.engine.learn.grower.state import record_type
from service.engine.tree.nodes import starts

_THREADS_FROM = 100_000  # values

FEATURE = record_type(
    is_binned=bool,
    is_ordered=bool,
    has_missing=bool,
    null_is_code=bool,  # C4.5 gives nulls a branch, to tell them from the column's special codes.
    is_left_out=bool,  # No split may use it.
    handicap=float,  # the share of a split's score that is taken off, so that a similar input wins instead
    sign=float,  # 1 if the last output may only rise with it, -1 if only fall, and otherwise 0
    least_gap=float,  # between values that C4.5 parts
    n_levels=int,  # 0 in a numeric column
    n_codes=int,  # with missing, and so also the first ordered rank
    n_bins=int,  # 0 in a presorted column
    default_row=int,  # one that holds a presorted column's default value, if it has one
    default_rank=int,
    listed_share=float,  # of the rows, that have an entry
    first_code=int,  # its place among all the columns' codes
    first_bin=int,  # its place in a histogram
)


class Dataset(NamedTuple):
    """A column's row in an array for the other kind of column is never touched, and so takes no memory."""

    features: Array  # (features,)
    values: Array  # (features, rows)
    codes: Array  # (codes,) the value of each
    bins: Array  # (features, rows) of binned columns
    bounds: Array  # (features, 2, MOST_BINS) the lowest and highest value in each ordered bin
    entries: Array  # (features, rows) of presorted columns
    ranks: Array  # (features, rows) of presorted columns, if each node is to sort the few that it tries
    has_label_bits: bool

    def most_cases(self, n_ranges: Array | int) -> int:
        """The most cases that one test can have."""
        features = self.features
        return int((features["n_codes"] + features["n_levels"] * features["is_ordered"] + n_ranges).max())

    def with_features(self, **fields: Array) -> "Dataset":
        features = self.features.view(np.uint8).copy().view(FEATURE)
        for name, values in fields.items():
            features[name] = values
        return self._replace(features=features)

    def with_ranks(self) -> "Dataset":
        ranks = np.empty(self.entries.shape, np.uint32)
        for index in np.flatnonzero(~self.features["is_binned"]):
            entries = listed(self.entries[index])
            ranks[index] = self.features["default_rank"][index]
            ranks[index, entries & INDEX] = entries >> 32
        return self._replace(ranks=ranks)


def build_dataset(
    values: Array,
    columns: Sequence[Column],
    max_bins: int | None = None,
    presorts_all: bool = False,
    labels: Array | None = None,
) -> Dataset:
    """`values` are (rows, features). `labels` (rows,) of two classes go into the entries."""
    codes = list(map(_codes, columns))
    features, shape = np.zeros(len(columns), FEATURE), values.T.shape
    features["is_ordered"] = [column.type != "categorical" or bool(column.order) for column in columns]
    features["n_levels"] = [len(column.levels) for column in columns]
    features["least_gap"] = [_least_gap(column) for column in columns]
    features["default_row"] = NO_DEFAULT
    features["n_codes"] = [len(own) for own in codes]
    features["first_code"] = starts(features["n_codes"])
    data = Dataset(
        features,
        np.require(values.T, float, ["C", "W"]),
        np.concatenate(codes),
        np.empty(shape, np.uint8),
        np.empty((len(columns), 2, MOST_BINS)),
        np.empty(shape, np.int64),
        np.empty((0, 0), np.uint32),
        labels is not None,
    )
    label_bits = np.empty(0, np.uint8) if labels is None else labels.astype(np.uint8)

    def rank_column(index: int) -> None:
        own = codes[index]
        if presorts_all or not _try_binning(data, index, own, max_bins):
            features[index]["default_row"] = NO_DEFAULT if presorts_all else find_default(data.values[index])
            presort(features[index], data.values[index], own, label_bits, data.entries[index])

    if len(values) < MOST_BINS and not max_bins:  # A node would have more bins to scan than rows.
        presort_together(features, data.values, data.codes, label_bits, data.entries)
    else:
        list((in_threads if values.size >= _THREADS_FROM else map)(rank_column, range(len(columns))))
    features["null_is_code"] = features["has_missing"] & [bool(column.special) for column in columns]
    features["first_bin"] = starts(features["n_bins"])
    return data


def _try_binning(data: Dataset, index: int, codes: Array, max_bins: int | None) -> bool:
    """Ordered levels share bins only if they are too many for a bin each."""
    feature, values = data.features[index], data.values[index]
    most = None if 0 < feature["n_levels"] < MOST_BINS else max_bins
    edges = find_edges(values, codes, most) if feature["is_ordered"] else codes[:0]
    if len(codes) + len(edges) > MOST_BINS:
        return False
    feature["is_binned"], feature["n_bins"] = True, len(codes) + len(edges)
    bins, bounds = data.bins[index], data.bounds[index]
    feature["has_missing"] = fill_bins(values, feature["is_ordered"], codes, edges, bins, bounds)
    return True


def _least_gap(column: Column) -> float:
    """J48's gap, but less in a column of such small numbers that J48 could not split it at all."""
    return 1e-5 if column.high is None or column.low is None else min(1e-5, (column.high - column.low) / 1000)


def _codes(column: Column) -> Array:
    if column.type != "categorical" or column.order:
        return np.array([np.nan, *sorted(column.special)])
    return np.append(np.nan, np.arange(len(column.levels)))
