"""The rows that two versions answer differently, as a table."""

import numpy as np
import polars as pl

from service.engine.data.frames import Table, as_series, take
from service.engine.explain.policy import DECISIONS
from service.engine.jit import Array
from service.engine.report.judging import Judged
from service.engine.report.metrics import Outcomes
from service.engine.report.score import with_kept


def differences(table: Table, rows: Array, ours: Judged, theirs: Judged, keep: list[str]) -> pl.DataFrame:
    """`rows` are the positions in `table` of the rows that were judged."""
    if (ours.decisions is None) == (theirs.decisions is None):
        differ = np.flatnonzero(ours.verdicts.positions != theirs.verdicts.positions)
    else:  # A decision can be held against a predicted class only by whether each accepts.
        differ = np.flatnonzero(ours.verdicts.accepted != theirs.verdicts.accepted)
    columns = {
        "row": pl.Series(rows[differ] + 1),
        "outcome": _labels(ours.outcomes, ours.outcomes.actual[differ]),
    }
    for prefix, judged in ("", ours), ("against_", theirs):
        columns |= {prefix + name: cells for name, cells in _answers(judged, differ).items()}
    kept = pl.DataFrame({name: as_series(take(table[name], rows[differ])) for name in keep})
    return with_kept(pl.DataFrame(columns), kept, keep)


def _answers(judged: Judged, places: Array) -> dict[str, pl.Series]:
    outcomes = judged.outcomes[places]
    columns = {"prediction": _labels(outcomes, outcomes.predicted)}
    if outcomes.positive is not None:
        columns["risk"] = pl.Series(outcomes.score)
    if judged.decisions is not None:
        columns["decision"] = pl.Series(DECISIONS).gather(judged.decisions[places])
    return columns


def _labels(outcomes: Outcomes, values: Array) -> pl.Series:
    """Turn positions among the classes into labels, and NaN into null."""
    cells = pl.Series(values, nan_to_null=True)
    return (
        pl.Series(outcomes.classes, strict=False).gather(cells.cast(pl.Int64)) if outcomes.classes else cells
    )
