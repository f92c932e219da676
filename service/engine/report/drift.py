"""How far a table has moved from the training rows, by the population stability index (PSI)."""

from collections.abc import Container, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from service.engine.data.column import Column
from service.engine.data.encoding import decode, encode_rows
from service.engine.data.frames import Table
from service.engine.data.sample import Sample, as_doubles, rows_at, wanted_rows
from service.engine.data.sparse import Rows, SparseRows, dense_part
from service.engine.data.statistics import bin_counts
from service.engine.jit import Array, kernel
from service.engine.model import Model
from service.engine.model.card import Result
from service.engine.report.item_counts import is_beyond_luck, item_histograms, psi_of_mean
from service.engine.report.metrics import Outcomes, outcomes_of
from service.engine.tree.counts import recounted

Verdict = Literal["stable", "too_few_rows", "moderate", "major"]

_MODERATE, _MAJOR = 0.1, 0.25  # as is the custom in credit scoring
_MOST_LEVELS = 20
_MOST_LEAVES = 256
_MOST_ITEMS = 10
_MOST_DRAWS = 20_000


class Bin(Result):
    label: str
    training: float = Field(description="The bin's share of the training rows.")
    current: float


class Shift(Result):
    psi: float
    verdict: Verdict = Field(description="`too_few_rows` where chance alone could give a PSI this high.")
    bins: list[Bin]


class ItemShift(Result):
    item: str
    psi: float
    verdict: Verdict
    training: float = Field(description="The share of the training cells that had it.")
    current: float


class ItemsShift(Result):
    """The items that the model tests, in the cells that are not null."""

    tested: int
    training_mean: float = Field(description="How many of them a cell had, on average.")
    mean: float
    shifted: int = Field(description="How many have a `moderate` or `major` shift of their own.")
    largest: list[ItemShift] = Field(description="Of those that moved beyond luck, the ten highest PSIs.")


class InputShift(Shift):
    """For items, `bins` are of a cell's number of them, and `psi` is the worst of that and of `items`."""

    name: str
    used: bool
    training_missing_rate: float
    missing_rate: float
    unseen_rate: float | None = Field(description="The share of levels that training never saw.")
    items: ItemsShift | None = Field(default=None, exclude_if=lambda items: items is None)


class Drift(Result):
    status: Literal["measured", "no_data"]
    detail: str | None = None
    rows: int = 0
    unreadable_rows: int = Field(default=0, description="Left out, for a value that its input cannot take.")
    score: Shift | None = None
    leaves: Shift | None = Field(default=None, description="For a single tree.")
    inputs: list[InputShift] = Field(default=[], description="The highest PSI first.")


def drift(model: Model, frame: Any) -> Drift:
    """Measure a table, which needs only the inputs. Weights and excluded labels count as in training."""
    table = Table(frame)
    return _drift(model, *_readable(model, table)) if table.height else drift_of_rows(model, np.empty((0, 0)))


def drift_of_rows(model: Model, rows: Rows) -> Drift:
    """Measure encoded records, such as recorded decisions. Infinity marks an unreadable value."""
    readable = np.flatnonzero(~np.isinf(dense_part(rows)).any(axis=1))
    sample = Sample(rows_at(rows, readable), np.zeros(len(readable)), None, readable)
    return _drift(model, sample, len(rows) - len(readable))


def _drift(model: Model, sample: Sample, unreadable: int) -> Drift:
    if not len(sample):
        return Drift(status="no_data", detail="There is no data to compare.", unreadable_rows=unreadable)
    used, evaluation = set(model.predictor.features.tolist()), model.evaluation
    before = (evaluation and evaluation.weighted_counts) or [column.counts for column in model.columns]
    inputs = input_shifts(model.columns, before, sample, used)
    return Drift(
        status="measured",
        rows=len(sample),
        unreadable_rows=unreadable,
        score=_score_shift(model, sample),
        leaves=None if model.predictor.is_ensemble else _leaf_shift(model, sample),
        inputs=sorted(inputs, key=lambda shift: -shift.psi),
    )


def _readable(model: Model, table: Table) -> tuple[Sample, int]:
    values = encode_rows(model.columns, table, np.arange(table.height))
    is_readable = np.asarray(~np.isinf(dense_part(values)).any(axis=1))
    rows, weights, _ = wanted_rows(table, model.options)
    rows = rows[is_readable[rows]]
    weight = None if weights is None else weights[rows]
    return Sample(rows_at(values, rows), np.zeros(len(rows)), weight, rows), int((~is_readable).sum())


