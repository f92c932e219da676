"""The validation report: one workbook that a credit committee can sign. It computes no figure itself."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from xlsxwriter import Workbook  # type: ignore[import-untyped]

from service.engine.data.frames import as_frame
from service.engine.model import Model
from service.engine.report.validation import ReportOptions, check_report
from service.engine.validation import (
    fairness,
    performance,
    policy,
    populations,
    provenance,
    settings,
    structure,
)
from service.engine.validation.charts import FONT
from service.engine.validation.findings import Findings
from service.engine.validation.sheet import Book, Sheet
from service.engine.validation.summary import fill_summary
from service.engine.validation.words import Words
from service.interactive import Progress, unwatched

_DEFAULTS = ReportOptions()
_SHEETS = [
    provenance.data_sheet,
    settings.settings_sheet,
    populations.screening_sheets,
    structure.importance_sheet,
    structure.model_sheets,
    policy.policy_sheet,
    performance.performance_sheet,
    performance.periods_sheet,
    performance.calibration_sheet,
    populations.stability_sheet,
    fairness.fairness_sheet,
]


def validation_report(
    model: Model,
    frame: Any = None,
    options: ReportOptions = _DEFAULTS,
    *,
    history: Sequence[Mapping[str, Any]] = (),
    dataset: str | None = None,
    progress: Progress = unwatched,
) -> bytes:
    """Return an XLSX. `dataset` is what to call `frame`.

    `history` has the lineage of this version and of those that it came from, newest first, each with its
    name as `model`.
    """
    table = frame if frame is None or isinstance(frame, pl.DataFrame) else as_frame(frame)
    check_report(model, options, None if table is None else table.columns)
    found, words, file = (
        Findings(model, table, options, history, dataset),
        Words(options.language),
        io.BytesIO(),
    )
    font = {"font_name": FONT, "font_size": 10}
    workbook = Workbook(file, {"in_memory": True, "default_format_properties": font})
    book = Book(workbook, words, history[0]["model"] if history else words.say("Model validation report"))
    # It comes first, but is filled last, when it is known which sheets are empty.
    summary = Sheet(book, "Summary", 26, 8)
    for done, add in enumerate(_SHEETS):
        progress(done / len(_SHEETS), "measuring")
        add(book, found)
    fill_summary(summary, found, book.gaps)
    book.charts.write()
    workbook.close()
    return file.getvalue()
