"""A model's explainer. One kernel finds a batch's outputs, decisions, warnings, contributions and reasons."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from service.engine.conditions.evaluator import UNKNOWN
from service.engine.data.column import Column, named_fields
from service.engine.data.sparse import Rows, SparseRows
from service.engine.data.target import Target
from service.engine.explain.batch import BatchResult, Decisions, in_chunks
from service.engine.explain.counterfactual import Counterfactuals
from service.engine.explain.moves import Mover
from service.engine.explain.overrides import apply_rules, rule_tables
from service.engine.explain.paths import Paths
from service.engine.explain.points import points_lost
from service.engine.explain.points_search import PointsSearch
from service.engine.explain.policy import (
    APPROVE,
    BY_CUTOFF,
    BY_WARNING,
    Cutoffs,
    cutoffs_of,
    decide,
    is_warned,
)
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
from service.engine.explain.rulebook import Rulebook
from service.engine.explain.shap import Preorder, Workspace, preorder_layout, shap_values, workspace
from service.engine.explain.tree_search import TreeSearch
from service.engine.explain.warnings import (
    Limits,
    has_unfamiliar,
    is_all_null,
    limits_of,
    mark_guarded,
    mark_unfamiliar,
    warnings_of,
)
from service.engine.explain.wording import Reasons
from service.engine.jit import Array, Bound, allocating_kernel, inlined, subroutine
from service.engine.options import Policy
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import VISIT, Packed, add_ends, apply_link, choose, follow
from service.engine.tree.predictor import Predictor
from service.errors import Invalid

_CHUNK_VISITS = 1 << 20  # A thread takes a batch in chunks of a few milliseconds of work.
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


def _empty_result(n: int, tables: ModelTables, max_reasons: int, contributions: bool) -> BatchResult:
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
        if not has_outputs or has_unfamiliar(tables.limits, row):
            _predict(packed, tables, row, trace.visits, result, i)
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
    packed: Packed, tables: ModelTables, row: Array, visits: Array, result: BatchResult, i: int
) -> None:
    """Find a row's outputs, and the warnings on its paths."""
    outputs, unfamiliar = result.outputs[i], result.unfamiliar[i]
    for k in range(len(outputs)):
        outputs[k] = 0.0
    for tree, root in enumerate(packed.roots):
        count = follow(packed, root, row, visits)
        add_ends(packed, tree, visits, count, outputs)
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
        rulebook: Rulebook,
        groups: Sequence[Sequence[str]] = (),
    ) -> None:
        self.columns, self.target, self.policy = columns, target, policy
        self.predictor, self.summary, self.rulebook = predictor, summary, rulebook
        self.inputs = named_fields(columns)
        self.class_keys = [label if isinstance(label, str) else json.dumps(label) for label in target.classes]
        packed, card = predictor.packed, predictor.scorecard
        visits = len(packed.roots) * packed.most_visits, len(packed.nodes)  # without contributions, and with
        self._chunk_rows = [_CHUNK_VISITS // (count + len(columns)) + 1 for count in visits]
        self.reasons = Reasons(columns, target, packed, profiles, groups, rulebook.rules)
        self._tables = ModelTables(
            limits_of(columns),
            self.reasons.tables,
            preorder_layout(packed, len(predictor.features)),
            predictor.n_outputs,
            cutoffs_of(policy, target.positive_index),
            len(rulebook.rules),
            int(card is not None),
            len(card.tables) if card else 0,
            points_lost(predictor),
        )
        self._examine = Bound(examine, packed, self._tables)
        self._apply_rules = Bound(
            apply_rules, rule_tables(rulebook, self.reasons.tables.codes, self._tables.cutoffs)
        )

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
        card = self.predictor.scorecard
        if (self.predictor.is_ensemble and not card) or not self.class_keys:
            detail = (
                "A counterfactual needs a scorecard, or one tree that predicts classes. Ask for `reasons`."
            )
        elif not any(column.mutable for column in self.columns):
            detail = (
                "A counterfactual needs a feature that it may change. Revise the model with a `mutable` one."
            )
        else:
            limits, cutoffs = self._tables.limits, self._tables.cutoffs
            mover = Mover(self.columns, self.reasons.tables, limits, cutoffs.reviews_unfamiliar)
            search = (
                PointsSearch(card, self.predictor.packed, mover, cutoffs)
                if card
                else TreeSearch(self.predictor.trees[0], mover, cutoffs.positive, cutoffs.review)
            )
            return Counterfactuals(search, mover, limits, self.rulebook, self.examine)
        raise Invalid("no_counterfactual", detail, field="explain")

    def examine(
        self, rows: Rows, max_reasons: int = 0, contributions: bool = False, rules: bool = True
    ) -> BatchResult:
        """Return the numbers behind the answers to `rows`, which encode the rulebook's `fields`.

        One record is a batch of one. Without `rules`, the rows need only the model's inputs.
        """
        result = _empty_result(len(rows), self._tables, max_reasons, contributions)
        size = self._chunk_rows[bool(max_reasons or contributions)]
        applies = rules and self._tables.n_rules > 0
        if rows.shape[1] < len(self.rulebook.fields if applies else self.columns):  # Kernels check no index.
            raise ValueError("The rows lack some of the model's fields.")
        # Trees that test items are deep, and a batch walks them ten times as fast as its rows do one by one.
        has_outputs = isinstance(rows, SparseRows) and not self._tables.n_scores
        if has_outputs:
            result.outputs[:] = self.predictor.outputs(rows)

        def fill(block: Array, part: BatchResult) -> None:
            self._examine(block, part, has_outputs)
            if applies:
                self._apply_rules(block, part)

        in_chunks(fill, rows, result, size)
        return result

    def decide(self, rows: Rows, risks: Array | None = None) -> Decisions:
        """Apply the policy to encoded rows. Any `risks`, such as those out of fold, replace the model's."""
        found = self.examine(rows)
        if risks is not None:
            found.outputs[:, self._tables.cutoffs.positive] = risks
            in_chunks(self._apply_rules, rows, found, self._chunk_rows[0])
        return Decisions(found.decisions, found.decided_by, found.truths)

    def warnings(self, row: Array, batch: BatchResult, i: int) -> list[dict[str, Any]]:
        """Return the warnings of a row, which was examined at position `i`."""
        found, book = warnings_of(self.inputs, row, batch.unfamiliar[i]), self.rulebook
        unknown = (
            np.flatnonzero((batch.truths[i] == UNKNOWN) & book.must_be_known).tolist() if book.rules else ()
        )
        return found + [book.unknown_warning(rule, row) for rule in unknown]
