"""A record's reasons: which features they are, their order, and the words that an applicant may be shown."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.data.target import Target
from service.engine.explain.profiles import Profiles, bin_of, direction_of
from service.engine.explain.schemas import Language
from service.engine.explain.shap import trees_of_output
from service.engine.explain.templates import placeholder, to_json
from service.engine.explain.warnings import is_among, padded
from service.engine.jit import Array, allocating_kernel, inlined, subroutine
from service.engine.options import Direction, Wording
from service.engine.tree.nodes import STOP
from service.engine.tree.packed import LOGIT, SOFTMAX, Packed, follow

# A state says what is wrong with a value. `LEVEL` means that another category is safer. With `NEUTRAL`, no
# other value that was tried is safer for the record; with `BEST`, none is on average either.
NEUTRAL, BEST, MISSING, SPECIAL, LOW, HIGH, LEVEL, N_STATES = range(8)

# A reason is `feature * N_STATES + state`, or one of these.
BASELINE_RISK, UNFAMILIAR_INPUT, NO_REASON = -3, -2, -1
MAX_PLACES = 128  # No list of reasons is this long.

# Each reason after the first must contribute `_LEAST_SHARE` of what the first does. It must also add
# `_LEAST_PROBABILITY` or that share of the probability, whichever is less, or in boosting of the odds.
_LEAST_SHARE, _LEAST_PROBABILITY = 0.05, 0.005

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


class ReasonTables(NamedTuple):
    """What choosing reasons needs of a model besides its trees."""

    profiles: Profiles
    is_ordered: Array  # (inputs,)
    special: Array  # (inputs, codes), padded with NaN
    codes: Array  # (inputs * N_STATES,) a number that stands for each reason's code
    merges: bool  # whether two inputs can give the same code
    noise: float  # what rounding can leave of a contribution that is really zero


class Trace(NamedTuple):
    """One record's paths, and room to rank its reasons."""

    visits: Array  # (most_visits,) room for the paths through one tree
    rises: Array  # (inputs,) how far each one's steps moved the estimate; NaN if it is on no path
    ends: Array  # (trees,) the output that the record reached
    tested: Array  # (trees,) a bit for each input on the paths, modulo 64
    pending: Array  # (inputs,) contributions that are yet to be looked at
    reasons: Array  # (inputs + 1,)
    amounts: Array  # (inputs + 1,) each reason's contribution


@allocating_kernel
def new_trace(visits: Array, n_features: int, n_trees: int) -> Trace:
    floats, reasons = np.empty((3, n_features + 1)), np.empty(n_features + 1, np.int64)
    ends, tested = np.empty(n_trees), np.empty(n_trees, np.int64)
    return Trace(visits, floats[0, :n_features], ends, tested, floats[1, :n_features], reasons, floats[2])


@subroutine
def choose_reasons(
    packed: Packed,
    tables: ReasonTables,
    output: int,
    estimate: float,
    row: Array,
    contributions: Array,
    trace: Trace,
    count: int,
    most: int,
    needs_one: bool,
) -> int:
    """Add to the `count` reasons that the trace has, largest first, and return how many it then has.

    `row` and `contributions` are (inputs,). With `needs_one`, some reason is given even if none contributes.
    """
    _trace_paths(packed, output, row, trace)
    pending, reasons, amounts, first = trace.pending, trace.reasons, trace.amounts, count
    for feature in range(len(row)):
        pending[feature] = 0.0 if np.isnan(trace.rises[feature]) else contributions[feature]
    floor, at_best = max(_least_material(packed, estimate), tables.noise), NO_REASON
    while True:
        feature = _largest(pending, tables.noise)
        if feature < 0 or (count and not tables.merges and (count >= most or pending[feature] < floor)):
            break
        amount, pending[feature] = pending[feature], 0.0
        state = _diagnose(packed, tables, output, floor, row, feature, trace)
        if state != BEST:
            count = _add(tables.codes, feature * N_STATES + state, amount, first, count, trace)
        elif at_best == NO_REASON:
            at_best = feature
    while count > 1 and amounts[count - 1] < max(floor, _LEAST_SHARE * amounts[first]):
        count -= 1
    if count == 0 and at_best != NO_REASON:
        reasons[0], amounts[0], count = at_best * N_STATES + BEST, contributions[at_best], 1
    elif count == 0 and needs_one:
        reasons[0], amounts[0], count = BASELINE_RISK, np.nan, 1
        feature = _largest(trace.rises, tables.noise)
        if feature >= 0:
            reasons[0] = feature * N_STATES + _diagnose(packed, tables, output, floor, row, feature, trace)
    return min(count, most)


@inlined
def _least_material(packed: Packed, estimate: float) -> float:
    if packed.link in (LOGIT, SOFTMAX):
        return _LEAST_SHARE
    return min(_LEAST_PROBABILITY, _LEAST_SHARE * estimate) if packed.output.shape[1] > 1 else 0.0


@inlined
def _largest(amounts: Array, least: float) -> int:
    best = -1
    for feature, amount in enumerate(amounts):
        if amount > least:
            best, least = feature, amount
    return best


@inlined
def _add(codes: Array, reason: int, amount: float, first: int, count: int, trace: Trace) -> int:
    """Insert a reason in order. Reasons with one code are merged, under the feature that came first."""
    reasons, amounts, place = trace.reasons, trace.amounts, first
    while place < count and codes[reasons[place]] != codes[reason]:
        place += 1
    if place < count:
        reason, amount = reasons[place], amounts[place] + amount
    count = max(count, place + 1)
    while place > first and amounts[place - 1] < amount:
        reasons[place], amounts[place] = reasons[place - 1], amounts[place - 1]
        place -= 1
    reasons[place], amounts[place] = reason, amount
    return count


