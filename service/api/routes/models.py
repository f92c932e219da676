"""Routes for models and their versions."""

from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Depends, Path
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from service.api.context import AnyKey, AppState, Service, role
from service.api.pages import NumberedPaging, Page, Paging, page_of
from service.engine.model.card import Card, Schema
from service.jobs.analysis import Subject, on_stored
from service.jobs.child import Result
from service.serving.cache import Loaded
from service.serving.schemas import discreet_schema
from service.store import aliases, versions
from service.store.database import Row
from service.store.lineage import Lineage
from service.store.refs import Alias, Version, parse_ref

router = APIRouter(tags=["models"])

RefText = Annotated[str, Path(description="credit, credit:3 or credit@challenger.")]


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


@router.get("/models/{ref}", name="read_card", dependencies=[role("train")])
async def read_whole_card(version: NamedVersion, service: Service) -> VersionCard:
    card = await run_in_threadpool(read_card, version, service)
    if "validation" in card.model_fields_set:
        return card
    # A card that was stored in model format 1 lacks the later fields, which its model can give.
    whole = await run_in_threadpool((await service.answerer.load(version)).model.card)
    return VersionCard(**dict(card) | whole)


def read_card(version: NamedVersion, service: Service) -> VersionCard:
    with service.database.read() as connection:
        return _card(versions.get(connection, version), aliases.targets(connection, [version.name]))


@router.get("/models/{ref}/schema")
def read_schema(key: AnyKey, loaded: LoadedVersion) -> VersionSchema:
    """What a caller must send. A `predict` key is not shown values that could be one training row's."""
    schema = loaded.model.schema() if key.has("train") else discreet_schema(loaded.model)
    return VersionSchema(**schema, model=str(loaded.version))


@router.delete("/models/{ref}", status_code=204, dependencies=[role("admin")])
async def delete_version(version: NamedVersion, service: Service) -> None:
    """Refused while it has an alias or a recorded decision. Its number is never used again."""
    await run_in_threadpool(versions.erase, service.database, version)
    await service.directory.refresh()


def _card(row: Row, targets: dict[Alias, Version]) -> VersionCard:
    version = Version(row.name, row.number)
    own = [alias.alias for alias, target in targets.items() if target == version]
    return VersionCard(
        **row.card, model=str(version), name=row.name, version=row.number, aliases=own, lineage=row.lineage
    )


_LIGHT_LEAVES = 256


async def offload(
    service: AppState,
    version: Version,
    work: Callable[..., Result],
    *arguments: Any,
    reads_rows: bool = False,
) -> Result:
    """In a child process, where it cannot slow predictions. A small tree need not queue for one."""
    if reads_rows or (await run_in_threadpool(read_card, version, service)).n_leaves > _LIGHT_LEAVES:
        return await service.readers.call(on_stored, service.database, version, work, *arguments)
    subject = Subject(service.database, version, (await service.answerer.load(version)).model)
    return await run_in_threadpool(work, subject, *arguments)


def attachment(version: Version, extension: str) -> dict[str, str]:
    name = quote(f"{version.name}-{version.number}.{extension}")
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