def input_counts(columns: Sequence[Column], sample: Sample) -> list[list[int]]:
    """Return each input's histogram. Weighted rows are resampled systematically, in proportion."""
    rows: Any = slice(None)
    if sample.weight is not None:
        below, draws = np.cumsum(sample.weight), min(4 * len(sample), _MOST_DRAWS)
        offsets = (np.arange(draws) * 0.6180339887 + 0.5) % 1  # so as to follow no period in the rows
        rows = np.searchsorted(below, (np.arange(draws) + offsets) / draws * below[-1])
    values, dense = sample.values, dense_part(sample.values)
    items = item_histograms(values[rows]) if isinstance(values, SparseRows) else {}
    return [items.get(at) or bin_counts(column, dense[:, at][rows]) for at, column in enumerate(columns)]


def score_shares(edges: Array, outcomes: Outcomes) -> Array:
    weights = np.zeros(len(edges) + 1)
    _add_to_bins(as_doubles(edges), as_doubles(outcomes.score), as_doubles(outcomes.weight), weights)
    return np.asarray(weights / weights.sum())


@kernel
def _add_to_bins(edges: Array, scores: Array, weight: Array, bins: Array) -> None:
    """Add `weight` (n,) to `bins` (n_edges + 1,). With so few edges, counting beats a binary search."""
    for i in range(len(scores)):
        passed = 0
        for at in range(len(edges)):
            passed += edges[at] < scores[i]
        bins[passed] += weight[i]


def _score_shift(model: Model, sample: Sample) -> Shift | None:
    if model.evaluation is None:
        return None
    before, classes = model.evaluation.scores, model.target.classes
    labels = (
        list(map(str, classes)) if len(classes) > 2 else range_labels([f"{at:.6g}" for at in before.edges])
    )
    now = score_shares(np.array(before.edges), outcomes_of(model, sample))
    return _measure(labels, np.array(before.shares), now, len(sample))


def _leaf_shift(model: Model, sample: Sample) -> Shift:
    tree = model.predictor.trees[0]
    leaves, before = np.flatnonzero(tree.is_leaf), tree.nodes["weight"]
    kept = leaves[_largest(before[leaves], _MOST_LEAVES)]

    def binned(weight: Array) -> Array:
        rest = weight[0] - weight[kept].sum()  # smaller leaves, and rows that stop short of a leaf
        return np.append(weight[kept], rest if rest > weight[0] * 1e-9 else 0)

    labels = [*(f"node {leaf}" for leaf in kept), "(other)"]
    return _measure(labels, binned(before), binned(recounted(tree, sample).nodes["weight"]), len(sample))


class _Counted(NamedTuple):
    column: Column
    before: list[int]
    now: list[int]


def input_shifts(
    columns: Sequence[Column], before: list[list[int]], sample: Sample, used: Container[int]
) -> list[InputShift]:
    """Return a shift for each column but the items, which go into that of their source."""
    counted = list(map(_Counted, columns, before, input_counts(columns, sample)))
    shifts = []
    for at, own in enumerate(counted):
        if own.column.source is None:
            shifts.append(input_shift(*own, len(sample), at in used))
        if own.column.type == "items" and (
            items := [it for it in counted if it.column.source == own.column.name]
        ):
            whole = shifts[-1].model_copy(update={"used": True})
            has_cells = max(whole.missing_rate, whole.training_missing_rate) < 1
            shifts[-1] = _with_items(whole, items, _effective_cells(own, sample)) if has_cells else whole
    return shifts


def _effective_cells(source: _Counted, sample: Sample) -> Array:
    """Return how many unweighted cells would say as much as those in training do, and as those now."""
    rows = np.array([sum(map(float, source.column.counts)), len(sample)])
    if sample.weight is not None:  # Both histograms are of draws. The old weights are taken to be as uneven.
        rows = 1 / (np.mean(sample.weight**2) / np.mean(sample.weight) ** 2 / rows + 1 / _MOST_DRAWS)
    present = [1 - own[-1] / sum(own) for own in (source.before, source.now)]
    return np.asarray(np.maximum(rows * present, 1))


