"""Move or merge a scorecard's bins, and fit its points again."""

import math
from collections.abc import Sequence

import numpy as np

from service.engine.data.column import Column
from service.engine.data.notice import listed, quoted
from service.engine.data.sample import Sample
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.report.edits.edit import Edit, encoded, refused
from service.engine.tree.additive import GRADIENT, ROWS, WEIGHT
from service.engine.tree.estimates import directions
from service.engine.tree.packed import log_odds_per_unit
from service.engine.tree.predictor import Predictor
from service.engine.tree.refit import Prior, binned, fit_points, rare_bins
from service.engine.tree.scorecard import PointsTable

_PRECISION = 10.0  # with which a bin keeps to its old points: that of about 50 rows


def applied(model: Model, edits: Sequence[Edit]) -> list[PointsTable]:
    """Return the tables with their new bins. An edited one has no points yet."""
    assert model.predictor.scorecard
    tables = {model.columns[table.feature].name: table for table in model.predictor.scorecard.tables}
    for edit in edits:
        if edit.feature is None:
            raise refused("A scorecard has no nodes. Give a `feature` and a `bin` in place of the `node`.")
        if edit.table not in tables:
            raise refused(f"`{edit.table}` has no table. The scorecard has {listed(list(tables)) or 'none'}.")
    for name in dict.fromkeys(edit.table for edit in edits):
        own = [edit for edit in edits if edit.table == name]
        tables[name] = _rebinned(tables[name], model.columns[tables[name].feature], own)
    return list(tables.values())


def _rebinned(table: PointsTable, column: Column, edits: list[Edit]) -> PointsTable:
    joined = np.arange(table.n_ordinary)  # Bins with the same number here become one.
    for edit in edits:
        if max(edit.bin or 0, edit.merge or 0) >= len(joined):
            raise refused(
                f"Only the ordinary bins of `{column.name}`, 0 to {len(joined) - 1}, can be edited."
            )
        if edit.merge is not None:
            if edit.merge == edit.bin or (column.is_ordered and abs(edit.merge - (edit.bin or 0)) > 1):
                raise refused(
                    f"Bin {edit.bin} of `{column.name}` cannot merge with {edit.merge}. Give a neighbour."
                )
            joined[joined == joined[edit.merge]] = joined[edit.bin]
    moves = [edit for edit in edits if edit.merge is None]
    if not column.is_ordered:
        bins = _moved_levels(table, column, moves)
        bins[bins >= 0] = np.unique(joined[bins[bins >= 0]], return_inverse=True)[1]
        return PointsTable.of_levels(table.feature, bins)
    cuts = _moved_cuts(table, column, moves, np.diff(joined) != 0)
    if column.type == "categorical":
        return PointsTable.of_levels(table.feature, cuts.searchsorted(range(len(column.levels))))
    return PointsTable.of_ranges(table.feature, cuts, column.special)


def _moved_levels(table: PointsTable, column: Column, edits: list[Edit]) -> Array:
    bins, moved = table.level_bins(len(column.levels)), set()
    for edit in edits:
        if edit.levels is None:
            raise refused(f"`{column.name}` has no order, and so no `threshold`. Move `levels` instead.")
        for level in edit.levels:
            if not (index := encoded(level, column)) >= 0:
                raise refused(f"`{column.name}` has no level {quoted(level)}.")
            if index in moved:
                raise refused(f"The level {quoted(level)} of `{column.name}` is moved twice. Keep one edit.")
            moved.add(index)
            bins[int(index)] = edit.bin
    return bins


def _moved_cuts(table: PointsTable, column: Column, edits: list[Edit], stays: Array) -> Array:
    """Return the cuts that are left. `stays` marks those that no merge removes."""
    is_category = column.type == "categorical"
    cuts = np.flatnonzero(np.diff(table.level_bins(len(column.levels)))) if is_category else table.cuts
    cuts, is_free = cuts.astype(float), np.append(stays, False)
    for edit in edits:
        if edit.threshold is None:
            raise refused(f"`{column.name}` has an order, so its `levels` cannot move. Give a `threshold`.")
        if not is_free[edit.bin]:
            why = "is the last, and has no top" if edit.bin == len(cuts) else "has two edits of its top"
            raise refused(f"Bin {edit.bin} of `{column.name}` {why}.")
        cuts[edit.bin], is_free[edit.bin] = (top := encoded(edit.threshold, column)), False
        if math.isnan(top) or (is_category and not 0 <= top < len(column.levels) - 1):
            like = {"date": "a date such as 2024-01-05", "categorical": "a level other than its last"}
            raise refused(f"A `threshold` of `{column.name}` must be {like.get(column.type, 'a number')}.")
    if (np.diff(cuts[stays]) <= 0).any():
        raise refused(f"A bin of `{column.name}` would end before it starts. Merge the bins that it passes.")
    return np.asarray(cuts[stays])


def refitted(model: Model, edits: Sequence[Edit], train: Sample) -> Predictor:
    """Fit every table again, so that points move only as far as the edits call for.

    Training left a gradient in each bin, by smoothing. It is shared among the bin's rows, and stays theirs.
    """
    card, tables = model.predictor.scorecard, applied(model, edits)
    assert card
    before, after, least = (
        binned(card.tables, train),
        binned(tables, train),
        model.training.params["min_samples_leaf"],
    )
    values = [table.points * log_odds_per_unit(card.scale) for table in card.tables]
    for at, own in enumerate(values):
        before.add(at, own)
    before.calibrate()
    signs, priors = directions(model.columns, model.target)[:, -1], []
    for at, (old, new) in enumerate(zip(card.tables, tables, strict=True)):
        column, counts = model.columns[old.feature], after.counts(at)
        if (smallest := counts[ROWS, : new.n_ordinary].min()) < least:
            raise refused(
                f"A bin of `{column.name}` would have {smallest:,.0f} training rows, and needs {least:,}. "
                "Merge it with another."
            )
        gradient = before.histogram(at)[GRADIENT] / np.maximum(before.counts(at)[WEIGHT], 1e-300)
        total, left = (
            np.bincount(after.bins[at], after.weight * own[before.bins[at]], len(new.points))
            for own in (values[at], gradient)
        )
        sign = signs[old.feature] or column.is_ordered * _direction(values[at][: old.n_ordinary])
        mean, precision = total / np.maximum(counts[WEIGHT], 1e-300), np.full(len(total), _PRECISION)
        priors.append(Prior(mean, precision, rare_bins(new, counts[ROWS], least), sign, left))
    return fit_points(tables, priors, after, card.scale, model.predictor.costs)


def _direction(values: Array) -> float:
    """A table that ran one way still does after an edit."""
    steps = np.diff(values)
    return float((steps >= 0).all()) - float((steps <= 0).all())
