"""From a table and training options to the column spec and the samples that a learner reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from service.engine.data.checks import check_ranges_apply, input_names, is_asked_for, no_inputs
from service.engine.data.column import Column, named_fields
from service.engine.data.encoding import encode_rows, faulty_rows, items_by_source, stack
from service.engine.data.exclusions import answer_columns
from service.engine.data.frames import Table, map_columns, require_columns, take
from service.engine.data.holdout import check_inherited_date, held_rows, validation_for
from service.engine.data.inputs import RawInput, describe, read_input, with_levels
from service.engine.data.item_statistics import describe_items
from service.engine.data.items import Items
from service.engine.data.keys import group_keys
from service.engine.data.notice import Notice, listed
from service.engine.data.other_columns import other_columns
from service.engine.data.parsing import cell_error
from service.engine.data.repeats import Grouping, copies_in, find_groups, grouping_notices, groups_of
from service.engine.data.sample import (
    LabelledRows,
    Sample,
    read_labels,
    too_few_rows,
    wanted_rows,
    with_excluded_rows,
)
from service.engine.data.sparse import UNREAD, ItemColumn, Rows, SparseRows, dense_part
from service.engine.data.target import Target, classes_of, infer_target, rare_classes, with_positive_class
from service.engine.jit import Array
from service.engine.options import Inherited, TrainOptions
from service.engine.sampling import systematic_sample
from service.errors import Invalid

MOST_UNLABELLED = 20_000  # rows without a label that are kept, to compare with the labelled ones


@dataclass(frozen=True, eq=False)
class Prepared:
    columns: list[Column]
    target: Target
    train: Sample
    validation: Sample | None
    folds: int | None
    grouping: Grouping
    unlabelled: Any  # some of the rows that have no label, encoded as a sample's values are
    warnings: list[Notice]
    other_columns: list[Column]
    item_names: Mapping[int, pl.Series] = field(default_factory=dict)  # by source, the item that each id is

    def item_columns(self, sources: Array, ids: Array) -> list[Column]:
        """Describe these items, each an id of its source, by the training rows."""
        texts = np.empty(len(ids), object)
        for source, names in self.item_names.items():
            texts[sources == source] = names.gather(ids[sources == source]).cast(pl.String).to_list()
        return describe_items(self.columns, self.train.values.reading(sources, ids), texts.tolist())

    def with_items(self, sources: Array, ids: Array) -> "Prepared":
        """Make these items the columns after the dense ones, in place of any others."""
        if not self.item_names:
            return self
        held = self.validation and replace(
            self.validation, values=self.validation.values.reading(sources, ids)
        )
        return replace(
            self,
            columns=[*named_fields(self.columns), *self.item_columns(sources, ids)],
            train=replace(self.train, values=self.train.values.reading(sources, ids)),
            validation=held,
            unlabelled=self.unlabelled.reading(sources, ids),
        )


def prepare(
    frame: Any, options: TrainOptions, validation_frame: Any = None, inherited: Inherited | None = None
) -> Prepared:
    table, inherited = Table(frame), inherited or Inherited()
    names = input_names(options, table.names, table.height, inherited.columns)
    rows, weights, notices = wanted_rows(table, options)
    target, merged = infer_target(table, options, rows)
    labels = _training_labels(table, target, options, rows, weights, notices)
    inputs = read_inputs(table, names, options, labels.rows, notices)
    check_ranges_apply(options, {*(own.fields["name"] for own in inputs), *inherited.columns})
    grouping, groups = _groups(table, options, labels, inputs)
    labels = replace(labels, groups=groups)
    held = held_rows(table, labels, bool(target.classes), options)
    training = np.arange(len(labels.y)) if held is None else np.flatnonzero(~held)
    if held is not None and inherited.most_held_out:
        check_inherited_date(int(held.sum()), len(held), options, inherited.most_held_out)
    if held is not None and target.classes and (merged or _lacks_a_class(labels.y[training], target)):
        # Held-out rows must have no say in the classes or their spelling.
        cells = take(table[target.name], labels.rows[training])
        target, merged = classes_of(target.name, cells, target.case_sensitive)
        labels = replace(read_labels(table, target, rows, weights), groups=groups)
    target, assumed = with_positive_class(target, options, labels.y[training])
    notices += [*merged, *assumed, *grouping_notices(grouping, options), *gone_columns(table, inherited)]
    inputs = map_columns(lambda source: with_levels(source, training), inputs, len(labels.y))
    train = _sample(inputs, training, labels)
    columns = _describe_inputs(inputs, train, labels.rows, notices)
    items = {at: own.items for at, own in enumerate(inputs) if own.items}
    plan, validation = validation_for(options, len(labels.y), groups), None
    if held is not None:
        validation = _sample(inputs, np.flatnonzero(held), labels)
        for at in np.flatnonzero(np.isinf(dense_part(validation.values)).any(axis=0)):
            inputs[at].check(labels.rows)
    elif plan and plan.dataset is not None:
        validation = validation_dataset(columns, target, options, validation_frame, items)
    if target.classes and plan:
        notices += rare_classes(target, (validation or train).y)
    others = _others(rows, labels.rows)
    _, values = readable(columns, table, others[systematic_sample(len(others), MOST_UNLABELLED)], items)
    folds, unread = plan.folds if plan else None, other_columns(table, options, [c.name for c in columns])
    item_names = {at: own.names for at, own in items.items()}
    return Prepared(columns, target, train, validation, folds, grouping, values, notices, unread, item_names)


def _groups(
    table: Table, options: TrainOptions, labels: LabelledRows, inputs: list[RawInput]
) -> tuple[Grouping, Array | None]:
    keys = [own.keys(labels.rows) for own in inputs]
    cells = {own.fields["name"]: (keys[at], own.items) for at, own in enumerate(inputs) if own.items}
    return find_groups(table, options, labels.rows, keys, labels.y, cells)


def labelled(
    columns: Sequence[Column], target: Target, options: TrainOptions, frame: Any, needs_some: bool = True
) -> Sample:
    """Encode a table's labelled rows, dropped and weighted as in training. It may lack the weights."""
    table = Table(frame)
    return _encode(columns, table, _labels(table, target, options, needs_some))


