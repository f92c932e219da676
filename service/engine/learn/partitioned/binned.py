"""What a worker keeps of its training rows: a byte a cell, in bins that the coordinator's sample gave."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from service.engine.data.frames import map_columns
from service.engine.data.large import unsupported
from service.engine.data.partitions import Partition, Result, Workers
from service.engine.data.sample import Sample, as_doubles
from service.engine.jit import Array, in_threads, kernel
from service.engine.jit.exact import exact_sum
from service.engine.jit.hashing import mixed
from service.engine.learn.grower.binning import HIGHEST, MOST_BINS, fill_bins
from service.engine.learn.grower.columns import laid_out, wide_rows, wide_type
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.problem import TrainingProblem
from service.engine.learn.scorecard import check_two_classes
from service.engine.learn.scorecard.fine import bin_ordered

FITTED, HELD = range(2)

_HELD_SHARE = 0.1  # of the training rows, that stop a booster or prune a self-tuned tree
_SLICE_ROWS = 1 << 18
_NO_FACTORS = np.ones(1)


class Binning(NamedTuple):
    data: Dataset  # It has no rows.
    cuts: list[Array]  # of each feature: the top of every ordered bin but the last
    n_classes: int
    held_seed: int | None  # None if no rows are held out


def plan_binning(problem: TrainingProblem, algorithm: str) -> Binning:
    """`problem` has a sample of the training rows. A value beyond the sample's joins the outermost bin."""
    data, params = problem.data, problem.params
    if algorithm == "scorecard":
        check_two_classes(problem)
        cuts = [
            bin_ordered(column, values).cuts if column.is_ordered else np.empty(0)
            for column, values in zip(problem.columns, data.values, strict=True)
        ]
    elif algorithm == "cart" and problem.n_classes > 2:
        raise unsupported("target", "`cart` with more than two classes")
    else:
        cuts = [_cuts_of(data, feature) for feature in range(len(data.features))]
    n_ordered = [len(own) + 1 for own in cuts] * data.features["is_ordered"]
    data = laid_out(data.with_features(n_bins=data.features["n_codes"] + n_ordered))
    no_rows = {name: getattr(data, name)[:, :0].copy() for name in ("values", "bins", "entries")}
    holds_out = params.get("early_stopping") or params.get("ccp_alpha", 0) is None
    seed = params["random_state"] if holds_out else None
    return Binning(data._replace(**no_rows, bounds=data.bounds[:0]), cuts, problem.n_classes, seed)


def _cuts_of(data: Dataset, index: int) -> Array:
    feature = data.features[index]
    if not feature["is_ordered"]:
        return np.empty(0)
    if 0 < feature["n_levels"] < MOST_BINS:  # A level has a bin even if the sample lacks it.
        return np.arange(feature["n_levels"] - 1.0)
    tops = data.bounds[index, HIGHEST, : max(feature["n_bins"] - feature["n_codes"], 0)]
    if len(tops) == 1:  # A rare flag or code is constant in the sample, and must not share that one bin.
        return np.append(np.minimum(tops - 1, np.nextafter(tops, -np.inf)), tops)
    return tops[:-1].copy()


