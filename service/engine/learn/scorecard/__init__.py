"""Learn a scorecard: bin each input finely, boost a sum of their effects, and merge each into a table."""

import math
from functools import partial

import numpy as np

from service.engine.data.frames import map_columns
from service.engine.jit import Array
from service.engine.learn.correlation import find_groups
from service.engine.learn.problem import Fit, Report, TrainingProblem
from service.engine.learn.scorecard.boosting import Booster
from service.engine.learn.scorecard.fine import FINE_BINS, bin_columns
from service.engine.learn.scorecard.term import Term
from service.engine.tree.additive import ROWS, AdditiveRows, BinnedRows
from service.engine.tree.packed import log_odds_per_unit, scale_of
from service.engine.tree.refit import FEWEST_ROWS, least_rows, rare_bins, whole_points
from service.errors import Invalid

__all__ = ["FINE_BINS", "check_two_classes", "fit_scorecard", "fit_tables", "least_in_bin"]


def fit_scorecard(problem: TrainingProblem, report: Report) -> Fit:
    check_two_classes(problem)
    least = least_in_bin(problem, len(problem.rows))
    return fit_tables(problem, *_prepare(problem, least), least, report)


def check_two_classes(problem: TrainingProblem) -> None:
    if problem.target.positive_index is None:
        detail = (
            f"A `scorecard` needs two classes, and `{problem.target.name}` has {problem.n_classes}. "
            "Use `cart` or `gbdt`, or leave classes out with `exclude_labels`."
        )
        raise Invalid("invalid_option", detail, field="algorithm")


def least_in_bin(problem: TrainingProblem, n_rows: int) -> int:
    asked = problem.params["min_samples_leaf"]
    return math.ceil(asked * n_rows) if isinstance(asked, float) else asked or least_rows(n_rows)


def fit_tables(
    problem: TrainingProblem, rows: AdditiveRows, terms: list[Term], least: int, report: Report
) -> Fit:
    assert problem.target.positive_index is not None
    booster = Booster(rows, terms)
    booster.fit(partial(find_groups, problem), report)
    scale = scale_of(problem.params, problem.target.positive_index)
    tables, values, all_places = [], [], []
    for feature in booster.kept:
        term = terms[feature]
        merged = booster.merge(feature, problem.params["max_bins"], log_odds_per_unit(scale))
        table, places = term.fine.table(feature, merged)
        tables.append(table)
        values.append(np.zeros(len(table.points)))
        values[-1][places] = term.values - term.mean(term.values)
        all_places.append(places)
    rows = rows.merged(booster.kept, all_places, [len(own) for own in values])
    are_rare = [rare_bins(table, rows.counts(at)[ROWS], least) for at, table in enumerate(tables)]
    predictor = whole_points(tables, values, are_rare, rows, scale, problem.costs)
    return Fit(predictor, {"min_samples_leaf": least}, fitted=predictor.outputs(problem.sample.values))


def _prepare(problem: TrainingProblem, least: int) -> tuple[BinnedRows, list[Term]]:
    """Class weights and costs play no part: they would move only the base points, and risk is a real rate."""
    kept, groups = problem.rows, problem.groups

    def values_of(feature: int) -> Array:
        values = problem.data.values[feature]
        return np.asarray(values if len(kept) == len(values) else values[kept])

    y, weight = problem.sample.y[kept], problem.weight[kept]
    rows, fine = bin_columns(problem.columns, values_of, y, weight, min(least, FEWEST_ROWS))

    def term(feature: int) -> Term:
        design_effect = 1.0 if groups is None else rows.design_effect(feature, groups)
        return Term(fine[feature], rows.counts(feature), least, problem.signs[feature, -1], design_effect)

    return rows, map_columns(term, range(len(fine)), len(kept))
