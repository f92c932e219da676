"""Fit the points of a scorecard whose bins are settled. A bin's value is its points as log-odds."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from service.engine.data.sample import Sample, as_doubles, weights_of
from service.engine.jit import Array
from service.engine.tree.additive import ROWS, TOTAL, WEIGHT, AdditiveRows, BinnedRows, pool_violators
from service.engine.tree.nodes import CASE, NODE, TEST, Tree
from service.engine.tree.packed import Scale, log_odds_of, log_odds_per_unit
from service.engine.tree.predictor import Predictor
from service.engine.tree.scorecard import PointsTable

FEWEST_ROWS = 20  # in a bin, unless the table of rows is tiny
_MOST_ROUNDS, _SETTLED = 100, 1e-3


class Prior(NamedTuple):
    """What is believed of a table's values before the rows are read. Each array has an entry for each bin."""

    mean: Array
    precision: Array  # in the unit of `BinnedRows.histogram`
    is_rare: Array  # Such a bin is given the average.
    sign: float  # 1 if the ordinary bins' values may only rise, -1 if only fall, and otherwise 0
    gradient: Array | float = 0.0  # the rows' gradient that the mean already allows for


def least_rows(n_rows: int) -> int:
    """Return the rows that a bin needs by default. As rows grow, it is more of them but a smaller share."""
    return max(min(max(FEWEST_ROWS, math.isqrt(n_rows) // 2), n_rows // 5), 1)


def rare_bins(table: PointsTable, rows: Array, least: int) -> Array:
    """Mark the special codes and nulls that have too few `rows`, and the bin of the unlisted levels."""
    is_rare = rows < least
    is_rare[: table.n_ordinary] = False
    is_rare[-2] |= not table.tree.tests["n_ranges"][0]
    return np.asarray(is_rare)


def binned(tables: Sequence[PointsTable], sample: Sample) -> BinnedRows:
    bins = np.empty((len(tables), len(sample)), np.uint16)
    for into, table in zip(bins, tables, strict=True):
        into[:] = table.bins_of(sample.values)
    return BinnedRows(bins, [len(table.points) for table in tables], as_doubles(sample.y), weights_of(sample))


def fit_points(
    tables: Sequence[PointsTable],
    priors: Sequence[Prior],
    rows: BinnedRows,
    scale: Scale,
    costs: Array | None,
) -> Predictor:
    """Find the likeliest values, by Newton steps on one table at a time, and round them."""
    rows = rows.afresh()
    values = [np.array(prior.mean, float) for prior in priors]
    for at, own in enumerate(values):
        rows.add(at, own)
    weights = [rows.counts(at)[WEIGHT] + 1e-9 / rows.unit for at in range(len(tables))]
    for _ in range(_MOST_ROUNDS):
        largest = 0.0
        rows.calibrate()
        for at, (table, prior, old) in enumerate(zip(tables, priors, values, strict=True)):
            gradient, hessian = rows.histogram(at)
            gradient += prior.precision * (prior.mean - old) - prior.gradient
            hessian += prior.precision
            new = old + (gradient / hessian).clip(-1, 1)
            pool_violators(new[: table.n_ordinary], hessian[: table.n_ordinary], prior.sign)
            new[prior.is_rare] = np.average(new, weights=weights[at] * ~prior.is_rare)
            rows.add(at, new - old)
            largest, old[:] = max(largest, np.abs(new - old).max()), new
        if largest < _SETTLED:
            break
    return whole_points(tables, values, [prior.is_rare for prior in priors], rows, scale, costs)


def whole_points(
    tables: Sequence[PointsTable],
    values: Sequence[Array],
    are_rare: Sequence[Array],
    rows: AdditiveRows,
    scale: Scale,
    costs: Array | None,
) -> Predictor:
    """Round the values to points, and count the `rows`. A table whose bins all tie is left out.

    The base points are fitted after the rounding, so that the mean risk is the rows' rate.
    """
    unit, trees, rows = log_odds_per_unit(scale), [], rows.afresh()
    for at, (table, own, is_rare) in enumerate(zip(tables, values, are_rare, strict=True)):
        points, counts = np.rint(own / unit) + 0.0, rows.counts(at)
        if np.ptp(points[~is_rare]):
            average = np.rint(np.average(points, weights=(counts[WEIGHT] + 1e-300) * ~is_rare)) + 0.0
            points[is_rare] = min(average, points[: table.n_ordinary].max() - 1)
            rows.add(at, points * unit)
            trees.append(_filled(table.tree, np.append(average, points), counts, unit))
    rows.calibrate()
    base_points = round((rows.base - log_odds_of(scale, 0)) / unit)
    return Predictor(trees or [_leaf(rows)], "logit", base_points, costs, scale)


def _filled(tree: Tree, points: Array, counts: Array, unit: float) -> Tree:
    """A table's gain, and so its importance, is the variance of its log-odds among the rows."""
    nodes, counts = tree.nodes.copy(), np.column_stack([counts.sum(axis=1), counts])
    nodes["samples"], nodes["weight"] = counts[ROWS], counts[WEIGHT]
    deviations = unit * (points[1:] - np.average(points[1:], weights=counts[WEIGHT, 1:]))
    nodes["gain"][0] = np.average(deviations**2, weights=counts[WEIGHT, 1:])
    return replace(tree, nodes=nodes, totals=counts[TOTAL, :, None].copy(), output=points[:, None])


def _leaf(rows: AdditiveRows) -> Tree:
    nodes, weight = np.zeros(1, NODE), rows.total_weight
    nodes["samples"], nodes["weight"] = rows.n_rows, weight
    totals = np.array([[weight * rows.rate]])
    return Tree(nodes, np.zeros(0, TEST), np.zeros(0, CASE), np.zeros((1, 0)), totals, np.zeros((1, 1)))
