"""Move a threshold or prune a node by hand. The tree is then counted, estimated and validated again."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field, StrictBool, StrictInt, model_validator

from service.engine.data.notice import Notice, listed
from service.engine.data.parsing import parse
from service.engine.data.preparation import labelled
from service.engine.data.sample import Sample
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.options import Label, Options
from service.engine.report.assess import assess, training_split
from service.engine.tree.conditions import cases_of, children_of
from service.engine.tree.costs import class_weights
from service.engine.tree.counts import recounted
from service.engine.tree.estimates import (
    against_monotone,
    class_impurities,
    directions,
    finally_estimated,
    importances,
    remeasured,
)
from service.engine.tree.nodes import FRACTIONAL, STOP, Tree
from service.engine.tree.predictor import Predictor
from service.errors import Invalid


class Edit(Options):
    node: StrictInt = Field(ge=0, description="As numbered in the rules of the version that is revised.")
    threshold: Label | None = Field(default=None, description="A new cut: a number, or a date.")
    prune: StrictBool = Field(default=False, description="Make the node a leaf.")

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        if self.prune == (self.threshold is not None):
            raise ValueError('an edit has either a `threshold` or `"prune": true`')
        return self


def check_edits(model: Model, edits: Sequence[Edit]) -> None:
    """Raise the errors that show without the training rows."""
    _applied(model, edits)


def edited(model: Model, edits: Sequence[Edit], frame: Any, validation_frame: Any = None) -> Model:
    """Apply the edits. `frame` is the training table, and `validation_frame` its `validation.dataset`."""
    model = model.with_fixed_directions()
    tree, pruned, changed = _applied(model, edits)
    train, validation = _rows(model, frame, validation_frame)
    tree = _recounted(tree, train)
    _check_outcome(
        model, tree, [edit.node for edit in edits if not edit.prune], ~_below(tree, pruned) & ~pruned
    )
    params, class_weight = model.training.params, class_weights(model.predictor.costs)
    if model.classes:
        impurities = class_impurities(tree, params.get("criterion") or "entropy", class_weight)
    else:
        impurities = _variances(tree, train)
    tree = remeasured(tree, impurities, changed, class_weight).collapsed(pruned)
    tree = finally_estimated(tree, model.columns, model.target, params.get("shrinkage") or 0)
    changes = {
        "importances": importances([tree], [column.name for column in model.columns], class_weight),
        "warnings": _warnings(model, tree, validation),
        **dict.fromkeys(["permutation_importances", "tuning", "pruning_path"]),  # They describe the old tree.
    }
    predictor = Predictor([tree], costs=model.predictor.costs)
    revised = replace(model, predictor=predictor, training=model.training.model_copy(update=changes))
    return replace(revised, evaluation=assess(revised, train, validation))


def _applied(model: Model, edits: Sequence[Edit]) -> tuple[Tree, Array, Array]:
    """Return the tree with its new thresholds, and masks of the nodes to prune and to measure again."""
    if model.predictor.is_ensemble:
        raise _refused(
            "Only a single tree can be edited, and this model is an ensemble. Train it again instead."
        )
    tree = model.predictor.trees[0]
    tree = replace(tree, cases=tree.cases.copy())
    pruned, moved = np.zeros((2, len(tree.nodes)), np.bool_)
    for edit in edits:
        if edit.node >= len(tree.nodes):
            raise _refused(f"There is no node {edit.node}. The nodes are 0 to {len(tree.nodes) - 1}.")
        if tree.is_leaf[edit.node]:
            raise _refused(f"Node {edit.node} is a leaf, so it has no split. Edit its parent instead.")
        if pruned[edit.node] or moved[edit.node]:
            raise _refused(f"Node {edit.node} has two edits. Keep one.")
        (pruned if edit.prune else moved)[edit.node] = True
        if not edit.prune:
            _move_threshold(model, tree, edit)
    if len(lost := np.flatnonzero(moved & _below(tree, pruned))):
        raise _refused(f"Node {lost[0]} is below a node that is pruned, so its new cut would be lost.")
    return tree, pruned, moved | _below(tree, moved)


def _move_threshold(model: Model, tree: Tree, edit: Edit) -> None:
    feature, _, ranges = cases_of(tree, tree.nodes["first_test"][edit.node])
    column = model.columns[feature]
    if len(ranges) != 2:
        raise _refused(
            f"Node {edit.node} does not split `{column.name}` at one threshold. It can only be pruned."
        )
    try:
        ranges["value"][0] = threshold = parse(edit.threshold, column)
    except Invalid:
        threshold = math.nan
    if math.isnan(threshold):
        like = "a date such as 2024-01-05" if column.type == "date" else "a number"
        raise _refused(f"Node {edit.node} splits `{column.name}`, so its `threshold` must be {like}.")


def _below(tree: Tree, marked: Array) -> Array:
    below = np.zeros(len(marked), np.bool_)
    for node, parent in enumerate(tree.parents[1:].tolist(), 1):
        below[node] = below[parent] or marked[parent]
    return below


def _rows(model: Model, frame: Any, validation_frame: Any) -> tuple[Sample, Sample | None]:
    own = training_split(model, frame)
    if own is None:
        detail = "Edits are counted on the rows that the model was trained on, and this is another table."
        raise Invalid("not_training_data", detail, field="edits")
    if model.options.holdout.dataset is not None and validation_frame is not None:
        return own[0], labelled(model.columns, model.target, model.options, validation_frame)
    return own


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
            raise _refused(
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


def _variances(tree: Tree, train: Sample) -> Array:
    centred = train.y - tree.totals[0, 0] / tree.nodes["weight"][0]
    weight = np.where(tree.nodes["weight"] > 0, tree.nodes["weight"], 1)
    mean, square = (recounted(tree, replace(train, y=y)).totals[:, 0] / weight for y in (centred, centred**2))
    return np.asarray(np.maximum(square - mean**2, 0))


def _warnings(model: Model, tree: Tree, validation: Sample | None) -> list[Notice]:
    notices = [notice for notice in model.training.warnings if notice.code not in ("edited", "empty_branch")]
    detail = "This tree was edited by hand."
    if validation is None:
        detail += " It has no validation rows, so its metrics are in-sample. Evaluate it on another dataset."
    notices.append(Notice(code="edited", detail=detail))
    two_way = tree.nodes["n_children"][tree.parents] == 2
    if len(empty := np.flatnonzero((tree.nodes["samples"] == 0) & two_way)):
        detail = (
            f"No training row reaches the nodes {listed(empty.tolist())}. Consider pruning their parents."
        )
        notices.append(Notice(code="empty_branch", detail=detail))
    return notices


def _refused(detail: str) -> Invalid:
    return Invalid("invalid_edit", detail, field="edits")
