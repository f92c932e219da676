"""SAS's data sets."""

import io

import polars as pl

from service.engine.files.cells import normalized
from service.engine.files.headers import clean_names, named_frame
from service.engine.files.kinds import with_whole_type
from service.engine.files.settings import Limits, Reading, damaged
from service.errors import Invalid


def read_sas(data: bytes, encoding: str | None, limits: Limits) -> tuple[pl.DataFrame, Reading]:
    import pyreadstat  # Few processes need it, and it is slow to import.

    try:
        _, about = pyreadstat.read_sas7bdat(
            io.BytesIO(data), metadataonly=True, encoding=encoding, output_format="dict"
        )
        rows = about.number_rows or 0
        limits.check_shape(rows, len(about.column_names))
        limits.check_size(rows * sum(about.variable_storage_width.values()), "The unpacked table")
        frame, _ = pyreadstat.read_sas7bdat(io.BytesIO(data), encoding=encoding, output_format="polars")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        if any(word in str(error) for word in ("encoding", "character set", "codec")):
            detail = f"The text in this SAS file cannot be read ({error}). Set `encoding`, to gbk say."
            raise Invalid("invalid_encoding", detail, field="encoding") from None
        raise damaged("SAS", error) from None
    columns = [_column(normalized(cells)) for cells in frame.get_columns()]
    reading = Reading(format="sas7bdat", encoding=(encoding or about.file_encoding or "").lower() or None)
    return named_frame(clean_names(frame.columns), columns), reading


def _column(cells: pl.Series) -> pl.Series:
    """SAS has only doubles and text, and its missing text is blank."""
    return cells.replace("", None) if cells.dtype == pl.String else with_whole_type(cells)
