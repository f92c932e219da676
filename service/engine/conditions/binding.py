"""A condition's names and values, as the positions and the encoded values of some columns."""

import math
import operator
import re
from collections.abc import Iterable, Sequence
from datetime import date

from service.engine.conditions.syntax import (
    ORDERINGS,
    Comparison,
    Expression,
    Junction,
    Parsed,
    Test,
    Value,
    Written,
    fault,
    leaves,
)
from service.engine.data.categories import canonical_text, count_levels, is_flag, with_both_answers
from service.engine.data.column import Column
from service.engine.data.names import written_name
from service.engine.data.notice import listed, near_spelling, quoted
from service.engine.data.parsing import UNSEEN, parse
from service.engine.files.inference import LARGEST_EXACT
from service.errors import Invalid

_COMPARE = dict(zip(ORDERINGS, (operator.lt, operator.le, operator.gt, operator.ge), strict=True))
_KINDS = {"numeric": "a number", "date": "a date such as 2024-01-05", "categorical": "a level"}
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")


def bind(condition: Parsed, columns: Sequence[Column]) -> Expression:
    """Read each value as its column would read it in a record. Refuse what no record could meet.

    `columns` must have the items that the condition reads, which `item_columns` gives.
    """
    features = {(column.field, column.item): feature for feature, column in enumerate(columns)}

    def bound(node: Written) -> Expression:
        if isinstance(node, Junction):
            return Junction(node.by, tuple(map(bound, node.parts)))
        if (node.name, None) not in features:
            near = _suggestion(node.name, (name for name, item in features if item is None))
            cause = f"there is no column `{node.name}`.{near}"
            raise fault(condition.field, node.position, cause, "unknown_column")
        _check_item(node, columns[features[node.name, None]], condition.field)
        feature = features[node.name, node.item]
        return _test(node, feature, columns[feature], condition.field)

    return bound(condition.root)


def item_columns(conditions: Iterable[Parsed], columns: Sequence[Column]) -> list[Column]:
    """Return a column for each item that the conditions read of `columns`, and that is not among them."""
    sources = {column.name: column for column in columns if column.type == "items"}
    known = {(column.field, column.item) for column in columns}
    read = dict.fromkeys((test.name, test.item) for own in conditions for test in leaves(own.root))
    return [
        Column(
            name=written_name(name, item),
            type="numeric",
            source=name,
            item=item,
            optional=sources[name].optional,
        )
        for name, item in read
        if name in sources and (name, item) not in known
    ]


def _check_item(written: Comparison, column: Column, field: str | None) -> None:
    if written.item is not None and column.type != "items":
        cause = f"`{column.name}` is not a column of items, so no item in `[ ]` may follow it."
        raise fault(field, written.position, cause)
    if written.item is not None and not written.values:  # `is present` would hold for any cell but a null.
        item, whole = written_name(column.name, written.item), written_name(column.name)
        cause = (
            f"an absent item is 0, so write {item} > 0 or == 0. For a null cell, write {whole} is missing."
        )
        raise fault(field, written.position, cause)
    if written.item is None and column.type == "items" and written.values:
        example = written_name(column.name, str(written.values[0].value))
        cause = f"`{column.name}` holds items, so test one of them, as in {example} > 0."
        raise fault(field, written.position, cause)


def _test(written: Comparison, feature: int, column: Column, field: str | None) -> Test:
    if written.operator in ORDERINGS and not column.is_ordered:
        cause = f"`{column.name}` is a category with no `order`, so test it with `==` or `in`."
        raise fault(field, written.position, cause)
    values = tuple(sorted({_encoded(value, column, field) for value in written.values}))
    if written.operator not in ORDERINGS:
        # An answer such as "timeout" is neither true nor false, and must not pass for the opposite.
        is_boolean = any(isinstance(value, bool) for value, _ in written.values)
        asks_yes_or_no = is_boolean or (values and is_flag(column.levels))
        return Test(feature, written.operator, values, (UNSEEN,) if asks_yes_or_no else ())
    if column.type != "categorical":
        return Test(feature, written.operator, values, tuple(column.special))
    levels = (float(level) for level in range(len(column.levels)))
    holds = _COMPARE[written.operator]
    return Test(feature, "in", tuple(level for level in levels if holds(level, values[0])), (UNSEEN,))


def _encoded(written: Value, column: Column, field: str | None) -> float:
    value, position = written
    shown = quoted(value.isoformat() if isinstance(value, date) else value)
    if isinstance(value, str) and value in column.indexes:
        return column.indexes[value]
    try:
        code = parse(value, column)
    except Invalid:
        raise fault(field, position, f"`{column.name}` needs {_KINDS[column.type]}, not {shown}.") from None
    if math.isnan(code):
        raise fault(field, position, f"`{column.name}` reads {shown} as a null. Test it with `is missing`.")
    if code == UNSEEN and column.type == "categorical":
        cure = _suggestion(str(value), column.levels) or f" Its levels are {listed(column.levels)}."
        raise fault(field, position, f"`{column.name}` never had the level {shown}.{cure}", "unknown_level")
    return code


def _suggestion(text: str, others: Iterable[str]) -> str:
    near = near_spelling(text, others)
    return f" Did you mean {quoted(near)}?" if near else ""


def inferred_column(name: str, conditions: Iterable[Parsed]) -> Column:
    """Describe a field that no table had, from the values that these conditions compare it with."""
    tests = [test for condition in conditions for test in leaves(condition.root) if test.name == name]
    if any(test.item is not None for test in tests):
        return Column(name=name, type="items")
    ordered = [value for test in tests if test.operator in ORDERINGS for value, _ in test.values]
    values = [value for test in tests for value, _ in test.values]
    # A sign of order settles the type, and `bind` then points at any value that does not fit it.
    telling = ordered[:1] or values
    if telling and all(_ISO_DATE.fullmatch(str(value)) for value in telling):
        return Column(name=name, type="date")
    if telling and all(_is_quantity(value) or (ordered and type(value) is int) for value in telling):
        return Column(name=name, type="numeric")
    texts = [canonical_text(value) or "" for value in values]
    levels = list(count_levels(name, texts, [1] * len(texts), case_sensitive=False)[0])
    return Column(name=name, type="categorical", levels=with_both_answers(levels))


def _is_quantity(value: object) -> bool:
    """A whole number with more digits than a float holds is a code, and must match digit for digit."""
    return type(value) is float or (type(value) is int and abs(value) < LARGEST_EXACT)
