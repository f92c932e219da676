"""The code and the text of each reason that a model can give, and which inputs give one reason together."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from service.engine.data.column import Column, named_fields
from service.engine.data.target import Target
from service.engine.explain.profiles import Profiles, direction_of
from service.engine.explain.reasons import (
    FIRST_RULE,
    HIGH,
    LEVEL,
    LOW,
    MAX_PLACES,
    MISSING,
    N_STATES,
    NO_REASON,
    SPECIAL,
    ReasonTables,
)
from service.engine.explain.schemas import Language
from service.engine.explain.templates import placeholder, to_json
from service.engine.explain.warnings import owners_of, padded
from service.engine.jit import Array
from service.engine.options import Direction, PolicyRule, Wording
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
    "rule": {"en": "A rule of the lending policy applies", "zh": "命中信贷政策规则"},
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
    def __init__(
        self,
        columns: Sequence[Column],
        target: Target,
        packed: Packed,
        profiles: Profiles,
        groups: Iterable[Sequence[str]],
        rules: Sequence[PolicyRule],
    ) -> None:
        self._columns, self._rules = columns, rules
        self._kind = "risk" if len(target.classes) == 2 else "class" if target.classes else "value"
        inputs, self._owners = named_fields(columns), owners_of(columns)
        self._own = [_own_wordings(profiles, feature, column) for feature, column in enumerate(inputs)]
        by_input = [
            [own.get(state, _NO_WORDING).code or column.name for state in range(N_STATES)]
            for column, own in zip(inputs, self._own, strict=True)
        ]
        codes = [code for owner in self._owners.tolist() for code in by_input[owner]]
        # The reasons that belong to no feature are negative, and so index this array from its end.
        of_rules = [(rule.reason or _NO_WORDING).code or rule.id for rule in reversed(rules)]
        self.codes = np.array([*codes, *of_rules, "BASELINE_RISK", "UNFAMILIAR_INPUT", None], object)
        numbers = {code: number for number, code in reversed(list(enumerate(self.codes)))}
        self.tables = ReasonTables(
            profiles,
            np.array([column.is_ordered for column in columns]),
            padded([column.special for column in columns]),
            np.array([numbers[code] for code in self.codes]),
            any(numbers[code] // N_STATES != at for at, own in enumerate(by_input) for code in own),
            _first_members(inputs, groups)[self._owners],
            len(inputs),
            1e-13 * float(np.ptp(packed.output, axis=0).max()),
        )

    def template(self, first_amount: int, language: Language, key: int) -> bytes:
        """Return an item of a JSON list, with any comma before it. `key` is `reason * MAX_PLACES + place`."""
        reason, place = divmod(key, MAX_PLACES)
        if reason == NO_REASON:
            return b""
        given = self._given(reason, language) | {"contribution": placeholder(first_amount + place)}
        return b"," * (place > 0) + to_json(given)

    def described(self, positions: Array, language: Language) -> list[dict[str, Any]]:
        """Return the fields of the reasons at these positions in `codes`. `NO_REASON` has none."""
        reasons = np.where(positions < len(self._columns) * N_STATES, positions, positions - len(self.codes))
        return [{} if reason == NO_REASON else self._given(reason, language) for reason in reasons.tolist()]

    def _given(self, reason: int, language: Language) -> dict[str, Any]:
        """Return the fields of a reason. No text names an item, since the applicant may read it."""
        code = self.codes[reason]
        if reason < 0:
            is_rule = reason <= FIRST_RULE
            own = _text(self._rules[FIRST_RULE - reason].reason, language) if is_rule else None
            text = own or _TEXTS["rule" if is_rule else code][language]
            return {"feature": None, "code": code, "text": text, "direction": None}
        feature, state = divmod(reason, N_STATES)
        owner = self._owners.item(feature)
        column, own = self._columns[owner], _text(self._own[owner].get(state), language)
        item = None if state == MISSING else self._columns[feature].item
        usual = _TEXTS[{MISSING: "missing", SPECIAL: "special"}.get(state, self._kind)][language]
        return {
            "feature": column.name,
            **({} if item is None else {"item": item}),
            "code": code,
            "text": own or usual.format(column.label or column.name),
            "direction": _DIRECTIONS.get(state),
        }


def _text(wording: Wording | None, language: Language) -> str | None:
    text = wording.text if wording else None
    return text.get(language) or next(iter(text.values()), None) if isinstance(text, dict) else text


def _first_members(columns: Sequence[Column], groups: Iterable[Sequence[str]]) -> Array:
    """Return the first input of each input's group. Those that the lender gave different codes stay apart."""
    firsts, positions = np.arange(len(columns)), {column.name: at for at, column in enumerate(columns)}
    for group in groups:
        listed = (positions[name] for name in group)
        codes = {at: _own_codes(columns[at]) for at in listed if columns[at].type != "items"}
        are_told_apart = len(set(filter(None, codes.values()))) > 1
        members = [feature for feature, own in codes.items() if not (own and are_told_apart)]
        firsts[members] = min(members, default=0)
    return firsts


def _own_codes(column: Column) -> frozenset[str]:
    wordings = (column.reason, column.reason.low, column.reason.high) if column.reason else ()
    return frozenset(wording.code for wording in wordings if wording and wording.code)


def direction_in_text(column: Column) -> Direction | None:
    """Return the direction that the words of a plain `reason` name, if they name just one."""
    text = column.reason.text if column.reason else None
    texts = list(text.values()) if isinstance(text, dict) else [text or ""]
    directions = [direction for direction, pattern in _SAYS.items() if any(map(pattern.search, texts))]
    return directions[0] if len(directions) == 1 else None


def plain_claim(column: Column, direction: Direction | None) -> Direction | None:
    """A column of items has no direction, and its plain `reason` is about an item that is there."""
    return "high" if column.type == "items" else direction


def says_otherwise(column: Column, direction: Direction | None) -> bool:
    return direction is not None and direction_in_text(column) not in (None, direction)


def _own_wordings(profiles: Profiles, feature: int, column: Column) -> dict[int, Wording]:
    """Return the lender's wording by state. It makes a claim, so it is used only where that claim holds."""
    if (reason := column.reason) is None:
        return {}
    if not column.is_ordered:
        return {LEVEL: reason} if len(profiles.risks) == 1 else {}
    wordings, claim = {}, plain_claim(column, direction_of(profiles, feature, column))
    claim = None if says_otherwise(column, claim) else claim
    for state, direction in _DIRECTIONS.items():
        plain = reason if direction == claim else _NO_WORDING
        stated = getattr(reason, direction) or _NO_WORDING
        wordings[state] = Wording(code=stated.code or plain.code, text=stated.text or plain.text)
    return wordings
