"""CSV that is safe to open in a spreadsheet: users' text never runs as a formula."""

import io

import polars as pl

_FORMULA = r"^(?:[\t\r\n]|\s*[=+\-@＝＋－＠])"
_HARMLESS = r"^ *[+-](?:[0-9.,]+(?:[eE][+-]?[0-9]+)?%?)? *$"  # a signed number, or a lone sign
_TEXT = (pl.String, pl.Categorical, pl.Enum)


def to_csv(frame: pl.DataFrame, header: bool = True) -> bytes:
    """Write UTF-8. A cell or heading that would start a formula gains a leading apostrophe."""
    file = io.BytesIO()
    if header:  # Written as a row of cells, since two guarded names may be the same.
        _write(pl.DataFrame([[name] for name in frame.columns], orient="col"), file)
    _write(frame, file)
    return file.getvalue()


def _write(frame: pl.DataFrame, file: io.BytesIO) -> None:
    # Columns are renamed by position, since polars takes a name such as * or ^a$ for a pattern.
    columns = [cells.alias(str(place)) for place, cells in enumerate(frame.get_columns())]
    guarded = [_as_text(cells) if isinstance(cells.dtype, _TEXT) else cells for cells in columns]
    pl.DataFrame(guarded).write_csv(file, include_header=False)


def _as_text(cells: pl.Series) -> pl.Series:
    text = cells.cast(pl.String)
    is_formula = text.str.contains(_FORMULA)
    if not is_formula.any():
        return text
    return ("'" + text).zip_with(is_formula & ~text.str.contains(_HARMLESS), text).alias(cells.name)
