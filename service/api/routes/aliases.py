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
from service.engine.options import Options, Share
from service.engine.report.trial import Trial
from service.errors import Invalid
from service.store import aliases, moves
from service.store.aliases import Challenger, Move
from service.store.moves import MoveCommand
from service.store.refs import Alias, Version, check_name

router = APIRouter(tags=["aliases"])


VersionNumber = Annotated[StrictInt, Field(ge=1, lt=10**9)]


class ChallengerShare(Options):
    version: VersionNumber
    share: Share = Field(description="Of the references, which the challenger answers.")


class ChallengerMove(ChallengerShare):
    trial: Trial | None = Field(description="Against the champion. Null if only the share changed.")


class MoveRequest(Options):
    version: VersionNumber
    challenger: ChallengerShare | None = Field(default=None, description="Without one, any challenger ends.")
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
    challenger: ChallengerMove | None
    moved_by: str
    moved_at: datetime


class AliasHistory(Page[AliasMove]):
    aliases: dict[str, int] = Field(description="Where each alias points now.")
    challengers: dict[str, ChallengerShare] = Field(description="Of the aliases that have one now.")


@router.get("/models/{name}/aliases", dependencies=[role("train")])
def list_moves(name: str, service: Service, paging: Paging) -> AliasHistory:
    """Who moved what and when, newest first."""
    with service.database.read() as connection:
        rows = aliases.history(connection, name, paging)
        champions, challengers = aliases.pointers(connection, [name])
    return AliasHistory(
        items=[AliasMove(**row._asdict()) for row in rows.items],
        next=rows.next,
        aliases={alias.alias: version.number for alias, version in champions.items()},
        challengers={
            alias.alias: ChallengerShare(version=version.number, share=share)
            for alias, (version, share) in challengers.items()
        },
    )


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
    challenger = (
        Challenger(Version(name, body.challenger.version), body.challenger.share) if body.challenger else None
    )
    if challenger:
        if challenger.version == version:
            detail = "The challenger must be another version than the champion."
            raise Invalid("invalid_option", detail, field="challenger.version")
        await service.inference.load(challenger.version)
    command = MoveCommand(pointer, version, Move(str(key), body.note), body.force, body.expect, challenger)
    # A rollback must not queue for a child process, as the check does.
    entry = await run_in_threadpool(moves.move_unchecked, service.database, command)
    entry = entry or await service.readers.call(moves.move_checked, service.database, command)
    await service.registry.refresh()
    return AliasMove(**entry)


@router.delete("/models/{name}/aliases/{alias}", status_code=204)
async def delete_alias(key: AdminKey, name: str, alias: str, service: Service) -> None:
    await run_in_threadpool(aliases.remove, service.database, Alias(name, alias), str(key))
    await service.registry.refresh()
