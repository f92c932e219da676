"""Checks of training options. Each runs both on a dataset's profile, before a job, and in training."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from service.engine.data.categories import canonical_text, normalized_key
from service.engine.data.column import Column
from service.engine.data.frames import require_columns
from service.engine.data.notice import listed
from service.engine.data.parsing import UNSEEN, parse
from service.engine.files.dates import FIRST_DAY, LAST_DAY
from service.engine.files.inference import ColumnType
from service.engine.options import ColumnOptions, TrainOptions
from service.engine.options import parse as parse_options
from service.errors import Invalid

MAX_CLASSES = 256

NO_OPTIONS = ColumnOptions()


def input_names(
    options: TrainOptions, names: Sequence[str], rows: int, may_lack: Collection[str]
) -> list[str]:
    """Return the `features`, or else the columns that have no other role, in the table's order."""
    if rows == 0:
        raise Invalid("no_rows", "The table has no rows. Training needs at least two.")
    named = roles_of(options)
    mentioned = [("features", name) for name in options.features or ()]
    mentioned += [("ignore", name) for name in options.ignore if name not in may_lack]
    mentioned += [("columns", name) for name in options.columns if name not in may_lack]
    require_columns(named + mentioned, names)
    taken = {name for _, name in named}
    if len(taken) < len(named) or options.target in options.ignore:
        detail = (
            "`target`, `weight` and the column of `validation` must differ, and `target` cannot be ignored."
        )
        raise Invalid("invalid_option", detail, field="target")
    for field, name in named:
        _check_role(name, field, options.columns.get(name, NO_OPTIONS))
    _check_protected(options, named + [("features", name) for name in options.features or ()])
    taken.update(options.ignore, options.protected)
    if clashing := [name for name in options.features or () if name in taken]:
        detail = f"`{clashing[0]}` is among the `features`, but is also ignored or has another role."
        raise Invalid("invalid_option", detail, field="features")
    wanted = set(options.features or names) - taken
    inputs = [name for name in names if name in wanted]
    if not inputs:
        raise no_inputs(options, [])
    return inputs


def roles_of(options: TrainOptions) -> list[tuple[str, str]]:
    """Pair each option that gives a column a role with that column."""
    roles = {"target": options.target, "weight": options.weight}
    roles |= {"validation.column": options.holdout.column, "validation.group": options.holdout.group}
    return [(field, name) for field, name in roles.items() if name is not None]


def with_markers(options: TrainOptions, found: Iterable[Mapping[str, list[str]]]) -> TrainOptions:
    """Add to each column's `missing` the markers that were met in it, where its tables were read."""
    columns, roles = dict(options.columns), {name for _, name in roles_of(options)}
    for name, markers in (pair for own in found for pair in own.items() if pair[0] not in roles):
        asked = columns.get(name, NO_OPTIONS)
        missing = list(dict.fromkeys(asked.missing + markers))
        columns[name] = parse_options(
            ColumnOptions, asked.model_dump(exclude_unset=True) | {"missing": missing}
        )
    return options if columns == options.columns else options.model_copy(update={"columns": columns})


def _check_protected(options: TrainOptions, uses: Iterable[tuple[str, str]]) -> None:
    for field, name in uses:
        if options.columns.get(name, NO_OPTIONS).protected:
            detail = f"`{field}` names `{name}`, which is `protected`, so training may not read it."
            raise Invalid("protected_column", detail, field=field)


def refuse_protected(options: TrainOptions, names: Collection[str], field: str | None) -> None:
    """Refuse the condition at `field` if any of the `names` that it reads is protected."""
    for name in options.protected:
        if name in names:
            detail = f"`{field}` reads `{name}`, which is `protected`, so no rule may read it."
            raise Invalid("protected_column", detail, field=field)


def is_asked_for(name: str, options: TrainOptions) -> bool:
    """Whether the request makes the column an input, even if it looks like a date or an id."""
    return bool(options.features or declared_type(options.columns.get(name, NO_OPTIONS)))


def check_ranges_apply(options: TrainOptions, inputs: Collection[str]) -> None:
    """Refuse a `range` on a column that is no input, since no record would be checked against it."""
    for name, asked in options.columns.items():
        if asked.range and name not in inputs:
            raise _misplaced(name, "range", "it is ignored or left out, so no record is checked against it")


def _check_role(name: str, role: str, asked: ColumnOptions) -> None:
    if declared_type(asked) == "items":
        raise not_single(name, role, f"the `{role}`")
    for option in ("missing", "special", "monotone", "order", "mutable", "range", "required", "reason"):
        if getattr(asked, option):
            raise _misplaced(name, option, f"it is the `{role}`, not an input")


