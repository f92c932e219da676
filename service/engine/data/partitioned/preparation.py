"""What `prepare` does for a table in memory, done for a large one. Its samples hold only some of the rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from service.engine.data.checks import check_ranges_apply, input_names
from service.engine.data.column import Column
from service.engine.data.encoding import stack
from service.engine.data.frames import Table, map_columns, take
from service.engine.data.holdout import check_inherited_date, check_sides, time_column, validation_for
from service.engine.data.inputs import RawInput, describe
from service.engine.data.large import unsupported
from service.engine.data.notice import Notice, quoted
from service.engine.data.partitioned import groups
from service.engine.data.partitioned.columns import (
    describe_others,
    read_sampled_inputs,
    with_all_levels,
    with_names,
)
from service.engine.data.partitioned.passes import (
    ROLES,
    TRAINING,
    UNLABELLED,
    VALIDATION,
    Batch,
    Passes,
    RowState,
    gather,
    is_sampled,
)
from service.engine.data.partitioned.rows import (
    classes_of,
    count_roles,
    find_target,
    hold_out_fraction,
    hold_out_later,
    mark_labels,
    parsed,
    state_at,
)
from service.engine.data.preparation import (
    MOST_UNLABELLED,
    Prepared,
    gone_columns,
    readable,
    unlabelled_notice,
    validation_dataset,
)
from service.engine.data.repeats import Grouping, chosen_id, grouping_notices, id_candidates
from service.engine.data.sample import Sample, too_few_rows
from service.engine.data.target import Target, rare_classes, with_positive_class
from service.engine.jit import Array
from service.engine.options import Inherited, TrainOptions, Validation
from service.errors import Invalid, TooLarge

SAMPLE_ROWS, SAMPLE_CELLS = 250_000, 10_000_000  # at most, though a wide table still gets a tenth of the rows

_MOST_ROWS = 2**32 - 1  # A draw has 32 bits.
_FEWEST_OF_A_CLASS = 100  # in the sample, or all of its rows
_TIMES = 20_000  # rows that show how `validation.column` is written


def prepare_sample(
    passes: Passes, options: TrainOptions, validation_frame: Any, inherited: Inherited
) -> Prepared:
    """Leave each row's role with its partition. The columns' counts and ranges are still the sample's."""
    table, seed = passes.workers.table, options.params.random_state
    if table.height > _MOST_ROWS:
        raise TooLarge(
            "too_many_rows", f"The table has {table.height:,} rows, and the limit is {_MOST_ROWS:,}."
        )
    names = input_names(options, table.names, table.height, inherited.columns)
    target, notices, merged = find_target(passes, options)
    mark_labels(passes, target, options)
    counts = count_roles(passes.workers, target)
    n_rows, n_unlabelled = int(counts[TRAINING].sum()), int(counts[UNLABELLED].sum())
    if n_rows < 2:
        raise too_few_rows(n_rows, table.height, options)
    if n_unlabelled:
        notices.append(unlabelled_notice(target.name, n_unlabelled, n_rows + n_unlabelled))

    ids = {
        name: groups.sample_ids(passes, name, n_rows, seed) for name in id_candidates(table.names, options)
    }
    group = options.holdout.group or chosen_id(ids.items())
    rows, labelled, unlabelled = _sample(passes, [*names, *filter(None, [group])], counts, seed)
    inputs = read_sampled_inputs(labelled, names, options, ids, notices)
    names = [own.fields["name"] for own in inputs]
    check_ranges_apply(options, {*names, *inherited.columns})
    grouping = groups.find_grouping(passes, options, group, inputs, labelled, n_rows)
    grouping, plan = split_rows(passes, options, target, grouping, names)
    counts = _checked_split(passes, options, target, plan, inherited)
    # The mean label stands for all the labels, since only which class is the rarer matters.
    target, assumed = with_positive_class(target, options, counts[TRAINING, -1:] / counts[TRAINING].sum())
    notices += [*merged, *assumed, *grouping_notices(grouping, options), *gone_columns(labelled, inherited)]

    state = state_at(passes.workers, rows)
    columns, train, validation = _described(with_all_levels(passes, inputs), labelled, rows, state, notices)
    measured = np.repeat(np.arange(counts.shape[1]), np.minimum(counts[VALIDATION], _FEWEST_OF_A_CLASS))
    if plan and plan.dataset is not None:
        validation = validation_dataset(columns, target, options, validation_frame, {})
        measured = validation.y
    if target.classes and plan:
        notices += rare_classes(target, measured)
    _, others = readable(columns, unlabelled, np.arange(unlabelled.height))
    unread = describe_others(passes, options, names)
    return Prepared(columns, target, train, validation, None, grouping, others, notices, unread)


