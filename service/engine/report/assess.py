"""Make a new model's stored evaluation, and use it later to recognise the model's training rows."""

import base64
import hashlib
import zlib
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from service.engine.data.equal_rows import number_bits
from service.engine.data.preparation import split
from service.engine.data.repeats import overlaps
from service.engine.data.sample import Sample
from service.engine.data.sparse import UNREAD, Rows, SparseRows, dense_part
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.model.card import (
    Fingerprint,
    Measured,
    MeasuredOn,
    Metrics,
    ScoreHistogram,
    StoredEvaluation,
)
from service.engine.report.display import DisplayTree, bin_counts, counts_of
from service.engine.report.drift import input_counts, score_shares
from service.engine.report.metrics import (
    Outcomes,
    compute_metrics,
    counted_outcomes,
    outcomes_of,
    quantile_edges,
)
from service.engine.sampling import systematic_sample
from service.engine.tree.counts import recounted
from service.engine.tree.document import damaged
from service.engine.tree.nodes import spans
from service.errors import Invalid

_MOST_VALUES = 3_000_000  # A million rows of two classes. Serving loads them with the model.

Found: TypeAlias = dict[MeasuredOn, tuple[Outcomes, int]]  # with their rows; the most trustworthy first

HASHED_ROWS = 1024  # of the training rows, for a fingerprint
_PROBES = 64  # of those hashes, which are looked for in another table
_BLOCK_CELLS, _BLOCK_ROWS = 2**15, 2**13
_ODD = np.uint64(0x9E3779B97F4A7C15)


class OutOfFold(NamedTuple):
    """A cross-validated model keeps its folds' outputs, so that it can be judged on its own dataset."""

    outputs: Array  # for each training row, from the model that did not see it
    folds: Array

    def packed(self) -> str | None:
        """Return the text that the model file stores, or None if there are too many values."""
        columns = np.vstack([self.outputs.T, self.folds]).astype("<f8")
        if columns.size > _MOST_VALUES:
            return None
        return base64.b64encode(zlib.compress(columns.tobytes(), 1)).decode()


def stored_out_of_fold(model: Model, n_rows: int) -> OutOfFold | None:
    if model.evaluation is None or model.evaluation.out_of_fold is None:
        return None
    shape = model.predictor.n_outputs + 1, n_rows
    try:
        content = zlib.decompressobj().decompress(
            base64.b64decode(model.evaluation.out_of_fold), 8 * _MOST_VALUES
        )
        columns = np.frombuffer(content, "<f8").reshape(shape)
    except (ValueError, zlib.error):
        raise damaged("its out-of-fold answers cannot be read") from None
    if not np.isfinite(columns).all():
        raise damaged("an out-of-fold answer is not a number")
    return OutOfFold(columns[:-1].T.copy(), columns[-1])


def assess(
    model: Model,
    train: Sample,
    validation: Sample | None,
    out_of_fold: OutOfFold | None = None,
    *,
    out_of_bag: Array | None = None,
    fitted: Array | None = None,
) -> StoredEvaluation:
    """Measure a new model while its training and validation rows are at hand.

    `out_of_fold`, `out_of_bag` (NaN where every tree saw the row) and `fitted` are outputs for the training
    rows. `fitted` has the model's own, and spares a pass over the rows.
    """
    display, is_single = DisplayTree(model), not model.predictor.is_ensemble
    found: Found = {}
    held, card = None, model.predictor.scorecard
    if validation is not None:
        held = recounted(display.tree, validation) if is_single or model.summary else None
        found["validation"] = counted_outcomes(model, validation, held), len(validation)
    if out_of_fold is not None:
        found["cross_validation"] = outcomes_of(model, train, *out_of_fold), len(train)
    if out_of_bag is not None and (known := ~np.isnan(out_of_bag[:, 0])).any():
        found["out_of_bag"] = outcomes_of(model, train, out_of_bag)[known], int(known.sum())
    found["training"] = counted_outcomes(model, train, model.predictor.trees[0], fitted), len(train)
    metrics = metrics_of(found)
    if validation is not None and model.options.holdout.dataset is not None:
        metrics["in_sample"] = overlaps(train, validation)
    return StoredEvaluation(
        metrics=metrics,
        fingerprint=fingerprint(train),
        scores=typical_scores(model, found),
        validation_nodes=counts_of(held) if held else None,
        summary_nodes=display.count(train) if model.summary else None,
        validation_bins=bin_counts(card, validation) if card and validation else None,
        weighted_counts=None if train.weight is None else input_counts(model.columns, train),
        out_of_fold=out_of_fold.packed() if out_of_fold else None,
    )


