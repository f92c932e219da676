"""Routes for models and their versions."""

import hashlib
from datetime import datetime
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from service.api.bodies import LimitedBody
from service.api.context import AdminKey, Parts, Service, role
from service.api.openapi import takes
from service.api.pages import NumberedPaging, Page, Paging, page_of
from service.engine.description import Card, Schema
from service.engine.model import Model
from service.engine.model_file import outline
from service.engine.options import parse
from service.serving.cache import Loaded
from service.store import aliases, releases, versions
from service.store.database import Row
from service.store.refs import Alias, Version, parse_ref
from service.store.releases import Published, Release

router = APIRouter(tags=["models"])

RefText = Annotated[str, Path(description="credit, credit:3 or credit@challenger.")]


class Lineage(BaseModel):
    origin: Literal["trained", "revised", "imported"]
    created_at: datetime
    created_by: str
    job: str | None = None
    dataset: str | None = None
    dataset_sha256: str | None = None
    validation_dataset: str | None = None
    based_on: str | None = Field(
        None, description="The version that it was revised from, or took settings from."
    )
    revision: dict[str, Any] | None = Field(default=None, description="What the revision changed.")
    file_sha256: str | None = Field(default=None, description="Of the imported file.")
    imported_from: "Source | None" = Field(default=None, description="What the imported file said of itself.")


class Source(Lineage):
    """A version's name and lineage, as its export carries them."""

    model: str


class _Export(BaseModel):
    lineage: Source | None = None


class VersionCard(Card):
    model: str
    name: str
    version: int
    aliases: list[str]
    lineage: Lineage


class VersionSchema(Schema):
    model: str


class ModelEntry(BaseModel):
    name: str
    latest: int = Field(description="The highest version number.")
    aliases: dict[str, int]


async def _version(ref: RefText, service: Service) -> Version:
    return await service.directory.resolve(parse_ref(ref, "ref"))


async def _loaded(ref: RefText, service: Service) -> Loaded:
    return await service.answerer.load(parse_ref(ref, "ref"))


NamedVersion = Annotated[Version, Depends(_version)]
LoadedVersion = Annotated[Loaded, Depends(_loaded)]


@router.get("/models", dependencies=[role("train")])
def list_models(service: Service, span: Paging) -> Page[ModelEntry]:
    with service.database.read() as connection:
        rows = versions.names(connection, span)
        targets = aliases.targets(connection, [row.name for row in rows.items])

    def entry(row: Row) -> ModelEntry:
        own = {alias.alias: version.number for alias, version in targets.items() if alias.name == row.name}
        return ModelEntry(name=row.name, latest=row.latest, aliases=own)

    return page_of(rows, entry)


@router.get("/models/{name}/versions", dependencies=[role("train")])
def list_versions(name: str, service: Service, span: NumberedPaging) -> Page[VersionCard]:
    with service.database.read() as connection:
        targets = aliases.targets(connection, [name])
        return page_of(versions.newest(connection, name, span), lambda row: _card(row, targets))


@router.get("/models/{ref}", dependencies=[role("train")])
def read_card(version: NamedVersion, service: Service) -> VersionCard:
    with service.database.read() as connection:
        return _card(versions.get(connection, version), aliases.targets(connection, [version.name]))


@router.get("/models/{ref}/schema", dependencies=[role("predict")])
def read_schema(loaded: LoadedVersion) -> VersionSchema:
    """What a caller must send."""
    return VersionSchema(**loaded.model.schema(), model=str(loaded.version))


@router.delete("/models/{ref}", status_code=204, dependencies=[role("admin")])
async def delete_version(version: NamedVersion, service: Service) -> None:
    """Refused while it has an alias or a recorded decision. Its number is never used again."""
    await run_in_threadpool(versions.erase, service.database, version)
    await service.directory.refresh()


@router.post(
    "/models/{name}/import",
    status_code=201,
    openapi_extra=takes(
        {"application/json": {"schema": {"type": "object", "description": "A `json` export."}}}
    ),
)
async def import_version(
    key: AdminKey, name: str, request: Request, service: Service, response: Response
) -> VersionCard:
    """Add a `json` export as the model's next version."""
    release = Release.by_key(key, name)
    file = await LimitedBody(request.scope, request.receive, service.settings, "max_upload_bytes").read()
    model, lineage = await run_in_threadpool(_read_export, file)
    published = await run_in_threadpool(releases.publish, service.database, model, release, lineage)
    return await announce(service, response, published)


def _read_export(file: bytes) -> tuple[Model, dict[str, Any]]:
    model = Model.from_json(file)
    source = parse(_Export, outline(file)).model_dump(mode="json")["lineage"]
    return model, {
        "origin": "imported",
        "file_sha256": hashlib.sha256(file).hexdigest(),
        "imported_from": source,
    }


async def announce(service: Parts, response: Response, published: Published) -> VersionCard:
    """The answer to a request that made a version."""
    await service.directory.refresh()
    response.headers["Location"] = f"/models/{quote(published.model, safe=':')}"
    return await run_in_threadpool(read_card, await _version(published.model, service), service)


def _card(row: Row, targets: dict[Alias, Version]) -> VersionCard:
    version = Version(row.name, row.number)
    own = [alias.alias for alias, target in targets.items() if target == version]
    return VersionCard(
        **row.card, model=str(version), name=row.name, version=row.number, aliases=own, lineage=row.lineage
    )
