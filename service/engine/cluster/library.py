"""What Python's `train`, `score` and `evaluate` do when they are given a place and not a table."""

from os import PathLike, fspath
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl

from service.engine.cluster.scoring import score_folder
from service.engine.folders.folder import Folder, open_folder
from service.engine.folders.locations import resolved
from service.engine.folders.output import Output
from service.engine.model import Model
from service.engine.report.score import ScoreOptions
from service.errors import Invalid
from service.interactive import Progress


def folder_at(frame: Any, **options: Any) -> Folder | None:
    """Open a path or a URL. For a table, return None, and refuse the `options` that only a folder has."""
    if isinstance(frame, str | PathLike):
        return open_folder(_location(frame))
    for name in (name for name, value in options.items() if value is not None):
        detail = f"`{name}` is for a folder of Parquet files. Give its path or URL in place of the table."
        raise Invalid("invalid_option", detail, field=name)
    return None


def _location(place: str | PathLike[str]) -> str:
    return fspath(place) if "://" in fspath(place) else str(Path(place).expanduser().absolute())


def score_into(
    model: Model, folder: Folder, place: Any, options: ScoreOptions, cluster: Any, progress: Progress
) -> pl.DataFrame:
    if place is None:
        detail = "Scoring a folder needs `output`: the path or URL of a new folder, outside that one."
        raise Invalid("invalid_option", detail, field="output")
    output = Output(resolved(_location(place), "output"), uuid4().hex)
    try:
        found = score_folder(model, folder, options, output, cluster, progress)
        output.publish()
    except BaseException:
        output.discard()
        raise
    return pl.DataFrame([found._asdict() | {"output": output.location}])
