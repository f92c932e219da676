"""Sum a node's rows by rank: a binned column's histogram, or the codes that lead a presorted column."""

import math
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array, array_view, inlined, subroutine
from service.engine.jit.intrinsics import add_vector
from service.engine.learn.grower.criteria import add, add_row, copy, fill
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.partition import DataPartition, ids_of, stats_of
from service.engine.learn.grower.presort import LABEL_BIT
from service.engine.learn.grower.sorting import INDEX, INDEX_BITS
from service.engine.learn.grower.state import MSE, NO_SLOT, ROWS, SUMS, WEIGHT, GrowerParams

BIN_WIDTH = 4  # The three sums of MSE are padded, so that one instruction adds them.
TOGETHER = 4  # columns; their histograms fit in the first-level cache
POOL_BYTES = 1 << 27  # for all the histograms that one tree keeps


class Codes(NamedTuple):
    """A node's rows of each code that it has, in order of code."""

    sums: Array  # (codes, sums)
    ranks: Array  # (codes,)


def empty_histograms(shape: tuple[int, ...], dtype: type = np.float64) -> Array:
    """They are aligned, so that no bin straddles two cache lines."""
    size = math.prod(shape)
    memory: Array = np.empty(size + 8, dtype)
    return memory[-memory.ctypes.data // 8 % 8 :][:size].reshape(shape)


@array_view
def flat(histogram: Array) -> Array:
    """A loop over one dimension takes several numbers at once."""
    return histogram.reshape(histogram.size)


@subroutine
def build_histogram(
    criterion: int, bins: Array, ids: Array, stats: Array, pivot: float, histogram: Array
) -> None:
    """Add rows `ids` (n,), with `stats` (n,), to `histogram` (bins, sums) by a column's `bins` (rows,)."""
    if criterion == MSE:
        for i in range(len(ids)):
            sums = 1.0, stats[i].weight, stats[i].weight * (stats[i].target - pivot), 0.0
            add_vector(histogram, bins[ids[i]] * BIN_WIDTH, sums)
    else:
        for i in range(len(ids)):
            add_row(criterion, histogram, bins[ids[i]], stats[i], pivot)


@inlined
def bins_of(features: Array) -> slice:
    """The part of a histogram that some adjacent features have."""
    return slice(features[0].first_bin, features[-1].first_bin + features[-1].n_bins)


@subroutine
def update_histograms(
    data: Dataset, criterion: int, rows: DataPartition, children: Array, columns: slice, histograms: Array
) -> None:
    """Fill the children's `histograms` (slots, bins, sums) for up to TOGETHER columns. Only the smaller
    child's rows are read: the larger has taken over its parent's histogram, and subtracts its sibling's."""
    small, large, features, bins = children[0], children[-1], data.features[columns], data.bins[columns]
    if small.end - small.start > large.end - large.start:
        small, large = large, small
    if small.slot == NO_SLOT:
        return
    histogram, ids, stats = histograms[small.slot], ids_of(rows, small), stats_of(rows, small)
    own = flat(histogram[bins_of(features)])
    fill(own, 0.0)
    n_binned = 0
    for i in range(len(features)):
        n_binned += features[i].is_binned
    if criterion == MSE and n_binned == TOGETHER:
        firsts = features[0].first_bin, features[1].first_bin, features[2].first_bin, features[3].first_bin
        for i in range(len(ids)):
            row, sums = ids[i], (1.0, stats[i].weight, stats[i].weight * stats[i].target, 0.0)
            for column in range(TOGETHER):
                add_vector(histogram, (firsts[column] + bins[column, row]) * BIN_WIDTH, sums)
    else:
        for i in range(len(features)):
            if features[i].is_binned:
                build_histogram(criterion, bins[i], ids, stats, 0.0, histogram[features[i].first_bin :])
    if len(children) == 2:
        add(flat(histograms[large.slot][bins_of(features)]), own, -1.0)


@inlined
def weights_by_label(params: GrowerParams, entries: Array) -> tuple[float, float]:
    """Each of two classes' weight among entries that have label bits."""
    bits = 0
    for i in range(len(entries)):
        bits += entries[i] & LABEL_BIT
    n_ones = bits >> INDEX_BITS
    return (len(entries) - n_ones) * params.weight_of_0, n_ones * params.weight_of_1


@subroutine
def sum_entries(params: GrowerParams, entries: Array, stats: Array, pivot: float, sums: Array) -> None:
    """Fill `sums` (sums,) from `entries` (n,), whose positions index `stats`."""
    fill(sums, 0.0)
    weight = amount = 0.0
    if params.has_label_bits:
        of_0, of_1 = weights_by_label(params, entries)
        weight, amount = of_0 + of_1, of_1 * (1 - pivot) - of_0 * pivot
        if params.criterion != MSE:
            sums[SUMS], sums[SUMS + 1] = of_0, of_1
    elif params.criterion == MSE:
        for i in range(len(entries)):
            stat = stats[entries[i] & INDEX]
            weight, amount = weight + stat.weight, amount + stat.weight * (stat.target - pivot)
    else:
        for i in range(len(entries)):
            stat = stats[entries[i] & INDEX]
            weight += stat.weight
            sums[SUMS + (int(stat.target) & INDEX)] += stat.weight
    sums[ROWS], sums[WEIGHT] = len(entries), weight
    if params.criterion == MSE:
        sums[SUMS] = amount


@inlined
def codes_of_bins(bins: Array, shift: float, codes: Codes) -> int:
    """List the `bins` (codes, sums) that have rows, and count them. Their pivot is raised by `shift`."""
    count = 0
    for rank in range(len(bins)):
        if bins[rank, ROWS]:
            copy(codes.sums[count], bins[rank])
            codes.sums[count, SUMS] -= shift * bins[rank, WEIGHT]
            codes.ranks[count] = rank
            count += 1
    return count


@inlined
def codes_of_entries(
    criterion: int, entries: Array, stats: Array, pivot: float, n_codes: int, codes: Codes
) -> tuple[int, int]:
    """List the codes that lead the entries. Returns how many there are, and how many entries they take."""
    count = taken = 0
    while taken < len(entries) and entries[taken] >> 32 < n_codes:
        if count == 0 or codes.ranks[count - 1] != entries[taken] >> 32:
            fill(codes.sums[count], 0.0)
            codes.ranks[count] = entries[taken] >> 32
            count += 1
        add_row(criterion, codes.sums, count - 1, stats[entries[taken] & INDEX], pivot)
        taken += 1
    return count, taken
