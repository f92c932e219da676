"""From a table and training options to the column spec and the samples that a learner reads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from service.engine.compiled import Array
from service.engine.data.checks import NO_OPTIONS, input_names, no_inputs
from service.engine.data.column import Column
from service.engine.data.encoding import parse_columns, stack
from service.engine.data.frames import Table, each, take
from service.engine.data.guards import rare_classes
from service.engine.data.holdout import held_rows, validation_for
from service.engine.data.inputs import Input, describe, read_input
from service.engine.data.labels import (
    Labels,
    classes_of,
    infer_target,
    read_labels,
    too_few_rows,
    wanted_rows,
    with_positive_class,
)
from service.engine.data.notice import Notice
from service.engine.data.sample import Prepared, Sample
from service.engine.data.table import cell_error
from service.engine.data.target import Target
from service.engine.options import TrainOptions
from service.errors import Invalid


def prepare(frame: Any, options: TrainOptions, validation_frame: Any = None) -> Prepared:
    table = Table(frame)
    names = input_names(options, table.names, table.height)
    target, labels, held, notices = _prepare_target(table, options)
    training = np.arange(len(labels.y)) if held is None else np.flatnonzero(~held)
    inputs = _read_inputs(table, names, options, labels.rows, training, notices)
    train = _sample([source.values for source in inputs], training, labels)
    columns = _describe_inputs(inputs, train, labels.rows, notices)
    plan, validation = validation_for(options, len(labels.y)), None
    if held is not None:
        validation = _sample([source.values for source in inputs], np.flatnonzero(held), labels)
        for at in np.flatnonzero(np.isinf(validation.values).any(axis=0)):
            inputs[at].check(labels.rows)
    elif plan and plan.dataset is not None:
        validation = _validation_dataset(columns, target, options, validation_frame)
    if target.classes and plan:
        notices += rare_classes(target, (validation or train).y)
    return Prepared(columns, target, train, validation, plan.folds if plan else None, notices)


def labelled(columns: Sequence[Column], target: Target, options: TrainOptions, frame: Any) -> Sample:
    """Another table's rows, dropped and weighted as in training. It may lack the weight column."""
    table = Table(frame)
    return _encode(columns, table, _labels(table, target, options))


def split(
    columns: Sequence[Column], target: Target, options: TrainOptions, frame: Any
) -> tuple[Sample, Sample | None]:
    """The training and the validation rows of the table that a model was trained on."""
    table = Table(frame)
    labels = _labels(table, target, options)
    held = held_rows(table, labels, bool(target.classes), options)
    if held is None:
        return _encode(columns, table, labels), None
    return _encode(columns, table, labels.where(~held)), _encode(columns, table, labels.where(held))


def _prepare_target(table: Table, options: TrainOptions) -> tuple[Target, Labels, Array | None, list[Notice]]:
    rows, weights, notices = wanted_rows(table, options)
    target, merged = infer_target(table, options, rows)
    labels = read_labels(table, target, rows, weights)
    if len(labels.y) < 2:
        raise too_few_rows(len(labels.y), table.height, options)
    if dropped := len(rows) - len(labels.y):
        detail = f"{dropped:,} of {len(rows):,} rows have no `{target.name}`, and were dropped."
        notices.append(Notice(code="missing_target", feature=target.name, detail=detail))
    held = held_rows(table, labels, bool(target.classes), options)
    y = labels.y if held is None else labels.y[np.flatnonzero(~held)]
    if held is not None and target.classes and (merged or _lacks_a_class(y, target)):
        # Held rows must have no say in the classes or their spelling.
        cells = take(table[target.name], labels.rows[~held])
        target, merged = classes_of(target.name, cells, target.case_sensitive)
        labels = read_labels(table, target, rows, weights)
        y = labels.y[~held]
    target, assumed = with_positive_class(target, options, y)
    return target, labels, held, [*notices, *merged, *assumed]


def _lacks_a_class(y: Array, target: Target) -> bool:
    return not np.bincount(y.astype(np.intp), minlength=len(target.classes)).all()


def _read_inputs(
    table: Table, names: list[str], options: TrainOptions, rows: Array, training: Array, notices: list[Notice]
) -> list[Input]:
    def read(name: str) -> Input | Notice:
        return read_input(name, take(table[name], rows), options.columns.get(name, NO_OPTIONS), training)

    results = each(read, names, len(rows))
    notices += [result for result in results if isinstance(result, Notice)]
    inputs = [result for result in results if isinstance(result, Input)]
    if not inputs:
        raise no_inputs(options, names)
    return inputs


def _describe_inputs(inputs: list[Input], train: Sample, rows: Array, notices: list[Notice]) -> list[Column]:
    results = each(lambda at: describe(inputs[at], train.values[:, at], rows), range(len(inputs)), len(train))
    notices += [notice for _, found in results for notice in found]
    return [column for column, _ in results]


def _sample(sources: list[Array], positions: Array, labels: Labels) -> Sample:
    """`sources` and `labels` cover the same rows."""
    part = labels.at(positions)
    return Sample(stack(sources, positions), part.y, part.weight, part.rows)


def _validation_dataset(columns: list[Column], target: Target, options: TrainOptions, frame: Any) -> Sample:
    if frame is None:
        raise Invalid(
            "invalid_validation", "`validation.dataset` must be a table.", field="validation.dataset"
        )
    try:
        return labelled(columns, target, options, frame)
    except Invalid as error:
        raise Invalid(error.code, f"In the validation dataset: {error.detail}", **error.where) from None


def _labels(table: Table, target: Target, options: TrainOptions) -> Labels:
    rows, weights, _ = wanted_rows(table, options)
    labels = read_labels(table, target, rows, weights)
    if not len(labels.y):
        raise Invalid("no_rows", f"No row has a label in `{target.name}` that counts.", field=target.name)
    return labels


def _encode(columns: Sequence[Column], table: Table, labels: Labels) -> Sample:
    values = stack(parse_columns(columns, table), labels.rows)
    for at in np.flatnonzero(np.isinf(values).any(axis=0)).tolist():
        row = int(labels.rows[np.isinf(values[:, at]).argmax()])
        raise cell_error(table[columns[at].name], row, columns[at])
    return Sample(values, labels.y, labels.weight, labels.rows)
