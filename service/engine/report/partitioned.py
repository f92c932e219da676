"""Assess a new model on all the rows of a large table, and later know that table again."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from service.engine.data.column import Column
from service.engine.data.encoding import encode_rows
from service.engine.data.equal_rows import number_bits
from service.engine.data.keys import keys_of
from service.engine.data.partitioned.columns import encoded
from service.engine.data.partitioned.passes import TRAINING, VALIDATION, Batch, Passes, gather
from service.engine.data.partitioned.preparation import sampled_rows, split_rows
from service.engine.data.partitioned.rows import (
    count_roles,
    mark_labels,
    rows_by_rank,
    state_at,
    weight_bounds,
)
from service.engine.data.preparation import Prepared
from service.engine.data.repeats import chance_copies
from service.engine.data.sample import Sample, rows_at, weights_of
from service.engine.data.sparse import Rows
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import Fingerprint, Measured, StoredCounts, StoredEvaluation
from service.engine.report.assess import HASHED_ROWS, Found, fingerprint, metrics_of, typical_scores
from service.engine.report.display import DisplayTree
from service.engine.report.metrics import Outcomes, outcomes_of
from service.engine.sampling import systematic_sample
from service.engine.tree.nodes import Tree
from service.engine.tree.predictor import Predictor
from service.engine.tree.routing import end_nodes
from service.errors import Invalid

MEASURED_ROWS = 1_000_000  # at most, with two classes. Training rows get a quarter as many.

_PROBES = 4096  # rows of a validation dataset that are looked for among the training rows


class _Task(NamedTuple):
    columns: Sequence[Column]
    predictor: Predictor
    n_classes: int
    trees: list[tuple[int, Tree]]  # each with the role of the rows to count in it
    units: tuple[float, float]  # of weights, and of weights times targets
    rates: Array  # (roles, classes) at which rows are measured
    seed: int
    probes: Array
    hashed: Array  # the rows of the fingerprint


class _BatchResult(NamedTuple):
    """What a batch of rows adds to the evaluation."""

    measured: Array  # for each row that is drawn for the metrics: its number, role, label, weight and outputs
    hashed: Array  # for each row of the fingerprint: its number, label and values
    sums: list[Array]  # for each tree, (3, nodes, classes or 1): rows, weight and weighted target
    is_found: Array  # for each probe, whether one of the rows equals it


def assess_all(passes: Passes, model: Model, prepared: Prepared) -> Model:
    """Replace what a model's evaluation says of the `prepared` samples by what all the rows show."""
    assert model.evaluation is not None
    counts, card = count_roles(passes.workers, model.target), model.predictor.scorecard
    shown = [table.tree for table in card.tables] if card else [DisplayTree(model).tree]
    trees = [(VALIDATION, tree) for tree in shown if counts[VALIDATION].any()]
    trees += [(TRAINING, model.summary.tree)] if model.summary else []
    dataset = prepared.validation if model.options.holdout.dataset is not None else None
    task = _Task(
        model.columns,
        model.predictor,
        len(model.classes),
        trees,
        _units(passes, int(counts.sum())),
        _rates(counts, has_dataset=dataset is not None),
        model.options.params.random_state + 1,
        _probes(dataset) if dataset else np.empty(0, np.int64),
        _hashed_rows(passes, counts),
    )
    found = passes.run([column.name for column in model.columns], partial(_examine, task), _merged)
    fields = _evaluation_fields(model, found.measured, counts, dataset)
    fields["fingerprint"] = _fingerprint(found.hashed)
    if dataset:
        fields["metrics"]["in_sample"] |= _overlaps(found.is_found, prepared.train, dataset, counts)
    nodes = [_stored(tree, sums, task.n_classes) for (_, tree), sums in zip(trees, found.sums, strict=True)]
    if model.summary:
        fields["summary_nodes"] = nodes.pop()
        tree = _scaled(model.summary.tree, fields["summary_nodes"])
        model = replace(model, summary=model.summary._replace(tree=tree))
    if nodes:
        fields |= {"validation_bins": nodes} if card else {"validation_nodes": nodes[0]}
    return replace(model, evaluation=StoredEvaluation(**dict(model.evaluation or {}) | fields))


