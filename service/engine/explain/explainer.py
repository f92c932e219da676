"""Everything numeric about a batch of rows, in one compiled pass. One record is a batch of one."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.explain.counterfactual import Counterfactuals
from service.engine.explain.paths import Paths
from service.engine.explain.policy import APPROVE, REVIEW, cutoffs, decide, reviews_unfamiliar
from service.engine.explain.profiles import Profiles
from service.engine.explain.reasons import (
    NO_REASON,
    PLACES,
    UNFAMILIAR_INPUT,
    Grounds,
    Reasons,
    Trace,
    blank_trace,
    choose_reasons,
)
from service.engine.explain.shap import Tour, Workspace, build_tour, contribute, workspace
from service.engine.explain.warnings import Limits, is_all_null, limits_of, mark_guarded, mark_unfamiliar
from service.engine.jit import Array, Bound, allocating_kernel, in_threads, inlined
from service.engine.options import Policy
from service.engine.tree.nodes import Tree
from service.engine.tree.packed import VISIT, Packed, add_ends, apply_link, choose, follow
from service.engine.tree.predictor import Predictor
from service.errors import Invalid


class Terms(NamedTuple):
    """What the pass needs of a model besides its trees."""

    limits: Limits
    grounds: Grounds
    tour: Tour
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
    items: Array  # each reason with its place in the list: see `Reasons.stencil`


def blank_findings(n: int, terms: Terms, max_reasons: int, contributions: bool) -> BatchResult:
    n_features = len(terms.limits.familiar)
    return BatchResult(
        np.zeros((n, terms.n_outputs)),
        np.empty(n, np.int64),
        np.empty(n, np.int64),
        np.zeros((n, n_features + 1), np.bool_),
        np.empty((n, n_features * contributions)),
        np.empty((n, max_reasons), np.int64),
        np.empty((n, max_reasons)),
        np.empty((n, max_reasons), np.int64),
    )


@allocating_kernel
def examine(packed: Packed, terms: Terms, rows: Array, found: BatchResult) -> None:
    visits, spare = np.empty(packed.most_visits, VISIT), np.empty(rows.shape[1])
    work, trace = workspace(packed.depth, rows.shape[1]), blank_trace(rows.shape[1], len(packed.roots))
    for i in range(len(rows)):
        forced = _judge(packed, terms, rows[i], visits, found, i)
        if found.reasons.shape[1] or found.contributions.shape[1]:
            _account(packed, terms, rows[i], visits, work, trace, spare, found, i, forced)


@inlined
def _judge(packed: Packed, terms: Terms, row: Array, visits: Array, found: BatchResult, i: int) -> bool:
    """Find a row's outputs, warnings and decision. Return whether a warning forced its review."""
    outputs, unfamiliar = found.outputs[i], found.unfamiliar[i]
    for tree, root in enumerate(packed.roots):
        count = follow(packed, root, row, visits)
        add_ends(packed, tree, visits, count, outputs)
        mark_unfamiliar(packed, terms.limits.familiar, visits[:count], row, unfamiliar)
    mark_guarded(terms.limits, row, unfamiliar)
    unfamiliar[len(row)] = is_all_null(row)
    apply_link(packed, outputs)
    found.labels[i] = choose(packed.costs, outputs)
    decision, warned = decide(terms.review, terms.decline, outputs[terms.positive]), False
    for flag in unfamiliar:
        warned |= flag
    forced = decision == APPROVE and warned and terms.reviews_unfamiliar
    found.decisions[i] = REVIEW if forced else decision
    return forced


