"""A cross-validated model keeps what its folds answered, so that it can be judged on its own dataset."""

import base64
import zlib
from typing import NamedTuple

import numpy as np

from service.engine.jit import Array
from service.engine.model import Model
from service.engine.tree.document import damaged

_MOST_VALUES = 3_000_000  # A million rows of two classes. Serving loads them with the model.


class OutOfFold(NamedTuple):
    outputs: Array  # for each training row, from the model that did not see it
    folds: Array

    def packed(self) -> str | None:
        columns = np.vstack([self.outputs.T, self.folds]).astype("<f8")
        return (
            None
            if columns.size > _MOST_VALUES
            else base64.b64encode(zlib.compress(columns.tobytes(), 1)).decode()
        )


def stored(model: Model, n_rows: int) -> OutOfFold | None:
    if model.evidence is None or model.evidence.out_of_fold is None:
        return None
    shape = model.predictor.n_outputs + 1, n_rows
    try:
        content = zlib.decompressobj().decompress(
            base64.b64decode(model.evidence.out_of_fold), 8 * _MOST_VALUES
        )
        columns = np.frombuffer(content, "<f8").reshape(shape)
    except (ValueError, zlib.error):
        raise damaged("its out-of-fold answers cannot be read") from None
    if not np.isfinite(columns).all():
        raise damaged("an out-of-fold answer is not a number")
    return OutOfFold(columns[:-1].T.copy(), columns[-1])