def metrics_of(found: Found) -> Metrics:
    first, *others = (
        Measured(measured_on=on, in_sample=on == "training", **compute_metrics(*found[on])) for on in found
    )
    metrics = cast(Metrics, first)
    for other in others:
        if other["in_sample"]:
            metrics["training"] = other
        elif other["measured_on"] == "out_of_bag":
            metrics["out_of_bag"] = other
    return metrics


def typical_scores(model: Model, found: Found) -> ScoreHistogram:
    """An ensemble is far surer of its training rows than of new ones, which would look like drift."""
    outcomes, _ = next(iter(found.values())) if model.predictor.is_ensemble else found["training"]
    return score_histogram(outcomes)


def score_histogram(outcomes: Outcomes) -> ScoreHistogram:
    if len(outcomes.classes) > 2:
        edges = np.arange(len(outcomes.classes) - 1.0)
    else:
        edges = quantile_edges(outcomes.score, outcomes.weight)
    return ScoreHistogram(edges=edges.tolist(), shares=score_shares(edges, outcomes).tolist())


def fingerprint(train: Sample) -> Fingerprint:
    """Hash a sample of the training rows, so that metrics from them never pass for held-out ones."""
    rows = systematic_sample(len(train), HASHED_ROWS)
    hashes = _hashes(train.values[rows], train.y[rows])
    digest = hashlib.sha256(np.append(hashes, train.rows[rows]).astype("<i8").tobytes()).hexdigest()
    are_distinctive = np.count_nonzero(np.diff(np.sort(hashes)) == 0) <= len(rows) / 100
    probes = hashes[systematic_sample(len(rows), _PROBES)].tolist() if are_distinctive else []
    return Fingerprint(digest=digest[:32], probes=probes)


def training_split(model: Model, frame: Any) -> tuple[Sample, Sample | None] | None:
    """Return the training and the validation rows, if this is the table that the model was trained on."""
    try:
        train, validation = split(model.columns, model.target, model.options, model.grouping, frame)
    except Invalid:
        return None
    is_own = model.evaluation and model.evaluation.fingerprint.digest == fingerprint(train).digest
    return (train, validation) if is_own else None


def has_training_rows(model: Model, sample: Sample) -> bool:
    """Whether a table repeats a tenth or more of the rows of the training or an update, in any order."""
    if not (probes := probes_of(model)):
        return False
    hashes = sorted_hashes(sample)
    return any(count_found(own, hashes) >= len(own) / 10 for own in probes)


def probes_of(model: Model) -> list[list[int]]:
    """Return the hashes of a few rows of the training, and those of each update."""
    known = [*model.evaluation.earlier, model.evaluation.fingerprint] if model.evaluation else []
    return [own.probes for own in known if own.probes]


def sorted_hashes(sample: Sample) -> Array:
    return np.sort(_hashes(sample.values, sample.y))


def count_found(probes: list[int], hashes: Array) -> int:
    """`isin` would first find the distinct hashes, which takes fifty times as long."""
    return int(np.count_nonzero(hashes.take(hashes.searchsorted(probes), mode="clip") == probes))


def _hashes(values: Rows, y: Array) -> Array:
    """Hash each row to 32 bits, the same on every machine. It goes by blocks that stay in the cache."""
    size = min(_BLOCK_CELLS // (dense_part(values).shape[1] + 1) + 1, _BLOCK_ROWS)
    blocks = (slice(start, start + size) for start in range(0, max(len(y), 1), size))
    return np.concatenate([_block_hashes(values[block], y[block]) for block in blocks])


def _block_hashes(values: Rows, y: Array) -> Array:
    """Of a cell's items, only those that the model reads count."""
    cells = np.column_stack([dense_part(values), y])
    sums = _mixed(cells, np.arange(cells.shape[1])).sum(axis=1)
    for _, (bounds, ids, counts), features in values.items if isinstance(values, SparseRows) else ():
        lengths = bounds[:, 1] - bounds[:, 0]
        entries, rows = spans(bounds[:, 0], lengths), np.repeat(np.arange(len(y)), lengths)
        read = np.flatnonzero(features[ids[entries]] != UNREAD)
        np.add.at(sums, rows[read], _mixed(counts[entries[read]], features[ids[entries[read]]] + 1))
    return np.asarray(sums >> np.uint64(32), np.int64)


def _mixed(cells: Array, places: Array) -> Array:
    bits = number_bits(cells) + places.astype(np.uint64) * _ODD
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * _ODD
    return np.asarray(bits)
