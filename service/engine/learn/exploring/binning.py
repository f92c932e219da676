"""One column's supervised bins: those that a scorecard of that column alone would have."""

from typing import NamedTuple

import numpy as np

from service.engine.jit import Array
from service.engine.learn.scorecard.fine import FineBins
from service.engine.learn.scorecard.term import Proposal, Term
from service.engine.tree.additive import ROWS, TOTAL, WEIGHT, BinnedRows
from service.engine.tree.conditions import NULL, Condition
from service.engine.tree.scorecard import PointsTable

_MOST_BINS = 10
_FEW_VALUES = 4  # So few may each have a bin, since chance cannot make much of them.
_LEAST_STEP = 0.02  # in log-odds, between neighbouring bins
_MOST_LOG_ODDS = 4.0  # from the average, where a bin's rate is taken as the start of the second step
# Twice the log of the Bayes factor that any cut needs. Levels that are sorted by their own bad rates look
# strong even if they are noise, so they need more.
_EVIDENCE_FOR_RANGES, _EVIDENCE_FOR_LEVELS = 0.0, 6.0


class Bins(NamedTuple):
    conditions: list[Condition]
    counts: Array  # (3, bins): the training ROWS, WEIGHT and TOTAL
    table: PointsTable | None  # None for a category with no common level, which is only present or missing

    def of(self, values: Array) -> Array:
        """Return the bin of each of the column's encoded `values`."""
        return self.table.bins_of(values[:, None]) if self.table else np.isnan(values)


def supervised_bins(
    rows: BinnedRows, at: int, fine: FineBins, least: int, sign: float, design_effect: float
) -> Bins:
    counts = rows.counts(at)
    if fine.size == fine.n_further:
        return Bins([Condition(), NULL], counts[:, ::-1], None)
    term = Term(fine, counts, least, sign, design_effect)
    term.is_rare[: fine.n_further] = True  # Nulls and special codes are no evidence for cutting the rest.
    table, places = fine.table(0, _merged(term, rows, counts, least, bool(sign)))
    merged = np.array([np.bincount(places, own, len(table.points)) for own in counts])
    return Bins(table.conditions, merged, table)


def _merged(term: Term, rows: BinnedRows, counts: Array, least: int, is_monotone: bool) -> Array:
    """Return the bin that each ordinary fine bin joins."""
    sizes = counts[ROWS, term.fine.n_further :]
    if len(sizes) <= _FEW_VALUES and sizes.min() >= least and not is_monotone:
        return np.arange(len(sizes))
    needed = _EVIDENCE_FOR_RANGES if term.fine.column.is_ordered else _EVIDENCE_FOR_LEVELS
    if not term.is_usable or len(sizes) == 1 or (first := _step(term, rows, counts)).evidence <= needed:
        return np.zeros(len(sizes), np.intp)
    # The first step is linear in the bad rate. The second weighs the safe bins as their log-odds deserve.
    rates = (rows.rate + rows.rate * (1 - rows.rate) * first.values).clip(1e-12, 1 - 1e-12)
    term.values = (np.log(rates / (1 - rates)) - rows.base).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    return term.merged(_step(term, rows, counts), _MOST_BINS, _LEAST_STEP)[0]


def _step(term: Term, rows: BinnedRows, counts: Array) -> Proposal:
    """With one column, all the rows of a bin have the same odds, so the counts give its histogram."""
    rates = 1 / (1 + np.exp(-rows.base - term.values))
    gradient, hessian = counts[TOTAL] - counts[WEIGHT] * rates, counts[WEIGHT] * rates * (1 - rates)
    return term.propose(np.array([gradient * rows.unit, hessian * rows.unit + 1e-9]))