def unlabelled(
    columns: Sequence[Column], target: Target, options: TrainOptions, frame: Any, with_excluded: bool = False
) -> Sample:
    """Encode the readable rows that `labelled` drops for having no label, or if asked, an excluded one.

    Their `y` is NaN.
    """
    table = Table(frame)
    rows, weights, _ = wanted_rows(table, options)
    labels = read_labels(table, target, rows, None)
    if with_excluded:
        rows, weights = with_excluded_rows(table.height, rows, weights)
    rows, values = readable(columns, table, _others(rows, labels.rows))
    return Sample(values, np.full(len(rows), np.nan), None if weights is None else weights[rows], rows)


def split(
    columns: Sequence[Column], target: Target, options: TrainOptions, grouping: Grouping, frame: Any
) -> tuple[Sample, Sample | None]:
    """Return the training and the validation rows of the table that a model was trained on."""
    table = Table(frame)
    labels = _labels(table, target, options)
    held: Array | None
    if grouping.hashed and grouping.hashed.held_below is not None:
        names = [column.name for column in columns]
        keys = group_keys(table, names, labels.rows, grouping, options.params.random_state)
        held = keys < grouping.hashed.held_below
    else:
        copies = copies_in(named_fields(columns), table, labels.rows) if grouping.copies else None
        labels = replace(labels, groups=groups_of(table, options, labels.rows, grouping, copies))
        held = held_rows(table, labels, bool(target.classes), options)
    if held is None:
        return _encode(columns, table, labels), None
    items = items_by_source(columns, table)
    return _encode(columns, table, labels.where(~held), items), _encode(
        columns, table, labels.where(held), items
    )


def _training_labels(
    table: Table,
    target: Target,
    options: TrainOptions,
    rows: Array,
    weights: Array | None,
    notices: list[Notice],
) -> LabelledRows:
    labels = read_labels(table, target, rows, weights)
    if len(labels.y) < 2:
        raise too_few_rows(len(labels.y), table.height, options)
    if dropped := len(rows) - len(labels.y):
        notices.append(unlabelled_notice(target.name, dropped, len(rows)))
    return labels


def unlabelled_notice(target: str, dropped: int, total: int) -> Notice:
    detail = f"{dropped:,} of {total:,} rows have no `{target}`, and were not learned from."
    return Notice(
        code="missing_target", feature=target, detail=detail, facts={"rows": dropped, "total": total}
    )


def _others(rows: Array, some: Array) -> Array:
    return rows[:0] if len(some) == len(rows) else np.setdiff1d(rows, some, assume_unique=True)


