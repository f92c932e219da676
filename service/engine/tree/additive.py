"""The passes over rows that fit a sum of tables. Each returns only sums, so the rows may be anywhere."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from service.engine.jit import Array, in_threads, kernel
from service.engine.jit.threads import Result

GRADIENT, HESSIAN = range(2)
ROWS, WEIGHT, TOTAL = range(3)  # TOTAL is the weight of the second class.

_LEAST_HESSIAN = 1e-9
_MOST_STEPS = 50
_THREADS_FROM = 10_000  # rows


class AdditiveRows(ABC):
    """Rows of two classes, each with a bin in every table, and the odds that the tables so far give it."""

    unit: float  # With it, sums count independent rows, whatever the weights (Rao and Scott 1981).

    def __init__(self, sizes: list[int], n_rows: int, total_weight: float, rate: float) -> None:
        """`sizes` has each table's number of bins."""
        self.sizes, self.n_rows, self.total_weight = sizes, n_rows, total_weight
        self.rate = min(max(rate, 1e-12), 1 - 1e-12)
        self.base = math.log(self.rate / (1 - self.rate))

    @abstractmethod
    def afresh(self) -> "AdditiveRows":
        """Return the same rows with no table added."""

    @abstractmethod
    def merged(self, tables: Sequence[int], places: Sequence[Array], sizes: list[int]) -> "AdditiveRows":
        """Return them afresh with only these tables, whose bins have moved to their `places`."""

    @abstractmethod
    def counts(self, table: int) -> Array:
        """Return each bin's ROWS, WEIGHT and TOTAL, as (3, bins)."""

    @abstractmethod
    def add(self, table: int | None, log_odds: Array) -> None:
        """Add each bin's `log_odds` to its rows'. With no table, all the rows are in one bin."""

    @abstractmethod
    def _sums(self, table: int | None) -> Array:
        """As `histogram`, but in the unit of the weights."""

    def histogram(self, table: int) -> Array:
        """Return the log-likelihood's GRADIENT and HESSIAN in each bin's log-odds, as (2, bins)."""
        sums = self._sums(table) * self.unit
        sums[HESSIAN] += _LEAST_HESSIAN
        return sums

    def map_tables(self, function: Callable[[int], Result], tables: Sequence[int]) -> list[Result]:
        """Call a function that reads each table's histogram, and adds nothing."""
        return list((in_threads if self.n_rows >= _THREADS_FROM else map)(function, tables))

    def calibrate(self) -> None:
        """Move `base` until the rows' mean probability is their rate."""
        for _ in range(_MOST_STEPS):
            sums = self._sums(None)
            step = min(max(sums[GRADIENT, 0] / (sums[HESSIAN, 0] or 1), -1), 1)
            self.base += step
            self.add(None, np.array([step]))
            if abs(step) < 1e-3:
                break


class BinnedRows(AdditiveRows):
    def __init__(self, bins: Array, sizes: list[int], y: Array, weight: Array) -> None:
        """`bins` is (tables, rows) of uint16."""
        super().__init__(sizes, len(y), weight.sum(), float(np.average(y, weights=weight)))
        self.bins, self.y, self.weight, self._odds = bins, y, weight, np.full(len(y), math.exp(self.base))
        spread = float(((weight * (y - self.rate)) ** 2).sum())
        self.unit = (
            weight.sum() * self.rate * (1 - self.rate) / spread if y.min() < y.max() else 1 / weight.mean()
        )

    def afresh(self) -> "BinnedRows":
        return BinnedRows(self.bins, self.sizes, self.y, self.weight)

    def merged(self, tables: Sequence[int], places: Sequence[Array], sizes: list[int]) -> "BinnedRows":
        bins = np.empty((len(tables), self.n_rows), np.uint16)
        for into, table, own in zip(bins, tables, places, strict=True):
            own.astype(np.uint16).take(self.bins[table], out=into)
        return BinnedRows(bins, sizes, self.y, self.weight)

    def counts(self, table: int) -> Array:
        counts = np.zeros((3, self.sizes[table]))
        _count(self.bins[table], self.y, self.weight, counts)
        return counts

    def add(self, table: int | None, log_odds: Array) -> None:
        if table is None:
            self._odds *= math.exp(log_odds[0])
        else:
            multiply_odds(self.bins[table], np.exp(log_odds), self._odds)

    def _sums(self, table: int | None) -> Array:
        bins = np.zeros(self.n_rows, np.uint16) if table is None else self.bins[table]
        sums = np.zeros((2, 1 if table is None else self.sizes[table]))
        _histogram(bins, self.y, self.weight, self._odds, sums)
        return sums

    def design_effect(self, table: int, groups: Array) -> float:
        """Return how many rows, in these groups, say as much of a table as one independent row."""
        places = self.bins[table] - np.average(self.bins[table], weights=self.weight)
        products = self.weight * places * (self.y - self.rate)
        products -= self.weight * (products.sum() / self.weight.sum())
        return max(float((np.bincount(groups, products) ** 2).sum() / ((products**2).sum() or 1)), 1.0)


@kernel
def _count(bins: Array, y: Array, weight: Array, counts: Array) -> None:
    for i in range(len(bins)):
        counts[ROWS, bins[i]] += 1
        counts[WEIGHT, bins[i]] += weight[i]
        counts[TOTAL, bins[i]] += weight[i] * y[i]


@kernel
def _histogram(bins: Array, y: Array, weight: Array, odds: Array, sums: Array) -> None:
    for i in range(len(bins)):
        first = 1 / (1 + odds[i])
        sums[GRADIENT, bins[i]] += weight[i] * (y[i] - 1 + first)
        sums[HESSIAN, bins[i]] += weight[i] * first * (1 - first)


@kernel
def multiply_odds(bins: Array, factors: Array, odds: Array) -> None:
    for i in range(len(bins)):
        odds[i] *= factors[bins[i]]


@kernel
def pool_violators(values: Array, weight: Array, sign: float) -> None:
    """Make `values` rise with a `sign` of 1, or fall with -1, by isotonic regression in place."""
    for last in range(1, len(values) if sign else 0):
        first, total, mean = last, weight[last], values[last]
        while first and sign * values[first - 1] > sign * mean:
            first -= 1
            total += weight[first]
            mean += (values[first] - mean) * weight[first] / total
        for at in range(first, last + 1):
            values[at] = mean
