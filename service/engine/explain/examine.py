"""The kernel that finds a batch's outputs, decisions, warnings, contributions and reasons."""

from typing import NamedTuple

import numpy as np

from service.engine.explain.batch import BatchResult
from service.engine.explain.policy import APPROVE, BY_CUTOFF, BY_WARNING, Cutoffs, decide, is_warned
from service.engine.explain.reasons import (
    MAX_PLACES,
    NO_REASON,
    UNFAMILIAR_INPUT,
    ReasonTables,
    Trace,
    choose_reasons,
    new_trace,
)
from service.engine.explain.shap import Preorder, Workspace, shap_values, workspace
from service.engine.explain.warnings import Limits, has_unfamiliar, is_all_null, mark_guarded, mark_unfamiliar
from service.engine.jit import Array, allocating_kernel, inlined, subroutine
from service.engine.tree.packed import VISIT, Packed, add_ends, apply_link, choose, follow

_UNUSED = np.empty((0, 0), np.int64)


class ModelTables(NamedTuple):
    """What the kernel needs of a model besides its trees."""

    limits: Limits
    reasons: ReasonTables
    layout: Preorder
    n_outputs: int
    cutoffs: Cutoffs
    n_rules: int
    n_scores: int  # 1 for a scorecard, and otherwise 0
    n_tables: int
    points_lost: Array  # (nodes,), or empty without any table


def empty_result(n: int, tables: ModelTables, max_reasons: int, contributions: bool) -> BatchResult:
    n_inputs = len(tables.limits.familiar)
    return BatchResult(
        np.zeros((n, tables.n_outputs)),
        np.empty(n, np.int64),
        np.empty((n, 1), np.int64) if tables.n_scores else _UNUSED,
        np.empty((n, tables.n_tables), np.int64) if tables.n_scores else _UNUSED,
        np.empty(n, np.int64),
        np.empty(n, np.int64),
        np.empty((n, tables.n_rules), np.int8),
        np.zeros((n, n_inputs + 1), np.bool_),
        np.empty((n, n_inputs * contributions)),
        np.empty((n, max_reasons), np.int64),
        np.empty((n, max_reasons)),
        np.empty((n, max_reasons), np.int64),
    )


@allocating_kernel
def examine(packed: Packed, tables: ModelTables, rows: Array, result: BatchResult, has_outputs: bool) -> None:
    """Fill `result` for `rows`, which is (rows, features or more). The features are the inputs and items.

    If it `has_outputs` already, only the rows that may raise a warning are followed down the trees.
    """
    n_features, visits = len(tables.limits.owners), np.empty(packed.most_visits, VISIT)
    work, trace = workspace(packed.depth, n_features), new_trace(visits, n_features, len(packed.roots))
    _examine_rows(packed, tables, rows, result, has_outputs, work, trace, np.empty(n_features))


@subroutine
def _examine_rows(
    packed: Packed,
    tables: ModelTables,
    rows: Array,
    result: BatchResult,
    has_outputs: bool,
    work: Workspace,
    trace: Trace,
    amounts: Array,
) -> None:
    """This loop is apart from the allocations, where numba would count references for every row."""
    most = result.reasons.shape[1]
    for i in range(len(rows)):
        row = rows[i, : len(amounts)]
        # One tree's path is shorter than the row, so it is quicker to check that alone.
        may_warn = (len(packed.roots) == 1 and not has_outputs) or has_unfamiliar(tables.limits, row)
        if may_warn or not has_outputs:
            _predict(packed, tables, row, may_warn, trace.visits, result, i)
        count = int(_decide(packed, tables, row, result, i))  # A forced review is the first reason.
        output = tables.cutoffs.positive if tables.cutoffs.positive >= 0 else result.labels[i]
        if (most and not tables.n_scores) or result.contributions.shape[1]:
            shap_values(packed, tables.layout, output, row, work, amounts)
        if result.contributions.shape[1]:
            _sum_by_input(tables.limits.owners, amounts, result.contributions[i])
        if most:
            if tables.n_scores:
                _losses(packed, tables.points_lost, result.bins[i], amounts)
            trace.reasons[0], trace.amounts[0] = UNFAMILIAR_INPUT, np.nan
            estimate, is_adverse = result.outputs[i, output], result.decisions[i] != APPROVE
            count = choose_reasons(
                packed, tables.reasons, output, estimate, row, amounts, trace, count, most, is_adverse
            )
        for place in range(most):
            result.reasons[i, place] = trace.reasons[place] if place < count else NO_REASON
            result.amounts[i, place] = trace.amounts[place] if place < count else np.nan
            result.reason_keys[i, place] = result.reasons[i, place] * MAX_PLACES + place


@inlined
def _sum_by_input(owners: Array, amounts: Array, sums: Array) -> None:
    for feature in range(len(sums)):
        sums[feature] = amounts[feature]
    for feature in range(len(sums), len(amounts)):
        sums[owners[feature]] += amounts[feature]


@inlined
def _losses(packed: Packed, points_lost: Array, bins: Array, losses: Array) -> None:
    """Write the points that each feature lost in a scorecard to `losses`, which is (features,)."""
    for feature in range(len(losses)):
        losses[feature] = 0.0
    for table, node in enumerate(bins):
        losses[packed.tests[table].feature] = points_lost[node]


@inlined
def _predict(
    packed: Packed,
    tables: ModelTables,
    row: Array,
    may_warn: bool,
    visits: Array,
    result: BatchResult,
    i: int,
) -> None:
    """Find a row's outputs, and the warnings on its paths."""
    outputs, unfamiliar = result.outputs[i], result.unfamiliar[i]
    for k in range(len(outputs)):
        outputs[k] = 0.0
    for tree, root in enumerate(packed.roots):
        count = follow(packed, root, row, visits)
        add_ends(packed, tree, visits, count, outputs)
        if may_warn:
            mark_unfamiliar(packed, tables.limits, visits[:count], row, unfamiliar)
        if tables.n_tables:
            result.bins[i, tree] = visits[count - 1].node
    if tables.n_scores:
        result.scores[i, 0] = int(packed.base[0] + outputs[0])
    apply_link(packed, outputs)


@inlined
def _decide(packed: Packed, tables: ModelTables, row: Array, result: BatchResult, i: int) -> bool:
    """Find a row's other warnings and its decision. Return whether a warning forced its review."""
    outputs, unfamiliar = result.outputs[i], result.unfamiliar[i]
    mark_guarded(tables.limits, row, unfamiliar)
    unfamiliar[len(unfamiliar) - 1] = is_all_null(row)
    result.labels[i] = choose(packed.costs, outputs)
    cutoffs = tables.cutoffs
    result.decisions[i] = decide(cutoffs, outputs[cutoffs.positive], is_warned(cutoffs, unfamiliar))
    is_forced = result.decisions[i] != decide(cutoffs, outputs[cutoffs.positive], False)
    result.decided_by[i] = BY_WARNING if is_forced else BY_CUTOFF
    return bool(is_forced)
