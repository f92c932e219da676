"""Routes for datasets."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from service.api import uploads
from service.api.context import Service, TrainKey, role
from service.api.openapi import FILE, form_of, takes
from service.api.pages import Page, Paging, page_of
from service.engine.files.reading import ReadOptions
from service.errors import Invalid, NotFound
from service.jobs.folders import read_folder
from service.jobs.reading import Description
from service.store import datasets
from service.store.database import Row

router = APIRouter(tags=["datasets"], dependencies=[role("train")])


class DatasetQuery(ReadOptions):
    location: str | None = Field(
        default=None,
        description="In place of a body: a folder of Parquet files under WHYTREE_DATA_ROOTS. Admins only.",
    )


class Dataset(Description):
    id: str
    location: str | None = Field(default=None, description="Of a folder. Null for an upload.")
    created_at: datetime
    created_by: str


@router.post(
    "/datasets",
    status_code=201,
    openapi_extra=takes(form_of(), {"application/octet-stream": {"schema": FILE}}, required=False),
)
async def upload_dataset(
    request: Request,
    response: Response,
    query: Annotated[DatasetQuery, Query()],
    service: Service,
    key: TrainKey,
    folder: uploads.Folder,
) -> Dataset:
    """Store a table, sent as the multipart `file` or as the whole body. The query says how to read it.

    With `location` and no body, register a folder instead. Its files stay where they are.
    """
    options = ReadOptions(**query.model_dump(exclude={"location"}, exclude_defaults=True))
    if query.location is None:
        upload = await uploads.receive_file(request, service.settings, "max_upload_bytes", folder)
        table = await service.readers.read(upload, options)
    else:
        key.require("admin", "`location`")
        await _refuse_file(request, options)
        table = await service.readers.call_on_upload(
            read_folder, query.location, service.settings, folder / "table"
        )
    row = await run_in_threadpool(table.store, service.database, str(key))
    response.headers["Location"] = f"/datasets/{row.id}"
    return _dataset(row)


async def _refuse_file(request: Request, options: ReadOptions) -> None:
    given = options.model_dump(exclude_defaults=True)
    if name := next((name for name, value in given.items() if (name, value) != ("format", "parquet")), None):
        detail = f"`{name}` says how to read a file, and a folder is always Parquet. Leave it out."
        raise Invalid("invalid_option", detail, field=name)
    async for piece in request.stream():
        if piece:
            raise Invalid("invalid_option", "Give either a file or `location`.", field="location")


@router.get("/datasets")
def list_datasets(key: TrainKey, service: Service, paging: Paging) -> Page[Dataset]:
    with service.database.read() as connection:
        return page_of(datasets.newest(connection, paging, key.has("admin")), _dataset)


@router.get("/datasets/{id}")
def read_dataset(key: TrainKey, id: str, service: Service) -> Dataset:
    """How the file was read, and a profile of each column."""
    with service.database.read() as connection:
        return _dataset(datasets.get(connection, id, key=key))


@router.delete("/datasets/{id}", status_code=204)
def delete_dataset(key: TrainKey, id: str, service: Service) -> None:
    """Erase its rows. The models that were trained on it stay, and so do a folder's files."""
    with suppress(NotFound):  # `erase` raises it, after finishing any earlier attempt.
        read_dataset(key, id, service)
    datasets.erase(service.database, id)


def _dataset(row: Row) -> Dataset:
    return Dataset(
        **row.description,
        id=row.id,
        location=row.location,
        created_at=row.created_at,
        created_by=row.created_by,
    )
