"""Routes that describe a version: its rules, and how far its inputs have drifted."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from service.api.consulting import attachment, consult
from service.api.context import Service, TrainKey, role
from service.api.decisions import Since, Until, seconds
from service.api.models import NamedVersion
from service.api.openapi import TEXT, answers
from service.errors import Invalid
from service.jobs.analysis import (
    RulesQuery,
    VersionDrift,
    VersionRules,
    dataset_drift,
    decision_drift,
    rules_of,
)

router = APIRouter(tags=["analysis"], dependencies=[role("train")])

_BLOCK = 20  # The drift of a single decision would show its inputs, which only an admin may read.


@router.get("/models/{ref}/rules", response_model=VersionRules, responses=answers({"text/csv": TEXT}))
async def list_rules(
    version: NamedVersion, query: Annotated[RulesQuery, Query()], service: Service
) -> Response:
    """Every node as a rule, with how it fared in training and in validation."""
    file = await consult(service, version, rules_of, query, reads_rows=query.dataset is not None)
    headers = attachment(version, file.extension) if query.format == "csv" else None
    return Response(file.content, 200, headers, file.media_type)


@router.get("/models/{ref}/drift")
async def measure_drift(
    key: TrainKey,
    version: NamedVersion,
    service: Service,
    dataset: Annotated[str | None, Query(description="Its rows, in place of the decisions.")] = None,
    since: Since = None,
    until: Until = None,
) -> VersionDrift:
    """The decisions that this version recorded, or a dataset, against its training rows."""
    if dataset is None:
        period, block = (seconds(since), seconds(until)), 1 if key.has("admin") else _BLOCK
        return await consult(service, version, decision_drift, *period, block, reads_rows=True)
    if since or until:
        detail = "`since` and `until` choose among recorded decisions. With `dataset`, leave them out."
        raise Invalid("invalid_option", detail, field="since" if since else "until")
    return await consult(service, version, dataset_drift, dataset, reads_rows=True)
