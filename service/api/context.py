"""What routes ask for by annotation: the app's state, and a caller with a role."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request

from service.jobs.readers import Readers
from service.serving.inference import InferenceService
from service.serving.metrics import Metrics
from service.serving.registry import Registry
from service.settings import Settings
from service.store.database import Database
from service.store.keys import Key, Role


@dataclass(frozen=True)
class AppState:
    settings: Settings
    database: Database
    registry: Registry
    inference: InferenceService
    readers: Readers
    metrics: Metrics


def role(least: Role) -> Any:
    """A dependency that gives the caller's key, if its role is at least this one."""

    async def caller(request: Request) -> Key:
        key: Key = request.state.key
        key.require(least, "This route")
        return key

    return Depends(caller)


async def _state(request: Request) -> AppState:
    state: AppState = request.app.state.service
    return state


Service = Annotated[AppState, Depends(_state)]
AnyKey = Annotated[Key, role("predict")]
TrainKey = Annotated[Key, role("train")]
AdminKey = Annotated[Key, role("admin")]
