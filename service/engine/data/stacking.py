"""Put several tables' rows together, where each table was typed on its own."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from service.engine.data.checks import input_names, is_asked_for
from service.engine.data.profile import Profile
from service.engine.files.inference import infer_text_column
from service.engine.files.item_cells import CellFault
from service.engine.files.item_series import items_series, joined_items, json_texts
from service.engine.options import Inherited, TrainOptions
from service.errors import Invalid


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Match columns by name. A column is null in the rows of a table that lacks it."""
    if len(frames) == 1:
        return frames[0]
    tables = [(frame.height, frame.to_dict()) for frame in frames]
    names = dict.fromkeys(name for frame in frames for name in frame.columns)
    return pl.DataFrame(
        {
            name: _joined(
                name, [own[name].alias("") if name in own else _nulls(rows) for rows, own in tables]
            )
            for name in names
        }
    )


def _nulls(rows: int) -> pl.Series:
    return pl.Series(dtype=pl.String).extend_constant(None, rows)


def _joined(name: str, parts: list[pl.Series]) -> pl.Series:
    filled = {part.dtype for part in parts if part.count()}
    if len(filled) > 1 and any(dtype.is_nested() for dtype in filled):
        return _joined_items(name, parts)
    if any(part.dtype.is_numeric() for part in parts):
        parts = list(map(_numbers_if_possible, parts))
    dtypes = {part.dtype for part in parts if part.count()} or {parts[0].dtype}
    dtype = (
        dtypes.pop() if len(dtypes) == 1 else pl.Float64 if dtypes == {pl.Int64, pl.Float64} else pl.String
    )
    return pl.concat(
        [(part if part.count() else _nulls(len(part))).cast(dtype) for part in parts], rechunk=True
    )


def _joined_items(name: str, parts: list[pl.Series]) -> pl.Series:
    """Beside text, which only a model's `separator` can split, lists and maps become JSON text."""
    before, read = 0, []

    def refuse(row: int, fault: CellFault) -> None:
        raise fault.at(name, before + row + 1)

    for part in parts:
        read.append(items_series(part, None, refuse) if part.dtype.is_nested() or not part.count() else part)
        before += len(part)
    if all(part.dtype.is_nested() for part in read):
        return joined_items(read)
    return pl.concat([json_texts(part) if part.dtype.is_nested() else part.cast(pl.String) for part in read])


def _numbers_if_possible(cells: pl.Series) -> pl.Series:
    """Read text with its own decimal mark, which the other tables' numbers would hide."""
    if cells.dtype != pl.String or (found := infer_text_column(cells)).type != "numeric":
        return cells
    return cells if np.isinf(np.asarray(found.values)).any() else pl.Series(found.values, nan_to_null=True)


def check_together(options: TrainOptions, profiles: Mapping[str, Profile], inherited: Inherited) -> None:
    """Refuse an input that one dataset lacks: a model would learn from its nulls where a row came from."""
    present = {id: [column.name for column in found.columns] for id, found in profiles.items()}
    names = list(dict.fromkeys(name for own in present.values() for name in own))
    inputs = input_names(options, names, sum(found.rows for found in profiles.values()), inherited.columns)
    notices = (notice for found in profiles.values() for notice in found.warnings)
    left_out = {notice.feature for notice in notices if notice.code.endswith("_ignored")}
    roles = (options.target, options.weight, options.holdout.column, options.holdout.group)
    needed = [
        *filter(None, roles),
        *(name for name in inputs if is_asked_for(name, options) or name not in left_out),
    ]
    for id, own in present.items():
        if lacking := [name for name in needed if name not in own]:
            other = (
                "set `weight` or `validation` so that it is not needed"
                if lacking[0] in roles[1:]
                else "`ignore` it"
            )
            cure = "Add it there." if lacking[0] == options.target else f"Add it there, or {other}."
            detail = f"The dataset {id} has no column `{lacking[0]}`, which another has. {cure}"
            raise Invalid("unknown_column", detail, field=lacking[0])
