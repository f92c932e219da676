"""Train on a folder, by the partitioned pipeline, on a cluster's workers."""

from functools import partial
from typing import Any

from service.engine.cluster.connection import on_workers
from service.engine.cluster.library import folder_at
from service.engine.data.checks import input_names
from service.engine.data.large import check_partitioned, is_large, unsupported
from service.engine.folders.folder import Folder
from service.engine.learn.training import Progress, fit_partitioned, resolve_keywords
from service.engine.model import Model
from service.engine.options import Inherited, TrainOptions

_STATE_BYTES = {"gbdt": 25, "cart": 25, "scorecard": 9}  # of a training row, beside a byte for each input
_ROLE_BYTES = 2  # of every row


def train_folder(
    folder: Folder, cluster: Any, progress: Progress, *, based_on: Model | None = None, **options: Any
) -> Model:
    """The keywords are those of `train`, but `validation.dataset` may also be a folder's `Path`."""
    parsed, other, inherited = resolve_keywords(options, based_on)
    return fit_folder(folder, parsed, cluster, folder_at(other) or other, progress, inherited)


def fit_folder(
    folder: Folder,
    options: TrainOptions,
    cluster: Any = None,
    validation_frame: Any = None,
    progress: Progress | None = None,
    inherited: Inherited | None = None,
) -> Model:
    """`validation_frame` is a table in memory, or a folder that is small enough to become one."""
    check_partitioned(options)
    if isinstance(other := validation_frame, Folder):
        if is_large(other.height, len(other.names)):
            raise unsupported("validation.dataset", "A validation dataset as large as this")
        validation_frame = other.columns(other.names, 0, other.height)
    inputs = input_names(options, folder.names, folder.height, inherited.columns if inherited else {})
    work = partial(
        fit_partitioned,
        options=options,
        validation_frame=validation_frame,
        progress=progress,
        inherited=inherited,
    )
    return on_workers(folder, cluster, work, _row_bytes(folder, options, len(inputs)))


def _row_bytes(folder: Folder, options: TrainOptions, n_inputs: int) -> float:
    """Estimate what the workers keep for each of the table's rows. Only the training rows are binned."""
    if not is_large(folder.height, len(folder.names)):
        return 0
    labels = folder.sample(10_000, [options.target]).to_series()
    holds_none = options.validation == "none" or options.holdout.dataset is not None
    share = labels.count() / len(labels) * (1 if holds_none else 1 - (options.holdout.fraction or 0.2))
    return _ROLE_BYTES + share * (n_inputs + _STATE_BYTES[options.algorithm])
