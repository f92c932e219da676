"""Check a policy's rules against a dataset's profile, to refuse a training before its job starts."""

from collections.abc import Iterable

import polars as pl

from service.engine.conditions.binding import bind
from service.engine.conditions.syntax import Parsed, leaves
from service.engine.data.checks import NO_OPTIONS, declared_type
from service.engine.data.column import Column
from service.engine.data.other_columns import keeps_levels, with_all_levels
from service.engine.data.profile import ColumnProfile, Profile
from service.engine.explain.rulebook import parsed_rules
from service.engine.options import TrainOptions


def check_rules(options: TrainOptions, found: Profile) -> None:
    check_levels(parsed_rules(options), options, found)


def check_levels(conditions: Iterable[Parsed], options: TrainOptions, found: Profile) -> None:
    """Raise for a level that a category never had, where the profile lists all that it had."""
    profiles = {column.name: column for column in found.columns}
    for condition in conditions:
        for test in leaves(condition.root):
            if test.name in profiles and (column := _category(profiles[test.name], options, found.rows)):
                bind(Parsed(test, condition.field), [column])


def _category(found: ColumnProfile, options: TrainOptions, rows: int) -> Column | None:
    asked = options.columns.get(found.name, NO_OPTIONS)
    is_listed = found.type == "categorical" and 0 < found.distinct == len(found.top)
    if not is_listed or declared_type(asked) or asked.case_sensitive:
        return None
    if not keeps_levels(found.name, found.distinct, rows - found.missing, options):
        return None
    return with_all_levels(found.name, pl.Series([str(level.value) for level in found.top]), asked)
