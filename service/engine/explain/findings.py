"""Everything numeric about a batch of rows, in one compiled pass. One record is a batch of one."""

from typing import NamedTuple

import numpy as np

from service.engine.compiled import Array, allocating_kernel, inlined
from service.engine.explain.contributions import Workspace, contribute, workspace
from service.engine.explain.policy import APPROVE, REVIEW, decide
from service.engine.explain.reasons import (
    NO_REASON,
    UNFAMILIAR_INPUT,
    fallback,
    measure_steps,
    rank,
    wording_of,
)
from service.engine.explain.tour import Tour
from service.engine.explain.warnings import is_all_null, mark_unfamiliar
from service.engine.tree.packed import VISIT, Packed, add_ends, apply_link, choose, follow


class Terms(NamedTuple):
    """What the pass needs of a model besides its trees."""

    limits: Array  # see `warnings.limits_of`
    groups: Array  # see `Reasons`
    special: Array
    tour: Tour
    noise: float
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
    wordings: Array  # see `wording_of`


def blank_findings(n: int, terms: Terms, max_reasons: int, contributions: bool) -> Findings:
    n_features = len(terms.limits)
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
    visits, spare = np.empty(packed.most_visits, VISIT), np.empty((4, rows.shape[1]))
    work = workspace(packed.depth, rows.shape[1])
    for i in range(len(rows)):
        forced = _judge(packed, terms, rows[i], visits, found, i)
        if found.reasons.shape[1] or found.contributions.shape[1]:
            _account(packed, terms, rows[i], visits, work, spare, found, i, forced)


@inlined
def _judge(packed: Packed, terms: Terms, row: Array, visits: Array, found: Findings, i: int) -> bool:
    """Find a row's outputs, warnings and decision. Return whether a warning forced its review."""
    outputs, unfamiliar = found.outputs[i], found.unfamiliar[i]
    for tree, root in enumerate(packed.roots):
        count = follow(packed, root, row, visits)
        add_ends(packed, tree, visits, count, outputs)
        mark_unfamiliar(packed, terms.limits, visits[:count], row, unfamiliar)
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
    spare: Array,
    found: Findings,
    i: int,
    forced: bool,
) -> None:
    """Find a row's contributions and reasons."""
    output = terms.positive if terms.positive >= 0 else found.labels[i]
    contributions = found.contributions[i] if found.contributions.shape[1] else spare[0]
    contribute(packed, terms.tour, output, row, work, contributions)
    reasons, amounts, rises, first = found.reasons[i], found.amounts[i], spare[1], int(forced)
    if len(reasons) == 0:
        return
    for place in range(len(reasons)):
        reasons[place], amounts[place] = UNFAMILIAR_INPUT if place < first else NO_REASON, np.nan
    measure_steps(packed, output, row, visits, rises)
    rank(terms.groups, terms.noise, contributions, rises, spare[2:], reasons[first:], amounts[first:])
    if reasons[0] == NO_REASON and found.decisions[i] != APPROVE:
        reasons[0] = fallback(rises, terms.noise)
    for place in range(len(reasons)):
        found.wordings[i, place] = wording_of(terms.special, reasons[place], place, row)
