"""Expressions, predicates and trees in PMML 4.4."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from service.engine.data.column import Column
from service.engine.options import Label
from service.engine.report.export.markup import attributes_of, element, unbroken_text_of
from service.engine.report.export.syntax import (
    ALWAYS,
    NEVER,
    SPACES,
    Line,
    Name,
    Predicate,
    Syntax,
    Test,
    any_of,
)

_SPACE = "[" + "".join(f"\\u{ord(char):04x}" for char in SPACES) + "]*"
_ISO_DATE = r"\A[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])([T ].*)?\z"
_NO_DATE = "0000-01-01"
_MOST_NESTED = 50
_OPERATORS = {
    "<": "lessThan",
    "<=": "lessOrEqual",
    "=": "equal",
    ">": "greaterThan",
    ">=": "greaterOrEqual",
    "in": "isIn",
    "not in": "isNotIn",
    "is null": "isMissing",
    "is not null": "isNotMissing",
}


class PmmlSyntax(Syntax):
    """A tree becomes a segment with one output, which fields defined after the first tree may read."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self.early: list[str] = []
        self.late: list[str] = []
        self.trees: dict[Name, str] = {}
        self.predicate = cache(self._predicate)

    def fresh(self, label: str) -> Name:
        """Return an unused name. Inputs, derived fields and outputs all share one namespace."""
        while label in self._taken:
            label = f"model_{label}"
        self._taken.add(label)
        return Name(label)

    def define(self, label: str, expression: str, is_text: bool = False) -> Name:
        name = self.fresh(f"{label}_{len(self.early) + len(self.late) + 1}")
        (self.late if self.trees else self.early).append(
            element("DerivedField", expression, name=name.text, **typed("string" if is_text else "double"))
        )
        return name

    def reuse(self, expression: str) -> str:
        return self.value(self.define("part", expression))

    def value(self, value: Label | Name | None) -> str:
        if isinstance(value, Name):
            return element("FieldRef", field=value.text)
        if value is None:
            return element("Constant", missing=True)
        return element("Constant", unbroken_text_of(value), dataType=type_of([value]))

    def call(self, function: str, *arguments: str) -> str:
        if function in ("+", "max") and len(arguments) == 1:
            return arguments[0]
        return _apply("sum" if function == "+" and len(arguments) != 2 else function, *arguments)

    def choose(self, choices: Sequence[tuple[Predicate, str]], otherwise: str) -> str:
        for when, then in reversed(choices):
            if when != NEVER:
                otherwise = _apply("if", self._holds(when), then, otherwise)
        return otherwise

    def _holds(self, predicate: Predicate) -> str:
        """Write a predicate that is never missing, since evaluators differ on `or` of a missing value."""
        if not isinstance(predicate, Test):
            parts = map(self._holds, predicate.parts)
            return _apply(predicate.by, *parts) if predicate.parts else self.value(predicate == ALWAYS)
        subject, operand = self.value(predicate.subject), predicate.operand
        operands = map(self.value, operand if isinstance(operand, tuple) else [operand])
        test = _apply(_OPERATORS[predicate.operator], subject, *operands)
        return test if operand == () else _apply("if", _apply("isMissing", subject), self.value(False), test)

    def tree(self, lines: Sequence[Line], answers: Sequence[Label]) -> str:
        name = self.fresh(f"tree_{len(self.trees) + 1}")
        self.trees[name] = self.nodes(lines, lambda line: ({"score": answers[line.node]}, ""))
        return self.value(name)

    def nodes(self, lines: Sequence[Line], describe: Callable[[Line], tuple[dict[str, Label], str]]) -> str:
        """Write a tree's nodes. `describe` gives a node's attributes, and what follows its predicate."""
        written = []
        for line, next_level in zip(lines, [*(line.level for line in lines[1:]), 0], strict=True):
            attributes, content = describe(line)
            opening = (
                f"{' ' * line.level}<Node{attributes_of(attributes)}>{self.predicate(line.when)}{content}"
            )
            written.append(opening + "</Node>" * (line.level - next_level + 1))
        return "\n".join(written)

    def _predicate(self, predicate: Predicate) -> str:
        if not isinstance(predicate, Test):
            return _compound(predicate.by, [self.predicate(part) for part in predicate.parts])
        field, operator, operand = predicate.subject.text, _OPERATORS[predicate.operator], predicate.operand
        if isinstance(operand, Name):
            raise TypeError("A node's predicate compares with constants only.")
        if not isinstance(operand, tuple):
            return element("SimplePredicate", field=field, operator=operator, value=operand)
        if not operand:
            return element("SimplePredicate", field=field, operator=operator)
        # Evaluators differ on how an Array quotes text, so each value gets a predicate of its own.
        is_in = predicate.operator == "in"
        parts = [
            element("SimplePredicate", field=field, operator="equal" if is_in else "notEqual", value=each)
            for each in operand
        ]
        if not is_in:
            parts.append(element("SimplePredicate", field=field, operator="isNotMissing"))
        return _compound("or" if is_in else "and", parts)

    def number(self, column: Column) -> Name:
        return self._days(column) if column.type == "date" else Name(column.name)

    def _days(self, column: Column) -> Name:
        """Compute days from ISO text by arithmetic, since pypmml reads every date field as missing."""
        text, value, call = self.text(column), self.value, self.call
        is_iso = _apply("if", _apply("matches", value(text), value(_ISO_DATE)), value(text), value(_NO_DATE))
        iso = self.define(
            column.name, self.choose([(Test(text, "is null"), value(_NO_DATE))], is_iso), is_text=True
        )

        def part(start: int, length: int) -> str:
            return self.reuse(_apply("substring", value(iso), value(start), value(length)))

        def floor(amount: str, divisor: float) -> str:
            return _apply("floor", call("/", amount, value(divisor)))

        # Years are counted from March, so that a leap day comes last.
        months = self.reuse(call("+", call("*", part(1, 4), value(12.0)), part(6, 2), value(-3.0)))
        years = self.reuse(floor(months, 12.0))
        month = call("-", months, call("*", years, value(12.0)))
        days = call(
            "+",
            floor(call("*", years, value(1461.0)), 4.0),
            call("-", floor(years, 400.0), floor(years, 100.0)),
            floor(call("+", call("*", month, value(153.0)), value(2.0)), 5.0),
            part(9, 2),
            value(-719_469.0),
        )
        infinity = element("Constant", "INF", dataType="double")
        exceptions = [(Test(text, "is null"), value(None)), (Test(iso, "=", _NO_DATE), infinity)]
        return self.define(column.name, self.choose(exceptions, days))

    def is_infinite(self, number: Name) -> Predicate:
        return any_of([Test(number, "<", -sys.float_info.max), Test(number, ">", sys.float_info.max)])

    def text(self, column: Column) -> Name:
        given = Name(column.name)
        is_blank = _apply("matches", self.value(given), self.value(rf"\A{_SPACE}\z"))
        trimmed = self._replace(self.value(given), rf"(?s)\A{_SPACE}(.*?){_SPACE}\z", "$1")
        choices = [(Test(given, "is not null"), _apply("if", is_blank, self.value(None), trimmed))]
        return self.define(column.name, self.choose(choices, self.value(None)), is_text=True)

    def translate(self, text: Name, characters: dict[str, str]) -> str:
        expression = self.value(text)
        for count, new in enumerate(dict.fromkeys(characters.values()), 1):
            olds = "".join(_escaped(old) for old in characters if characters[old] == new)
            expression = self._replace(expression, f"[{olds}]", re.sub(r"[$\\]", r"\\\g<0>", new))
            if count % _MOST_NESTED == 0:
                expression = self.value(self.define("text", expression, is_text=True))
        return expression

    def replace(self, text: str, old: str, new: str) -> str:
        # The empty group keeps the replacement from being empty, which pypmml would read as missing.
        return self._replace(text, "()" + _escaped(old), f"$1{new}")

    def lower(self, text: str) -> str:
        return _apply("lowercase", text)

    def without_end(self, text: str, characters: str) -> str:
        return self._replace(text, rf"()[{characters}]+\z", "$1")

    def without_zeros(self, text: Name) -> str:
        return self._replace(self.value(text), r"\A([^.]*)(?:\.0+|(\.[0-9]*[1-9])0+)\z", "$1$2")

    def _replace(self, text: str, pattern: str, replacement: str) -> str:
        return _apply("replace", text, self.value(pattern), self.value(replacement))


def _compound(operator: str, parts: list[str]) -> str:
    if not parts:
        return element("True" if operator == "and" else "False")
    return element("CompoundPredicate", *parts, booleanOperator=operator) if len(parts) > 1 else parts[0]


def _escaped(text: str) -> str:
    """Escape text for a regular expression."""
    return "".join(f"\\x{{{ord(char):x}}}" for char in text)


def typed(kind: str) -> dict[str, str]:
    return {"optype": "continuous" if kind == "double" else "categorical", "dataType": kind}


def type_of(values: Sequence[Label]) -> str:
    kinds = {type(value) for value in values}
    return (
        "string" if str in kinds else "double" if float in kinds else "integer" if int in kinds else "boolean"
    )


def _apply(function: str, *arguments: str) -> str:
    return element("Apply", *arguments, function=function)