def _with_items(whole: InputShift, items: list[_Counted], cells: Array) -> InputShift:
    """Leave out the null cells, or a change in their share would count against every item."""
    # This is (items, in training and now, without the item and with it).
    counts = np.array([[(own[0], sum(own[1:-1])) for own in (it.before, it.now)] for it in items], float)
    shares = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1)
    has_moved = is_beyond_luck(shares[:, 0] * cells[0], shares[:, 1] * cells[1], len(items))
    moved = [_item_shift(items[at].column, shares[at], cells[1]) for at in np.flatnonzero(has_moved)]
    moved.sort(key=lambda shift: -shift.psi)
    (was, now), shifted = shares[:, :, 1].sum(axis=0), sum(own.verdict != "stable" for own in moved)
    found = ItemsShift(
        tested=len(items), training_mean=was, mean=now, shifted=shifted, largest=moved[:_MOST_ITEMS]
    )
    psi = max([psi_of_mean(was, now, cells), *(own.psi for own in moved)])
    is_worse = psi > whole.psi or (psi >= _MODERATE and whole.verdict == "too_few_rows")
    worst = {"psi": psi, "verdict": _grade(psi)} if is_worse else {}
    return whole.model_copy(update={"items": found, **worst})


def _item_shift(column: Column, shares: Array, rows: float) -> ItemShift:
    before, now = shares
    psi = _measure(["without", "with"], before, now, rows).psi
    return ItemShift(item=str(column.item), psi=psi, verdict=_grade(psi), training=before[1], current=now[1])


def input_shift(column: Column, before: list[int], now: list[int], rows: int, used: bool) -> InputShift:
    counts, is_category = np.array([before, now], float), column.type == "categorical"
    if is_category:  # Thousands of thin bins would add up to a PSI of pure noise.
        kept = _largest(counts[0, :-2], _MOST_LEVELS)
        others = counts[:, :-2].sum(axis=1) - counts[:, kept].sum(axis=1)
        counts = np.column_stack([counts[:, kept], others, counts[:, -2:]])
        labels = [*(column.levels[level] for level in kept), "(other)", "(unseen)"]
    else:
        labels = bin_labels(column)
    return InputShift(
        **dict(_measure([*labels, "(missing)"], counts[0], counts[1], rows)),
        name=column.name,
        used=used,
        training_missing_rate=before[-1] / sum(before),
        missing_rate=now[-1] / sum(now),
        unseen_rate=now[-2] / sum(now) if is_category else None,
    )


def _largest(sizes: Array, most: int) -> Array:
    return np.sort(np.argsort(-sizes, kind="stable")[:most])


def bin_labels(column: Column) -> list[str]:
    """Name the ranges and the special codes of a column that is no category."""
    labels = range_labels([str(decode(column, edge)) for edge in column.edges])
    return labels + [f"= {decode(column, code)}" for code in column.special]


def range_labels(edges: list[str]) -> list[str]:
    if not edges:
        return ["any"]
    between = (f"({low}, {high}]" for low, high in pairwise(edges))
    return [f"<= {edges[0]}", *between, f"> {edges[-1]}"]


def _measure(labels: list[str], before: Array, now: Array, rows: float) -> Shift:
    before = before / before.max()  # An imported model's counts may be too large to add up.
    before, now = before / before.sum(), now / now.sum()
    seen = np.flatnonzero(before + now)
    bins = [Bin(label=labels[at], training=before[at], current=now[at]) for at in seen]
    before, now = before[seen], now[seen]
    # The logarithm needs something in an empty bin: half a row now, and a ten-thousandth of training.
    before, now = (
        np.where(before > 0, before, np.minimum(1e-4, now)),
        np.where(now > 0, now, np.minimum(0.5 / rows, before)),
    )
    psi = float(((now - before) * (np.log(now) - np.log(before))).sum())
    return Shift(psi=psi, verdict=_verdict(psi, len(seen) - 1, rows), bins=bins)


def _verdict(psi: float, freedom: int, rows: float) -> Verdict:
    """Grade a PSI. With no real shift, rows x PSI is about chi-squared; the bound is its 99.9% point."""
    is_chance = psi >= _MODERATE and rows * psi < freedom + 3.1 * (2 * freedom) ** 0.5 + 5.5
    return "too_few_rows" if is_chance else _grade(psi)


def _grade(psi: float) -> Verdict:
    return "stable" if psi < _MODERATE else "moderate" if psi < _MAJOR else "major"
