"""What routes ask for by annotation: the service's parts, and a caller with a role."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request

from service.jobs.readers import Readers
from service.serving.answerer import Answerer
from service.serving.directory import Directory
from service.serving.meters import Meters
from service.settings import Settings
from service.store.database import Database
from service.store.keys import Key, Role


@dataclass(frozen=True)
class AppState:
    settings: Settings
    database: Database
    directory: Directory
    answerer: Answerer
    readers: Readers
    meters: Meters


def role(least: Role) -> Any:
    """A dependency that gives the caller's key, if its role is at least this one."""

    async def caller(request: Request) -> Key:
        key: Key = request.state.key
        key.require(least, "This route")
        return key

    return Depends(caller)


async def _parts(request: Request) -> AppState:
    parts: AppState = request.app.state.parts
    return parts


Service = Annotated[AppState, Depends(_parts)]
AnyKey = Annotated[Key, role("predict")]
TrainKey = Annotated[Key, role("train")]
AdminKey = Annotated[Key, role("admin")]
