"""Check training options against a dataset's profile, to refuse a request before its job starts."""

from collections.abc import Collection
from typing import Any

from service.engine.data import checks
from service.engine.data.categories import canonical_text
from service.engine.data.column import Column
from service.engine.data.notice import Notice, quoted
from service.engine.data.profile import ColumnProfile, Profile
from service.engine.data.sample import too_few_rows
from service.engine.data.target import Target, one_class, task_of_numbers
from service.engine.files.cells import is_marker
from service.engine.files.numbers import read_number
from service.engine.options import ColumnOptions, TrainOptions
from service.errors import Invalid

_FAULTS = ("mixed_column", "invalid_items")


def check_options(options: TrainOptions, found: Profile, may_lack: Collection[str] = ()) -> str | None:
    """Raise what is sure to fail in training, and return the task if that is sure too.

    Any check that depends on which rows training drops is left to training.
    """
    columns = {column.name: column for column in found.columns}
    names = checks.input_names(options, list(columns), found.rows, may_lack)
    target = columns[options.target]
    if (labelled := found.rows - target.missing) < 2:
        raise too_few_rows(labelled, found.rows, options)
    if options.weight is not None and not options.exclude_labels:
        _check_numbers(columns[options.weight], "invalid_weight", "a weight")
    weighs_zero = options.weight is not None and columns[options.weight].low == 0
    keeps_labels = not options.exclude_labels and not weighs_zero
    faults = {notice.feature: notice for notice in found.warnings if notice.code in _FAULTS}
    for name in names:
        if (asked := options.columns.get(name)) and (declared := checks.declared_type(asked)):
            checks.check_column(name, asked, declared)
    if keeps_labels and not target.missing:
        _check_inputs(options, [columns[name] for name in names], faults, found.warnings)
    # Only training can tell lists from text that looks like them, which may be classes.
    if keeps_labels and target.name not in faults and target.type != "items":
        return _check_target(options, target)
    if options.policy and options.positive_class is None:
        checks.check_classes(options, 2)
    return checks.declared_task(options)


def _check_inputs(
    options: TrainOptions,
    inputs: list[ColumnProfile],
    faults: dict[str | None, Notice],
    warnings: list[Notice],
) -> None:
    left_out = {notice.feature for notice in warnings if notice.code.endswith("_ignored")}
    used = 0
    for column in inputs:
        asked = options.columns.get(column.name, checks.NO_OPTIONS)
        declared = checks.declared_type(asked)
        if checks.is_asked_for(column.name, options) or column.name not in left_out:
            used += 1
            if asked.missing:  # Without those cells, the column may have another type and no fault.
                continue
            checks.check_column(column.name, asked, declared or column.type)
            if column.name in faults and declared in (None, column.type) and not asked.separator:
                raise Invalid(faults[column.name].code, faults[column.name].detail, field=column.name)
            if options.holdout.column is None:  # A level may be new in the later rows.
                _check_order(column, asked)
    if not used:
        raise checks.no_inputs(options, [column.name for column in inputs])


def _check_order(column: ColumnProfile, asked: ColumnOptions) -> None:
    if asked.order is not None and column.type == "categorical":
        fields: dict[str, Any] = {"type": column.type, "levels": list(map(canonical_text, asked.order))}
        ordered = Column(**asked.model_dump() | fields, name=column.name)
        checks.check_order(ordered, [str(frequent.value) for frequent in column.top])


def _check_target(options: TrainOptions, target: ColumnProfile) -> str | None:
    values = [frequent.value for frequent in target.top]
    is_listed = len(values) == target.distinct
    has_fractions = any(isinstance(value, float) for value in values)
    task = checks.declared_task(options)
    if task is None and target.type == "numeric" and target.distinct:
        task = task_of_numbers(target.distinct, values)
    if task == "regression":
        checks.check_classes(options, 0)
        _check_numbers(target, "invalid_value", "a target of regression")
    elif target.type != "date" and not options.columns.get(target.name, checks.NO_OPTIONS).case_sensitive:
        if target.distinct == 1:
            raise one_class(target.name, values[0])
        if target.distinct:
            checks.check_classes(options, target.distinct)
        if is_listed and not has_fractions:
            _check_labels(options, Target(name=target.name, task="classification", classes=sorted(values)))
    return task or ("classification" if target.type == "categorical" else None)


def _check_numbers(column: ColumnProfile, code: str, role: str) -> None:
    texts = [str(frequent.value) for frequent in column.top] if column.type == "categorical" else []
    if words := [text for text in texts if read_number(text) is None and not is_marker(text)]:
        detail = f"`{column.name}` holds text, such as {quoted(words[0])}, and {role} must be a number."
        raise Invalid(code, detail, field=column.name)


def _check_labels(options: TrainOptions, target: Target) -> None:
    if options.positive_class is not None:
        target.index(options.positive_class, "positive_class")
    for name in ("class_weight", "costs"):
        if isinstance(by_label := options.params.given.get(name), dict):
            for label in by_label:
                target.index(label, f"params.{name}")
