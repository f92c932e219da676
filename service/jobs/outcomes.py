"""Take in reported outcomes, as JSON or as a file. A large report is read in a child process."""

from collections.abc import Collection
from typing import NamedTuple

import polars as pl
from pydantic import BaseModel, Field, StrictFloat, StrictInt, StrictStr

from service import jsontext
from service.engine.data.outcomes import FIELDS, Labels, read_outcome_file, reports_of
from service.engine.files.cells import series_of
from service.engine.files.reading import Limits, Reading, ReadOptions
from service.engine.options import Label, Options, parse
from service.jobs.reading import Upload
from service.store import outcomes
from service.store.database import Database

_MOST_LISTED = 10_000


class Outcome(Options):
    reference: StrictStr | StrictInt = Field(description="The one that /predict was given.")
    outcome: Label | None = Field(description="One of the model's labels. A null withdraws the outcome.")
    observed_at: StrictStr | None = Field(default=None, description="A date, or a time. The latest wins.")
    amount: StrictFloat | None = Field(default=None, description="Such as the sum that was lent.")


class OutcomeReport(Options):
    outcomes: list[Outcome] = Field(fail_fast=True)


class OutcomesRecorded(BaseModel):
    recorded: int = Field(description="The references that have a decision. A repeat counts them again.")
    withdrawn: int = Field(description="Those of `recorded` whose outcome is null.")
    unknown: list[str] = Field(description="Up to 10,000 references with no decision that this key may read.")
    unknown_count: int
    ignored_columns: list[str] = Field(description="Those of a file that are no part of an outcome.")


class Reporting(NamedTuple):
    """Who reports on which model."""

    name: str
    labels: Labels
    key_ids: Collection[str] | None  # The keys whose decisions it may report on. None stands for all.


def record_outcomes(
    database: Database, reporting: Reporting, upload: Upload, options: ReadOptions, limits: Limits
) -> OutcomesRecorded:
    frame, reading = _read(upload.path.read_bytes(), options, limits)
    reports = frame if frame.is_empty() else reports_of(frame, reporting.labels, options, reading)
    unknown = outcomes.record(database, reporting.name, reports, reporting.key_ids)
    known = reports.filter(~pl.col("reference").is_in(unknown))
    return OutcomesRecorded(
        recorded=len(known),
        withdrawn=known["outcome"].null_count(),
        unknown=unknown[:_MOST_LISTED],
        unknown_count=len(unknown),
        ignored_columns=[name for name in frame.columns if name not in FIELDS],
    )


def is_report(content: bytes) -> bool:
    """Whether this is the route's own JSON, and not a file of rows."""
    return content[:1024].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") and b'"outcomes"' in content


def _read(content: bytes, options: ReadOptions, limits: Limits) -> tuple[pl.DataFrame, Reading]:
    if not is_report(content):
        return read_outcome_file(content, options, limits)
    entries = parse(OutcomeReport, jsontext.load_object(content)).outcomes
    columns = {name: series_of(name, [getattr(entry, name) for entry in entries]) for name in FIELDS}
    return pl.DataFrame(columns), Reading(format="json")
