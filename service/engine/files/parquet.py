"""Parquet."""

import polars as pl

from service.engine.files.cells import normalized
from service.engine.files.headers import clean_names, named_frame
from service.engine.files.settings import Limits, damaged, no_rows


def read_parquet(data: bytes, limits: Limits) -> pl.DataFrame:
    try:
        frame = _within(limits, pl.scan_parquet(data))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged("Parquet", error) from None
    return named_frame(clean_names(frame.columns), [_as_written(cells) for cells in frame.get_columns()])


def _as_written(cells: pl.Series) -> pl.Series:
    """Widened bit for bit, a 32-bit 0.2 would exceed a request's 0.2, and could take another branch."""
    if cells.dtype.is_float() and cells.dtype != pl.Float64:
        return cells.alias("").cast(pl.String).cast(pl.Float64)
    return normalized(cells)


def _within(limits: Limits, source: pl.LazyFrame) -> pl.DataFrame:
    """The footer gives the shape. The length of text shows only as it is unpacked."""
    rows = source.select(pl.len()).collect().item()
    limits.check_shape(rows, len(source.collect_schema()))
    if not rows:
        raise no_rows()
    batches, size = [], 0
    for batch in source.collect_batches():
        # A text that many rows share is held once, until something writes the table out.
        texts = batch.select(pl.col(pl.String).str.len_bytes().cast(pl.Int64).sum())
        size += max(int(batch.estimated_size()), sum(cells.item() for cells in texts))
        limits.check_size(size, "The unpacked table")
        batches.append(batch)
    return pl.concat(batches)
