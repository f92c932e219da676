"""Everything numeric about a batch of rows, in one compiled pass. One record is a batch of one."""

from typing import NamedTuple

import numpy as np

from service.engine.explain.contributions import Workspace, contribute, workspace
from service.engine.explain.policy import APPROVE, REVIEW, decide
from service.engine.explain.ranking import (
    NO_REASON,
    PLACES,
    UNFAMILIAR_INPUT,
    Grounds,
    Trace,
    blank_trace,
    choose_reasons,
)
from service.engine.explain.tour import Tour
from service.engine.explain.warnings import Limits, is_all_null, mark_guarded, mark_unfamiliar
from service.engine.jit import Array, allocating_kernel, inlined
from service.engine.tree.packed import VISIT, Packed, add_ends, apply_link, choose, follow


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


class Findings(NamedTuple):
    """Each array has a row for each row examined."""

    outputs: Array
    labels: Array  # positions in the classes
    decisions: Array  # positions in `DECISIONS`; `approve` without a policy
    unfamiliar: Array  # a flag for each feature that raises a warning, and a last one for `all_missing`
    contributions: Array  # to the risk, the predicted class or the value; no columns unless asked for
    reasons: Array  # positions in `Reasons.codes`, padded with NO_REASON
    amounts: Array  # the reasons' contributions; NaN for a fallback
    items: Array  # each reason with its place in the list: see `Reasons.stencil`


def blank_findings(n: int, terms: Terms, max_reasons: int, contributions: bool) -> Findings:
    n_features = len(terms.limits.familiar)
    return Findings(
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
def examine(packed: Packed, terms: Terms, rows: Array, found: Findings) -> None:
    visits, spare = np.empty(packed.most_visits, VISIT), np.empty(rows.shape[1])
    work, trace = workspace(packed.depth, rows.shape[1]), blank_trace(rows.shape[1], len(packed.roots))
    for i in range(len(rows)):
        forced = _judge(packed, terms, rows[i], visits, found, i)
        if found.reasons.shape[1] or found.contributions.shape[1]:
            _account(packed, terms, rows[i], visits, work, trace, spare, found, i, forced)


@inlined
def _judge(packed: Packed, terms: Terms, row: Array, visits: Array, found: Findings, i: int) -> bool:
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
    found: Findings,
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
