"""Routes for load balancers and orchestrators."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from service.api.context import Service

router = APIRouter(tags=["health"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"


@router.get("/healthz")
async def is_alive() -> Health:
    return Health()


@router.get("/readyz")
async def is_ready(service: Service) -> Health:
    """Whether it can answer predictions. It still can through a short outage of the database."""
    service.directory.check_fresh()
    return Health()
