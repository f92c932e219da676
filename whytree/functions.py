"""The engine's functions, with keywords that an editor completes. One that is left out takes its default."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, Literal, Never

import polars as pl

from service import engine
from service.engine.cluster.library import folder_at
from service.engine.files import reading
from service.engine.files.settings import Format
from service.engine.model import Model
from service.engine.options import Algorithm, Label, Task, parse
from service.interactive import Progress, warn, watched
from service.library import UNSET, Bunch, bunched, given
from whytree.keywords import Column, Params, Policy, Validation


def train(
    frame: Any,
    *,
    target: str = UNSET,
    algorithm: Algorithm = UNSET,
    task: Task | None = UNSET,
    positive_class: Label | None = UNSET,
    exclude_labels: Sequence[Label] = UNSET,
    features: Sequence[str] | None = UNSET,
    ignore: Sequence[str] = UNSET,
    weight: str | None = UNSET,
    columns: Mapping[str, Column] = UNSET,
    params: Params = UNSET,
    validation: Validation | Literal["none"] | None = UNSET,
    policy: Policy | None = UNSET,
    based_on: Model | None = None,
    cluster: Any = None,
    progress: Progress | bool = True,
    **unknown: Never,
) -> Model:
    """Train a model on a polars or pandas frame, a dict of arrays, or a list of records.

    The keywords are those of `POST /train`, but `based_on` is a model and `validation["dataset"]` a table.
    Each warning on the card is issued as a `ModelWarning`.

    `frame` may also be the path or URL of a folder of Parquet files. That is trained on the workers of
    `cluster`, a Dask client, or else in this process.
    """
    asked = given(locals(), "cluster")
    with watched(progress) as report:
        if folder := folder_at(frame, cluster=cluster):
            model = engine.train_folder(folder, cluster, report, **asked)
        else:
            model = engine.train(frame, progress=report, **asked)
    warn(model.warnings)
    return model


def screen(
    frame: Any,
    *,
    target: str,
    positive_class: Label | None = UNSET,
    exclude_labels: Sequence[Label] = UNSET,
    features: Sequence[str] | None = UNSET,
    ignore: Sequence[str] = UNSET,
    weight: str | None = UNSET,
    columns: Mapping[str, Column] = UNSET,
    validation: Validation | Literal["none"] | None = UNSET,
    progress: Progress | bool = True,
    **unknown: Never,
) -> Bunch:
    """Measure each column against a target of two classes. The result's `features` are strongest first."""
    asked = given(locals())
    with watched(progress) as report:
        found = engine.screen(frame, progress=report, **asked)
    warn(found.warnings)
    return bunched(found)


def mine_rules(
    frame: Any,
    *,
    target: str,
    positive_class: Label | None = UNSET,
    exclude_labels: Sequence[Label] = UNSET,
    features: Sequence[str] | None = UNSET,
    ignore: Sequence[str] = UNSET,
    weight: str | None = UNSET,
    columns: Mapping[str, Column] = UNSET,
    validation: Validation | Literal["none"] | None = UNSET,
    max_conditions: int = UNSET,
    min_lift: float = UNSET,
    min_hit_rate: float = UNSET,
    max_rules: int = UNSET,
    try_: Sequence[str] = UNSET,
    after: Model | None = None,
    progress: Progress | bool = True,
    **unknown: Never,
) -> Bunch:
    """Find short `rules` of high lift, among the rows that `after` approves. `try_` measures your own."""
    asked = given(locals())
    with watched(progress) as report:
        found = engine.mine_rules(frame, progress=report, **asked)
    warn(found.warnings)
    return bunched(found)


def read_table(
    source: str | PathLike[str] | bytes | BinaryIO,
    *,
    format: Format | None = UNSET,
    encoding: str | None = UNSET,
    delimiter: str | None = UNSET,
    header_line: int | None = UNSET,
    sheet: str | None = UNSET,
    decimal: Literal[".", ",", "point", "comma"] | None = UNSET,
    day_first: bool | None = UNSET,
    missing: Sequence[str] = UNSET,
    **unknown: Never,
) -> pl.DataFrame:
    """Read a path, a file's bytes or an open binary file, in any format that can be uploaded."""
    options = parse(reading.ReadOptions, given(locals(), "source"))
    if isinstance(source, str | PathLike):
        frame, how = reading.read_table(Path(source).expanduser(), options)
    else:
        frame, how = reading.read_table(source if isinstance(source, bytes) else source.read(), options)
    if how.missing_found:
        columns = {name: {"missing": markers} for name, markers in how.missing_found.items()}
        advice = f"For a model to read them as nulls in later records, train it with columns={columns}."
        warnings.warn(f"A frame does not keep its `missing` markers. {advice}", stacklevel=2)
    return frame
