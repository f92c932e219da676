"""Score every row of a table. A row that cannot be read gets an `error`, and the rest go on."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress
from typing import IO, Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from service.engine.conditions.evaluator import TRUE, UNKNOWN
from service.engine.data.column import named_fields
from service.engine.data.encoding import encode_readable, require_fields
from service.engine.data.frames import as_frame, require_columns
from service.engine.data.sparse import Rows, SparseRows, blocks, dense_part
from service.engine.explain.batch import BatchResult
from service.engine.explain.policy import DECIDED_BY, DECISIONS, Grades
from service.engine.explain.schemas import Language
from service.engine.explain.shap import expected_value
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.options import Options
from service.engine.report.spreadsheet import to_csv, write_xlsx
from service.interactive import Progress, unwatched

_BATCH_CELLS = 1 << 21
_BATCH_VISITS = 1 << 27  # rows x nodes: a few seconds' work, so that the progress moves


class ScoreOptions(Options):
    keep: list[str] = Field(default=[], description="Columns to copy, such as an id.")
    max_reasons: int = Field(default=4, ge=0, le=100)
    reason_texts: bool = Field(default=False, description="Put each reason's text beside its code.")
    language: Language = Field(default="en", description="The language of the reasons' texts.")
    contributions: bool = Field(default=False, description="Add a column for each input's contribution.")


def check_scoring(model: Model, options: ScoreOptions, names: Sequence[str]) -> None:
    """Raise the errors that the table's column names already show."""
    require_columns([("keep", name) for name in options.keep], names)
    require_fields(model.fields, names)


