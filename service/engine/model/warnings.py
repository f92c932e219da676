"""The card's warnings that follow from the settings, and so must be found again after each revision."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from service.engine.data.column import Column, named_fields
from service.engine.data.notice import Notice, listed
from service.engine.explain.wording import plain_claim, says_otherwise
from service.engine.model.card import StoredCounts
from service.engine.options import Direction
from service.engine.tree.nodes import Tree

_FEWEST_ROWS = 20  # validation rows, to judge a leaf by
_MOST_UNVALIDATED = 0.25  # of the training weight in the declining leaves
_Z = 1.645  # one-sided, at 5%

# Short words must stand alone, or `trace_id` and `Essex` would match. Long ones may be joined to others.
_TRAIT = re.compile(
    r"(?<![a-z])(?:sex|sexe|sexo|sexual|(?:is)?(?:fe)?male|races?|racial|hispanic|latino|caste|faith|creed)(?![a-z])"
    r"|(?:app|applicant|borrower|client|cust|customer|user)(?:sex|race)(?![a-z])|(?<![a-z])(?:sex|race)(?:cd|code)"
    r"|(?<![a-z]en)(?<!^en)gender|ethnic|religio|marital|marriage|married|nationalit|citizenship|disabilit|pregnan"
    r"|(?:national|native) ?(?:origin|country)|country ?(?:of )?(?:birth|origin)|(?:birth|origin) ?country"
    r"|(?:civil|family|personal) ?status|(?<![a-z])(?:xing ?bie|min ?zu|hun ?yin|zong ?jiao)(?![a-z])"
    r"|性[别別]|民族|[种種]族|宗教|信仰|婚[姻否]|[已未结結离離]婚|[国國]籍|籍[贯貫]|残疾|殘疾|怀孕|懷孕"
)
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def protected_traits(fields: Iterable[tuple[str, bool | None]]) -> list[Notice]:
    """Warn of each field that is named like a protected trait, unless its `protected` is set."""
    return [
        Notice(
            code="protected_trait",
            feature=name,
            detail=f"`{name}` is named like a protected trait, and decisions may depend on it. Train with "
            '"protected": true to leave it out and measure fairness, or set false if its use is lawful.',
        )
        for name, protected in fields
        if protected is None and _names_a_trait(name)
    ]


def names_read(fields: Sequence[Column]) -> list[tuple[str, bool | None]]:
    """Return each field with its `protected`. A column goes by its first item that is named like a trait."""
    names = {column.field: column.name for column in reversed(fields) if _names_a_trait(column.name)}
    return [(names.get(column.name, column.name), column.protected) for column in named_fields(fields)]


@lru_cache(1024)
def _names_a_trait(name: str) -> bool:
    return bool(_TRAIT.search(_BETWEEN_WORDS.sub(" ", name).lower()))


def unused_texts(columns: Sequence[Column], directions: Sequence[Direction | None]) -> list[Notice]:
    """Warn of each `reason` whose text contradicts its column's direction."""
    return [
        Notice(
            code="reason_contradicted",
            feature=column.name,
            detail=f"The `reason` of `{column.name}` is not given, since its `direction` is {direction} "
            "and its text says the opposite. Move it to `reason.low` or `reason.high`.",
        )
        for column, direction in zip(columns, map(plain_claim, columns, directions), strict=True)
        if says_otherwise(column, direction)
    ]


def unvalidated_leaves(tree: Tree, positive: int, decline: float, held: StoredCounts | None) -> list[Notice]:
    """Warn if many declines come from leaves that the held-out rows are too few to confirm, or contradict."""
    leaves = np.flatnonzero(tree.is_leaf & (tree.output[:, positive] >= decline))
    is_doubtful = np.ones(len(leaves), np.bool_)
    if held:
        rows, weight = np.array(held.samples)[leaves], np.array(held.weight)[leaves]
        rates = np.clip(np.array(held.totals)[leaves, positive], 0, weight) / np.maximum(weight, 1e-300)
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