def readable(
    columns: Sequence[Column], table: Table, rows: Array, items: Mapping[int, Items] | None = None
) -> tuple[Array, Rows]:
    """Return those of `rows` that the model would answer, and their encoded values."""
    if not len(rows) and all(column.type != "items" for column in columns):
        return rows, np.empty((0, len(columns)))
    items = items_by_source(columns, table) if items is None else items
    cells = {
        column.name: rows if at in items else take(table[column.name], rows)
        for at, column in enumerate(columns)
        if column.source is None and column.name in table
    }
    taken = {at: own.take(rows) for at, own in items.items()}
    values = encode_rows(columns, Table(cells), np.arange(len(rows)), taken)
    is_readable = ~faulty_rows(columns, values)
    return rows[is_readable], values if is_readable.all() else values[is_readable]


def gone_columns(table: Table, inherited: Inherited) -> list[Notice]:
    present = set(table.names)
    gone = [name for name in inherited.columns if name not in present]
    detail = f"The table lacks {listed(gone, 20)}, which the `based_on` version read or had settings for."
    return [Notice(code="columns_gone", detail=detail, facts={"columns": gone[:20]})] if gone else []


def _lacks_a_class(y: Array, target: Target) -> bool:
    return not np.bincount(y.astype(np.intp), minlength=len(target.classes)).all()


def read_inputs(
    table: Table, names: list[str], options: TrainOptions, rows: Array, notices: list[Notice]
) -> list[RawInput]:
    answers = answer_columns(table.names)

    def read(name: str) -> RawInput | Notice:
        if name in answers and not is_asked_for(name, options):
            return answers[name]
        return read_input(name, table, rows, options)

    results = map_columns(read, names, len(rows))
    notices += [result for result in results if isinstance(result, Notice)]
    inputs = [result for result in results if isinstance(result, RawInput)]
    if not inputs:
        raise no_inputs(options, names)
    return inputs


def _describe_inputs(
    inputs: list[RawInput], train: Sample, rows: Array, notices: list[Notice]
) -> list[Column]:
    values = dense_part(train.values)
    results = map_columns(
        lambda at: describe(inputs[at], values[:, at], rows), range(len(inputs)), len(train)
    )
    notices += [notice for _, found in results for notice in found]
    return [column for column, _ in results]


def _sample(inputs: list[RawInput], positions: Array, labels: LabelledRows) -> Sample:
    """Gather the rows at `positions` of `inputs` and `labels`, which cover the same rows."""
    part, dense = labels.at(positions), stack([own.values for own in inputs], positions)
    items = tuple(
        ItemColumn(at, own.items.take(part.rows).cells, np.full(len(own.items.names), UNREAD, np.int32))
        for at, own in enumerate(inputs)
        if own.items
    )
    values = SparseRows(dense, items, len(inputs)) if items else dense
    return Sample(values, part.y, part.weight, part.rows, part.groups)


def validation_dataset(
    columns: list[Column], target: Target, options: TrainOptions, frame: Any, trained: Mapping[int, Items]
) -> Sample:
    if frame is None:
        raise Invalid(
            "invalid_validation", "`validation.dataset` must be a table.", field="validation.dataset"
        )
    try:
        table = Table(frame)
        labels = _labels(table, target, options)
        items = {at: own.numbered_as(trained[at]) for at, own in items_by_source(columns, table).items()}
        return _encode(columns, table, labels, items)
    except Invalid as error:
        raise Invalid(error.code, f"In the validation dataset: {error.detail}", **error.where) from None


def _labels(table: Table, target: Target, options: TrainOptions, needs_some: bool = True) -> LabelledRows:
    require_columns([(None, target.name)] * needs_some, table.names)
    rows, weights, _ = wanted_rows(table, options)
    labels = read_labels(table, target, rows, weights)
    if needs_some and not len(labels.y):
        raise Invalid("no_rows", f"No row has a label in `{target.name}` that counts.", field=target.name)
    return labels


def _encode(
    columns: Sequence[Column], table: Table, labels: LabelledRows, items: Mapping[int, Items] | None = None
) -> Sample:
    sample = Sample(encode_rows(columns, table, labels.rows, items), labels.y, labels.weight, labels.rows)
    check_readable(columns, table, sample)
    return sample


def check_readable(columns: Sequence[Column], table: Table, sample: Sample) -> Array:
    """Mark the rows whose every cell was read, and raise if a labelled row is not among them."""
    is_unread = np.isinf(dense_part(sample.values))
    is_read = ~is_unread.any(axis=1)
    for place in np.flatnonzero(~is_read & ~np.isnan(sample.y))[:1]:
        column = named_fields(columns)[is_unread[place].argmax()]
        raise cell_error(table[column.name], int(sample.rows[place]), column)
    return np.asarray(is_read)
