"""A policy's rules, bound to a model's inputs and to the further fields that they read."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from service.engine.conditions import parse
from service.engine.conditions.binding import bind, inferred_column, item_columns
from service.engine.conditions.syntax import Parsed, Test, leaves
from service.engine.data.categories import count_levels
from service.engine.data.checks import NO_OPTIONS, refuse_protected
from service.engine.data.column import Column, named_fields
from service.engine.data.encoding import decode
from service.engine.data.notice import Notice, near_spelling
from service.engine.data.other_columns import level_hash
from service.engine.explain.schemas import Example
from service.engine.jit import Array
from service.engine.options import PolicyRule, TrainOptions
from service.errors import Invalid

MOST_CHARACTERS = 200_000

_parse = lru_cache(256)(parse)  # Training and revising make a model several times over.


def parsed_rules(options: TrainOptions) -> list[Parsed]:
    """Parse each rule's condition, and raise the faults that show without any table."""
    rules = options.policy.rules if options.policy else []
    if sum(len(rule.when) for rule in rules) > MOST_CHARACTERS:
        detail = (
            f"A policy's conditions may have {MOST_CHARACTERS:,} characters in all. "
            "Look a long list up in your backend, and send the result as a field."
        )
        raise Invalid("invalid_option", detail, field="policy.rules")
    parsed = [_parse(rule.when, f"policy.rules.{at}.when") for at, rule in enumerate(rules)]
    for condition in parsed:
        if options.target in condition.names:
            detail = f"`{condition.field}` reads the target `{options.target}`, which no new record has."
            raise Invalid("invalid_condition", detail, field=condition.field)
        refuse_protected(options, condition.names, condition.field)
    return parsed


class Rulebook:
    """`fields` are the model's columns, then what the deciding rules read besides, then what only `watch`
    rules do, and last the items that only rules test."""

    def __init__(self, options: TrainOptions, inputs: Sequence[Column], others: Sequence[Column]) -> None:
        self.rules: Sequence[PolicyRule] = options.policy.rules if options.policy else ()
        parsed = parsed_rules(options)
        self._n_inputs = len(inputs)
        self._known = known = {column.name: column for column in (*inputs, *others)}
        pairs = list(zip(self.rules, parsed, strict=True))
        deciding = dict.fromkeys(name for rule, own in pairs if rule.then != "watch" for name in own.names)
        read = deciding | dict.fromkeys(name for condition in parsed for name in condition.names)
        for column in inputs:
            read.pop(column.name, None)
        further = [_field(name, known.get(name), parsed, name not in deciding, options) for name in read]
        further += item_columns(parsed, [*inputs, *further]) if parsed else ()
        self.fields: Sequence[Column] = [*inputs, *further] if further else inputs
        self.conditions = [bind(condition, self.fields) for condition in parsed]
        self.tests: list[list[Test]] = [list(leaves(condition)) for condition in self.conditions]
        # These flag the rules that bar approval when they are true, and those that do when they are unknown.
        self.is_adverse = np.array([rule.then in ("review", "decline") for rule in self.rules], np.bool_)
        self.must_be_known = self.is_adverse & np.array(
            [rule.unknown != "pass" for rule in self.rules], np.bool_
        )

    def unknown_warning(self, rule: int, row: Array) -> dict[str, Any]:
        """Return the warning for a rule that is unknown on this row."""
        unknown = (test for test in self.tests[rule] if _is_unknown(test, row[test.feature]))
        names = list(dict.fromkeys(self.fields[test.feature].field for test in unknown))
        detail = (
            f"The rule `{self.rules[rule].id}` cannot be checked without a usable value of "
            f"{', '.join(f'`{name}`' for name in names)}."
        )
        return {"code": "rule_unknown", "feature": names[0], "detail": detail}

    def example(self) -> dict[str, Example]:
        """Return a value of each field that only rules read. No statistics are kept of these."""
        return {column.name: _example(column) for column in named_fields(self.fields[self._n_inputs :])}

    def notices(self) -> list[Notice]:
        """Warn of each field that the training table lacked, since its name may be a slip."""
        found = []
        for column in named_fields(self.fields):
            if column.name not in self._known:
                near = near_spelling(column.name, self._known)
                detail = (
                    f"A rule reads `{column.name}`, which is not known from the training table. "
                    f"It is taken to be {'a date' if column.type == 'date' else column.type}."
                ) + (f" Did you mean `{near}`?" if near else "")
                facts = {"near": near} if near else {}
                found.append(Notice(code="new_rule_field", feature=column.name, detail=detail, facts=facts))
        return found


def _field(
    name: str, known: Column | None, conditions: Sequence[Parsed], is_optional: bool, options: TrainOptions
) -> Column:
    """Describe a field that is no input. A category whose levels were not kept takes those of the rules."""
    column = known or inferred_column(name, conditions)
    settled: dict[str, Any] = dict(column) | {"optional": is_optional, "mutable": False}
    settled["protected"] = options.columns.get(name, NO_OPTIONS).protected  # A revision may have changed it.
    settled["required"] &= not is_optional
    if known and known.type == "categorical" and (known.rare_levels or not known.levels):
        tests = (test for condition in conditions for test in leaves(condition.root) if test.name == name)
        values = [str(value) for test in tests for value, _ in test.values]
        if known.rare_levels:
            values = [*known.levels, *(own for own in values if level_hash(own, known) in known.rare_levels)]
        settled["levels"] = list(count_levels(name, values, [1] * len(values), known.case_sensitive)[0])
    return Column(**settled)


def _example(column: Column) -> Example:
    if column.type == "items":
        return []
    return (
        column.levels[0] if column.levels else "text" if column.type == "categorical" else decode(column, 0)
    )


def _is_unknown(test: Test, value: float) -> bool:
    return test.operator not in ("is missing", "is present") if math.isnan(value) else value in test.unknown
