"""Conditions as text. As in SQL, a null meets no comparison, only `is missing`."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from service.engine.data.column import Column
from service.engine.data.encoding import decode
from service.engine.data.names import written_name
from service.engine.explain.schemas import Value
from service.engine.tree.conditions import Condition, Conditions


def describe(conditions: Conditions, columns: Sequence[Column]) -> str:
    parts = (clauses_of(condition, columns[feature]) for feature, condition in conditions.items())
    return all_of(part[0] if len(part) == 1 else f"({' or '.join(part)})" for part in parts)


def all_of(clauses: Iterable[str]) -> str:
    """Join clauses, each once: every item of a null cell gives the same one."""
    return " and ".join(dict.fromkeys(clauses)) or "true"


def subject(column: Column) -> dict[str, Any]:
    """Return the fields by which an answer says what a test reads."""
    return {"feature": column.field} | ({} if column.item is None else {"item": column.item})


def comparison(column: Column, low: float, high: float) -> dict[str, Value | None]:
    """Return the fields of a step for `low < x <= high`."""
    if low == -math.inf and high == math.inf:
        return {"operator": "is present"}
    if low == -math.inf:
        return {"operator": "<=", "threshold": decode(column, high)}
    if high == math.inf:
        return {"operator": ">", "threshold": decode(column, low)}
    return {"operator": "between", "low": decode(column, low), "high": decode(column, high)}


def clauses_of(condition: Condition, column: Column) -> list[str]:
    name = written_name(column.field, column.item)
    parts = [_range(condition, column)] if condition.has_range else []
    if condition.accepted:
        parts.append(f"{name} in {_listed(condition.accepted, column)}")
    if condition.missing:
        parts.append(f"{written_name(column.field)} is missing")
    return parts or ["false"]


def _range(condition: Condition, column: Column) -> str:
    name, test = written_name(column.field, column.item), comparison(column, condition.low, condition.high)
    excluded = [f"{name} not in {_listed(condition.rejected, column)}"] if condition.rejected else []
    if test["operator"] == "is present":
        return excluded[0] if excluded else f"{written_name(column.field)} is present"
    if test["operator"] == "between":
        return " and ".join([f"{test['low']} < {name} <= {test['high']}", *excluded])
    return " and ".join([f"{name} {test['operator']} {test['threshold']}", *excluded])


def _listed(keys: Iterable[float], column: Column) -> str:
    return json.dumps([decode(column, key) for key in sorted(keys)], ensure_ascii=False)
