"""Read a table of reported outcomes: each case's reference, label, date and amount."""

import re
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from service.engine.data.categories import canonical_text, normalized_key
from service.engine.data.column import Column
from service.engine.data.frames import require_columns
from service.engine.data.notice import listed, quoted
from service.engine.data.parsing import distinct_cells, infer_column, parse, refuse_unreadable
from service.engine.data.target import Target
from service.engine.files.ambiguity import resolve_ambiguities
from service.engine.files.reading import Limits, Reading, ReadOptions, read_table
from service.engine.jit import Array
from service.engine.options import Label
from service.errors import Invalid

FIELDS = ("reference", "outcome", "observed_at", "amount")

_DAY_SECONDS = 24 * 3600
_TIME = (
    r"(?:(?P<noon>[上下])午 ?|[T :])(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r"(?:,\d+)?(?: ?(?P<half>[AaPp])[Mm])?(?: ?(?P<zone>[-+]\d\d):?(?P<zone_minute>\d\d)?)?"
)


class Labels(NamedTuple):
    """What a model accepts as an outcome."""

    target: Target
    excluded: Sequence[Label]

    def find(self, value: Any) -> Label | None:
        """Return the label as the model writes it, in whichever way the value does. None is no label."""
        key = self._key(value)
        if found := [label for label in self.excluded if self._key(label) == key]:
            return found[0]
        try:
            code = parse(value, self.target.column)
        except Invalid:
            return None
        if self.target.classes:
            return self.target.classes[int(code)] if code >= 0 else None
        return code if abs(code) <= 1e100 else None

    def _key(self, value: Any) -> str:
        return normalized_key(canonical_text(value) or "", self.target.case_sensitive)


def read_outcome_file(content: bytes, options: ReadOptions, limits: Limits) -> tuple[pl.DataFrame, Reading]:
    """Read a file, with the names of `FIELDS` however its header spells them."""
    frame, reading = read_table(
        content, options, limits, lambda name: _field(name) in ("reference", "observed_at")
    )
    spelled = {_field(name): name for name in reversed(frame.columns)}
    frame = frame.rename({spelled[name]: name for name in FIELDS if name in spelled and name not in frame})
    require_columns([(None, "reference"), (None, "outcome")], frame.columns)
    if frame["reference"].dtype == pl.String:
        frame = frame.with_columns(pl.col("reference").str.strip_chars())
    return frame, reading


def _field(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.strip().lower())


def reports_of(frame: pl.DataFrame, labels: Labels, options: ReadOptions, reading: Reading) -> pl.DataFrame:
    """Check every row, and return `FIELDS` with the latest report on each reference."""
    absent = np.full(frame.height, np.nan)
    seconds = _seconds(frame.select("observed_at"), options, reading) if "observed_at" in frame else absent
    for row in np.flatnonzero(seconds > time.time() + _DAY_SECONDS)[:1].tolist():
        detail = f"`observed_at` in row {row + 1} is in the future, so no true report could replace it."
        raise Invalid("invalid_value", detail, field="observed_at", row=row + 1)
    amounts = _amounts(frame["amount"]) if "amount" in frame else absent
    columns = [_references(frame["reference"]), _outcomes(frame["outcome"], labels), seconds, amounts]
    reports = pl.DataFrame(dict(zip(FIELDS, columns, strict=True)), nan_to_null=True)
    reports = reports.sort("observed_at", maintain_order=True)
    if reports["reference"].is_duplicated().any():  # An amount stays until another is reported.
        reports = reports.with_columns(pl.col("amount").forward_fill().over("reference"))
    return reports.unique("reference", keep="last")


def _references(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.Float64:
        cells = pl.Series(list(map(canonical_text, cells)), dtype=pl.String)
    texts = cells.cast(pl.String)
    is_faulty = ~texts.str.contains(r"^[^\x00-\x1f]+$") | (texts.str.len_chars() > 200)
    if len(faulty := is_faulty.fill_null(True).arg_true()):
        row = int(faulty[0]) + 1
        detail = (
            f"`reference` in row {row} must be the text, of 1 to 200 characters, that /predict was given."
        )
        raise Invalid("invalid_value", detail, field="reference", row=row)
    return texts


def _outcomes(cells: pl.Series, labels: Labels) -> pl.Series:
    distinct, codes = distinct_cells(cells)
    found = [None if value is None else labels.find(value) for value in distinct]
    is_unknown = np.array(
        [
            label is None and canonical_text(value) is not None
            for value, label in zip(distinct, found, strict=True)
        ]
    )
    for row in np.flatnonzero(is_unknown[codes])[:1].tolist():
        known = [*labels.target.classes, *labels.excluded]
        cure = f"Its labels are {listed(known)}" if labels.target.classes else "It predicts a number"
        detail = (
            f"`outcome` in row {row + 1} is {quoted(distinct[codes[row]])}, which the model does not know. "
            f"{cure}, and a null withdraws an outcome. Nothing was recorded."
        )
        raise Invalid("unknown_class", detail, field="outcome", row=row + 1)
    return pl.Series(list(map(canonical_text, found)), dtype=pl.String).gather(codes)


def _seconds(dates: pl.DataFrame, options: ReadOptions, reading: Reading) -> Array:
    """Return seconds since 1970. A time is in UTC unless it has an offset."""
    days = _parsed(resolve_ambiguities(dates, options, reading)[0].to_series(), "date")
    clock = dates.to_series().cast(pl.String).str.extract_groups(_TIME).struct.unnest()
    hour, minute, second, zone, zone_minute = (
        pl.col(name).cast(pl.Float64).fill_null(0)
        for name in ("hour", "minute", "second", "zone", "zone_minute")
    )
    half = pl.coalesce("noon", "half")
    hour = pl.when(half.is_null()).then(hour).otherwise(hour % 12 + 12 * half.is_in(["下", "P", "p"]))
    ahead = zone * 60 + pl.when(pl.col("zone").str.starts_with("-")).then(-zone_minute).otherwise(zone_minute)
    return np.asarray(
        days * _DAY_SECONDS + clock.select((hour * 60 + minute - ahead) * 60 + second).to_series().to_numpy()
    )


def _amounts(cells: pl.Series) -> Array:
    amounts = _parsed(cells, "numeric")
    for row in np.flatnonzero((amounts < 0) | (amounts > 1e100))[:1].tolist():
        detail = f"`amount` in row {row + 1} is {amounts[row]:g}, but must be a number from 0 to 1e100."
        raise Invalid("invalid_amount", detail, field="amount", row=row + 1)
    return amounts


def _parsed(cells: pl.Series, kind: Any) -> Array:
    values = np.asarray(infer_column(cells, kind).values, np.float64)
    refuse_unreadable(Column(name=cells.name, type=kind), cells, values, np.arange(len(cells)), declared=True)
    return values
