"""Fit a scorecard to the workers' rows. Each histogram is one round trip, which also carries the steps that
were taken since the last."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from service.engine.data.partitions import Partition, Result, Workers
from service.engine.jit import Array, kernel
from service.engine.learn.grower.dataset import Dataset
from service.engine.learn.grower.gradients import unit_for
from service.engine.learn.partitioned.binned import Binned, Totals
from service.engine.learn.problem import Fit, Report, TrainingProblem
from service.engine.learn.scorecard import fit_tables, least_in_bin
from service.engine.learn.scorecard.fine import bin_finely, bin_levels, bin_ordered
from service.engine.learn.scorecard.term import Term
from service.engine.tree.additive import (
    GRADIENT,
    HESSIAN,
    ROWS,
    TOTAL,
    WEIGHT,
    AdditiveRows,
    BinnedRows,
    multiply_odds,
)
from service.engine.tree.refit import FEWEST_ROWS


def fit_scorecard(
    problem: TrainingProblem, data: Dataset, totals: Totals, workers: Workers, report: Report
) -> Fit:
    least, done, unit = least_in_bin(problem, totals.n_rows), 0.0, unit_for(totals.weight.sum(), 61)
    counts = [
        sum(own) * np.array([[1], [unit], [unit]]) for own in zip(*workers.run(_count, 1 / unit), strict=True)
    ]
    tables, terms = [], []
    for feature, column in enumerate(problem.columns):
        if column.is_ordered:
            fine = bin_ordered(column, problem.data.values[feature])
            places = np.arange(counts[feature].shape[1])
        else:
            fine, places = bin_levels(column, counts[feature][ROWS], min(least, FEWEST_ROWS))
        tables.append(_Table(feature, places, fine.size, counts[feature]))
        effect = _design_effect(problem, feature, totals.n_rows)
        terms.append(
            Term(fine, tables[-1].summed(counts[feature]), least, problem.signs[feature, -1], effect)
        )

    def note(share: float) -> None:
        nonlocal done
        done = share

    return fit_tables(problem, _WorkerRows(workers, totals, tables, lambda: report(done)), terms, least, note)


def _design_effect(problem: TrainingProblem, feature: int, n_rows: int) -> float:
    """What exceeds 1 grows with the rows of a group, and the sample has only its share of those."""
    if problem.groups is None:
        return 1.0
    values, bins = problem.data.values[feature], np.empty((1, len(problem.sample)), np.uint16)
    bin_finely(problem.columns[feature], values, values, FEWEST_ROWS, bins[0])
    found = BinnedRows(bins, [], problem.sample.y, problem.weight).design_effect(0, problem.groups)
    return 1 + (found - 1) * n_rows / len(values)


class _Table(NamedTuple):
    """A table's bins are unions of those that the workers keep for its feature."""

    feature: int
    places: Array  # (the feature's bins,)
    size: int
    counts: Array  # (3, the feature's bins)

    def summed(self, sums: Array) -> Array:
        return np.array([np.bincount(self.places, own, self.size) for own in sums])