def no_inputs(options: TrainOptions, left_out: list[str]) -> Invalid:
    detail = f"The table has no column to learn from, only the target `{options.target}`"
    detail += f" and ids or dates ({listed(left_out)}), which need a `type` to be used." if left_out else "."
    return Invalid("no_features", detail)


def declared_type(asked: ColumnOptions) -> ColumnType | None:
    if asked.separator and not asked.type:
        return "items"
    return asked.type or ("categorical" if asked.order is not None else "numeric" if asked.special else None)


def declared_task(options: TrainOptions) -> str | None:
    declared = options.columns.get(options.target, NO_OPTIONS).type
    return options.task or {"categorical": "classification", "numeric": "regression"}.get(declared or "")


def check_column(name: str, asked: ColumnOptions, settled: ColumnType) -> None:
    if settled == "items":
        for option in ("special", "monotone", "order", "direction", "mutable", "range"):
            if getattr(asked, option):
                raise _misplaced(name, option, "it holds items, and the setting is for a single value")
    elif asked.separator:
        raise _misplaced(name, "separator", f"it is {settled}, and only items are split")
    if asked.special and settled != "numeric":
        raise _misplaced(name, "special", f"it is {settled}, and only numbers have special codes")
    if asked.order is not None and settled != "categorical":
        raise _misplaced(name, "order", f"it is {settled}, and so has an order already")
    if asked.range and settled == "categorical":
        raise _misplaced(name, "range", "it is categorical")
    if asked.range and asked.range[0] > asked.range[1]:
        raise _misplaced(name, "range", "its lower end is above its upper end")
    bounds = asked.range or ()
    if settled == "date" and not all(FIRST_DAY <= day <= LAST_DAY for day in bounds):
        why = "it is a date, whose range is in days since 1970, and these are off the calendar"
        raise _misplaced(name, "range", why)
    if settled == "categorical" and asked.order is None:
        _check_unordered(name, asked)
    if asked.order is not None:
        keys = {normalized_key(canonical_text(level) or "", asked.case_sensitive) for level in asked.order}
        if not keys or "" in keys or len(keys) < len(asked.order):
            detail = f"The `order` of `{name}` must list each level once, and no blank one."
            raise Invalid("invalid_option", detail, field=f"columns.{name}.order")


def _check_unordered(name: str, asked: ColumnOptions) -> None:
    directed = {
        "monotone": asked.monotone,
        "direction": asked.direction,
        "mutable": isinstance(asked.mutable, str),
        "reason": asked.reason and (asked.reason.low or asked.reason.high),
    }
    for option in filter(directed.get, directed):
        raise _misplaced(name, option, "it is categorical, and has no `order` to say what is low or high")


def check_order(column: Column, levels: Iterable[str]) -> None:
    if unranked := [level for level in levels if parse(level, column) == UNSEEN]:
        detail = (
            f"The `order` of `{column.name}` lacks {listed(unranked)}. List every level that the rows have."
        )
        raise Invalid("invalid_option", detail, field=f"columns.{column.name}.order")


def not_single(name: str, field: str, what: str) -> Invalid:
    return Invalid("invalid_option", f"`{name}` holds items, so it cannot be {what}.", field=field)


def _misplaced(name: str, option: str, why: str) -> Invalid:
    return Invalid(
        "invalid_option", f"`{name}` cannot have `{option}`: {why}.", field=f"columns.{name}.{option}"
    )


def check_classes(options: TrainOptions, n_classes: int) -> None:
    """Refuse the options that do not suit the number of classes, which is 0 for regression."""
    target = options.target
    if n_classes > MAX_CLASSES:
        detail = (
            f"`{target}` has {n_classes:,} classes, and the limit is {MAX_CLASSES}. "
            'Merge some, or set "task": "regression" if it is a quantity.'
        )
        raise Invalid("too_many_classes", detail, field="target")
    monotone = n_classes > 0 and any(asked.monotone for asked in options.columns.values())
    directed = "policy" if options.policy else "monotone" if monotone else None
    field = directed or ("positive_class" if options.positive_class is not None else None)
    if field and n_classes != 2:
        has = f"has {n_classes}" if n_classes else "is a number to predict"
        detail = f"`{field}` needs a target with two classes, and `{target}` {has}."
        raise Invalid("needs_two_classes", detail, field=field)
    if directed and options.positive_class is None:
        detail = (
            f"With `{directed}`, set `positive_class` to the bad outcome of `{target}`. "
            "A wrong guess would decline the best applicants."
        )
        raise Invalid("positive_class_required", detail, field="positive_class")
