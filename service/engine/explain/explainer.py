"""A model's explainer. One kernel finds a batch's outputs, decisions, warnings, contributions and reasons."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.explain.counterfactual import Counterfactuals
from service.engine.explain.paths import Paths
from service.engine.explain.policy import APPROVE, cutoffs, decide, reviews_unfamiliar
from service.engine.explain.profiles import Profiles
from service.engine.explain.reasons import (
    MAX_PLACES,
    NO_REASON,
    UNFAMILIAR_INPUT,
    ReasonTables,
    Trace,
    choose_reasons,
    new_trace,
)
from service.engine.explain.shap import Preorder, Workspace, preorder_layout, shap_values, workspace
from service.engine.explain.warnings import Limits, is_all_null, limits_of, mark_guarded, mark_unfamiliar
from service.engine.explain.wording import Reasons
from service.engine.jit import Array, Bound, allocating_kernel, in_threads, inlined, subroutine
from service.engine.options import Policy
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import VISIT, Packed, add_ends, apply_link, choose, follow
from service.engine.tree.predictor import Predictor
from service.errors import Invalid

_CHUNK_VISITS = 1 << 20  # A thread takes a batch in chunks of a few milliseconds of work.


class ModelTables(NamedTuple):
    """What the kernel needs of a model besides its trees."""

    limits: Limits
    reasons: ReasonTables
    layout: Preorder
    n_outputs: int
    positive: int  # the class whose probability is the risk; -1 without one
    review: float
    decline: float
    reviews_unfamiliar: bool


class BatchResult(NamedTuple):
    """Each array has a row for each row examined."""

    outputs: Array
    labels: Array  # positions in the classes
    decisions: Array  # positions in `DECISIONS`; `approve` without a policy
    unfamiliar: Array  # a flag for each feature that raises a warning, and a last one for `all_missing`
    contributions: Array  # to the risk, the predicted class or the value; no columns unless asked for
    reasons: Array  # positions in `Reasons.codes`, padded with NO_REASON
    amounts: Array  # the reasons' contributions; NaN for a fallback
    reason_keys: Array  # each reason with its place in the list, as `Reasons.template` takes it


def _empty_result(n: int, tables: ModelTables, max_reasons: int, contributions: bool) -> BatchResult:
    n_features = len(tables.limits.familiar)
    return BatchResult(
        np.zeros((n, tables.n_outputs)),
        np.empty(n, np.int64),
        np.empty(n, np.int64),
        np.zeros((n, n_features + 1), np.bool_),
        np.empty((n, n_features * contributions)),
        np.empty((n, max_reasons), np.int64),
        np.empty((n, max_reasons)),
        np.empty((n, max_reasons), np.int64),
    )


@allocating_kernel
def examine(packed: Packed, tables: ModelTables, rows: Array, result: BatchResult) -> None:
    """Fill `result` for `rows`, which is (rows, inputs)."""
    n_inputs, visits = rows.shape[1], np.empty(packed.most_visits, VISIT)
    work, trace = workspace(packed.depth, n_inputs), new_trace(visits, n_inputs, len(packed.roots))
    _examine_rows(packed, tables, rows, result, work, trace, np.empty(n_inputs))


@subroutine
def _examine_rows(
    packed: Packed,
    tables: ModelTables,
    rows: Array,
    result: BatchResult,
    work: Workspace,
    trace: Trace,
    spare: Array,
) -> None:
    """This loop is apart from the allocations, where numba would count references for every row."""
    most = result.reasons.shape[1]
    for i, row in enumerate(rows):
        # A forced review is the first reason.
        count = int(_predict(packed, tables, row, trace.visits, result, i))
        output = tables.positive if tables.positive >= 0 else result.labels[i]
        shap = result.contributions[i] if result.contributions.shape[1] else spare
        if most or result.contributions.shape[1]:
            shap_values(packed, tables.layout, output, row, work, shap)
        if most:
            trace.reasons[0], trace.amounts[0] = UNFAMILIAR_INPUT, np.nan
            estimate, is_adverse = result.outputs[i, output], result.decisions[i] != APPROVE
            count = choose_reasons(
                packed, tables.reasons, output, estimate, row, shap, trace, count, most, is_adverse
            )
        for place in range(most):
            result.reasons[i, place] = trace.reasons[place] if place < count else NO_REASON
            result.amounts[i, place] = trace.amounts[place] if place < count else np.nan
            result.reason_keys[i, place] = result.reasons[i, place] * MAX_PLACES + place


@inlined
def _predict(
    packed: Packed, tables: ModelTables, row: Array, visits: Array, result: BatchResult, i: int
) -> bool:
    """Find a row's outputs, warnings and decision. Return whether a warning forced its review."""
    outputs, unfamiliar = result.outputs[i], result.unfamiliar[i]
    for tree, root in enumerate(packed.roots):
        count = follow(packed, root, row, visits)
        add_ends(packed, tree, visits, count, outputs)
        mark_unfamiliar(packed, tables.limits.familiar, visits[:count], row, unfamiliar)
    mark_guarded(tables.limits, row, unfamiliar)
    unfamiliar[len(row)] = is_all_null(row)
    apply_link(packed, outputs)
    result.labels[i] = choose(packed.costs, outputs)
    risk, warned = outputs[tables.positive], False
    for flag in unfamiliar:
        warned |= flag
    result.decisions[i] = decide(tables.review, tables.decline, risk, warned and tables.reviews_unfamiliar)
    return bool(result.decisions[i] != decide(tables.review, tables.decline, risk, False))


