"""Evaluate a model on a folder. The workers judge and tally their rows, and only a sample is gathered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from service.engine.cluster.connection import on_workers
from service.engine.data.exclusions import may_be_repeated_id
from service.engine.data.frames import Table
from service.engine.data.keys import row_keys
from service.engine.data.large import is_large
from service.engine.data.partitioned.passes import (
    TRAINING,
    UNLABELLED,
    VALIDATION,
    Batch,
    Passes,
    RowState,
    gather,
    is_sampled,
)
from service.engine.data.partitioned.rows import count_roles, state_at
from service.engine.data.partitions import Partition, Workers
from service.engine.data.preparation import labelled
from service.engine.data.sample import Sample
from service.engine.folders.folder import Folder
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import MeasuredOn
from service.engine.report import judging
from service.engine.report.assess import count_found, probes_of, sorted_hashes
from service.engine.report.differences import differences
from service.engine.report.evaluate import EvaluateOptions, Evaluation, evaluate_with_differences
from service.engine.report.evaluate_options import as_judged
from service.engine.report.groups import division_of, settings_of
from service.engine.report.judging import Judgement, Sizes
from service.engine.report.partitioned import is_own_table
from service.engine.report.sampled import with_sample
from service.engine.report.tallied import Tallies, merged_tallies, tallied_evaluation, tallies_of
from service.interactive import Progress, unwatched

SAMPLE_ROWS, _SAMPLE_CELLS = 500_000, 20_000_000
MOST_DIFFERENCES = 1_000_000  # rows on which two versions differ, that are listed

_ROW_BYTES = 3  # at least: a row's role for each version, and its label


@dataclass(frozen=True)
class _Plan:
    model: Model
    against: Model | None
    options: EvaluateOptions
    on: MeasuredOn = "dataset"
    sizes: Sizes | None = None  # if this is the model's own table

    def wanted(self, roles: Array) -> Array:
        """Mark all the rows but those on the other side of the split."""
        return np.asarray(roles != {"training": VALIDATION, "validation": TRAINING}.get(self.on, -1))


class _Found(NamedTuple):
    tallies: Tallies = {}
    probes: frozenset[int] = frozenset()  # the hashes of training rows that were met
    differing: pl.DataFrame | None = None


def evaluate_folder(
    model: Model,
    folder: Folder,
    options: EvaluateOptions,
    against: Model | None = None,
    cluster: Any = None,
    progress: Progress = unwatched,
) -> tuple[Evaluation, pl.DataFrame | None]:
    """Return what `evaluate_with_differences` does. A small folder is simply read."""
    ours, theirs, needs_labels = as_judged(model, folder.names, options, against)
    names = _names(folder, [own for own in (ours, theirs) if own], options)
    if not is_large(folder.height, len(names)):
        progress(0, "reading")
        return evaluate_with_differences(
            model, folder.columns(names, 0, folder.height), options, against, progress
        )
    if by := options.by:
        cells = folder.sample(100_000, [by])[by]
        period, bins = division_of(cells, by, options.period, options.bins, settings_of(ours, by))
        options = options.model_copy(update={"period": period, "bins": bins})
    work = partial(_evaluate, _Plan(ours, theirs, options), names, needs_labels, progress)
    return on_workers(folder, cluster, work, _ROW_BYTES)


def _names(folder: Folder, models: Sequence[Model], options: EvaluateOptions) -> list[str]:
    read = {options.by, options.amount, *options.keep}
    read |= {name for name in folder.names if may_be_repeated_id(name) and name not in folder.unreadable}
    for own in models:
        read |= {own.target.name, own.options.weight, own.options.holdout.column, own.grouping.group}
        read |= {*own.options.protected, *(column.field for column in own.fields)}
    return [name for name in folder.names if name in read]


def _evaluate(
    plan: _Plan, names: list[str], needs_labels: bool, progress: Progress, workers: Workers
) -> tuple[Evaluation, pl.DataFrame | None]:
    def passes(stage: str, start: float, end: float) -> Passes:
        return Passes(workers, lambda done: progress(start + (end - start) * done, stage))

    def is_own(model: Model | None) -> bool:
        return bool(model and model.target.name in names and is_own_table(passes("reading", 0, 0), model))

    is_theirs = is_own(plan.against)
    workers.run(_set_roles_aside, is_theirs)
    sizes = None
    if is_own(plan.model):
        counts = count_roles(workers, plan.model.target).sum(axis=1)
        sizes = int(counts[TRAINING]), int(counts[VALIDATION])
    else:
        workers.run(_clear_roles)
    plan = replace(plan, sizes=sizes, on=judging.measured_on(plan.model, sizes, plan.options.subset))
    tallies, probes, differing = passes("scoring", 0, 0.8).run(names, partial(_tally, plan), _merged)
    if not tallies or (needs_labels and tallies["applicants"]["actual"].is_nan().all()):
        raise judging.nothing_to_judge()
    n_rows = int(tallies["applicants"]["rows"].sum())
    sides = (plan.model, sizes, ("ours", "groups")), (plan.against, is_theirs, ("theirs", "their_groups"))
    for model, is_known, kinds in sides:
        if model and not is_known and _has_training_rows(model, probes, n_rows):
            tallies |= {kind: tallies[kind].with_columns(learned=True) for kind in kinds if kind in tallies}
    whole = tallied_evaluation(tallies, plan.model, plan.against, plan.options, plan.on)
    rate = min(SAMPLE_ROWS, _SAMPLE_CELLS // len(names)) / n_rows
    return _with_sample(whole, plan, names, rate, passes("measuring", 0.8, 1)), differing


def _set_roles_aside(partition: Partition, is_theirs: bool) -> None:
    """Keep which rows the other version learned from, since ours is about to give them other roles."""
    n_rows = partition.stop - partition.start
    partition.state["theirs"] = (
        partition.state["rows"].role == TRAINING if is_theirs else np.zeros(n_rows, bool)
    )


def _clear_roles(partition: Partition) -> None:
    role = np.full(partition.stop - partition.start, UNLABELLED, np.uint8)
    partition.state["rows"] = RowState(role, role)


def _tally(plan: _Plan, batch: Batch) -> _Found:
    table, roles = batch.table, batch.rows.role
    samples = _samples(plan, table, roles)
    if not len(samples[0]):
        return _Found()
    theirs = batch.partition.state["theirs"][batch.start - batch.partition.start :]
    found, probes, differing = _judgement(plan, samples, (roles == TRAINING, theirs)), set(), None
    for model, sample in zip(filter(None, (plan.model, plan.against)), samples, strict=False):
        if known := [probe for own in probes_of(model) for probe in own]:
            hashes = sorted_hashes(replace(sample, values=judging.without_rule_fields(model, sample.values)))
            probes |= {probe for probe in known if count_found([probe], hashes)}
    if found.theirs:
        differing = differences(table, found.rows, found.ours, found.theirs, plan.options.keep)
        differing = differing.with_columns(pl.col("row") + batch.start)
    keys = row_keys(np.arange(table.height) + batch.start, 0)
    return _Found(tallies_of(table, found, plan.options, keys), frozenset(probes), differing)


def _samples(plan: _Plan, table: Table, roles: Array, with_excluded: bool = False) -> tuple[Sample, Sample]:
    """Encode the rows that are to be judged, for each version."""
    model, frame = plan.model, {name: table[name] for name in table.names}
    sample = labelled(model.columns, model.target, model.options, frame, needs_some=False)
    others = judging.unlabelled_on(model, frame, plan.sizes, plan.on, with_excluded)
    sample = sample.where(plan.wanted(roles[sample.rows]))
    return judging.read_by_both(model, plan.against, table, sample, others)


def _judgement(plan: _Plan, samples: Sequence[Sample], learned: Sequence[Array]) -> Judgement:
    """For each version, `learned` marks the table's rows that it trained on."""
    rows, needs_warnings = samples[0].rows, bool(plan.options.profit or plan.options.policy)
    ours = judging.judged(plan.model, samples[0], None, plan.on, needs_warnings, learned[0][rows])
    theirs = None
    if plan.against:
        theirs = judging.judged(plan.against, samples[1], None, "dataset", learned=learned[1][rows])
    return Judgement(rows, ours, theirs, None)


