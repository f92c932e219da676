"""A model's inputs, read by another language as `data.values.parse` reads them, and tests of them."""

import math
from collections.abc import Iterable, Sequence

from service.engine.data.column import Column
from service.engine.explain.warnings import familiar_range, is_rarely_null
from service.engine.report.export.levels import key_at, read_level, unseen_key
from service.engine.report.export.syntax import NEVER, Predicate, Syntax, Test, all_of, among, any_of
from service.engine.tree.conditions import Condition


class Inputs:
    def __init__(self, syntax: Syntax, columns: Sequence[Column], features: Iterable[int]) -> None:
        self._syntax, self._columns = syntax, columns
        self.names = {
            at: read_level(syntax, columns[at])
            if columns[at].type == "categorical"
            else syntax.number(columns[at])
            for at in features
        }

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
        return tuple(key_at(column, code) if column.type == "categorical" else code for code in sorted(codes))

    def is_unfamiliar(self, feature: int) -> Predicate:
        """That a test of the input raises a warning, as `explain.warnings` has it."""
        name, column = self.names[feature], self._columns[feature]
        is_null = Test(name, "is null") if is_rarely_null(column) else NEVER
        if column.type == "categorical":
            return any_of([Test(name, "=", unseen_key(column)), is_null])
        return any_of([self._is_outside(feature), is_null])

    def is_warned_anywhere(self, feature: int) -> Predicate:
        """That it raises one even if no test reads it."""
        column = self._columns[feature]
        is_outside = self._is_outside(feature) if column.range else NEVER
        return any_of([is_outside, among(self.names[feature], column.unseen_special)])

    def _is_outside(self, feature: int) -> Predicate:
        name, column = self.names[feature], self._columns[feature]
        low, high = familiar_range(column)
        outside = [Test(name, "<", low)] * math.isfinite(low) + [Test(name, ">", high)] * math.isfinite(high)
        not_special = [Test(name, "not in", tuple(column.special))] if column.special else []
        return all_of([any_of(outside), *not_special])

    def are_refused(self) -> Predicate:
        """The rows that the model would not answer."""
        faults: list[Predicate] = []
        for feature, name in self.names.items():
            faults += [Test(name, "is null")] if self._columns[feature].required else []
            if self._columns[feature].type != "categorical":
                faults.append(self._syntax.is_infinite(name))
        return any_of(faults)
