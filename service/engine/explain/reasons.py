"""The features that raised a record's risk, in the words that an applicant may be shown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from service.engine.compiled import Array, inlined
from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.explain.answers import Language
from service.engine.explain.contributions import explained
from service.engine.explain.stencils import hole, text_of
from service.engine.tree.packed import Packed, follow

# A reason is a feature's position, or one of these. They index `Reasons.codes` from its end.
BASELINE_RISK, UNFAMILIAR_INPUT, NO_REASON = -3, -2, -1
_ORDINARY, _MISSING, _SPECIAL, _STATES = range(4)
_PLACES = 128  # more than a list of reasons has

_TEXTS: dict[str, dict[Language, str]] = {
    "risk": {"en": "{} raised the risk", "zh": "{}使风险升高"},
    "class": {"en": "{} made this outcome more likely", "zh": "{}使该结果更有可能"},
    "value": {"en": "{} raised the prediction", "zh": "{}使预测值升高"},
    "missing": {"en": "{}: no record", "zh": "{}：无记录"},
    "special": {"en": "{}: no usable value on record", "zh": "{}：无有效数值"},
    "BASELINE_RISK": {
        "en": "The overall risk of applications like this one is too high",
        "zh": "同类申请的整体风险过高",
    },
    "UNFAMILIAR_INPUT": {
        "en": "Some of the information is missing or unusual, and needs checking",
        "zh": "部分信息缺失或异常，需要人工核实",
    },
}


class Reasons:
    def __init__(self, columns: Sequence[Column], target: Target) -> None:
        own = [(column.reason and column.reason.code) or column.name for column in columns]
        self.codes = np.array([*own, "BASELINE_RISK", "UNFAMILIAR_INPUT", None], object)
        self.groups = np.unique(self.codes[: len(own)], return_inverse=True)[1]  # features that share a code
        self._columns = columns
        self._kind = "risk" if len(target.classes) == 2 else "class" if target.classes else "value"
        self.special = np.full((len(columns), max(len(column.special) for column in columns)), np.nan)
        for codes, column in zip(self.special, columns, strict=True):
            codes[: len(column.special)] = column.special

    def stencil(self, first_figure: int, language: Language, wording: int) -> bytes:
        """An item of the list, with any comma before it. The amounts start at `first_figure`."""
        reason, rest = divmod(wording, _STATES * _PLACES)
        if reason == NO_REASON:
            return b""
        state, place = divmod(rest, _PLACES)
        given = self._given(reason, state, language) | {"contribution": hole(first_figure + place)}
        return b"," * (place > 0) + text_of(given)

    def _given(self, reason: int, state: int, language: Language) -> dict[str, Any]:
        code = self.codes[reason]
        if reason < 0:
            return {"feature": None, "code": code, "text": _TEXTS[code][language]}
        column = self._columns[reason]
        # "Score is too low" would be untrue of an applicant who has no score.
        own = column.reason.text if column.reason and state == _ORDINARY else None
        if isinstance(own, dict):
            own = own.get(language) or next(iter(own.values()), None)
        usual = _TEXTS[(self._kind, "missing", "special")[state]][language]
        return {
            "feature": column.name,
            "code": code,
            "text": own or usual.format(column.label or column.name),
        }


@inlined
def wording_of(special: Array, reason: int, place: int, row: Array) -> int:
    """One number for all that fixes a reason's stencil: the reason, its feature's state, and its place."""
    state = _ORDINARY
    if reason >= 0:
        state = _MISSING if np.isnan(row[reason]) else _ORDINARY
        for k in range(special.shape[1]):
            state = _SPECIAL if special[reason, k] == row[reason] else state
    return (reason * _STATES + state) * _PLACES + place


def noise_of(packed: Packed) -> float:
    """What rounding can leave of a contribution that is really zero."""
    return 1e-13 * float(np.ptp(packed.output, axis=0).max())


@inlined
def measure_steps(packed: Packed, output: int, row: Array, visits: Array, rises: Array) -> None:
    """How far each feature's steps moved the estimate; NaN for a feature that is on none of the paths."""
    trees, column, scale = explained(packed, output)
    for feature in range(len(rises)):
        rises[feature] = np.nan
    for tree in trees:
        for visit in visits[: follow(packed, packed.roots[tree], row, visits)]:
            if visit.test >= 0 and np.isnan(rises[packed.tests[visit.test].feature]):
                rises[packed.tests[visit.test].feature] = 0.0
            if visit.parent >= 0:
                above = visits[visit.parent]
                change = packed.output[visit.node, column] - packed.output[above.node, column]
                rises[packed.tests[above.test].feature] += scale * visit.weight * change


@inlined
def rank(
    groups: Array,
    noise: float,
    contributions: Array,
    rises: Array,
    work: Array,
    reasons: Array,
    amounts: Array,
) -> int:
    """Fill `reasons` with the leading feature of each code, largest total first. Return how many."""
    totals, leads, count = work[0], work[1], 0
    for group in range(len(groups)):
        totals[group], leads[group] = 0.0, 0.0
    for feature, group in enumerate(groups):
        if contributions[feature] > noise and not np.isnan(rises[feature]):
            totals[group] += contributions[feature]
            leads[group] = max(leads[group], contributions[feature])
    for feature, group in enumerate(groups):
        if totals[group] and contributions[feature] == leads[group] and not np.isnan(rises[feature]):
            count = _insert(feature, totals[group], count, reasons, amounts)
            totals[group] = 0.0
    return count


@inlined
def _insert(feature: int, amount: float, count: int, reasons: Array, amounts: Array) -> int:
    place = count
    while place and amounts[place - 1] < amount:
        if place < len(reasons):
            reasons[place], amounts[place] = reasons[place - 1], amounts[place - 1]
        place -= 1
    if place < len(reasons):
        reasons[place], amounts[place] = feature, amount
    return min(count + 1, len(reasons))


@inlined
def fallback(rises: Array, noise: float) -> int:
    """The reason for an adverse decision in which no feature on the paths has a positive contribution."""
    best, most = BASELINE_RISK, noise
    for feature, rise in enumerate(rises):
        if rise > most:
            best, most = feature, rise
    return best
