"""Move a threshold or prune a node of a tree, and estimate its outputs again."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from service.engine.data.notice import Notice, listed
from service.engine.data.sample import Sample
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.report.edits.edit import Edit, encoded, refused
from service.engine.tree.calibration import calibrated
from service.engine.tree.conditions import cases_of, children_of
from service.engine.tree.costs import class_weights
from service.engine.tree.counts import recounted, variances
from service.engine.tree.estimates import (
    against_monotone,
    class_impurities,
    directions,
    finally_estimated,
    observed,
    remeasured,
)
from service.engine.tree.nodes import FRACTIONAL, STOP, Tree
from service.engine.tree.predictor import Predictor
from service.errors import Invalid


def refitted(model: Model, edits: Sequence[Edit], train: Sample) -> Predictor:
    tree, pruned, changed = applied(model, edits)
    tree = _recounted(tree, train)
    _check_outcome(
        model, tree, [edit.node or 0 for edit in edits if not edit.prune], ~_below(tree, pruned) & ~pruned
    )
    params, class_weight = model.training.params, class_weights(model.predictor.costs)
    if model.classes:
        impurities = class_impurities(tree, params.get("criterion") or "entropy", class_weight)
    else:
        impurities = variances(tree, train)
    tree = remeasured(tree, impurities, changed, class_weight)
    if params.get("teacher") == "gbdt" and params["shrinkage"] is None:
        # Each node keeps the distance from its own rows' rate that training gave it.
        moves = np.nan_to_num(observed(tree) - observed(model.predictor.trees[0])) * changed[:, None]
        tree = tree.with_output(tree.output + moves).collapsed(pruned)
        tree = calibrated(tree, model.columns, model.target, keeps_mean=False)
    else:
        shrinkage = params.get("shrinkage") or 0
        tree = finally_estimated(tree.collapsed(pruned), model.columns, model.target, shrinkage)
    return Predictor([tree], costs=model.predictor.costs)


def applied(model: Model, edits: Sequence[Edit]) -> tuple[Tree, Array, Array]:
    """Return the tree with its new thresholds, and masks of the nodes to prune and to measure again."""
    if model.predictor.is_ensemble:
        raise refused(
            "Only a single tree or a scorecard can be edited, not an ensemble. Train it again instead."
        )
    tree = model.predictor.trees[0]
    tree = replace(tree, cases=tree.cases.copy())
    pruned, moved = np.zeros((2, len(tree.nodes)), np.bool_)
    for edit in edits:
        if edit.node is None:
            raise refused("Only a scorecard has bins. Give a `node` in place of the `feature` and the `bin`.")
        if edit.node >= len(tree.nodes):
            raise refused(f"There is no node {edit.node}. The nodes are 0 to {len(tree.nodes) - 1}.")
        if tree.is_leaf[edit.node]:
            raise refused(f"Node {edit.node} is a leaf, so it has no split. Edit its parent instead.")
        if pruned[edit.node] or moved[edit.node]:
            raise refused(f"Node {edit.node} has two edits. Keep one.")
        (pruned if edit.prune else moved)[edit.node] = True
        if not edit.prune:
            _move_threshold(model, tree, edit)
    if len(lost := np.flatnonzero(moved & _below(tree, pruned))):
        raise refused(f"Node {lost[0]} is below a node that is pruned, so its new cut would be lost.")
    return tree, pruned, moved | _below(tree, moved)


def _move_threshold(model: Model, tree: Tree, edit: Edit) -> None:
    feature, _, ranges = cases_of(tree, tree.nodes["first_test"][edit.node or 0])
    column = model.columns[feature]
    if len(ranges) != 2:
        raise refused(
            f"Node {edit.node} does not split `{column.name}` at one threshold. It can only be pruned."
        )
    ranges["value"][0] = threshold = encoded(edit.threshold, column)
    if math.isnan(threshold):
        like = "a date such as 2024-01-05" if column.type == "date" else "a number"
        raise refused(f"Node {edit.node} splits `{column.name}`, so its `threshold` must be {like}.")


def _below(tree: Tree, marked: Array) -> Array:
    below = np.zeros(len(marked), np.bool_)
    for node, parent in enumerate(tree.parents[1:].tolist(), 1):
        below[node] = below[parent] or marked[parent]
    return below


def _recounted(tree: Tree, train: Sample) -> Tree:
    """Count the rows again. Fractional routing follows the rows with a value, so its shares change too."""
    routes = ("missing", "unseen")
    nodes = tree.nodes.copy()
    for depth in np.unique(tree.depths[tree.is_fractional]):
        stopping = nodes.copy()
        for route in routes:
            stopping[route][(nodes[route] == FRACTIONAL) & (tree.depths >= depth)] = STOP
        known = recounted(replace(tree, nodes=stopping), train).nodes["weight"]
        nodes["weight"][tree.depths > depth] = known[tree.depths > depth]
        if np.isclose(known[tree.is_leaf].sum(), known[0], rtol=1e-13, atol=0):
            break  # No row is routed fractionally further down.
    return recounted(replace(tree, nodes=nodes), train)


def _check_outcome(model: Model, tree: Tree, moved: list[int], splitting: Array) -> None:
    for node in moved:
        if not tree.nodes["samples"][children_of(tree, node)].all():
            raise refused(
                f"With that threshold, a branch of node {node} gets no training row. Choose one inside the "
                "range of the node's rows, or prune the node."
            )
    signs = directions(model.columns, model.target)
    tolerated = set(against_monotone(model.predictor.trees[0], signs)) - set(moved)
    for node in against_monotone(tree, signs):
        if splitting[node] and node not in tolerated:
            column = model.columns[tree.tests["feature"][tree.nodes["first_test"][node]]]
            detail = (
                f"After these edits, node {node} would run against `{column.name}` being {column.monotone}. "
                f"Choose another threshold, or prune node {node}."
            )
            raise Invalid("breaks_monotone", detail, field="edits")


def empty_branches(tree: Tree) -> list[Notice]:
    two_way = tree.nodes["n_children"][tree.parents] == 2
    if not len(empty := np.flatnonzero((tree.nodes["samples"] == 0) & two_way)):
        return []
    detail = f"No training row reaches the nodes {listed(empty.tolist())}. Consider pruning their parents."
    return [Notice(code="empty_branch", detail=detail, facts={"nodes": empty[:8].tolist()})]