def is_own_table(passes: Passes, model: Model) -> bool:
    """Whether the model was trained on this table. If so, each row is left with the role that it had."""
    names = [column.name for column in model.inputs]
    needed = {*names, model.target.name, model.grouping.group, model.options.holdout.column} - {None}
    if not needed <= set(passes.workers.table.names):
        return False
    try:
        mark_labels(passes, model.target, model.options)
        split_rows(passes, model.options, model.target, model.grouping, names)
        rows = _hashed_rows(passes, count_roles(passes.workers, model.target))
        rows, cells = gather(passes, names, names, partial(_among, rows))
        values = encode_rows(model.columns, cells, np.arange(len(rows)))
    except Invalid:
        return False
    found = fingerprint(Sample(values, state_at(passes.workers, rows).y.astype(float), None, rows))
    return bool(model.evaluation and model.evaluation.fingerprint.digest == found.digest)


def _units(passes: Passes, n_rows: int) -> tuple[float, float]:
    """Whole multiples of these powers of two add up exactly, and so in any order."""
    weight, amount = (
        math.ldexp(1, math.frexp(most * n_rows)[1] - 52) for most in weight_bounds(passes.workers)
    )
    return weight, amount


def _rates(counts: Array, has_dataset: bool) -> Array:
    """Where the rows are too many, each class gets an equal share, so that a rare one is measured whole."""
    rates, n_classes = np.zeros(counts.shape), counts.shape[1]
    for role in (TRAINING, VALIDATION):
        is_secondary = role == TRAINING and (has_dataset or counts[VALIDATION].any())
        most = MEASURED_ROWS * 2 // max(n_classes, 2) // (4 if is_secondary else 1)
        rates[role] = 1 if counts[role].sum() <= most else most / n_classes / counts[role].clip(1)
    return rates


def _hashed_rows(passes: Passes, counts: Array) -> Array:
    return rows_by_rank(passes.workers, systematic_sample(int(counts[TRAINING].sum()), HASHED_ROWS))


def _row_keys(values: Array, y: Array) -> Array:
    return keys_of(map(number_bits, [*values.T, y]), len(y), 0)


def _probes(dataset: Sample) -> Array:
    """Rows that repeat within the dataset are a segment, which any table would have too."""
    rows = systematic_sample(len(dataset), _PROBES)
    keys, sizes = np.unique(_row_keys(dataset.values[rows], dataset.y[rows]), return_counts=True)
    return np.asarray(keys[sizes == 1])


def _overlaps(is_found: Array, train: Sample, dataset: Sample, counts: Array) -> bool:
    n_rows, share = int(counts[TRAINING].sum()), is_found.mean() if len(is_found) else 0
    is_same = share == 1 and len(dataset) == n_rows
    return bool(is_same or share >= 0.1 + 2 * chance_copies(train.values.T, n_rows))


def _examine(task: _Task, batch: Batch) -> _BatchResult:
    rows = batch.having(TRAINING, VALIDATION)
    sample, role = encoded(task.columns, batch, rows), batch.rows.role[rows]
    weight, picked = weights_of(sample), rows.searchsorted(sampled_rows(task.rates, task.seed, batch))
    outputs = task.predictor.outputs(rows_at(sample.values, picked))
    measured = np.column_stack([sample.rows[picked], role[picked], sample.y[picked], weight[picked], outputs])
    sums = []
    for side in (VALIDATION, TRAINING):
        if trees := [tree for own, tree in task.trees if own == side]:
            own = np.flatnonzero(role == side)
            sums += _sums(task, trees, rows_at(sample.values, own), sample.y[own], weight[own])
    keys = _row_keys(sample.values, sample.y) if len(task.probes) else task.probes
    return _BatchResult(measured, _hashed(sample, task.hashed), sums, np.isin(task.probes, keys))


