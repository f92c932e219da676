"""The card's warnings that follow from the settings, and so must be found again after each revision."""

from collections.abc import Sequence

import numpy as np

from service.engine.data.column import Column
from service.engine.data.notice import Notice, listed
from service.engine.explain.wording import says_otherwise
from service.engine.model.card import StoredCounts
from service.engine.options import Direction
from service.engine.tree.nodes import Tree

_FEWEST_ROWS = 20  # validation rows, to judge a leaf by
_MOST_UNVALIDATED = 0.25  # of the training weight in the declining leaves
_Z = 1.645  # one-sided, at 5%


def unused_texts(columns: Sequence[Column], directions: Sequence[Direction | None]) -> list[Notice]:
    """Warn of each `reason` whose text contradicts its column's direction."""
    return [
        Notice(
            code="reason_contradicted",
            feature=column.name,
            detail=f"The `reason` of `{column.name}` is not given, since its `direction` is {direction} "
            "and its text says the opposite. Move it to `reason.low` or `reason.high`.",
        )
        for column, direction in zip(columns, directions, strict=True)
        if says_otherwise(column, direction)
    ]


def unvalidated_leaves(tree: Tree, positive: int, decline: float, held: StoredCounts | None) -> list[Notice]:
    """Warn if many declines come from leaves that the held-out rows are too few to confirm, or contradict."""
    leaves = np.flatnonzero(tree.is_leaf & (tree.output[:, positive] >= decline))
    is_doubtful = np.ones(len(leaves), np.bool_)
    if held:
        rows, weight = np.array(held.samples)[leaves], np.array(held.weight)[leaves]
        rates = np.array(held.totals)[leaves, positive] / np.maximum(weight, 1e-300)
        is_safer = (decline - rates) * np.sqrt(rows) > _Z * np.sqrt(decline * (1 - decline))
        is_doubtful = (rows < _FEWEST_ROWS) | is_safer
    weights = tree.nodes["weight"][leaves]
    if weights[is_doubtful].sum() <= _MOST_UNVALIDATED * weights.sum():
        return []
    doubtful = leaves[is_doubtful][np.argsort(-weights[is_doubtful], kind="stable")].tolist()
    if held:
        cause = f"have under {_FEWEST_ROWS} validation rows, or a bad rate there clearly below the cut-off"
        cure = "Train on more rows, ask for fewer leaves by `max_leaf_nodes` or `min_samples_leaf`"
    else:
        cause, cure = "were not tried on any held-out rows", "Train with `validation.fraction`"
    detail = (
        f"{len(doubtful)} of the {len(leaves)} leaves that decline (nodes {listed(doubtful, 5)}) {cause}. "
        f"{cure}, or check the rules on another dataset."
    )
    facts = {"doubtful": len(doubtful), "leaves": len(leaves), "nodes": doubtful[:5]}
    facts |= {"fewest": _FEWEST_ROWS} if held else {}
    return [Notice(code="unvalidated_leaves", detail=detail, facts=facts)]
