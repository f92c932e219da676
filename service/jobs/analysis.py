"""Work on one version that a caller waits for. Each function can run in a child process."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl
from pydantic import BaseModel, Field

from service import jsontext
from service.engine.data.decision_log import field_cells
from service.engine.data.encoding import encode_rows
from service.engine.data.frames import Table
from service.engine.data.records import RecordEncoder
from service.engine.data.sparse import Rows
from service.engine.data.stacking import stacked
from service.engine.jit import Array
from service.engine.model import Model
from service.engine.options import TrainOptions
from service.engine.report.comparison import SettingDifference, differences
from service.engine.report.drift import Drift, drift, drift_of_rows
from service.engine.report.edits import Edit, check_edits, edited
from service.engine.report.export import Export, ExportOptions, export
from service.engine.report.rules import Rules, RulesOptions, rules, rules_table
from service.engine.report.spreadsheet import XLSX, to_csv, to_xlsx
from service.jobs.child import Result
from service.store import datasets, decisions, releases, versions
from service.store.database import Database
from service.store.decisions import Search
from service.store.refs import Version
from service.store.releases import Published, Release


class StoredModel(NamedTuple):
    database: Database
    version: Version
    model: Model


class RulesQuery(RulesOptions):
    dataset: str | None = Field(default=None, description="Labelled rows, in place of the validation rows.")
    format: Literal["json", "csv", "xlsx"] = "json"


class VersionRules(Rules):
    model: str
    next: None = Field(description="All the rules come on one page.")


class VersionDrift(Drift):
    model: str


class VersionDifferences(BaseModel):
    model: str
    against: str
    items: list[SettingDifference]


class Changes(NamedTuple):
    settings: dict[str, Any]  # the keywords of Model.revised
    edits: list[Edit]
    lineage: dict[str, Any]


def on_stored(database: Database, version: Version, work: Callable[..., Result], *arguments: Any) -> Result:
    return work(StoredModel(database, version, versions.load(database, version)), *arguments)


def exported(stored: StoredModel, options: ExportOptions) -> Export:
    return export(stored.model, **options.model_dump())


def options_of(stored: StoredModel) -> TrainOptions:
    return stored.model.options


def differences_from(database: Database, version: Version, other: Version) -> VersionDifferences:
    items = differences(versions.load(database, version), versions.load(database, other))
    return VersionDifferences(model=str(version), against=str(other), items=items)


def rules_of(stored: StoredModel, query: RulesQuery) -> Export:
    frame = None if query.dataset is None else datasets.load(stored.database, query.dataset, "dataset")
    found = rules(stored.model, query, frame)
    if query.format == "csv":
        return Export(to_csv(rules_table(found)), "text/csv", "rules.csv")
    if query.format == "xlsx":
        return Export(to_xlsx(rules_table(found)), XLSX, "rules.xlsx")
    named = VersionRules(**dict(found), model=str(stored.version), next=None)
    return Export(named.model_dump_json().encode(), "application/json", "rules.json")


def dataset_drift(stored: StoredModel, dataset: str) -> VersionDrift:
    found = drift(stored.model, datasets.load(stored.database, dataset, "dataset"))
    return VersionDrift(**dict(found), model=str(stored.version))


def decision_drift(stored: StoredModel, since: float | None, until: float | None, block: int) -> VersionDrift:
    """Measure the drift of the period's decisions, in whole blocks so that no applicant stands out.

    Each key's decisions make blocks of their own, or a caller could fill one with records that it knows. They
    are counted from that key's first, so that no two periods differ by less than a block.
    """
    rows, key_ids = _decided_rows(stored, Search(stored.version, since=since, until=until))
    is_measured = np.full(len(rows), block == 1)
    if block > 1:
        earlier = decisions.counts_before(stored.database, stored.version, since)
        for key_id in set(key_ids):
            own = np.flatnonzero(key_ids == key_id)[-earlier[key_id] % block :]
            is_measured[own[: len(own) // block * block]] = True
    found = drift_of_rows(stored.model, rows[is_measured])
    if left_out := np.count_nonzero(~is_measured):
        detail = (
            f"This key measures each key's decisions in whole blocks of {block}, so that no applicant "
            f"stands out. That leaves out {left_out}, which an admin key would measure."
        )
        found = found.model_copy(update={"detail": detail})
    return VersionDrift(**dict(found), model=str(stored.version))


def _decided_rows(stored: StoredModel, search: Search) -> tuple[Rows, Array]:
    """Return the encoded inputs, oldest first, and their keys' ids. A row that cannot be read has an inf."""
    key_ids: list[str] = []

    def pages() -> Iterator[list[Any]]:
        for page in decisions.inputs(stored.database, search):
            key_ids.extend(row.key_id for row in page)
            yield [jsontext.load(row.inputs.encode()) for row in page]

    has_items = any(column.type == "items" for column in stored.model.inputs)
    rows = (_sparse_rows if has_items else _dense_rows)(stored.model, pages())
    return rows[::-1], np.array(key_ids[::-1], object)


def _dense_rows(model: Model, pages: Iterator[list[Any]]) -> Rows:
    encoder, parts = RecordEncoder(model.columns), []
    for records in pages:
        rows, errors = encoder.encode_all(records)
        parts.append(np.full((len(records), rows.shape[1]), np.inf))
        parts[-1][np.delete(np.arange(len(records)), list(errors))] = rows
    return np.concatenate(parts)


def _sparse_rows(model: Model, pages: Iterator[list[Any]]) -> Rows:
    """Go by way of a table, since a record's row has a place for every item that the model tests."""
    frames = [
        pl.DataFrame({column.name: field_cells(records, column.name, column) for column in model.inputs})
        for records in pages
    ]
    table = Table(stacked(frames))
    return encode_rows(model.columns, table, np.arange(table.height))


def revised(stored: StoredModel, changes: Changes, release: Release) -> Published:
    database, _, model = stored
    result = model.revised(**changes.settings)
    if changes.edits:
        check_edits(model, changes.edits)
        ids = (changes.lineage["dataset"], changes.lineage["validation_dataset"])
        result = edited(result, changes.edits, *(datasets.load(database, id) for id in ids if id))
    return releases.publish(database, result, release, changes.lineage)
