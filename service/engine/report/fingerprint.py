"""Know a model's training rows again, so that figures from them never pass for held-out ones."""

import hashlib
from typing import Any

import numpy as np

from service.engine.data.preparation import split
from service.engine.data.sample import Sample
from service.engine.evidence import Fingerprint
from service.engine.files.cells import spread
from service.engine.jit import Array
from service.engine.model import Model
from service.errors import Invalid

_HASHED = 1024
_PROBES = 64
_ODD = np.uint64(0x9E3779B97F4A7C15)


def fingerprint(train: Sample) -> Fingerprint:
    rows = spread(len(train), _HASHED)
    hashes = _hashes(train.values[rows], train.y[rows])
    digest = hashlib.sha256(np.append(hashes, train.rows[rows]).astype("<i8").tobytes()).hexdigest()
    are_distinctive = np.count_nonzero(np.diff(np.sort(hashes)) == 0) <= len(rows) / 100
    probes = hashes[spread(len(rows), _PROBES)].tolist() if are_distinctive else []
    return Fingerprint(digest=digest[:32], probes=probes)


def own_rows(model: Model, frame: Any) -> tuple[Sample, Sample | None] | None:
    """The training and the validation rows, if this is the table that the model was trained on."""
    try:
        train, validation = split(model.columns, model.target, model.options, model.grouping, frame)
    except Invalid:
        return None
    is_own = model.evidence and model.evidence.fingerprint.digest == fingerprint(train).digest
    return (train, validation) if is_own else None


def has_training_rows(model: Model, sample: Sample) -> bool:
    """Whether another table repeats a tenth or more of the training rows, in any order."""
    probes = model.evidence.fingerprint.probes if model.evidence else []
    if not probes:
        return False
    blocks = (slice(start, start + _HASHED * 8) for start in range(0, len(sample), _HASHED * 8))
    hashes = np.concatenate([_hashes(sample.values[block], sample.y[block]) for block in blocks])
    hashes.sort()  # `isin` would first find the distinct ones, which takes fifty times as long.
    return bool((hashes.take(hashes.searchsorted(probes), mode="clip") == probes).mean() >= 0.1)


def _hashes(values: Array, y: Array) -> Array:
    """32 bits a row, the same on every machine."""
    cells = np.fmin(np.column_stack([values, y]), np.inf) + 0.0  # Nulls and zeros each get one bit pattern.
    bits = cells.view(np.uint64) + np.arange(cells.shape[1], dtype=np.uint64) * _ODD
    for _ in range(2):
        bits = (bits ^ (bits >> np.uint64(32))) * _ODD
    return np.asarray(bits.sum(axis=1) >> np.uint64(32), np.int64)
