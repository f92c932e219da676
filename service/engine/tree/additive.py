"""The passes over rows that fit a sum of tables. Each returns only sums, which shards could add up."""

import math

import numpy as np

from service.engine.jit import Array, kernel

GRADIENT, HESSIAN = range(2)
ROWS, WEIGHT, TOTAL = range(3)  # TOTAL is the weight of the second class.

_LEAST_HESSIAN = 1e-9
_MOST_STEPS = 50


class BinnedRows:
    """Rows of two classes, each with a bin in every table, and the odds that the tables so far give it."""

    def __init__(self, bins: Array, sizes: list[int], y: Array, weight: Array) -> None:
        """`bins` is (tables, rows) of uint16, and `sizes` has each table's number of bins."""
        self.bins, self.sizes, self.y, self.weight = bins, sizes, y, weight
        self.rate = min(max(float(np.average(y, weights=weight)), 1e-12), 1 - 1e-12)
        self.base = math.log(self.rate / (1 - self.rate))
        self._odds = np.full(len(y), math.exp(self.base))
        # Sums count independent rows, whatever the weights' unit and spread (Rao and Scott 1981).
        spread = float(((weight * (y - self.rate)) ** 2).sum())
        self.unit = (
            weight.sum() * self.rate * (1 - self.rate) / spread if y.min() < y.max() else 1 / weight.mean()
        )

    def afresh(self) -> "BinnedRows":
        """Return the same rows with no table added."""
        return BinnedRows(self.bins, self.sizes, self.y, self.weight)

    def counts(self, table: int) -> Array:
        """Return each bin's ROWS, WEIGHT and TOTAL, as (3, bins)."""
        counts = np.zeros((3, self.sizes[table]))
        _count(self.bins[table], self.y, self.weight, counts)
        return counts

    def histogram(self, table: int) -> Array:
        """Return the log-likelihood's GRADIENT and HESSIAN in each bin's log-odds, as (2, bins)."""
        sums = np.zeros((2, self.sizes[table]))
        _histogram(self.bins[table], self.y, self.weight, self._odds, sums)
        sums *= self.unit
        sums[HESSIAN] += _LEAST_HESSIAN
        return sums

    def add(self, table: int, log_odds: Array) -> None:
        """Add each bin's `log_odds` to its rows'."""
        _multiply(self.bins[table], np.exp(log_odds), self._odds)

    def calibrate(self) -> None:
        """Move `base` until the rows' mean probability is their rate."""
        for _ in range(_MOST_STEPS):
            sums = np.zeros((2, 1))
            _histogram(np.zeros(len(self.y), np.uint16), self.y, self.weight, self._odds, sums)
            step = min(max(sums[GRADIENT, 0] / (sums[HESSIAN, 0] or 1), -1), 1)
            self.base += step
            self._odds *= math.exp(step)
            if abs(step) < 1e-3:
                break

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
def _multiply(bins: Array, factors: Array, odds: Array) -> None:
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