def score(
    model: Model,
    frame: Any,
    options: ScoreOptions,
    progress: Progress = unwatched,
) -> Iterator[pl.DataFrame]:
    """Yield the rows' answers in order, in one batch or more. `polars.concat` makes one frame of them."""
    table = frame if isinstance(frame, pl.DataFrame) else as_frame(frame)
    check_scoring(model, options, table.columns)
    n_fields = len(named_fields(model.fields))
    width = n_fields * (1 + options.contributions) + len(model.classes) + options.max_reasons
    size = max(min(_BATCH_CELLS // width, _BATCH_VISITS // model.n_nodes), 256)
    for start in range(0, max(table.height, 1), size):
        progress(start / max(table.height, 1), "scoring")
        batch = table.slice(start, size)
        yield with_kept(_answers(model, batch, options), batch, options.keep)


def write_scores(
    batches: Iterable[pl.DataFrame], file: IO[bytes], format: Literal["csv", "parquet", "xlsx"]
) -> None:
    if format == "parquet":
        pl.concat(batches).write_parquet(file)
    elif format == "xlsx":
        write_xlsx(batches, file)
    else:
        file.writelines(csv_chunks(batches))


def csv_chunks(batches: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    return (to_csv(batch, header=place == 0) for place, batch in enumerate(batches))


def with_kept(answers: pl.DataFrame, batch: pl.DataFrame, keep: list[str]) -> pl.DataFrame:
    """Put the kept columns first. One that is named like a column of the answers gains `source_`."""
    kept, taken = [], {*answers.columns, *keep}
    for name in dict.fromkeys(keep):
        heading = name
        while name in answers.columns and heading in taken:
            heading = f"source_{heading}"
        kept.append(batch.get_column(name).alias(heading))
    return pl.DataFrame([*kept, *answers])


def _answers(model: Model, batch: pl.DataFrame, options: ScoreOptions) -> pl.DataFrame:
    rows, errors = encode_readable(model.fields, batch)
    rows = rows if isinstance(rows, SparseRows) else np.ascontiguousarray(rows)
    found = model.explainer.examine(rows, options.max_reasons, options.contributions)
    columns = _verdicts(model, found)
    if not model.predictor.is_ensemble:
        columns["rule"] = _texts(*model.explainer.paths.rules(rows))
    columns |= _reasons(model, found, options)
    if options.contributions:
        columns |= _contributions(model, found)
    columns["warnings"] = _warnings(model, rows, found)
    if errors:
        answered = np.delete(np.arange(batch.height), list(errors))
        columns = {name: _sparse(batch.height, answered, cells) for name, cells in columns.items()}
    # An error counts rows from the start of its batch, and here it stands in its row anyway.
    details = [error.detail.replace(f" in row {row + 1}", "", 1) for row, error in errors.items()]
    columns["error"] = _sparse(batch.height, list(errors), pl.Series(details, dtype=pl.String))
    return pl.DataFrame(columns)


def _verdicts(model: Model, found: BatchResult) -> dict[str, pl.Series]:
    classes, positive, policy = model.classes, model.target.positive_index, model.options.policy
    if not classes:
        return {"prediction": pl.Series(found.outputs[:, 0])}
    columns = {"prediction": pl.Series(classes, strict=False).gather(found.labels)}
    if positive is None:
        return columns | {
            f"probability_{label}": pl.Series(found.outputs[:, at]) for at, label in enumerate(classes)
        }
    columns["risk"] = pl.Series(risk := found.outputs[:, positive])
    if policy:
        columns["decision"] = _texts(DECISIONS, found.decisions)
    if policy and policy.grades:
        grades = Grades(policy)
        columns["grade"] = _texts(grades.by_band, grades.bands(risk))
    if model.predictor.scorecard:
        columns["score"] = pl.Series(found.scores[:, 0])
    if policy:
        columns["decided_by"] = _texts(DECIDED_BY, found.decided_by)
    if policy and policy.rules:
        ids, matched = [rule.id for rule in policy.rules], found.truths == TRUE
        firsts, places = _distinct(matched)
        columns["rules"] = _texts(["; ".join(compress(ids, own)) or None for own in matched[firsts]], places)
    return columns


def _reasons(model: Model, found: BatchResult, options: ScoreOptions) -> dict[str, pl.Series]:
    reasons = model.explainer.reasons
    is_given = np.zeros(len(reasons.codes), np.bool_)  # With items, nearly all of these are never given.
    is_given[found.reasons] = True
    given, places = reasons.described(np.flatnonzero(is_given), options.language), np.cumsum(is_given) - 1
    headings = {"code": "reason_{}"} | ({"text": "reason_{}_text"} if options.reason_texts else {})
    if any(column.type == "items" for column in model.inputs):
        headings["item"] = "reason_{}_item"
    cells = {field: pl.Series([own.get(field) for own in given], dtype=pl.String) for field in headings}
    return {
        heading.format(place): cells[field].gather(own)
        for place, own in enumerate(places[found.reasons.T], 1)
        for field, heading in headings.items()
    }


def _contributions(model: Model, found: BatchResult) -> dict[str, pl.Series]:
    """Each row's are to its risk or its value, or with many classes to the class that it is given."""
    predictor, positive = model.predictor, model.target.positive_index
    bases = np.array([expected_value(predictor.packed, output) for output in range(predictor.n_outputs)])
    base = bases[found.labels] if positive is None else np.full(len(found.labels), bases[positive])
    pairs = zip(model.inputs, found.contributions.T, strict=True)
    return {"base_contribution": pl.Series(base)} | {
        f"contribution_{column.name}": pl.Series(own) for column, own in pairs
    }


def _warnings(model: Model, rows: Rows, found: BatchResult) -> pl.Series:
    """Write texts such as `unseen_category:channel; out_of_range:income`, once for rows that are alike."""
    flags = np.column_stack([found.unfamiliar, (found.truths == UNKNOWN) & model.rulebook.must_be_known])
    warned = np.flatnonzero(flags.any(axis=1))
    flags, values = flags[warned], dense_part(rows)[warned]
    # A warning's code and feature depend on which of the values behind it are nulls, codes or new levels.
    is_named = np.zeros(values.shape, np.bool_)
    is_named[:, : len(model.inputs)] = flags[:, : len(model.inputs)]
    odd = {
        (at, tuple(own))
        for at, column in enumerate(model.inputs)
        if column.warned_codes
        for own in (column.special, column.underrated)
    }
    positions = {column.name: at for at, column in enumerate(named_fields(model.fields))}
    for test in chain.from_iterable(model.rulebook.tests):
        odd.add((positions[model.fields[test.feature].field], test.unknown))
    is_named[:, [at for at, _ in odd]] = True
    is_odd = [np.isin(values[:, at], codes) for at, codes in odd if codes]
    firsts, places = _distinct(np.column_stack([flags, is_named & np.isnan(values), *is_odd]))
    texts = [
        "; ".join(
            dict.fromkeys(
                ":".join(filter(None, [warning["code"], warning["feature"]]))
                for warning in model.explainer.warnings(row, found, i)
            )
        )
        for place, block in blocks(rows[warned[firsts]])
        for i, row in zip(warned[firsts[place]], block, strict=True)
    ]
    return _sparse(len(rows), warned, _texts(texts, places))


def _distinct(flags: Array) -> tuple[Array, Array]:
    """Return the first row with each pattern of flags, and the position of each row's pattern among those."""
    packed = np.ascontiguousarray(np.packbits(flags, axis=1))
    _, firsts, places = np.unique(
        packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True
    )
    return firsts, places


def _texts(texts: Sequence[str | None], places: Array) -> pl.Series:
    return pl.Series(texts, dtype=pl.String).gather(places)


def _sparse(height: int, rows: Array | list[int], cells: pl.Series) -> pl.Series:
    """Return a column that has `cells` in these rows, and nulls in the others."""
    places = np.full(height, len(rows))
    places[rows] = np.arange(len(rows))
    return cells.extend_constant(None, 1).gather(places)