@inlined
def _account(
    packed: Packed,
    terms: Terms,
    row: Array,
    visits: Array,
    work: Workspace,
    trace: Trace,
    spare: Array,
    found: BatchResult,
    i: int,
    forced: bool,
) -> None:
    """Find a row's contributions and reasons."""
    output = terms.positive if terms.positive >= 0 else found.labels[i]
    contributions = found.contributions[i] if found.contributions.shape[1] else spare
    contribute(packed, terms.tour, output, row, work, contributions)
    most = found.reasons.shape[1]
    if most == 0:
        return
    trace.reasons[0], trace.amounts[0] = UNFAMILIAR_INPUT, np.nan
    estimate, is_adverse = found.outputs[i, output], found.decisions[i] != APPROVE
    count = choose_reasons(
        packed,
        terms.grounds,
        output,
        estimate,
        row,
        contributions,
        visits,
        trace,
        int(forced),
        most,
        is_adverse,
    )
    for place in range(most):
        found.reasons[i, place] = trace.reasons[place] if place < count else NO_REASON
        found.amounts[i, place] = trace.amounts[place] if place < count else np.nan
        found.items[i, place] = found.reasons[i, place] * PLACES + place


_BLOCK_NODES = 1 << 20  # A thread's share of a batch: a few milliseconds of work.


class Summary(NamedTuple):
    """A shallow tree fitted to an ensemble's outputs, and its R² against them."""

    tree: Tree
    fidelity: float


def class_keys(target: Target) -> list[str]:
    """The classes as keys of a JSON object."""
    return [label if isinstance(label, str) else json.dumps(label) for label in target.classes]


class Explainer:
    def __init__(
        self,
        columns: Sequence[Column],
        target: Target,
        predictor: Predictor,
        policy: Policy | None,
        summary: Summary | None,
        profiles: Profiles,
    ) -> None:
        self.predictor, self.summary = predictor, summary
        self._columns, self._classes, self._policy = columns, class_keys(target), policy
        packed = predictor.packed
        visits = len(packed.roots) * packed.most_visits, len(packed.nodes)  # without contributions, and with
        self._blocks = [_BLOCK_NODES // (count + len(columns)) + 1 for count in visits]
        self.reasons = Reasons(columns, target, packed, profiles)
        self._terms = Terms(
            limits_of(columns),
            self.reasons.grounds,
            build_tour(packed, len(predictor.features)),
            predictor.n_outputs,
            -1 if target.positive_index is None else target.positive_index,
            *cutoffs(policy),
            reviews_unfamiliar(policy),
        )
        self._examine = Bound(examine, packed, self._terms)

    @cached_property
    def paths(self) -> Paths:
        """Through the model's one tree, or an ensemble's summary tree."""
        if not self.predictor.is_ensemble:
            return Paths(self.predictor, self._columns, self._classes)
        if self.summary is None:
            detail = "This ensemble has no summary tree. Ask for `reasons` or `contributions`."
            raise Invalid("no_summary_tree", detail, field="explain")
        return Paths(Predictor([self.summary.tree]), self._columns, self._classes)

    @cached_property
    def counterfactuals(self) -> Counterfactuals:
        if self.predictor.is_ensemble or not self._classes:
            detail = "A counterfactual needs a single tree that predicts classes. Ask for `reasons`."
        elif not any(column.mutable for column in self._columns):
            detail = (
                "A counterfactual needs a feature that it may change. Revise the model with a `mutable` one."
            )
        else:
            terms = self._terms
            return Counterfactuals(
                self.predictor.trees[0],
                self._columns,
                self.reasons.grounds,
                terms.limits,
                terms.positive,
                self._policy,
            )
        raise Invalid("no_counterfactual", detail, field="explain")

    def examine(self, rows: Array, max_reasons: int = 0, contributions: bool = False) -> BatchResult:
        """The figures behind the answers to encoded rows, as arrays."""
        found = blank_findings(len(rows), self._terms, max_reasons, contributions)
        size = self._blocks[bool(max_reasons or contributions)]

        def fill(start: int) -> None:
            part = BatchResult._make(array[start : start + size] for array in found)
            self._examine(np.array(rows[start : start + size], float, order="C"), part)

        if len(rows) <= size:
            self._examine(np.array(rows, float, order="C"), found)
        else:
            in_threads(fill, range(0, len(rows), size))
        return found
