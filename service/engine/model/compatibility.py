"""Backward compatibility: what a version's callers depend on, and which changes would break them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from service.engine.data.column import Column
from service.engine.data.notice import listed
from service.engine.data.target import Target
from service.engine.explain.policy import Grades
from service.engine.options import Policy

_MARKS = {".": "point", ",": "comma"}


class Interface(NamedTuple):
    columns: Sequence[Column]  # with the fields that only rules read, and without any items
    target: Target
    policy: Policy | None
    has_counterfactuals: bool

    def breaking_changes(self, older: "Interface") -> list[str]:
        """List what would break the callers of `older` if this version answered them instead."""
        before = {column.name: column for column in older.columns}
        needed = [column for column in self.columns if not column.optional]
        changes = [text for column in needed for text in _input_changes(before.get(column.name), column)]
        ranged = {column.name for column in self.columns if column.range}
        unchecked = [column.name for column in older.columns if column.range and column.name not in ranged]
        changes += [f"It does not check the `range` of `{name}`." for name in unchecked]
        changes += _target_changes(older.target, self.target)
        changes += _policy_changes(older.policy, self.policy) if older.policy else []
        if older.has_counterfactuals and not self.has_counterfactuals:
            needs = "one tree or a scorecard, and a `mutable` input"
            changes.append(f"It refuses to give a `counterfactual`, which needs {needs}.")
        return changes


def _input_changes(older: Column | None, newer: Column) -> Iterator[str]:
    name = f"`{newer.name}`"
    if older is None:
        yield f"It adds the input {name}."
    elif older.optional:
        yield f"It needs {name}, which only `watch` rules read before."
    elif older.type != newer.type:
        yield f"It reads {name} as {newer.type}, not {older.type}."
    else:
        if newer.required and not older.required:
            yield f"It makes {name} required."
        if older.separator is not None and newer.separator != older.separator:
            yield f"It does not split the text of {name} at {older.separator!r}."
        if newer.decimal != older.decimal:
            yield f"It reads {name} with a decimal {_MARKS[newer.decimal]}, not a {_MARKS[older.decimal]}."
        if older.day_first is not None and newer.day_first != older.day_first:
            yield f"It does not read {name} with the {'day' if older.day_first else 'month'} first."
        if newer.first_year != older.first_year:
            yield f"It reads two-digit years in {name} from {newer.first_year} on, not {older.first_year}."
        if newer.type == "categorical" and newer.case_sensitive != older.case_sensitive:
            yield f"It {'heeds' if newer.case_sensitive else 'ignores'} the letter case of {name}."
        if lost := sorted(older.missing_texts - newer.missing_texts):
            yield f"It does not read {listed(lost)} in {name} as a null."
        if lost := [f"{code:.15g}" for code in older.special if code not in newer.special]:
            yield f"It reads {', '.join(lost)} in {name} as an amount, not as a special code."


def _policy_changes(older: Policy, newer: Policy | None) -> Iterator[str]:
    if newer is None:
        yield "It has no policy, so its answers have no `decision`."
        return
    for cutoff in ("review", "decline"):
        if getattr(older, cutoff) is not None and getattr(newer, cutoff) is None:
            yield f"Its policy has no `{cutoff}` cut-off."
    if (enforced := _enforced(older)) and not _enforced(newer):
        yield f"Its policy has no rules that review or decline, and had {listed(enforced)}."
    before, after = Grades(older).names, Grades(newer).names
    if before and before != after:
        yield f"Its `grades` are {listed(after) or 'gone'}, and were {listed(before)}."


def _enforced(policy: Policy) -> list[str]:
    return [rule.id for rule in policy.rules if rule.then in ("review", "decline")]


def _target_changes(older: Target, newer: Target) -> list[str]:
    """Labels are compared as written, since `1` and `true` differ to a caller."""
    if older.task != newer.task:
        return [f"Its task is {newer.task}, not {older.task}."]
    if set(map(repr, older.classes)) != set(map(repr, newer.classes)):
        return [f"Its classes are {newer.classes}, not {older.classes}."]
    if older.positive_class != newer.positive_class:
        return [f"Its positive class is {newer.positive_class!r}, not {older.positive_class!r}."]
    return []
