"""Routes for the settings that made a version, and for what sets two versions apart."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from service.api.context import Service, role
from service.api.routes.models import NamedVersion, offload
from service.engine.options import TrainOptions
from service.jobs.analysis import VersionDifferences, differences_from, options_of
from service.store.refs import parse_ref

router = APIRouter(tags=["models"], dependencies=[role("train")])


class VersionSettings(BaseModel):
    model: str
    options: TrainOptions = Field(description="As asked, with every revision. `based_on` inherits these.")


@router.get("/models/{ref}/settings")
async def read_settings(version: NamedVersion, service: Service) -> VersionSettings:
    """The training options, such as the weight, the labels that were left out and the protected columns."""
    return VersionSettings(model=str(version), options=await offload(service, version, options_of))


@router.get("/models/{ref}/differences")
async def list_differences(
    version: NamedVersion, against: Annotated[str, Query(description="A ref.")], service: Service
) -> VersionDifferences:
    """Every setting, cut-off, rule, text, split and bin in which two versions differ."""
    other = await service.registry.resolve(parse_ref(against, "against"))
    return await service.readers.call(differences_from, service.database, version, other)
