"""Routes that revise, import and export a version."""

from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from service.api import uploads
from service.api.bodies import json_body
from service.api.context import AdminKey, AppState, Service, TrainKey, role
from service.api.downloads import attachment
from service.api.openapi import TEXT, answers, json_of, takes
from service.api.routes.jobs import DatasetIds
from service.api.routes.models import NamedVersion, VersionCard, offload, stored_card
from service.engine.options import ColumnTexts, Options, PolicyChange
from service.engine.report.edits import Edit
from service.engine.report.export import ExportOptions
from service.errors import Conflict, Invalid
from service.jobs.analysis import Changes, exported, revised
from service.jobs.reading import import_export
from service.store import datasets
from service.store.keys import Key
from service.store.refs import Version, parse_ref
from service.store.releases import Published, Release
from service.store.versions import Source

router = APIRouter(tags=["models"])
_TYPES = {"application/json": {"type": "object"}} | dict.fromkeys(
    ["text/plain", "image/svg+xml", "application/xml"], TEXT
)


class Revision(Options):
    policy: PolicyChange | None = None
    columns: dict[str, ColumnTexts] | None = None
    edits: list[Edit] | None = Field(default=None, description="For a single tree or a scorecard.")
    dataset: DatasetIds | None = Field(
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
    """Make a new version with changes to the policy, to columns, or to the tree. It is not live."""
    if not (revision.policy or revision.columns or revision.edits):
        raise Invalid("nothing_to_revise", "Give a `policy`, `columns` to change, or `edits`.")
    if revision.dataset is not None and not revision.edits:
        raise Invalid("invalid_option", "`dataset` goes with `edits`.", field="dataset")
    settings = revision.model_dump(mode="json", exclude_unset=True, include={"policy", "columns"})
    lineage = await run_in_threadpool(_lineage, service, key, version, revision)
    changes, release = Changes(settings, revision.edits or [], lineage), Release.by_key(key, version.name)
    published = await offload(service, version, revised, changes, release, reads_rows=bool(revision.edits))
    return await _announce(service, response, published)


@router.post(
    "/models/{name}/import",
    status_code=201,
    openapi_extra=takes(
        {"application/json": {"schema": {"type": "object", "description": "A `json` export."}}}
    ),
)
async def import_version(
    key: AdminKey, name: str, request: Request, service: Service, response: Response, folder: uploads.Folder
) -> VersionCard:
    """Add a `json` export as the model's next version."""
    release = Release.by_key(key, name).within(service.settings)
    upload = await uploads.receive_body(request, service.settings, "max_upload_bytes", folder)
    published = await service.readers.call_on_upload(import_export, service.database, upload, release)
    return await _announce(service, response, published)


async def _announce(service: AppState, response: Response, published: Published) -> VersionCard:
    await service.registry.refresh()
    response.headers["Location"] = f"/models/{quote(published.model, safe=':')}"
    version = await service.registry.resolve(parse_ref(published.model))
    return await run_in_threadpool(stored_card, service, version)


def _lineage(service: AppState, key: Key, version: Version, revision: Revision) -> dict[str, Any]:
    earlier = stored_card(service, version).lineage
    data = earlier.model_dump(include={"dataset", "dataset_sha256", "validation_dataset"})
    if revision.edits:
        data = _data_to_recount(service, key, version, revision.dataset, data)
    changed = revision.model_dump(mode="json", exclude_unset=True, exclude={"dataset"})
    return {**data, "origin": "revised", "based_on": str(version), "revision": changed}


def _data_to_recount(
    service: AppState, key: Key, version: Version, given: DatasetIds | None, earlier: dict[str, Any]
) -> dict[str, Any]:
    """Without its validation dataset an edit goes ahead, and the card says its figures are in-sample."""
    ids = earlier["dataset"] if given is None else given
    with service.database.read() as connection:
        validation = datasets.find(connection, earlier["validation_dataset"])
        datasets.get_all(connection, validation.id if validation else None, key=key)
        n_found = len(datasets.find_all(connection, ids))
        is_gone = given is None and (n_found == 0 or n_found < len(datasets.listed(ids)))
        stored = [] if is_gone else datasets.get_uploads(connection, ids, "dataset", key)
    if is_gone:
        detail = (
            f"Edits are counted on the training rows of {version}, which were deleted or never were here. "
            "Upload that table again, and give its id as `dataset`."
        )
        raise Conflict("training_data_needed", detail, field="dataset")
    return datasets.lineage_of(ids, stored) | {"validation_dataset": validation.id if validation else None}


@router.get(
    "/models/{ref}/export", dependencies=[role("train")], response_class=Response, responses=answers(_TYPES)
)
async def export_version(
    version: NamedVersion, options: Annotated[ExportOptions, Query()], service: Service
) -> Response:
    """`json` is the whole version, for `import` or `Model.load`. `sql` and `pmml` answer as it does."""
    content, media_type, extension = await offload(service, version, exported, options)
    if options.format == "json":
        lineage = (await run_in_threadpool(stored_card, service, version)).lineage
        source = Source(**dict(lineage), model=str(version))
        content = b'%b,"lineage":%b}' % (content.removesuffix(b"}"), source.model_dump_json().encode())
    return Response(content, 200, attachment(version, extension), media_type)
