"""Models and their numbered, immutable versions."""

import time
from datetime import datetime
from io import BytesIO
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from service.engine.model import Model
from service.errors import Conflict, NotFound
from service.store import blobs, decisions, epoch
from service.store.database import Database, Row, upsert
from service.store.pages import PageSpec, Rows, page
from service.store.refs import Version
from service.store.tables import aliases, deleted_versions, models, versions


class Lineage(BaseModel):
    origin: Literal["trained", "updated", "revised", "imported"]
    created_at: datetime
    created_by: str
    job: str | None = None
    dataset: str | list[str] | None = None
    dataset_sha256: str | None = None
    validation_dataset: str | None = None
    based_on: str | None = Field(
        None, description="The version that it was revised or updated from, or took settings from."
    )
    revision: dict[str, Any] | None = Field(default=None, description="What the revision changed.")
    file_sha256: str | None = Field(default=None, description="Of the imported file.")
    imported_from: "Source | None" = Field(default=None, description="What the imported file said of itself.")


class Source(Lineage):
    """A version's name and lineage, as its export carries them."""

    model: str


def add(
    connection: sa.Connection, name: str, blob_id: str, card: dict[str, Any], lineage: dict[str, Any]
) -> Version:
    first = upsert(connection, models).values(name=name, last_number=1)
    counted = first.on_conflict_do_update(
        index_elements=["name"], set_={"last_number": models.c.last_number + 1}
    )
    version = Version(name, connection.execute(counted.returning(models.c.last_number)).scalar_one())
    blobs.keep(connection, blob_id)
    values = {"blob_id": blob_id, "card": card, "lineage": {**lineage, "created_at": time.time()}}
    connection.execute(versions.insert().values(**version._asdict(), **values))
    return version


def get(connection: sa.Connection, version: Version) -> Row:
    if row := connection.execute(versions.select().filter_by(**version._asdict())).first():
        return row
    check_model(connection, version.name)
    raise not_found(version)


def latest(connection: sa.Connection, name: str) -> Version:
    if number := connection.scalar(sa.select(sa.func.max(versions.c.number)).filter_by(name=name)):
        return Version(name, number)
    raise _no_model(name)


def load(database: Database, version: Version) -> Model:
    with database.read() as connection:
        blob_id = get(connection, version).blob_id
    content = BytesIO()
    blobs.copy(database, blob_id, content)
    return Model.from_json(content.getvalue())


def newest(connection: sa.Connection, name: str, paging: PageSpec) -> Rows:
    check_model(connection, name)
    return page(connection, versions.select().filter_by(name=name), versions.c.number, paging)


def names(connection: sa.Connection, paging: PageSpec) -> Rows:
    """Return a page of each model's `name` and `latest` number."""
    latest = (
        sa.select(sa.func.max(versions.c.number)).where(versions.c.name == models.c.name).scalar_subquery()
    )
    query = sa.select(models.c.name, latest.label("latest")).where(latest.is_not(None))
    return page(connection, query, models.c.name, paging, descending=False)


def erase(database: Database, version: Version) -> None:
    where = version._asdict()
    with blobs.erasing(database) as connection:
        lock_model(connection, version.name)
        # This waits for decisions that are being recorded against it, and holds off new ones.
        connection.execute(sa.select(versions.c.number).filter_by(**where).with_for_update())
        blob_id = get(connection, version).blob_id
        _check_unused(connection, version)
        connection.execute(versions.delete().filter_by(**where))
        connection.execute(deleted_versions.insert().values(where))
        blobs.release(connection, blob_id)
        epoch.advance(connection)


def deleted(connection: sa.Connection) -> set[Version]:
    return {Version(*row) for row in connection.execute(deleted_versions.select()).all()}


def lock_model(connection: sa.Connection, name: str) -> None:
    """Hold off other changes to this model's versions and aliases until the transaction ends."""
    connection.execute(models.select().filter_by(name=name).with_for_update(key_share=True))


def check_model(connection: sa.Connection, name: str) -> None:
    if not connection.scalar(sa.select(sa.exists().where(models.c.name == name))):
        raise _no_model(name)


def _no_model(name: str) -> NotFound:
    return NotFound("model_not_found", f"No model is named {name}. GET /models lists them.")


def not_found(version: Version) -> NotFound:
    detail = f"There is no {version}. GET /models/{version.name}/versions lists the versions."
    return NotFound("version_not_found", detail)


def _check_unused(connection: sa.Connection, version: Version) -> None:
    where = version._asdict()
    if alias := connection.scalar(sa.select(aliases.c.alias).filter_by(**where).limit(1)):
        raise Conflict("version_in_use", f"{version} has the alias {alias}. Move or delete the alias first.")
    challenged = sa.select(aliases.c.alias).filter_by(name=version.name, challenger=version.number)
    if alias := connection.scalar(challenged.limit(1)):
        detail = (
            f"{version} is the challenger of {alias}. End that first, with a PUT that has no `challenger`."
        )
        raise Conflict("version_in_use", detail)
    if decisions.newest(connection, decisions.Search(version), PageSpec(1)).items:
        detail = f"{version} made recorded decisions, and is kept as their proof until they are erased."
        raise Conflict("version_in_use", detail)