def _merged(parts: list[_Found]) -> _Found:
    differing = [own.differing for own in parts if own.differing is not None]
    return _Found(
        merged_tallies([own.tallies for own in parts]),
        frozenset().union(*(own.probes for own in parts)),
        pl.concat(differing).sort("row").head(MOST_DIFFERENCES) if differing else None,
    )


def _has_training_rows(model: Model, found: frozenset[int], n_rows: int) -> bool:
    """As `has_training_rows` does, but among so many rows, some of the 32-bit hashes match by chance."""
    chance = -math.expm1(-n_rows / 2**32)
    for own in probes_of(model):
        by_luck = len(own) * chance + 4 * math.sqrt(len(own) * chance * (1 - chance))
        if len(found.intersection(own)) >= min(len(own) / 10 + by_luck, len(own)):
            return True
    return False


def _with_sample(whole: Evaluation, plan: _Plan, names: list[str], rate: float, passes: Passes) -> Evaluation:
    rows, table = gather(passes, names, names, partial(_drawn, plan, rate))
    roles = state_at(passes.workers, rows).role
    flags = whole.in_sample, bool(whole.against and whole.against.metrics["in_sample"])

    def judgement(samples: Sequence[Sample]) -> Judgement:
        group, clusters = judging.clusters_in(plan.model, table, samples[0])
        samples = [replace(own, groups=clusters) for own in samples]
        return _judgement(plan, samples, [np.full(len(rows), own) for own in flags])._replace(group=group)

    if not len((samples := _samples(plan, table, roles))[0]):
        return whole
    found = judgement(samples)
    if judging.needs_excluded(plan.model, plan.against):
        found = found._replace(applicants=judgement(_samples(plan, table, roles, with_excluded=True)))
    return with_sample(whole, table, found, plan.options)


def _drawn(plan: _Plan, rate: float, batch: Batch) -> Array:
    is_drawn = is_sampled(np.arange(batch.table.height) + batch.start, rate, 0)
    return np.flatnonzero(is_drawn & plan.wanted(batch.rows.role))
