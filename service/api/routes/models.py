"""Routes that list, describe and delete versions, and the helpers of every route that names one."""

from bisect import bisect_left
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from service.api.context import AnyKey, AppState, Service, role
from service.api.pages import NumberedPaging, Page, Paging, page_of
from service.engine.data.column import Column, named_fields
from service.engine.data.other_columns import FEWEST_TO_SHOW
from service.engine.model import Model
from service.engine.model.card import Card, Schema
from service.engine.model.warnings import protected_traits
from service.jobs.analysis import StoredModel, on_stored
from service.jobs.child import Result
from service.serving.cache import Loaded
from service.store import aliases, versions
from service.store.database import Row
from service.store.refs import Alias, Version, parse_ref
from service.store.versions import Lineage

router = APIRouter(tags=["models"])

RefText = Annotated[str, Path(description="credit, credit:3 or credit@challenger.")]
_LIGHT_LEAVES = 256
_ANY_LEVEL = "other"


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
    return await service.registry.resolve(parse_ref(ref, "ref"))


async def _loaded(ref: RefText, service: Service) -> Loaded:
    return await service.inference.load(parse_ref(ref, "ref"))


NamedVersion = Annotated[Version, Depends(_version)]
LoadedVersion = Annotated[Loaded, Depends(_loaded)]


async def load_if_named(service: AppState, ref: str | None, field: str) -> Loaded | None:
    """Load the version that an optional field of a request names."""
    return None if ref is None else await service.inference.load(parse_ref(ref, field))


@router.get("/models", dependencies=[role("train")])
def list_models(service: Service, paging: Paging) -> Page[ModelEntry]:
    with service.database.read() as connection:
        rows = versions.names(connection, paging)
        targets = aliases.targets(connection, [row.name for row in rows.items])

    def entry(row: Row) -> ModelEntry:
        own = {alias.alias: version.number for alias, version in targets.items() if alias.name == row.name}
        return ModelEntry(name=row.name, latest=row.latest, aliases=own)

    return page_of(rows, entry)


@router.get("/models/{name}/versions", dependencies=[role("train")])
def list_versions(name: str, service: Service, paging: NumberedPaging) -> Page[VersionCard]:
    with service.database.read() as connection:
        targets = aliases.targets(connection, [name])
        return page_of(versions.newest(connection, name, paging), lambda row: _card(row, targets))


@router.get("/models/{ref}", dependencies=[role("train")])
async def read_card(version: NamedVersion, service: Service) -> VersionCard:
    card = await run_in_threadpool(stored_card, service, version)
    if "validation" in card.model_fields_set:
        return card
    # A card that was stored in model format 1 lacks the later fields, which its model can give.
    whole = await run_in_threadpool((await service.inference.load(version)).model.card)
    return VersionCard(**dict(card) | whole)


def stored_card(service: AppState, version: Version) -> VersionCard:
    with service.database.read() as connection:
        return _card(versions.get(connection, version), aliases.targets(connection, [version.name]))


@router.get("/models/{ref}/schema")
def read_schema(key: AnyKey, loaded: LoadedVersion) -> VersionSchema:
    """What a caller must send. A `predict` key is not shown values that could be one training row's."""
    schema = loaded.model.schema() if key.has("train") else redacted_schema(loaded.model)
    return VersionSchema(**schema, model=str(loaded.version))


@router.delete("/models/{ref}", status_code=204, dependencies=[role("admin")])
async def delete_version(version: NamedVersion, service: Service) -> None:
    """Refused while it has an alias or a recorded decision. Its number is never used again."""
    await run_in_threadpool(versions.erase, service.database, version)
    await service.registry.refresh()


def _card(row: Row, targets: dict[Alias, Version]) -> VersionCard:
    version = Version(row.name, row.number)
    own = [alias.alias for alias, target in targets.items() if target == version]
    card = row.card | {"warnings": _with_traits(row.card)}
    return VersionCard(
        **card, model=str(version), name=row.name, version=row.number, aliases=own, lineage=row.lineage
    )


def _with_traits(card: dict[str, Any]) -> list[Any]:
    """Return the warnings. A card from model format 1 or 2 was stored without those of protected traits."""
    traits = protected_traits((column["name"], column.get("protected")) for column in card["inputs"])
    warned = {notice.get("feature") for notice in card["warnings"] if notice["code"] == "protected_trait"}
    return [*card["warnings"], *(notice for notice in traits if notice.feature not in warned)]


async def offload(
    service: AppState,
    version: Version,
    work: Callable[..., Result],
    *arguments: Any,
    reads_rows: bool = False,
) -> Result:
    """Run `work` in a child process, where it cannot slow predictions, or for a small tree in a thread."""
    if reads_rows or (await run_in_threadpool(stored_card, service, version)).n_leaves > _LIGHT_LEAVES:
        return await service.readers.call(on_stored, service.database, version, work, *arguments)
    stored = StoredModel(service.database, version, (await service.inference.load(version)).model)
    return await run_in_threadpool(work, stored, *arguments)


def redacted_schema(model: Model) -> dict[str, Any]:
    """Return the schema without rare levels and items, nor the levels and extremes of an unused input."""
    schema = model.schema()
    for column, entry in zip(named_fields(model.fields), schema["inputs"], strict=True):
        if column.type == "categorical":
            common = entry["levels"] = _common_levels(column)
            if schema["example"][column.name] not in common:
                schema["example"][column.name] = _ANY_LEVEL
        if column.type == "items":
            shown = {own.item for own in model.fields if own.source == column.name and _is_common(own)}
            for holder, key in (entry, "items"), (schema["example"], column.name):
                holder[key] = holder[key] and [item for item in holder[key] if item in shown]
        if not entry["used"]:
            entry.update(levels=None, low=None, high=None)
    return schema


def _is_common(item: Column) -> bool:
    """Whether enough training rows had the item. The last count is that of the null cells."""
    return (
        bool(item.counts)
        and sum(item.counts[:-1]) - item.counts[bisect_left(item.edges, 0)] >= FEWEST_TO_SHOW
    )


def _common_levels(column: Column) -> list[str]:
    """Levels in `order` are the user's own words, and so are shown however few rows have them."""
    counts = zip(column.levels, column.counts, strict=False)
    return [level for level, count in counts if column.order or count >= FEWEST_TO_SHOW]
