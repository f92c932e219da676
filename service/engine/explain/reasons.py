"""A record's reasons, in the words that an applicant may be shown."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.explain.answers import Language
from service.engine.explain.profiles import Profiles, direction_of
from service.engine.explain.ranking import (
    HIGH,
    LEVEL,
    LOW,
    MISSING,
    N_STATES,
    NO_REASON,
    PLACES,
    SPECIAL,
    Grounds,
)
from service.engine.explain.stencils import hole, text_of
from service.engine.explain.warnings import padded
from service.engine.options import Direction, Wording
from service.engine.tree.packed import Packed

_DIRECTIONS: dict[int, Direction] = {LOW: "low", HIGH: "high"}
_NO_WORDING = Wording()
_SAYS: dict[Direction, re.Pattern[str]] = {
    "low": re.compile(
        r"(?i)\b(?:low(?:er)?|below|few|little|small|short|insufficient|not enough)\b(?!-)"
        r"|低|不[足够]|[过太偏较][少小短]|[少小短]$"
    ),
    "high": re.compile(
        r"(?i)\b(?:high(?:er)?|above|too m(?:any|uch)|large|big|long|excessive|exceeds)\b(?!-)"
        r"|高|[过太偏较][多大长]|[多大]$"
    ),
}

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
    def __init__(self, columns: Sequence[Column], target: Target, packed: Packed, profiles: Profiles) -> None:
        self._columns = columns
        self._kind = "risk" if len(target.classes) == 2 else "class" if target.classes else "value"
        self._own = {
            feature * N_STATES + state: wording
            for feature, column in enumerate(columns)
            for state, wording in _own_wordings(profiles, feature, column).items()
        }
        codes = [column.name for column in columns for _ in range(N_STATES)]
        for reason, wording in self._own.items():
            codes[reason] = wording.code or codes[reason]
        # The reasons that are no feature's are negative, and so index this from its end.
        self.codes = np.array([*codes, "BASELINE_RISK", "UNFAMILIAR_INPUT", None], object)
        numbers = {code: number for number, code in enumerate(codes)}
        self.grounds = Grounds(
            profiles,
            np.array([column.is_ordered for column in columns]),
            padded([column.special for column in columns]),
            np.array([numbers[code] for code in codes]),
            any(numbers[code] // N_STATES != reason // N_STATES for reason, code in enumerate(codes)),
            1e-13 * float(np.ptp(packed.output, axis=0).max()),
        )

    def stencil(self, first_figure: int, language: Language, item: int) -> bytes:
        """With any comma before it. `item` is `reason * PLACES + place`. Amounts start at `first_figure`."""
        reason, place = divmod(item, PLACES)
        if reason == NO_REASON:
            return b""
        given = self._given(reason, language) | {"contribution": hole(first_figure + place)}
        return b"," * (place > 0) + text_of(given)

    def _given(self, reason: int, language: Language) -> dict[str, Any]:
        code = self.codes[reason]
        if reason < 0:
            return {"feature": None, "code": code, "text": _TEXTS[code][language], "direction": None}
        feature, state = divmod(reason, N_STATES)
        column, own = self._columns[feature], self._own.get(reason, _NO_WORDING).text
        if isinstance(own, dict):
            own = own.get(language) or next(iter(own.values()), None)
        usual = _TEXTS[{MISSING: "missing", SPECIAL: "special"}.get(state, self._kind)][language]
        return {
            "feature": column.name,
            "code": code,
            "text": own or usual.format(column.label or column.name),
            "direction": _DIRECTIONS.get(state),
        }


def said(column: Column) -> Direction | None:
    """The direction that the words of a plain `reason` name, if they name just one."""
    text = column.reason.text if column.reason else None
    texts = list(text.values()) if isinstance(text, dict) else [text or ""]
    ways = [way for way, pattern in _SAYS.items() if any(map(pattern.search, texts))]
    return ways[0] if len(ways) == 1 else None


def says_otherwise(column: Column, direction: Direction | None) -> bool:
    return direction is not None and said(column) not in (None, direction)


def _own_wordings(profiles: Profiles, feature: int, column: Column) -> dict[int, Wording]:
    """The lender's code and text are a claim, so they are kept for the states in which it holds."""
    if (reason := column.reason) is None:
        return {}
    if not column.is_ordered:
        return {LEVEL: reason} if len(profiles.risks) == 1 else {}
    wordings, claim = {}, direction_of(profiles, feature, column)
    claim = None if says_otherwise(column, claim) else claim
    for state, direction in _DIRECTIONS.items():
        plain, stated = (
            reason if direction == claim else _NO_WORDING,
            getattr(reason, direction) or _NO_WORDING,
        )
        wordings[state] = Wording(code=stated.code or plain.code, text=stated.text or plain.text)
    return wordings