class Binned:
    """A partition's training rows, in the table's order. It is the partition's `state["binned"]`.

    The arrays have room for `most_rows`. What is never written to takes no memory.
    """

    def __init__(self, binning: Binning, most_rows: int) -> None:
        binning = deepcopy(binning)  # Arrays that arrive read-only would have every kernel compiled again.
        features = binning.data.features
        self.binning, self.n_rows, self._wide_rows = binning, 0, wide_rows(features).tolist()
        self.bins = np.empty((len(features), most_rows), np.uint8)
        self.wide: Array = np.empty((max(self._wide_rows) + 1, most_rows), wide_type(features))
        self.y: Array = np.empty(most_rows, np.uint8 if binning.n_classes else float)
        self.weight = np.empty(0)  # It stays empty if all are 1.
        self.is_held = np.zeros(most_rows, np.bool_)
        self.bounds = np.full((len(features), 2, MOST_BINS), np.inf)

    def append(self, sample: Sample) -> None:
        """`sample.rows` are numbered in the whole table, and a group has one number in every block."""
        (data, cuts, _, seed), part = self.binning, slice(self.n_rows, self.n_rows + len(sample))

        def bin_column(index: int) -> None:
            feature, values = data.features[index], as_doubles(sample.values[:, index])
            if self._wide_rows[index] >= 0:
                self.column(index)[part] = np.fmax(values + 1, 0)  # A null is 0.
                return
            codes = data.codes[feature["first_code"] :][: feature["n_codes"]]
            bounds = np.empty((2, MOST_BINS))
            fill_bins(values, feature["is_ordered"], codes, cuts[index], self.bins[index, part], bounds)
            np.minimum(self.bounds[index], bounds, out=self.bounds[index])

        map_columns(bin_column, range(len(cuts)), len(sample))
        self.y[part], self.n_rows = sample.y, part.stop
        if sample.weight is not None:
            self.weight = self.weight if len(self.weight) else np.empty(len(self.y))
            self.weight[part] = sample.weight
        if seed is not None:
            numbers = np.require(
                sample.rows if sample.groups is None else sample.groups, np.int64, ["C", "W"]
            )
            _hold_out(numbers, np.uint64(seed % 2**64), self.is_held[part])

    def column(self, feature: int) -> Array:
        wide = self._wide_rows[feature]
        return np.asarray(self.bins[feature] if wide < 0 else self.wide[wide])

    def weights(self, rows: Array | slice, factors: Array = _NO_FACTORS) -> Array:
        """`factors` has one for each class, or one for all."""
        y = self.y[rows]
        own = factors[y] if len(factors) > 1 else np.full(len(y), factors[0])
        return np.asarray(own * self.weight[rows] if len(self.weight) else own)

    def map_slices(self, function: Callable[[slice], Result]) -> list[Result]:
        """Work through the rows in threads, and with small temporary arrays. There is at least one slice."""
        starts = range(0, self.n_rows or 1, _SLICE_ROWS)
        return in_threads(function, (slice(at, min(at + _SLICE_ROWS, self.n_rows)) for at in starts))


@kernel
def _hold_out(numbers: Array, seed: np.uint64, is_held: Array) -> None:
    own = mixed(seed, -2)  # The validation rows were drawn from the same numbers, with the same seed.
    for i in range(len(numbers)):
        is_held[i] = np.int64(mixed(own, numbers[i]) >> np.uint64(11)) < _HELD_SHARE * 2.0**53


class Totals(NamedTuple):
    """Of all the partitions. The first four are (FITTED and HELD, classes or 1), and are exactly rounded."""

    rows: Array
    weight: Array
    squared_weight: Array
    amount: Array  # the weighted sum of y
    heaviest: float  # of the weights
    y_range: tuple[float, float]
    bounds: Array  # as in `Dataset`
    firsts: dict[int, int]  # by each partition's start, how many training rows come before it

    @property
    def n_rows(self) -> int:
        return int(self.rows.sum())

    @property
    def holds_out(self) -> bool:
        return bool(self.rows.sum(axis=1).all())


def totals_of(workers: Workers) -> Totals:
    starts, sums, extremes, bounds = zip(*workers.run(_total), strict=True)
    counts = [int(own[0].sum()) for own in sums]
    firsts = dict(zip(starts, np.cumsum([0, *counts]).tolist(), strict=False))
    heaviest, highest, lowest_negated = np.max(extremes, axis=0).tolist()
    rows, weight, squared, amount = np.sum(sums, axis=0).astype(float)
    # A threshold must lie below every value of the next bin, which only all the rows can tell.
    merged = np.ascontiguousarray(np.min(bounds, axis=0))
    return Totals(rows, weight, squared, amount, heaviest, (-lowest_negated, highest), merged, firsts)


def _total(partition: Partition) -> tuple[int, Array, Sequence[float], Array]:
    binned: Binned = partition.state["binned"]
    n_classes = binned.binning.n_classes

    def total(part: slice) -> tuple[Array, list[float]]:
        y, weight, is_held = binned.y[part].astype(float), binned.weights(part), binned.is_held[part]
        sums = np.zeros((4, 2, n_classes or 1), object)
        for side, label in np.ndindex(sums.shape[1:]):
            rows = np.flatnonzero((is_held == side) & (y == label if n_classes else True))
            own = weight[rows]
            sums[:, side, label] = len(rows), *map(exact_sum, (own, own**2, own * y[rows]))
        return sums, [own.max(initial=-np.inf) for own in (weight, y, -y)]

    sums, extremes = zip(*binned.map_slices(total), strict=True)
    return partition.start, np.sum(sums, axis=0), np.max(extremes, axis=0), binned.bounds
