"""Routes for aliases: releasing a version, and rolling back."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field, StrictBool, StrictInt

from service.api.bodies import json_body
from service.api.context import AdminKey, Service, role
from service.api.openapi import json_of, takes
from service.api.pages import Page, Paging
from service.engine.options import Options
from service.engine.report.trial import Trial
from service.store import aliases, releases
from service.store.aliases import Move
from service.store.refs import Alias, Version, check_name
from service.store.releases import MoveCommand

router = APIRouter(tags=["aliases"])


class MoveRequest(Options):
    version: StrictInt = Field(ge=1, lt=10**9)
    note: str | None = Field(default=None, max_length=2000, pattern=r"^[^\x00]*$")
    force: StrictBool = Field(default=False, description="Move it even if the release check refuses.")
    expect: StrictInt | None = Field(
        default=None, description="The version that the alias must point at now."
    )


class AliasMove(BaseModel):
    alias: str
    version: int | None = Field(description="Null if the alias was deleted.")
    previous: int | None
    note: str | None
    forced: bool = Field(description="Whether the release check was overridden.")
    trial: Trial | None = Field(description="Null for an alias's first version, and for a rollback.")
    moved_by: str
    moved_at: datetime


class AliasHistory(Page[AliasMove]):
    aliases: dict[str, int] = Field(description="Where each alias points now.")


@router.get("/models/{name}/aliases", dependencies=[role("train")])
def list_moves(name: str, service: Service, paging: Paging) -> AliasHistory:
    """Who moved what and when, newest first."""
    with service.database.read() as connection:
        rows = aliases.history(connection, name, paging)
        now = {alias.alias: version.number for alias, version in aliases.targets(connection, [name]).items()}
    return AliasHistory(items=[AliasMove(**row._asdict()) for row in rows.items], next=rows.next, aliases=now)


@router.put("/models/{name}/aliases/{alias}", openapi_extra=takes(json_of(MoveRequest, {"version": 1})))
async def move_alias(
    key: AdminKey,
    name: str,
    alias: str,
    body: Annotated[MoveRequest, json_body(MoveRequest)],
    service: Service,
) -> AliasMove:
    """Point the alias at a version. A move that would surprise its callers is a 409, unless it is forced."""
    pointer, version = Alias(name, check_name(alias, "alias")), Version(name, body.version)
    await service.inference.load(version)
    command = MoveCommand(pointer, version, Move(str(key), body.note), body.force, body.expect)
    # A rollback must not queue for a child process, as the check does.
    entry = await run_in_threadpool(releases.roll_back, service.database, command)
    entry = entry or await service.readers.call(releases.move_alias, service.database, command)
    await service.registry.refresh()
    return AliasMove(**entry)


@router.delete("/models/{name}/aliases/{alias}", status_code=204)
async def delete_alias(key: AdminKey, name: str, alias: str, service: Service) -> None:
    await run_in_threadpool(aliases.remove, service.database, Alias(name, alias), str(key))
    await service.registry.refresh()
