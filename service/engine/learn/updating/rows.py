"""The new rows of an update: read as the model reads them, split, and checked against those it knows."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from service.engine.data.checks import NO_OPTIONS
from service.engine.data.column import Column
from service.engine.data.encoding import decode
from service.engine.data.frames import Table, take
from service.engine.data.holdout import DEFAULT_FOLDS, held_rows, validation_for
from service.engine.data.parsing import distinct_cells, infer_column, parse_cells
from service.engine.data.preparation import Prepared, labelled, unlabelled
from service.engine.data.repeats import find_groups, grouping_notices
from service.engine.data.sample import LabelledRows, Sample, too_few_rows, weights_of
from service.engine.data.target import rare_classes
from service.engine.jit import Array
from service.engine.learn.updating.columns import with_new_levels
from service.engine.learn.updating.fingerprints import refuse_learned
from service.engine.model import Model
from service.engine.options import TrainOptions, Validation
from service.errors import Invalid

_LATEST_SHARE = 0.2  # of the rows, that are held out by time


@dataclass(frozen=True, eq=False)
class NewRows:
    prepared: Prepared
    options: TrainOptions  # with the validation that suits these rows
    labelled: Sample  # those that are learned from, and those that are held out
    unlabelled: Sample

    @cached_property
    def everyone(self) -> Sample:
        """All the new rows. `y` is 1 for those with no label, and 0 for the others."""
        everyone = joined(self.labelled, self.unlabelled) if len(self.unlabelled) else self.labelled
        return replace(everyone, y=np.isnan(everyone.y).astype(float))

    @cached_property
    def places(self) -> Array:
        """The position in `everyone` of each row that is not held out."""
        return np.searchsorted(self.labelled.rows, self.prepared.train.rows)

    def population(self, learned: Sample) -> Sample:
        """Add the unlabelled rows to some of the labelled, with less weight in the same proportion."""
        if not len(self.unlabelled):
            return learned
        weight = weights_of(self.unlabelled) * weights_of(learned).sum() / weights_of(self.labelled).sum()
        return joined(learned, replace(self.unlabelled, y=np.zeros(len(weight)), weight=weight))


def joined(first: Sample, second: Sample) -> Sample:
    values = np.concatenate([first.values.T, second.values.T], axis=1).T
    parts = ((own.y, weights_of(own), own.rows) for own in (first, second))
    return Sample(values, *map(np.concatenate, zip(*parts, strict=True)))


def read_new_rows(model: Model, frame: Any) -> NewRows:
    table, target = Table(frame), model.target
    sample = labelled(model.columns, target, model.options, frame)
    if len(sample) < 2:
        raise too_few_rows(len(sample), table.height, model.options)
    options = _with_validation(model, table, sample.rows)
    inputs = [
        distinct_cells(take(table[column.name], sample.rows))[1] if column.type == "categorical" else values
        for column, values in zip(model.columns, sample.values.T, strict=True)
    ]
    grouping, groups = find_groups(table, options, sample.rows, inputs, sample.y)
    held, n_folds, groups = _split(
        table, LabelledRows(sample.rows, sample.y, sample.weight, groups), model, options
    )
    sample = replace(sample, groups=groups)
    learned = np.arange(len(sample)) if held is None else np.flatnonzero(~held)
    train = sample.at(learned)
    refuse_learned(model, frame, sample, train)

    others = sample.at(learned[:0])
    if len(sample) < table.height:
        others = unlabelled(model.columns, target, options, frame)
    columns = list(model.columns)
    for at, column in enumerate(model.columns):
        if column.type == "categorical" and (train.values[:, at] < 0).any():
            cells = table[column.name]
            columns[at] = with_new_levels(column, take(cells, train.rows), take(cells, others.rows))
            for own in (sample, train, others):
                own.values[:, at] = parse_cells(take(cells, own.rows), columns[at])

    validation = None if held is None else sample.where(held)
    notices = grouping_notices(grouping, options)
    if target.classes:
        notices += rare_classes(target, (validation or train).y)
    unread = list(model.other_columns)
    prepared = Prepared(
        columns, target, train, validation, n_folds, grouping, others.values[:0], notices, unread
    )
    return NewRows(prepared, options, sample, others)


def _split(
    table: Table, labels: LabelledRows, model: Model, options: TrainOptions
) -> tuple[Array | None, int | None, Array | None]:
    """Return the held-out rows or the number of folds, and the groups that they keep together.

    The figures are never in-sample. Where `validation` holds nothing out, or cannot, they come from folds.
    """
    groups = labels.groups if labels.groups is not None and np.ptp(labels.groups) else None
    with suppress(Invalid):
        plan = validation_for(options, len(labels.y), labels.groups)
        held = held_rows(table, labels, bool(model.classes), options)
        if plan is not None:
            return held, plan.folds, groups
    return None, DEFAULT_FOLDS, groups


def _with_validation(model: Model, table: Table, rows: Array) -> TrainOptions:
    """Hold rows out as the earlier version did, or else by default, if the new table does not allow that."""
    options, asked = model.options, model.options.holdout
    if asked.column in table.names and (start := _latest_from(options, table, rows)) is not None:
        return options.model_copy(update={"validation": asked.model_copy(update={"start": start})})
    name = asked.column or asked.group
    if asked.dataset is None and asked.column is None and (name is None or name in table.names):
        return options
    rest = Validation(fraction=asked.fraction, folds=asked.folds) if asked.fraction or asked.folds else None
    options = options.model_copy(update={"validation": rest})
    if name is None or options.features or name in (*options.ignore, *(own.name for own in model.columns)):
        return options
    return options.model_copy(update={"ignore": [*options.ignore, name]})  # It must not become an input.


def _latest_from(options: TrainOptions, table: Table, rows: Array) -> int | float | str | None:
    """Return the date from which the latest rows start, unless some have none or that leaves too few."""
    name = options.holdout.column or ""
    found = infer_column(take(table[name], rows), options.columns.get(name, NO_OPTIONS).type)
    if found.values is None or not np.isfinite(found.values).all():
        return None
    start = float(np.quantile(found.values, 1 - _LATEST_SHARE, method="higher"))
    leaves_enough = np.mean(found.values < start) >= 0.5
    return decode(Column(name=name, type=found.type), start) if leaves_enough else None
