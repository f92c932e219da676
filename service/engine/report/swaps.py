"""What a model does with a table's rows, and where another model would do otherwise."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from service.engine.evidence import Result
from service.engine.explain.policy import APPROVE, DECISIONS
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.options import Label
from service.engine.report.metrics import Outcomes, ratio


class RowSet(Result):
    rows: int
    share: float
    bad_rate: float | None = Field(description="Of the labelled rows. Null without any, or a positive class.")


class Swap(RowSet):
    """The rows on which the model says one thing and the other model says `against`."""

    model: Label
    against: Label


class Verdicts(NamedTuple):
    """Each row's decision or, without a policy, its predicted class."""

    names: list[Label]
    positions: Array
    accepted: Array  # approved, or not predicted to be the positive class


def verdicts_of(model: Model, outcomes: Outcomes, decisions: Array | None) -> Verdicts:
    if decisions is None:
        return Verdicts(model.classes, outcomes.predicted, outcomes.predicted != outcomes.positive)
    return Verdicts(list(DECISIONS), decisions, decisions == APPROVE)


def row_set(outcomes: Outcomes, members: Array) -> RowSet:
    """`members` marks the rows, or lists them."""
    weight, actual = outcomes.weight[members], outcomes.actual[members]
    bad, labelled = weight[actual == outcomes.positive].sum(), weight[~np.isnan(actual)].sum()
    bad_rate = None if outcomes.positive is None else ratio(bad, labelled)
    return RowSet(rows=len(weight), share=weight.sum() / outcomes.total_weight, bad_rate=bad_rate)


def swaps(outcomes: Outcomes, ours: Verdicts, theirs: Verdicts) -> list[Swap]:
    pairs = ours.positions * len(theirs.names) + theirs.positions
    order = np.argsort(pairs, kind="stable")
    return [
        Swap(
            model=ours.names[ours.positions[members[0]]],
            against=theirs.names[theirs.positions[members[0]]],
            **dict(row_set(outcomes, members)),
        )
        for members in np.split(order, np.flatnonzero(np.diff(pairs[order])) + 1)
    ]
