"""Find the groups of inputs that carry nearly the same information."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from service.engine.data.column import Column
from service.engine.jit import Array, inlined, kernel, summing_kernel
from service.engine.learn.problem import TrainingProblem
from service.engine.model.card import FeatureGroup
from service.engine.sampling import systematic_sample

SIMILAR_FROM, _RELATED_FROM = 0.8, 0.5
_MOST_FEATURES = 500  # since every pair is compared
_FEWEST_ROWS, _MOST_ROWS = 500, 2_000  # of the sample, which is otherwise a tenth of the table
_LEAST_Z = 4.5  # A few rows can be correlated by chance.
_HANDICAP = 0.5  # of the gain of a split on any member but the leader
_CLEARLY_MORE, _LUCK = 1.25, 10.0  # A leader's rival must gain so many times as much, and so much besides.
_OUTLIERS = 2  # values that are clipped at each end


def find_groups(problem: TrainingProblem, features: Sequence[int]) -> list[list[int]]:
    """Group the `features`, which come strongest first. A group starts with its most central input, and has
    those that are similar to that one, if they are also related to each other."""
    chosen = np.array(features[:_MOST_FEATURES], np.intp)
    n_rows = min(max(len(problem.rows) // 10, _FEWEST_ROWS), _MOST_ROWS)
    rows = problem.rows[systematic_sample(len(problem.rows), n_rows)]
    columns = [problem.columns[feature] for feature in chosen.tolist()]
    alike = similarities(problem.data.values[np.ix_(chosen, rows)], columns).round(5)
    links, groups = alike * (alike >= SIMILAR_FROM), []
    while links.any():
        members = [int(links.sum(axis=1).argmax())]
        for other in np.argsort(-links[members[0]], kind="stable")[: np.count_nonzero(links[members[0]])]:
            members += [other] * bool(alike[other, members].min() >= _RELATED_FROM)
        groups.append(chosen[members].tolist())
        links[members], links[:, members] = 0, 0
    return groups


def preferring_leaders(problem: TrainingProblem, gains: Array) -> TrainingProblem:
    """Return a problem in which a split takes its group's leader, unless another member is clearly better.

    The leader is the central member, which has the least noise of its own, unless another clearly gains more.
    `gains` (inputs,) are those of the best splits of all the rows, as chi-squared.
    """
    handicaps = np.zeros(len(gains))
    for group in find_groups(problem, np.argsort(-gains, kind="stable").tolist()):
        best = group[gains[group].argmax()]
        handicaps[group] = _HANDICAP
        handicaps[best if gains[best] > _CLEARLY_MORE * gains[group[0]] + _LUCK else group[0]] = 0
    return replace(problem, data=problem.data.with_features(handicap=handicaps))


def feature_groups(problem: TrainingProblem, importances: Mapping[str, float]) -> list[FeatureGroup]:
    """Return the groups for the card. `importances` has every input, largest first."""
    positions = {column.name: index for index, column in enumerate(problem.columns)}
    ordinary = [positions[name] for name in importances if problem.columns[positions[name]].type != "items"]
    found = find_groups(problem, ordinary)
    members = [{problem.columns[feature].name for feature in group} for group in found]
    named = [[name for name in importances if name in own] for own in members]
    groups = [FeatureGroup(features=own, importance=sum(importances[name] for name in own)) for own in named]
    return sorted(groups, key=lambda group: -group.importance)


def similarities(values: Array, columns: Sequence[Column]) -> Array:
    """Return how alike each pair of `values` (inputs, rows) is, from 0 to 1, or 0 where it may be chance.

    Two ordered columns have the correlation of their ranks, which sees through a change of scale, or that of
    their values, which sees through noise on a column that is mostly 0. A category has the correlation ratio.
    Nulls and special codes count as average, so columns that lack different rows are less alike.
    """
    values, is_category = values.copy(), np.array([not column.is_ordered for column in columns], bool)
    for own, column in zip(values, columns, strict=True):
        if column.special:
            own[np.isin(own, column.special)] = np.nan
    ranks, clipped, is_spiky = np.zeros(values.shape), np.zeros(values.shape), np.zeros(len(values), np.bool_)
    _standardise(values, np.argsort(values), ranks, clipped, is_spiky)
    # An outlier in both columns, or a code such as -9999 that nobody declared, is no likeness.
    by_value = _correlations(clipped) * ~np.outer(is_spiky, is_spiky)
    found = np.maximum(_correlations(ranks), by_value)
    n_known = (~np.isnan(values)).sum(axis=1)
    found[found**2 * np.minimum.outer(n_known, n_known) < _LEAST_Z**2] = 0
    found[is_category], by_row = 0, np.ascontiguousarray(ranks.T)
    for feature in np.flatnonzero(is_category).tolist():
        sums = np.zeros((len(columns[feature].levels) + 1, len(columns) + 1))
        _correlation_ratios(values[feature], by_row, sums, found[feature])
    np.fill_diagonal(found, 0)
    return np.asarray(np.maximum(found, found.T))


def _correlations(vectors: Array) -> Array:
    """BLAS would leave its threads spinning, which slows the next training by half."""
    products = np.zeros((len(vectors), len(vectors)))
    _pair_products(vectors.astype(np.float32), products)
    return products


@summing_kernel
def _pair_products(vectors: Array, products: Array) -> None:
    for i in range(len(vectors)):
        for j in range(i):
            one, other, total = vectors[i], vectors[j], np.float32(0)
            for row in range(len(one)):
                total += one[row] * other[row]
            products[i, j] = products[j, i] = abs(total)


@kernel
def _standardise(values: Array, orders: Array, ranks: Array, clipped: Array, is_spiky: Array) -> None:
    """Fill `ranks` and `clipped` (inputs, rows) with vectors of mean 0 and length 1. A column is spiky if
    one value at an end of its range has most of its variance."""
    for feature in range(len(values)):
        own, order, n = values[feature], orders[feature], values.shape[1]
        while n and np.isnan(own[order[n - 1]]):
            n -= 1
        if n <= 2 * _OUTLIERS:
            continue
        low, high, start, mean = own[order[_OUTLIERS]], own[order[n - 1 - _OUTLIERS]], 0, 0.0
        for end in range(1, n + 1):
            if end == n or own[order[end]] != own[order[start]]:
                share = (min(max(own[order[start]], low), high) - low) / (high - low) if high > low else 0.0
                mean += share * (end - start) / n
                for row in order[start:end]:
                    ranks[feature, row], clipped[feature, row] = start + end - n, share
                start = end
        at_low = at_high = 0.0
        for row in order[:n]:
            at_low, at_high = at_low + (own[row] == low), at_high + (own[row] == high)
            clipped[feature, row] -= mean
        _normalise(ranks[feature])
        is_spiky[feature] = 2 * max(at_low * mean**2, at_high * (1 - mean) ** 2) > _normalise(
            clipped[feature]
        )


@inlined
def _normalise(vector: Array) -> float:
    """Return the squared length that it had."""
    squares = 0.0
    for part in vector:
        squares += part * part
    for i in range(len(vector) if squares else 0):
        vector[i] /= np.sqrt(squares)
    return squares


@kernel
def _correlation_ratios(levels: Array, ranks: Array, sums: Array, ratios: Array) -> None:
    """Fill `ratios` (inputs,) with the root of the adjusted R² of each column of `ranks` (rows, inputs) on
    the levels. `sums` (levels + 1, inputs + 1) takes each level's ranks and rows, with the nulls' last."""
    n_rows, n_levels = len(levels), 0
    for row in range(n_rows):
        own = sums[-1 if np.isnan(levels[row]) else int(levels[row])]
        for feature in range(len(ratios)):
            own[feature] += ranks[row, feature]
        own[-1] += 1
    for own in sums:
        n_levels += own[-1] > 0
        for feature in range(len(ratios) if own[-1] else 0):
            ratios[feature] += own[feature] ** 2 / own[-1]
    for feature in range(len(ratios)):
        explained = 1 - (1 - ratios[feature]) * (n_rows - 1) / max(n_rows - n_levels, 1)
        # Rows that are alone in their level are explained whatever their rank, and prove nothing.
        ratios[feature] = (
            np.sqrt(explained) if explained * max(n_rows - 2 * n_levels, 0) > _LEAST_Z**2 else 0.0
        )