def _sums(task: _Task, trees: Sequence[Tree], values: Rows, y: Array, weight: Array) -> list[Array]:
    (of_weight, of_amount), width = task.units, task.n_classes or 1
    terms = None, np.ceil(weight / of_weight) * of_weight, np.rint(weight * y / of_amount) * of_amount
    labels, sums = y.astype(np.intp) if task.n_classes else 0, []
    for tree in trees:
        cells, size = end_nodes(tree, values).astype(np.intp) * width + labels, len(tree.nodes) * width
        sums.append(np.array([np.bincount(cells, own, size) for own in terms], float).reshape(3, -1, width))
    return sums


def _among(rows: Array, batch: Batch) -> Array:
    first, stop = rows.searchsorted([batch.start, batch.start + batch.table.height])
    return rows[first:stop] - batch.start


def _hashed(sample: Sample, rows: Array) -> Array:
    own = np.flatnonzero(np.isin(sample.rows, rows))
    return np.column_stack([sample.rows[own], sample.y[own], sample.values[own]])


def _merged(parts: list[_BatchResult]) -> _BatchResult:
    measured, hashed, sums, is_found = zip(*parts, strict=True)
    totals = [np.sum(own, axis=0) for own in zip(*sums, strict=True)]
    return _BatchResult(np.concatenate(measured), np.concatenate(hashed), totals, np.any(is_found, axis=0))


def _fingerprint(hashed: Array) -> Fingerprint:
    rows = hashed[hashed[:, 0].argsort()]
    return fingerprint(Sample(rows[:, 2:], rows[:, 1], None, rows[:, 0].astype(np.int64)))


def _evaluation_fields(
    model: Model, measured: Array, counts: Array, dataset: Sample | None
) -> dict[str, Any]:
    found: Found = {"validation": (outcomes_of(model, dataset), len(dataset))} if dataset else {}
    order = measured[:, 0].argsort(kind="stable")
    for role in (VALIDATION, TRAINING):
        if len(own := measured[order[measured[order, 1] == role]]):
            outcomes = _outcomes(model, own, counts[role])
            found["training" if role == TRAINING else "validation"] = outcomes, int(counts[role].sum())
    metrics = metrics_of(found)
    figures: list[Measured] = [metrics, *filter(None, [metrics.get("training")])]
    for own_figures, (outcomes, n_rows) in zip(figures, found.values(), strict=True):
        if len(outcomes.weight) < n_rows:
            own_figures["sample_rows"] = len(outcomes.weight)
    if dataset and model.evaluation:
        metrics["in_sample"] = model.evaluation.metrics["in_sample"]
    return {"metrics": metrics, "scores": typical_scores(model, found)}


def _outcomes(model: Model, measured: Array, sizes: Array) -> Outcomes:
    """Weigh each measured row by how many of its class it stands for."""
    y, outputs = measured[:, 2].copy(), measured[:, 4:].copy()
    strata = y.astype(np.intp) if model.classes else np.zeros(len(y), np.intp)
    weight = measured[:, 3] * (sizes / np.bincount(strata, minlength=len(sizes)).clip(1))[strata]
    return outcomes_of(model, Sample(outputs, y, weight, strata), outputs)


def _stored(tree: Tree, sums: Array, n_classes: int) -> StoredCounts:
    for node in range(len(tree.nodes) - 1, 0, -1):
        sums[:, tree.parents[node]] += sums[:, node]
    samples, weight = sums[:2].sum(axis=2).tolist()
    return StoredCounts(samples=samples, weight=weight, totals=sums[1 if n_classes else 2].tolist())


def _scaled(tree: Tree, counts: StoredCounts) -> Tree:
    """Give a summary tree, which was grown on the sample, the counts of all the training rows."""
    nodes = tree.nodes.copy()
    nodes["samples"], nodes["weight"] = counts.samples, counts.weight
    return replace(tree, nodes=nodes, totals=tree.totals * (nodes["weight"] / tree.nodes["weight"])[:, None])
