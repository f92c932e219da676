"""The route that makes a new version out of an old one."""

from typing import Annotated, Any

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from service.api.bodies import json_body
from service.api.consulting import consult
from service.api.context import Parts, Service, TrainKey
from service.api.models import NamedVersion, VersionCard, announce, read_card
from service.api.openapi import json_of, takes
from service.engine.options import ColumnTexts, Options, Policy
from service.engine.report.edits import Edit
from service.errors import Conflict, Invalid
from service.jobs.analysis import Changes, revised
from service.store import datasets
from service.store.refs import Version
from service.store.releases import Release

router = APIRouter(tags=["models"])


class Revision(Options):
    policy: Policy | None = None
    columns: dict[str, ColumnTexts] | None = None
    edits: list[Edit] | None = Field(default=None, description="For a single tree.")
    dataset: str | None = Field(
        default=None, description="For `edits`: the training table uploaded again, if the first is not here."
    )


@router.post(
    "/models/{ref}/revise",
    status_code=201,
    openapi_extra=takes(json_of(Revision, {"policy": {"review": 0.15, "decline": 0.3}})),
)
async def revise(
    key: TrainKey,
    version: NamedVersion,
    revision: Annotated[Revision, json_body(Revision)],
    service: Service,
    response: Response,
) -> VersionCard:
    """Make a new version with another policy, other texts and rules for columns, or edits. It is not live."""
    if not (revision.policy or revision.columns or revision.edits):
        raise Invalid("nothing_to_revise", "Give a `policy`, `columns` to change, or `edits`.")
    if revision.dataset is not None and not revision.edits:
        raise Invalid("invalid_option", "`dataset` goes with `edits`.", field="dataset")
    settings = revision.model_dump(mode="json", exclude_unset=True, include={"policy", "columns"})
    lineage = await run_in_threadpool(_lineage, service, version, revision)
    changes, release = Changes(settings, revision.edits or [], lineage), Release.by_key(key, version.name)
    published = await consult(service, version, revised, changes, release, reads_rows=bool(revision.edits))
    return await announce(service, response, published)


def _lineage(service: Parts, version: Version, revision: Revision) -> dict[str, Any]:
    earlier = read_card(version, service).lineage
    data = earlier.model_dump(include={"dataset", "dataset_sha256", "validation_dataset"})
    if revision.edits:
        data = _data_to_recount(service, version, revision.dataset, data)
    changed = revision.model_dump(mode="json", exclude_unset=True, exclude={"dataset"})
    return {**data, "origin": "revised", "based_on": str(version), "revision": changed}


def _data_to_recount(
    service: Parts, version: Version, given: str | None, earlier: dict[str, Any]
) -> dict[str, Any]:
    """Without its validation dataset an edit goes ahead, and the card says its figures are in-sample."""
    with service.database.read() as connection:
        validation = datasets.find(connection, earlier["validation_dataset"])
        if given is None:
            dataset = datasets.find(connection, earlier["dataset"])
        else:
            dataset = datasets.get(connection, given, "dataset")
    if dataset is None:
        detail = (
            f"Edits are counted on the training rows of {version}, which were deleted or never were here. "
            "Upload that table again, and give its id as `dataset`."
        )
        raise Conflict("training_data_needed", detail, field="dataset")
    return {
        "dataset": dataset.id,
        "dataset_sha256": dataset.description["sha256"],
        "validation_dataset": validation.id if validation else None,
    }
