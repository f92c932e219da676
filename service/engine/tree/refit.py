"""Fit the points of a scorecard whose bins are settled."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from service.engine.data.sample import Sample, weights_of
from service.engine.jit import Array
from service.engine.tree.counts import recounted
from service.engine.tree.nodes import CASE, NODE, TEST, Tree
from service.engine.tree.packed import Scale, log_odds_of, log_odds_per_unit
from service.engine.tree.predictor import Predictor
from service.engine.tree.scorecard import PointsTable


def fit_points(tables: Sequence[PointsTable], sample: Sample, scale: Scale, costs: Array | None) -> Predictor:
    weight, bins = weights_of(sample), [table.bins_of(sample.values) for table in tables]
    values, base, scores = [np.zeros(len(table.points)) for table in tables], 0.0, np.zeros(len(sample))
    for _ in range(20):
        chances = 1 / (1 + np.exp(-scores - base))
        base += weight @ (sample.y - chances) / (weight @ (chances * (1 - chances)))
        for own, value in zip(bins, values, strict=True):
            chances = 1 / (1 + np.exp(-scores - base))
            slope = np.bincount(own, weight * (sample.y - chances), len(value)) - 5 * value
            step = 0.5 * slope / (np.bincount(own, weight * chances * (1 - chances), len(value)) + 5)
            value += step
            scores += step[own]
    unit, trees = log_odds_per_unit(scale), []
    for table, value in zip(tables, values, strict=True):
        tree = recounted(table.tree.with_output(np.rint(np.append(0, value / unit))[:, None] + 0.0), sample)
        nodes = tree.nodes.copy()
        nodes["gain"][0] = np.average(value**2, weights=nodes["weight"][1:])
        trees.append(replace(tree, nodes=nodes))
    leaf = Tree(
        np.zeros(1, NODE), np.zeros(0, TEST), np.zeros(0, CASE), np.zeros((1, 0)), *np.zeros((2, 1, 1))
    )
    points = round((base - log_odds_of(scale, 0)) / unit)
    return Predictor(trees or [recounted(leaf, sample)], "logit", points, costs, scale)
