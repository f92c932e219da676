"""The features that raised a record's risk, in the words that an applicant may be shown."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from service.engine.compiled import Array, inlined, kernel
from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.explain.answers import Language
from service.engine.explain.contributions import explained
from service.engine.tree.packed import Packed, follow

# A reason is a feature's position, or one of these. They index `Reasons.codes` from its end.
BASELINE_RISK, UNFAMILIAR_INPUT, NO_REASON = -3, -2, -1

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
        self._written: dict[tuple[int, str, Language], dict[str, Any]] = {}

    def render(
        self, reasons: list[int], amounts: list[float], row: Sequence[float], language: Language
    ) -> list[dict[str, Any]]:
        rendered = []
        for reason, amount in zip(reasons, amounts, strict=False):
            if reason == NO_REASON:
                break
            key = (reason, self._kind_of(reason, row), language)
            written = self._written.get(key) or self._written.setdefault(key, self._write(*key))
            rendered.append({**written, "contribution": amount or None})
        return rendered

    def _kind_of(self, reason: int, row: Sequence[float]) -> str:
        if reason < 0:
            return str(self.codes[reason])
        if math.isnan(row[reason]):
            return "missing"
        return "special" if row[reason] in self._columns[reason].special else self._kind

    def _write(self, reason: int, kind: str, language: Language) -> dict[str, Any]:
        text = _TEXTS[kind][language]
        if reason < 0:
            return {"feature": None, "code": kind, "text": text}
        column = self._columns[reason]
        # "Score is too low" would be untrue of an applicant who has no score.
        own = column.reason.text if column.reason and kind == self._kind else None
        if isinstance(own, dict):
            own = own.get(language) or next(iter(own.values()), None)
        text = own or text.format(column.label or column.name)
        return {"feature": column.name, "code": self.codes[reason], "text": text}


def noise_of(packed: Packed) -> float:
    """What rounding can leave of a contribution that is really zero."""
    return 1e-13 * float(np.ptp(packed.output, axis=0).max())


@kernel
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


@kernel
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
