"""An input's fine bins, which are far more than a table has: ranges between short decimals, or levels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from service.engine.data.column import Column
from service.engine.data.frames import map_columns
from service.engine.jit import Array, inlined, kernel
from service.engine.learn.grower.binning import HIGHEST, LOWEST, MOST_BINS, fill_bins, find_edges
from service.engine.learn.grower.split.write import shortest_decimal
from service.engine.sampling import systematic_sample
from service.engine.tree.additive import BinnedRows
from service.engine.tree.scorecard import PointsTable

FINE_BINS = 200
_SAMPLED_ROWS = 30_000  # that choose the cuts
_MOST_LEVELS = 60_000  # so that a bin fits in 16 bits


@dataclass(frozen=True, eq=False)
class FineBins:
    """The further bins come first: nulls, then each special code, or else all the rare levels."""

    column: Column
    n_further: int
    cuts: Array  # the top of each ordered bin but the last
    levels: Array  # the level in each ordinary bin of a category with no order

    @property
    def size(self) -> int:
        return self.n_further + (len(self.cuts) + 1 if self.column.is_ordered else len(self.levels))

    def digits(self) -> Array:
        """Return the digits of each cut between ordinary bins. A first digit, or a last 5, counts as half."""
        if self.column.type != "numeric":
            return np.full(self.size - self.n_further - 1, 0.5)
        sizes = np.maximum(np.abs(self.cuts), 1e-300)
        multiples = np.outer(sizes / 10 ** np.floor(np.log10(sizes)), [1, 2, 10, 20, 100, 200])
        return np.asarray((np.abs(multiples - multiples.round()) > 1e-6).sum(axis=1) / 2 + 0.5)

    def table(self, feature: int, merged: Array) -> tuple[PointsTable, Array]:
        """Return the table into whose bins the ordinary ones are `merged`, and each fine bin's place."""
        column, n_merged = self.column, int(merged.max()) + 1
        if column.type != "categorical":
            table = PointsTable.of_ranges(feature, self.cuts[np.diff(merged) > 0], column.special)
        elif column.is_ordered:
            table = PointsTable.of_levels(feature, merged[self.cuts.searchsorted(range(len(column.levels)))])
        else:
            bins = np.full(len(column.levels), -1)
            bins[self.levels] = merged
            table = PointsTable.of_levels(feature, bins)
        further = [len(table.points) - 1, *range(n_merged, n_merged + self.n_further - 1)]
        return table, np.append(further, merged)


def bin_columns(
    columns: Sequence[Column], values_of: Callable[[int], Array], y: Array, weight: Array, fewest: int
) -> tuple[BinnedRows, list[FineBins]]:
    """Put the rows in each column's fine bins. `values_of` gives a column's values by its position."""
    bins = np.empty((len(columns), len(y)), np.uint16)
    sampled = systematic_sample(len(y), _SAMPLED_ROWS)

    def bin_column(at: int) -> FineBins:
        values = values_of(at)
        return bin_finely(columns[at], values, values[sampled], fewest, bins[at])

    fine = map_columns(bin_column, range(len(columns)), len(y))
    return BinnedRows(bins, [own.size for own in fine], y, weight), fine


def bin_finely(column: Column, values: Array, sampled: Array, fewest: int, bins: Array) -> FineBins:
    """Fill `bins` (rows,). The `sampled` values give the cuts, and a level needs the `fewest` rows."""
    if not column.is_ordered:
        codes = np.fmax(values + 1, 0).astype(np.intp)  # A null is 0.
        fine, places = bin_levels(column, np.bincount(codes, minlength=len(column.levels) + 1), fewest)
        places.take(codes, out=bins)
        return fine
    fine, as_bytes = bin_ordered(column, sampled), np.empty(len(values), np.uint8)
    fill_bins(values, True, _codes(column), fine.cuts, as_bytes, np.empty((2, MOST_BINS)))
    bins[:] = as_bytes
    return fine


def bin_levels(column: Column, counts: Array, fewest: int) -> tuple[FineBins, Array]:
    """`counts` has the nulls and then each level's rows. Also return the bin of each of those."""
    levels = np.flatnonzero(counts[1:] >= max(fewest, counts.sum() / _MOST_LEVELS))
    places = np.append(0, np.ones(len(column.levels))).astype(np.uint16)
    places[levels + 1] = 2 + np.arange(len(levels))
    return FineBins(column, 2, np.empty(0), levels), places


def bin_ordered(column: Column, sampled: Array) -> FineBins:
    codes, bounds = _codes(column), np.empty((2, MOST_BINS))
    edges = find_edges(sampled, codes, FINE_BINS)
    fill_bins(sampled, True, codes, edges, np.empty(len(sampled), np.uint8), bounds)
    cuts = np.empty(max(len(edges) - 1, 0))
    _short_cuts(bounds, cuts)
    return FineBins(column, len(codes), cuts, np.empty(0, np.intp))


def _codes(column: Column) -> Array:
    return np.array([np.nan, *sorted(column.special)])


@kernel
def _short_cuts(bounds: Array, cuts: Array) -> None:
    """A cut may move to the middle of either bin to lose digits, but a bin of one value stays as it is."""
    for at in range(len(cuts)):
        low, high = bounds[HIGHEST, at], bounds[LOWEST, at + 1]
        if bounds[LOWEST, at] < low and high < bounds[HIGHEST, at + 1]:
            low, high = _middle(bounds, at), _middle(bounds, at + 1)
        cuts[at] = shortest_decimal(low, high)


@inlined
def _middle(bounds: Array, at: int) -> float:
    return float(bounds[LOWEST, at] / 2 + bounds[HIGHEST, at] / 2)
