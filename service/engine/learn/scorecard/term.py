"""One input's part of a scorecard. It is fitted from histograms alone, and never reads a row."""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array
from service.engine.learn.scorecard.fine import FineBins
from service.engine.learn.scorecard.merging import BIN_FROM, merge, straighten
from service.engine.learn.scorecard.smoothing import set_apart, smooth_levels, smooth_ordered
from service.engine.tree.additive import ROWS, WEIGHT, pool_violators


class Proposal(NamedTuple):
    """New log-odds for each fine bin, with the estimates and precisions that they were smoothed from."""

    values: Array
    evidence: float
    estimates: Array
    precision: Array

    @property
    def effect(self) -> Array:
        return self.centred(self.values)

    def centred(self, values: Array) -> Array:
        return np.asarray(values - self.precision @ values / self.precision.sum())


class Term:
    def __init__(
        self, fine: FineBins, counts: Array, least_rows: int, sign: float, design_effect: float
    ) -> None:
        self.fine, self.values = fine, np.zeros(fine.size)
        self.expected = np.zeros(fine.size)  # the values that smoothing draws towards
        self._counts, self._sign, self._design_effect = counts, sign, design_effect
        self._least_rows, self._ordinary = least_rows, slice(fine.n_further, None)
        self.is_rare = counts[ROWS] < least_rows
        self.is_rare[self._ordinary] = False
        self.is_rare[1:2] |= not fine.column.is_ordered
        rows = counts[ROWS, self._ordinary]
        below = rows.cumsum()
        self.is_usable = rows.sum() >= least_rows
        self._may_jump = np.minimum(below, rows.sum() - below)[:-1] >= least_rows
        # Ranks, stretched at both ends as a bell curve's are. So no scale or outlier of the input matters.
        ranks = (below - rows / 2 + 1) / (rows.sum() + 2)
        self._positions = np.log(ranks / (1 - ranks)) / 1.8

    def propose(self, histogram: Array) -> Proposal:
        """Take a Newton step in each bin, and smooth the result."""
        gradient, hessian = histogram
        estimates, precision = self.values + gradient / hessian, hessian / self._design_effect
        values, ordinary = np.empty(len(estimates)), self._ordinary
        surprises = estimates - self.expected
        own = surprises[ordinary], precision[ordinary]
        if self.fine.column.is_ordered:
            evidence = smooth_ordered(*own, self._positions, self._may_jump, values[ordinary])
        else:
            evidence = smooth_levels(*own, values[ordinary])
        if self._sign:
            effect = values[ordinary] + self.expected[ordinary]
            pool_violators(effect, own[1], self._sign)
            values[ordinary] = effect - self.expected[ordinary]
            flat = np.average(own[0], weights=own[1])
            evidence = min(
                evidence, (own[1] * ((own[0] - flat) ** 2 - (own[0] - values[ordinary]) ** 2)).sum()
            )
        evidence += set_apart(surprises, precision, ~self.is_rare[: ordinary.start], values)
        return Proposal(values + self.expected, evidence, estimates, precision)

    def merged(
        self, proposal: Proposal, most_bins: int, point: float, bin_from: float = BIN_FROM
    ) -> tuple[Array, Array]:
        """Return the table's bin for each ordinary fine bin, and every fine bin's value once merged.

        A `point` is so much log-odds. Bins that would have the same points are one bin.
        """
        values, rows = proposal.values.copy(), self._counts[ROWS, self._ordinary]
        own, precision = values[self._ordinary], proposal.precision[self._ordinary]
        order = np.arange(len(own))
        if self.fine.column.is_ordered:
            straighten(proposal.estimates[self._ordinary], precision, own)
        else:
            order = np.argsort(own, kind="stable")
        bins, limits = np.empty(len(own), np.intp), (self._least_rows, most_bins, bin_from)
        bins[order] = merge(own[order], precision[order], rows[order], self.fine.digits(), *limits)
        means = np.bincount(bins, precision * own) / np.bincount(bins, precision)
        own[:] = means[bins]
        values[self.is_rare] = mean = self.mean(values)
        differs = np.diff(np.rint((means - mean) / point)) != 0
        return np.append(0, differs.cumsum())[bins], values

    def mean(self, values: Array) -> float:
        weight = self._counts[WEIGHT] * ~self.is_rare
        return float((weight * values).sum() / weight.sum())