class Summary(NamedTuple):
    """A shallow tree fitted to an ensemble's outputs, and its R² against them."""

    tree: Tree
    fidelity: float


class Explainer:
    def __init__(
        self,
        columns: Sequence[Column],
        target: Target,
        predictor: Predictor,
        policy: Policy | None,
        summary: Summary | None,
        profiles: Profiles,
        groups: Sequence[Sequence[str]] = (),
    ) -> None:
        self.columns, self.target, self.policy = columns, target, policy
        self.predictor, self.summary = predictor, summary
        self.class_keys = [label if isinstance(label, str) else json.dumps(label) for label in target.classes]
        packed = predictor.packed
        visits = len(packed.roots) * packed.most_visits, len(packed.nodes)  # without contributions, and with
        self._chunk_rows = [_CHUNK_VISITS // (count + len(columns)) + 1 for count in visits]
        self.reasons = Reasons(columns, target, packed, profiles, groups, policy.rules if policy else ())
        self._tables = ModelTables(
            limits_of(columns),
            self.reasons.tables,
            preorder_layout(packed, len(predictor.features)),
            predictor.n_outputs,
            -1 if target.positive_index is None else target.positive_index,
            *cutoffs(policy),
            reviews_unfamiliar(policy),
        )
        self._examine = Bound(examine, packed, self._tables)

    @cached_property
    def paths(self) -> Paths:
        """The paths go through the model's one tree, or through an ensemble's summary tree."""
        if not self.predictor.is_ensemble:
            return Paths(self.predictor, self.columns, self.class_keys)
        if self.summary is None:
            detail = "This ensemble has no summary tree. Ask for `reasons` or `contributions`."
            raise Invalid("no_summary_tree", detail, field="explain")
        return Paths(Predictor([self.summary.tree]), self.columns, self.class_keys)

    @cached_property
    def counterfactuals(self) -> Counterfactuals:
        if self.predictor.is_ensemble or not self.class_keys:
            detail = "A counterfactual needs a single tree that predicts classes. Ask for `reasons`."
        elif not any(column.mutable for column in self.columns):
            detail = (
                "A counterfactual needs a feature that it may change. Revise the model with a `mutable` one."
            )
        else:
            tables = self._tables
            return Counterfactuals(
                self.predictor.trees[0],
                self.columns,
                self.reasons.tables,
                tables.limits,
                tables.positive,
                self.policy,
            )
        raise Invalid("no_counterfactual", detail, field="explain")

    def examine(self, rows: Array, max_reasons: int = 0, contributions: bool = False) -> BatchResult:
        """Return the numbers behind the answers to encoded rows. One record is a batch of one."""
        result = _empty_result(len(rows), self._tables, max_reasons, contributions)
        size = self._chunk_rows[bool(max_reasons or contributions)]

        def fill(start: int) -> None:
            part = BatchResult._make(array[start : start + size] for array in result)
            self._examine(np.array(rows[start : start + size], float, order="C"), part)

        if len(rows) <= size:
            self._examine(np.array(rows, float, order="C"), result)
        else:
            in_threads(fill, range(0, len(rows), size))
        return result