class _WorkerRows(AdditiveRows):
    """The workers keep one set of odds, so a newer object takes an older one's place."""

    def __init__(
        self, workers: Workers, totals: Totals, tables: list[_Table], on_trip: Callable[[], None]
    ) -> None:
        weight, squares = totals.weight.sum(axis=0), totals.squared_weight.sum(axis=0)
        super().__init__([own.size for own in tables], totals.n_rows, weight.sum(), weight[1] / weight.sum())
        spread = squares[0] * self.rate**2 + squares[1] * (1 - self.rate) ** 2
        self.unit = (
            weight.sum() * self.rate * (1 - self.rate) / spread
            if weight.all()
            else self.n_rows / weight.sum()
        )
        self._workers, self._totals, self._tables, self._on_trip = workers, totals, tables, on_trip
        self._first_odds: float | None = math.exp(self.base)
        self._steps: list[tuple[int | None, Array]] = []  # features, and the factors of their bins' odds
        self._known: dict[int, Array] = {}  # each feature's sums, until the odds change

    def afresh(self) -> "_WorkerRows":
        return _WorkerRows(self._workers, self._totals, self._tables, self._on_trip)

    def merged(self, tables: Sequence[int], places: Sequence[Array], sizes: list[int]) -> "_WorkerRows":
        kept = [self._tables[table] for table in tables]
        moved = [
            table._replace(places=own[table.places], size=size)
            for table, own, size in zip(kept, places, sizes, strict=True)
        ]
        return _WorkerRows(self._workers, self._totals, moved, self._on_trip)

    def counts(self, table: int) -> Array:
        return self._tables[table].summed(self._tables[table].counts)

    def add(self, table: int | None, log_odds: Array) -> None:
        own, factors = None if table is None else self._tables[table], np.exp(log_odds)
        self._steps.append((None, factors) if own is None else (own.feature, factors[own.places]))
        self._known = {}

    def map_tables(self, function: Callable[[int], Result], tables: Sequence[int]) -> list[Result]:
        self._fetch([self._tables[table].feature for table in tables])
        return super().map_tables(function, tables)

    def _sums(self, table: int | None) -> Array:
        feature = 0 if table is None else self._tables[table].feature
        self._fetch([feature])
        sums = self._known[feature]
        return sums.sum(axis=1, keepdims=True) if table is None else self._tables[table].summed(sums)

    def _fetch(self, features: list[int]) -> None:
        if not (wanted := [feature for feature in features if feature not in self._known]):
            return
        unit = unit_for(self.total_weight, 61)
        found = self._workers.run(_step, self._first_odds, self._steps, wanted, 1 / unit)
        self._known |= {feature: sum(own) * unit for feature, *own in zip(wanted, *found, strict=True)}
        self._first_odds, self._steps = None, []
        self._on_trip()


def _count(partition: Partition, per_unit: float) -> list[Array]:
    binned: Binned = partition.state["binned"]
    features = range(len(binned.bins))
    return _added(binned.map_slices(lambda part: _summed(binned, part, features, None, per_unit)))


def _step(
    partition: Partition,
    first_odds: float | None,
    steps: list[tuple[int | None, Array]],
    wanted: list[int],
    per_unit: float,
) -> list[Array]:
    binned: Binned = partition.state["binned"]
    if "odds" not in partition.state:
        partition.state["odds"] = np.empty(binned.n_rows)

    def step(part: slice) -> list[Array]:
        odds = partition.state["odds"][part]
        if first_odds is not None:
            odds[:] = first_odds
        for feature, factors in steps:
            if feature is None:
                odds *= factors[0]
            else:  # A copy can be written to, like the arrays that the kernel was compiled for.
                multiply_odds(binned.column(feature)[part], factors.copy(), odds)
        return _summed(binned, part, wanted, odds, per_unit)

    return _added(binned.map_slices(step))


def _added(parts: list[list[Array]]) -> list[Array]:
    return [np.asarray(sum(own)).T for own in zip(*parts, strict=True)]


def _summed(
    binned: Binned, part: slice, features: Sequence[int], odds: Array | None, per_unit: float
) -> list[Array]:
    """Return each feature's whole-number counts (bins, 3), or with `odds` its histogram (bins, 2)."""
    y, weight, n_bins = binned.y[part], binned.weight[part], binned.binning.data.features["n_bins"]
    found = [np.zeros((n_bins[feature], 3 if odds is None else 2), np.int64) for feature in features]
    for feature, sums in zip(features, found, strict=True):
        if odds is None:
            _count_bins(binned.column(feature)[part], y, weight, per_unit, sums)
        else:
            _histogram(binned.column(feature)[part], y, weight, per_unit, odds, sums)
    return found


@kernel
def _count_bins(bins: Array, y: Array, weight: Array, per_unit: float, sums: Array) -> None:
    for i in range(len(bins)):
        own = int(np.ceil((weight[i] if len(weight) else 1.0) * per_unit))
        sums[bins[i], ROWS] += 1
        sums[bins[i], WEIGHT] += own
        sums[bins[i], TOTAL] += own * np.int64(y[i])


@kernel
def _histogram(bins: Array, y: Array, weight: Array, per_unit: float, odds: Array, sums: Array) -> None:
    for i in range(len(bins)):
        own, first = (weight[i] if len(weight) else 1.0) * per_unit, 1 / (1 + odds[i])
        sums[bins[i], GRADIENT] += int(own * (y[i] - 1.0 + first))
        sums[bins[i], HESSIAN] += int(own * first * (1 - first))
