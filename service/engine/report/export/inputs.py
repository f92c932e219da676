"""A model's inputs, read by another language as `data.values.parse` reads them, and tests of them."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from service.engine.data.column import Column
from service.engine.data.levels import are_numbers, key_of
from service.engine.explain.warnings import familiar_range, is_rarely_null
from service.engine.files.cells import BLANKS, MARKERS
from service.engine.report.export.syntax import NEVER, Name, Predicate, Syntax, Test, all_of, among, any_of
from service.engine.tree.conditions import Condition

SPACES = "".join(char for char in map(chr, range(0x3001)) if char.isspace())
WIDE_DIGITS = dict(zip("０１２３４５６７８９．－−", "0123456789.--", strict=True))


class Inputs:
    """A category is read into its level's key, null, or one text that stands for every unseen level."""

    def __init__(self, syntax: Syntax, columns: Sequence[Column], features: Iterable[int]) -> None:
        self._syntax, self._columns = syntax, columns
        self.names = {feature: self._read(columns[feature]) for feature in features}

    def _read(self, column: Column) -> Name:
        syntax = self._syntax
        if column.type != "categorical":
            return syntax.number(column)
        markers = sorted(MARKERS - {""} - set(column.codes)) if column.markers_are_missing else []
        lowered = key = text = syntax.text(column)
        forms = {form: _key(column, code) for form, code in column.codes.items()}
        if markers or not column.case_sensitive:
            lowered, others = syntax.lowered(column.name, text, [*forms, *markers])
            if not column.case_sensitive:
                key, forms = lowered, forms | {other: forms[form] for other, form in others.items()}
        is_blank = any_of([Test(text, "is null"), among(text, sorted(BLANKS - {""}))])
        choices = [(is_blank, syntax.value(None)), *self._matches(key, forms)]
        if numbers := {form: own for form, own in forms.items() if are_numbers([form])}:
            choices += self._matches(syntax.plain_number(column.name, text), numbers)
        if markers:
            choices.append((among(lowered, markers), syntax.value(None)))
        return syntax.define(column.name, syntax.choose(choices, syntax.value(_unseen(column))), is_text=True)

    def _matches(self, text: Name, forms: dict[str, str]) -> list[tuple[Predicate, str]]:
        by_key: defaultdict[str | Name, list[str]] = defaultdict(list)
        for form, key in forms.items():
            by_key[text if form == key else key].append(form)
        return [(among(text, listed), self._syntax.value(key)) for key, listed in by_key.items()]

    def meets(self, feature: int, condition: Condition) -> Predicate:
        name = self.names[feature]
        bounds = [Test(name, ">", condition.low)] if condition.low > -math.inf else []
        bounds += [Test(name, "<=", condition.high)] if condition.high < math.inf else []
        if condition.rejected:
            bounds.append(Test(name, "not in", self._values(feature, condition.rejected)))
        in_range = all_of(bounds or [Test(name, "is not null")]) if condition.has_range else NEVER
        is_null = Test(name, "is null") if condition.missing else NEVER
        return any_of([in_range, among(name, self._values(feature, condition.accepted)), is_null])

    def _values(self, feature: int, codes: Iterable[float]) -> tuple[float | str, ...]:
        column = self._columns[feature]
        return tuple(_key(column, code) if column.type == "categorical" else code for code in sorted(codes))

    def is_unfamiliar(self, feature: int) -> Predicate:
        """As `explain.warnings` has it."""
        name, column = self.names[feature], self._columns[feature]
        is_null = Test(name, "is null") if is_rarely_null(column) else NEVER
        if column.type == "categorical":
            return any_of([Test(name, "=", _unseen(column)), is_null])
        low, high = familiar_range(column)
        outside = [Test(name, "<", low)] * math.isfinite(low) + [Test(name, ">", high)] * math.isfinite(high)
        not_special = [Test(name, "not in", tuple(column.special))] if column.special else []
        return any_of([all_of([any_of(outside), *not_special]), is_null])

    def are_refused(self) -> Predicate:
        """The rows that the model would not answer."""
        faults = []
        for feature, name in self.names.items():
            faults += [Test(name, "is null")] if self._columns[feature].required else []
            if self._columns[feature].type != "categorical":
                faults.append(self._syntax.is_infinite(name))
        return any_of(faults)


def _key(column: Column, code: float) -> str:
    return key_of(column.levels[int(code)], column.case_sensitive)


def _unseen(column: Column) -> str:
    text = "(unseen)"
    while text in column.codes:
        text += "*"
    return text