def _sample(passes: Passes, names: list[str], counts: Array, seed: int) -> tuple[Array, Table, Table]:
    """Return the numbers and cells of some labelled rows, and the cells of some unlabelled ones."""
    size, rates = min(max(SAMPLE_CELLS // len(names), SAMPLE_ROWS // 10), SAMPLE_ROWS), np.zeros(counts.shape)
    rates[TRAINING] = np.maximum(size / counts[TRAINING].sum(), _FEWEST_OF_A_CLASS / counts[TRAINING].clip(1))
    rates[UNLABELLED] = MOST_UNLABELLED / counts[UNLABELLED].sum().clip(1)
    rows, cells = gather(passes, names, names, partial(sampled_rows, rates, seed))
    is_labelled = state_at(passes.workers, rows).role == TRAINING
    labelled, unlabelled = (
        Table({name: take(cells[name], np.flatnonzero(side)) for name in names})
        for side in (is_labelled, ~is_labelled)
    )
    return rows[is_labelled], with_names(labelled, passes.workers.table.names), unlabelled


def sampled_rows(rates: Array, seed: int, batch: Batch) -> Array:
    """Draw a batch's rows by the `rates` of their (role, class)."""
    rows = batch.start + np.arange(batch.table.height)
    return np.flatnonzero(is_sampled(rows, rates[batch.rows.role, classes_of(batch.rows)], seed))


def split_rows(
    passes: Passes, options: TrainOptions, target: Target, grouping: Grouping, inputs: list[str]
) -> tuple[Grouping, Validation | None]:
    """Hold out some of the labelled rows. Return the completed grouping, and the validation that was done."""
    seed, counts = options.params.random_state, count_roles(passes.workers, target)
    n_rows = int(counts[TRAINING].sum())
    keys = groups.mark_groups(passes, grouping, inputs, seed) if grouping.hashed else None
    plan = validation_for(options, n_rows, keys)
    if plan and plan.folds:
        raise unsupported("validation", "Cross-validation, the default for so few labelled rows or groups,")
    if grouping.hashed and keys is not None:
        below = groups.key_bound(keys, plan.fraction) if plan and plan.fraction else None
        hashed = grouping.hashed.model_copy(update={"held_below": below})
        n_groups = min(groups.count_groups(keys), n_rows - grouping.copies)
        grouping = grouping.model_copy(update={"groups": n_groups, "hashed": hashed})
        groups.hold_out_groups(passes.workers, below or 0)
    elif plan and plan.fraction:
        hold_out_fraction(passes, counts[TRAINING], plan.fraction, seed)
    if plan and plan.column is not None:
        rates = np.outer(np.equal(ROLES, TRAINING), np.full(counts.shape[1], _TIMES / n_rows))
        _, times = gather(passes, [plan.column], [plan.column], partial(sampled_rows, rates, seed))
        hold_out_later(passes, time_column(times[plan.column], options)[0], options)
    return grouping, plan


def _checked_split(
    passes: Passes, options: TrainOptions, target: Target, plan: Validation | None, inherited: Inherited
) -> Array:
    """Return the rows by (role, class)."""
    counts = count_roles(passes.workers, target)
    n_held, n_rows = int(counts[VALIDATION].sum()), int(counts[TRAINING:].sum())
    if plan and plan.dataset is None:
        check_sides(plan, n_held, n_rows)
        if inherited.most_held_out:
            check_inherited_date(n_held, n_rows, options, inherited.most_held_out)
    for at in np.flatnonzero(counts[TRAINING] == 0)[:1]:
        detail = (
            f"Only held-out rows have {quoted(target.classes[at])} in `{target.name}`. "
            "Remove such rows, or train with `exclude_labels`."
        )
        raise Invalid("unknown_class", detail, field=target.name)
    return counts


def _described(
    inputs: list[RawInput], sample: Table, rows: Array, state: RowState, notices: list[Notice]
) -> tuple[list[Column], Sample, Sample | None]:
    """Return the columns, and the sample's two sides. An unreadable cell is left for the pass to refuse."""

    def read(source: RawInput) -> Array:
        values = parsed(sample[source.fields["name"]], Column(**source.fields))
        return np.where(np.isinf(values), np.nan, values)

    def side(role: int) -> Sample:
        labels = state.labelled(np.flatnonzero(state.role == role))
        return Sample(stack(sources, labels.rows), labels.y, labels.weight, rows[labels.rows], labels.groups)

    sources = map_columns(read, inputs, len(rows))
    train, validation = side(TRAINING), side(VALIDATION)
    if len(train) < 2:
        raise unsupported("validation", "Holding out nearly all the rows")
    found = map_columns(
        lambda at: describe(replace(inputs[at], values=sources[at]), train.values[:, at], rows),
        range(len(inputs)),
        len(rows),
    )
    notices += [notice for _, own in found for notice in own]
    return [column for column, _ in found], train, validation or None
