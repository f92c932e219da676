"""Rank a sample's columns, once for all the trees that are grown on it."""

from collections.abc import Sequence

import numpy as np

from service.engine.data.column import Column
from service.engine.jit import Array, in_threads
from service.engine.learn.grower.binning import put_in_bins
from service.engine.learn.grower.bulk import NO_BULK, find_bulk, n_listed
from service.engine.learn.grower.keys import INDEX
from service.engine.learn.grower.ranks import FEATURE, MOST_COUNTED, Ranks
from service.engine.learn.grower.sorting import sort_column

_THREADS_FROM = 100_000  # values


def rank(
    values: Array,
    columns: Sequence[Column],
    max_bins: int | None = None,
    sort_all: bool = False,
    flags: Array | None = None,
) -> Ranks:
    codes = [np.array([np.nan, *_codes(column)], np.float64) for column in columns]
    features = np.zeros(len(columns), FEATURE)
    features["is_ordered"] = [column.type != "categorical" or bool(column.order) for column in columns]
    features["n_levels"] = [len(column.levels) for column in columns]
    features["least_gap"] = [_least_gap(column) for column in columns]
    features["bulk"] = NO_BULK
    features["n_codes"] = [len(own) for own in codes]
    features["first_code"] = np.cumsum(features["n_codes"]) - features["n_codes"]
    ranks = Ranks(
        features,
        np.require(values.T, float, ["C", "W"]),
        np.concatenate(codes),
        np.empty(0, np.uint8) if flags is None else flags.astype(np.uint8),
        np.empty(values.T.shape, np.int64),
        np.empty(values.T.shape, np.uint8),
        np.empty((len(columns), MOST_COUNTED)),
        np.empty((len(columns), MOST_COUNTED)),
        np.empty((0, 0), np.uint32),
    )

    def rank_column(index: int) -> None:
        if sort_all or not put_in_bins(ranks, index, codes[index], max_bins):
            sort_column(ranks, index, codes[index], NO_BULK if sort_all else find_bulk(ranks.values[index]))

    if values.size >= _THREADS_FROM:
        in_threads(rank_column, range(len(columns)))
    else:
        for index in range(len(columns)):
            rank_column(index)
    features["null_is_code"] = features["has_missing"] & [bool(column.special) for column in columns]
    features["first_bin"] = np.cumsum(features["n_bins"]) - features["n_bins"]
    return ranks


def with_ranks_by_row(ranks: Ranks) -> Ranks:
    by_row = np.empty(ranks.entries.shape, np.uint32)
    for index in np.flatnonzero(~ranks.features["is_counted"]):
        entries = ranks.entries[index, : n_listed(ranks.entries[index])]
        by_row[index] = max(ranks.features["bulk"][index], 0)
        by_row[index, entries & INDEX] = entries >> 32
    return ranks._replace(by_row=by_row)


def _least_gap(column: Column) -> float:
    """J48's, but less in a column of such small numbers that J48 could not cut it at all."""
    return 1e-5 if column.high is None or column.low is None else min(1e-5, (column.high - column.low) / 1000)


def _codes(column: Column) -> Sequence[float]:
    if column.type != "categorical":
        return sorted(column.special)
    return [] if column.order else range(len(column.levels))