@inlined
def _trace_paths(packed: Packed, output: int, row: Array, trace: Trace) -> None:
    (trees, column, scale), rises, visits = trees_of_output(packed, output), trace.rises, trace.visits
    for feature in range(len(rises)):
        rises[feature] = np.nan
    for tree in trees:
        count, tested = follow(packed, packed.roots[tree], row, visits), 0
        for visit in visits[:count]:
            node = packed.nodes[visit.node]
            for test in range(node.first_test, node.first_test + node.n_tests):
                tested |= 1 << (packed.tests[test].feature & 63)
            if visit.test >= 0 and np.isnan(rises[packed.tests[visit.test].feature]):
                rises[packed.tests[visit.test].feature] = 0.0
            if visit.parent >= 0:
                above = visits[visit.parent]
                change = packed.output[visit.node, column] - packed.output[above.node, column]
                rises[packed.tests[above.test].feature] += scale * visit.weight * change
        trace.ends[tree], trace.tested[tree] = _reached(packed, column, visits[:count]), tested


@inlined
def _reached(packed: Packed, column: int, visits: Array) -> float:
    total = 0.0
    for visit in visits:
        total += visit.weight * packed.output[visit.node, column] if visit.route == STOP else 0.0
    return total


@subroutine
def _diagnose(
    packed: Packed, tables: ReasonTables, output: int, floor: float, row: Array, feature: int, trace: Trace
) -> int:
    """Return the value's state. Other values are tried, safest on average first, until one is safer here too.

    One that is no safer on average may be an accident of this record's leaves, so it must gain `floor`.
    """
    value, profiles = row[feature], tables.profiles
    if np.isnan(value):
        return MISSING
    if is_among(tables.special[feature], value):
        return SPECIAL
    if value < 0 and profiles.bounds[profiles.first_bins[feature + 1] - 1] < np.inf:  # A new level.
        return NEUTRAL
    profile, state = output if len(profiles.risks) > 1 else 0, BEST
    own, risks = bin_of(profiles.bounds, profiles.first_bins, feature, value), profiles.risks[profile]
    for at in range(profiles.first_alternatives[feature], profiles.first_alternatives[feature + 1]):
        row[feature] = other = profiles.alternatives[profile, at]
        its = bin_of(profiles.bounds, profiles.first_bins, feature, other)
        is_safer = risks[its] < risks[own] - tables.noise
        least = tables.noise if is_safer else floor
        if its != own and _fall(packed, output, row, feature, trace) > least:
            state = LEVEL if not tables.is_ordered[feature] else LOW if other > value else HIGH
            break
        state = NEUTRAL if is_safer else state
    row[feature] = value
    return state


@inlined
def _fall(packed: Packed, output: int, row: Array, feature: int, trace: Trace) -> float:
    """Return how far the row's estimate is below the traced record's. They differ in this feature alone."""
    (trees, column, scale), fall = trees_of_output(packed, output), 0.0
    for tree in trees:
        if trace.tested[tree] >> (feature & 63) & 1:
            count = follow(packed, packed.roots[tree], row, trace.visits)
            fall += trace.ends[tree] - _reached(packed, column, trace.visits[:count])
    return scale * fall


class Reasons:
    """The code and the text of each reason that a model can give."""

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
        # The reasons that belong to no feature are negative, and so index this array from its end.
        self.codes = np.array([*codes, "BASELINE_RISK", "UNFAMILIAR_INPUT", None], object)
        numbers = {code: number for number, code in enumerate(codes)}
        self.tables = ReasonTables(
            profiles,
            np.array([column.is_ordered for column in columns]),
            padded([column.special for column in columns]),
            np.array([numbers[code] for code in codes]),
            any(numbers[code] // N_STATES != reason // N_STATES for reason, code in enumerate(codes)),
            1e-13 * float(np.ptp(packed.output, axis=0).max()),
        )

    def template(self, first_amount: int, language: Language, key: int) -> bytes:
        """Return an item of a JSON list, with any comma before it. `key` is `reason * MAX_PLACES + place`."""
        reason, place = divmod(key, MAX_PLACES)
        if reason == NO_REASON:
            return b""
        given = self._given(reason, language) | {"contribution": placeholder(first_amount + place)}
        return b"," * (place > 0) + to_json(given)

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


def direction_in_text(column: Column) -> Direction | None:
    """Return the direction that the words of a plain `reason` name, if they name just one."""
    text = column.reason.text if column.reason else None
    texts = list(text.values()) if isinstance(text, dict) else [text or ""]
    directions = [direction for direction, pattern in _SAYS.items() if any(map(pattern.search, texts))]
    return directions[0] if len(directions) == 1 else None


def says_otherwise(column: Column, direction: Direction | None) -> bool:
    return direction is not None and direction_in_text(column) not in (None, direction)


def _own_wordings(profiles: Profiles, feature: int, column: Column) -> dict[int, Wording]:
    """Return the lender's wording by state. It makes a claim, so it is used only where that claim holds."""
    if (reason := column.reason) is None:
        return {}
    if not column.is_ordered:
        return {LEVEL: reason} if len(profiles.risks) == 1 else {}
    wordings, claim = {}, direction_of(profiles, feature, column)
    claim = None if says_otherwise(column, claim) else claim
    for state, direction in _DIRECTIONS.items():
        plain = reason if direction == claim else _NO_WORDING
        stated = getattr(reason, direction) or _NO_WORDING
        wordings[state] = Wording(code=stated.code or plain.code, text=stated.text or plain.text)
    return wordings
