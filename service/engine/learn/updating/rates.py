"""A tree's rates after an update: each leaf's earlier output, weighed against its new rows."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array
from service.engine.learn.grower.nodes import sum_upward
from service.engine.learn.updating.statistics import KEEPS, node_means, summed_upward
from service.engine.tree.estimates import MOST_LEAVES, estimated, made_monotone, observed, partial_order
from service.engine.tree.nodes import Tree

_LEAST_EVIDENCE = 3.0  # of log-likelihood, to keep less than all; chance gives it once in 100 times or less
_VAGUE_ROWS = 3.0  # that the earlier output is worth, in a leaf that changed on its own
_FALSE_ALARMS = 0.02  # prior odds that any one of a tree's leaves changes on its own

_log_gamma = np.vectorize(math.lgamma, otypes=[float])


class Comparison(NamedTuple):
    """How a tree's new rows compare with its outputs. The arrays mark leaves."""

    keep: float  # under which those rows are likeliest
    has_moved: Array  # significantly
    is_apart: Array  # It moved far more than `keep` allows for.


def compare(old: Tree, ends: Array, y: Array, weight: Array, prior_rows: float) -> Comparison:
    """`y` is (outputs, rows), and `weight` is in rows."""
    rows, means = node_means(old, ends, weight, y)
    leaves = np.flatnonzero(old.is_leaf & (rows > 0))
    squares = (weight * (y[0] - means[ends, 0]) ** 2).sum()
    strengths = np.outer(KEEPS, old.nodes["samples"][leaves] + prior_rows)
    strengths = np.vstack([np.maximum(strengths, 1), np.full(len(leaves), _VAGUE_ROWS)])
    rows, means, output = rows[leaves], means[leaves], old.output[leaves]
    if old.counts.size:  # the Dirichlet-multinomial distribution
        prior = strengths[..., None] * output + old.output[0] / 4 + 1e-6
        total = prior.sum(axis=-1)
        likelihoods = (_log_gamma(prior + rows[:, None] * means) - _log_gamma(prior)).sum(axis=-1)
        likelihoods += _log_gamma(total) - _log_gamma(total + rows)
    else:
        noise = (squares + old.nodes["impurity"][0]) / max(rows.sum() - len(leaves), 1) + 1e-200
        variances = 1 / rows + 1 / strengths
        likelihoods = -((means - output)[:, 0] ** 2 / noise / variances + np.log(variances)) / 2
    alone = likelihoods[-1] + np.log(_FALSE_ALARMS / max(len(leaves), 1))
    totals = np.logaddexp(likelihoods[:-1], alone).sum(axis=1)
    best = int(totals.argmax()) if totals.max() - totals[0] >= _LEAST_EVIDENCE else 0
    marks = np.zeros((2, len(old.nodes)), np.bool_)
    marks[:, leaves] = alone > likelihoods[[0, best]]
    return Comparison(KEEPS[best], *marks)


def posterior_outputs(
    old: Tree, keeps: Array, rows: Array, means: Array, expected: Array, prior_rows: float
) -> Array:
    """Return each node's output. `keeps` and `rows` are (nodes,), and the others (nodes, outputs).

    A shrunk output is worth `prior_rows` more than its own rows. As they fade, `expected` takes their place.
    """
    kept, fresh = keeps * (old.nodes["samples"] + prior_rows), (1 - keeps) * prior_rows * (rows > 0)
    moved = rows[:, None] * (means - old.output) + fresh[:, None] * (expected - old.output)
    output = old.output + moved / np.maximum(kept + fresh + rows, 1e-300)[:, None]
    return np.asarray(np.clip(output, 0, 1) if old.counts.size else output)


def shifted(own: Array, before: Array, after: Array) -> Array:
    """Move estimates from the new rows alone as what the tree knew moved its leaves', `before` to `after`.

    This is how earlier rows, which cannot be routed again, still bear on new leaves. All are (outputs, n).
    """
    if len(own) == 1:
        return np.asarray(own + after - before)
    odds = (own + 1e-9) / (before + 1e-9) * after
    return np.asarray(odds / odds.sum(axis=0))


def with_counts(old: Tree, seen: Tree, keeps: Array, weight: Array) -> Tree:
    """Add the counts of `seen` to those that are kept. `totals` have the same means, at this `weight`."""
    kept, rows = keeps * old.nodes["samples"], seen.nodes["samples"]
    was, now = (np.where(own.nodes["weight"][:, None] > 0, observed(own), old.output) for own in (old, seen))
    means = was + (now - was) * (rows / np.maximum(kept + rows, 1e-300))[:, None]
    nodes = old.nodes.copy()
    nodes["samples"], nodes["weight"] = kept + rows, weight
    counts = keeps[:, None] * old.counts + seen.counts
    totals = (np.maximum(means, 0) if counts.size else means) * weight[:, None]
    return replace(old, nodes=nodes, counts=counts, totals=totals)


def summed_from_leaves(tree: Tree) -> Tree:
    """Make each inner node the sum of its leaves, in place, and its output their mean."""
    sum_upward(tree.nodes, tree.counts, tree.totals)
    weight = tree.nodes["weight"][:, None]
    is_mean = ~tree.is_leaf & (weight[:, 0] > 0)
    tree.output[is_mean] = summed_upward(tree, tree.output * weight)[is_mean] / weight[is_mean]
    return tree


def constrained(tree: Tree, signs: Array, positive: int | None, floors: Array) -> Tree:
    """Make the leaves' outputs obey `signs`, with each risk at least its node's entry in `floors`."""
    watched, leaves, is_small = positive or 0, tree.is_leaf, tree.n_leaves <= MOST_LEAVES
    if signs.any() and is_small:
        tree = made_monotone(tree, signs, watched)
    elif signs.any():
        as_totals = replace(tree, totals=tree.output * tree.nodes["weight"][:, None])
        tree = tree.with_output(estimated(as_totals, signs).output)
    risks, floors = tree.output[leaves, watched], floors[leaves]
    if positive is None or (risks >= floors).all():
        return tree
    if signs.any() and is_small:  # A leaf that must be the riskier of two inherits the other's floor.
        precedes, passed = partial_order(tree, signs[:, watched]), -floors
        while not np.array_equal(floors, passed):
            passed, floors = floors, np.maximum(floors, (precedes * floors[:, None]).max(axis=0))
    elif signs.any():  # Too many leaves to order, so all rise together.
        floors = np.minimum(risks + (floors - risks).max() + 1e-15, 1)
    tree.output[leaves, watched] = risks = np.maximum(risks, floors)
    tree.output[leaves, 1 - watched] = 1 - risks
    return tree
