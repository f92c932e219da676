"""The kernel that applies a policy's rules to the model's decisions and reasons."""

from typing import NamedTuple

import numpy as np

from service.engine.conditions.evaluator import TRUE, UNKNOWN, Program, compiled, evaluate
from service.engine.explain.batch import BatchResult
from service.engine.explain.policy import (
    APPROVE,
    BY_CUTOFF,
    BY_RULE,
    BY_WARNING,
    DECISIONS,
    REVIEW,
    Cutoffs,
    decide,
    is_warned,
)
from service.engine.explain.reasons import FIRST_RULE, MAX_PLACES, NO_REASON, UNFAMILIAR_INPUT
from service.engine.explain.rulebook import Rulebook
from service.engine.jit import Array, inlined, kernel

_WATCH = -1


class RuleTables(NamedTuple):
    program: Program
    actions: Array  # (rules,) positions in `DECISIONS`, or `_WATCH`
    must_be_known: Array  # (rules,)
    has_reason: Array  # (rules,)
    codes: Array  # a number that stands for each reason's code
    cutoffs: Cutoffs


def rule_tables(book: Rulebook, codes: Array, cutoffs: Cutoffs) -> RuleTables:
    actions = [_WATCH if rule.then == "watch" else DECISIONS.index(rule.then) for rule in book.rules]
    has_reason = np.array([rule.reason is not None for rule in book.rules], np.bool_)
    program = compiled(book.conditions)
    return RuleTables(program, np.array(actions, np.int64), book.must_be_known, has_reason, codes, cutoffs)


@kernel
def apply_rules(tables: RuleTables, rows: Array, result: BatchResult) -> None:
    """Decide `rows` (rows, fields) again, from the risks and the warnings that `result` has."""
    cutoffs = tables.cutoffs
    for i, row in enumerate(rows):
        truths = result.truths[i]
        evaluate(tables.program, row, truths)
        by_risk = decide(cutoffs, result.outputs[i, cutoffs.positive], False)
        decision, decided_by = _verdict(tables, truths, by_risk, is_warned(cutoffs, result.unfamiliar[i]))
        if result.reasons.shape[1] and (
            decision != result.decisions[i] or decided_by != result.decided_by[i]
        ):
            _put_first(tables, truths, decision, decided_by, decision == by_risk, result, i)
        result.decisions[i], result.decided_by[i] = decision, decided_by


@inlined
def _verdict(tables: RuleTables, truths: Array, decision: int, warned: bool) -> tuple[int, int]:
    """Return a row's decision and what gave it. The `decision` that is passed is that of the cut-offs."""
    severest, decided_by = _WATCH, BY_CUTOFF
    for rule, truth in enumerate(truths):
        if truth == TRUE:
            severest = max(severest, tables.actions[rule])
            decision = APPROVE if tables.actions[rule] == APPROVE else decision
        warned |= truth == UNKNOWN and tables.must_be_known[rule]
    if warned and decision == APPROVE:
        decision, decided_by = REVIEW, BY_WARNING
    return max(severest, decision), BY_RULE if severest >= decision else decided_by


@inlined
def _put_first(
    tables: RuleTables,
    truths: Array,
    decision: int,
    decided_by: int,
    keeps_own: bool,
    result: BatchResult,
    i: int,
) -> None:
    """Put the reasons of the rules, or of the warning, before the model's own or in their place."""
    reasons, amounts = result.reasons[i], result.amounts[i]
    if not keeps_own:
        for place in range(len(reasons)):
            reasons[place], amounts[place] = NO_REASON, np.nan
    if decided_by == BY_WARNING:
        _push(tables.codes, UNFAMILIAR_INPUT, reasons, amounts)
    for rule in range(len(truths) - 1, -1, -1):
        if truths[rule] == TRUE and tables.actions[rule] == decision and tables.has_reason[rule]:
            _push(tables.codes, FIRST_RULE - rule, reasons, amounts)
    for place in range(len(reasons)):
        result.reason_keys[i, place] = reasons[place] * MAX_PLACES + place


@inlined
def _push(codes: Array, reason: int, reasons: Array, amounts: Array) -> None:
    """Make this the first reason. One with the same code is dropped, or else the last."""
    dropped = 0
    while dropped < len(reasons) - 1 and codes[reasons[dropped]] != codes[reason]:
        dropped += 1
    for place in range(dropped, 0, -1):
        reasons[place], amounts[place] = reasons[place - 1], amounts[place - 1]
    reasons[0], amounts[0] = reason, np.nan
