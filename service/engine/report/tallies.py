"""Tallies of judged rows. Rows that are alike share an entry, so a tally's size does not grow with theirs.

A tally is the result of a GROUP BY: a frame of keys and measures. The tallies of a table's batches merge into
that of the whole.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from service.engine.model import Model
from service.engine.model.card import Figures
from service.engine.report.metrics import Outcomes, compute_metrics, row_losses, set_errors

# Risks are binned in so many steps to a unit of log-odds, and those in one step count as ties.
STEPS, GROUP_STEPS = 1024, 64
_SUREST = 30  # log-odds

_WEIGHT = pl.col("weight")


def _mean(values: pl.Expr) -> pl.Expr:
    return (values * _WEIGHT).sum() / _WEIGHT.sum()


_MEANS = ("risk", "brier", "log_loss", "error", "squared_error", "target", "amount")
_MERGES = {name: _mean(pl.col(name)) for name in _MEANS} | {
    "rows": pl.col("rows").sum(),
    "weight": _WEIGHT.sum(),
    "low": pl.col("low").min(),
    "high": pl.col("high").max(),
    "variance": _mean(pl.col("variance") + (pl.col("target") - _mean(pl.col("target"))) ** 2),
}


def tally(outcomes: Outcomes, columns: Mapping[str, Any], steps: int = 0) -> pl.DataFrame:
    """Group the rows by their label and by `columns`, of which one named in `_MERGES` is a measure.

    With `steps`, they are also grouped by their prediction and step of risk, and get what metrics need.
    """
    actual = outcomes.actual
    own = {"rows": np.ones(len(actual), np.int64), "weight": outcomes.weight}
    # A numeric target would give each row an entry, so it is keyed only by whether it is known.
    own["actual"] = actual if outcomes.classes else np.where(np.isnan(actual), np.nan, 0.0)
    if steps and outcomes.classes:
        own["predicted"] = outcomes.predicted
        own |= row_losses(outcomes.outputs, np.nan_to_num(actual).astype(np.intp))
    if steps and outcomes.positive is not None:
        risk = np.ascontiguousarray(outcomes.score)
        with np.errstate(divide="ignore"):
            log_odds = np.clip(np.log(risk) - np.log1p(-risk), -_SUREST, _SUREST)
        own |= {"step": np.floor(log_odds * steps).astype(np.int32), "risk": risk, "low": risk, "high": risk}
    if steps and not outcomes.classes:
        error = np.abs(outcomes.predicted - actual)
        own |= {"error": error, "squared_error": error**2, "variance": np.zeros(len(error))}
        own |= {"target": actual, "low": actual, "high": actual}
    return merged([pl.DataFrame({**own, **columns})])


def merged(tallies: Iterable[pl.DataFrame], keys: Sequence[str] | None = None) -> pl.DataFrame:
    entries = pl.concat(tallies)
    keys = [name for name in entries.columns if name not in _MERGES] if keys is None else keys
    merges = {name: merge for name, merge in _MERGES.items() if name in entries.columns}
    return entries.group_by(keys, maintain_order=True).agg(**merges) if keys else entries.select(**merges)


def entries_of(model: Model, entries: pl.DataFrame) -> Outcomes:
    """Return an outcome for each entry. Its risk is its step's least, so a cut-off there parts no entry."""
    zeros = np.zeros(entries.height)
    risk = entries.select(pl.col("low").min().over("step")).to_numpy()[:, 0] if "step" in entries else zeros
    return Outcomes(
        np.broadcast_to(risk[:, None], (entries.height, len(model.classes) or 1)),
        entries["predicted"].to_numpy() if "predicted" in entries else zeros,
        entries["actual"].to_numpy(),
        entries["weight"].to_numpy(),
        model.target.classes,
        model.target.positive_index,
        counts=entries["rows"].to_numpy(),
    )


def labelled_entries(entries: pl.DataFrame) -> pl.DataFrame:
    return entries.filter(pl.col("actual").is_not_nan())


def tallied_metrics(model: Model, entries: pl.DataFrame) -> Figures:
    if (known := labelled_entries(entries)).is_empty():
        return Figures(rows=0)
    whole = merged([known], []).row(0, named=True)
    if not model.classes:
        variance = whole["variance"] if whole["low"] < whole["high"] else 0
        set_errors(found := Figures(rows=whole["rows"]), whole["error"], whole["squared_error"], variance)
        return found
    found = compute_metrics(entries_of(model, known))
    found.update({"brier": whole["brier"], "log_loss": whole["log_loss"]})
    if "risk" in whole:
        found["mean_risk"] = whole["risk"]
    return found
