"""The numbers behind a batch's answers, and the parts in which the kernels fill them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from service.engine.data.sparse import Rows, SparseRows
from service.engine.jit import Array, in_threads

Record = Mapping[str, Any]

_BATCH_CELLS = 1 << 21
_SPARSE_CHUNK_ROWS = 2048  # Fewer would not repay the clearing of a dense block.


class BatchResult(NamedTuple):
    """Each array has a row for each row examined."""

    outputs: Array
    labels: Array  # positions in the classes
    scores: Array  # (rows, 1) a scorecard's points. For another model it is empty, as `bins` is
    bins: Array  # the node that the row reaches in each of a scorecard's tables
    decisions: Array  # positions in `DECISIONS`; `approve` without a policy
    decided_by: Array  # positions in `DECIDED_BY`
    truths: Array  # FALSE, UNKNOWN or TRUE for each of the policy's rules
    unfamiliar: Array  # a flag for each input that raises a warning, and a last one for `all_missing`
    contributions: (
        Array  # each input's, to the risk, the predicted class or the value; empty unless asked for
    )
    reasons: Array  # positions in `Reasons.codes`, padded with NO_REASON
    amounts: Array  # the reasons' contributions; NaN for a fallback or a rule. For a scorecard, points lost
    reason_keys: Array  # each reason with its place in the list, as `Reasons.template` takes it


class Decisions(NamedTuple):
    """The fields mean what they do in `BatchResult`."""

    decisions: Array
    decided_by: Array
    truths: Array


def record_batches(records: Sequence[Record], width: int) -> list[Sequence[Record]]:
    """Divide records into one batch or more. They become dense rows, which items may make very wide."""
    size = max(_BATCH_CELLS // width, 1)
    return [records[start : start + size] for start in range(0, len(records) or 1, size)]


def in_chunks(fill: Callable[[Array, BatchResult], None], rows: Rows, result: BatchResult, size: int) -> None:
    """Call `fill` with each part of the result, and a dense copy of its rows, which a kernel may change."""

    def fill_chunk(start: int) -> None:
        chunk, part = rows[start : start + size], _part(result, slice(start, start + size))
        if isinstance(chunk, SparseRows):
            for place, block in chunk.blocks():
                fill(block, _part(part, place))
        else:
            fill(np.array(chunk, float, order="C"), part)

    if isinstance(rows, SparseRows):
        size = max(size, min(_SPARSE_CHUNK_ROWS, len(rows) // 8))
    elif len(rows) <= size:
        fill(np.array(rows, float, order="C"), result)
        return
    in_threads(fill_chunk, range(0, len(rows), size))


def _part(result: BatchResult, rows: slice) -> BatchResult:
    return BatchResult._make(array[rows] for array in result)
