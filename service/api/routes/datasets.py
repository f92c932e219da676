"""Routes for datasets."""

from contextlib import suppress
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from service.api import uploads
from service.api.context import Service, TrainKey, role
from service.api.openapi import FILE, form_of, takes
from service.api.pages import Page, Paging, page_of
from service.engine.files.reading import ReadOptions
from service.errors import NotFound
from service.jobs.reading import Description
from service.store import datasets
from service.store.database import Row

router = APIRouter(tags=["datasets"], dependencies=[role("train")])


class Dataset(Description):
    id: str
    created_at: datetime
    created_by: str


@router.post(
    "/datasets",
    status_code=201,
    openapi_extra=takes(form_of(), {"application/octet-stream": {"schema": FILE}}),
)
async def upload_dataset(
    request: Request,
    response: Response,
    options: Annotated[ReadOptions, Query()],
    service: Service,
    key: TrainKey,
    folder: uploads.Folder,
) -> Dataset:
    """Store a table, sent as the multipart `file` or as the whole body. The query says how to read it."""
    upload = await uploads.receive_file(request, service.settings, "max_upload_bytes", folder)
    table = await service.readers.read(upload, options)
    row = await run_in_threadpool(table.store, service.database, str(key))
    response.headers["Location"] = f"/datasets/{row.id}"
    return _dataset(row)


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
    """Erase its rows. The models that were trained on it stay."""
    with suppress(NotFound):  # `erase` raises it, after finishing any earlier attempt.
        read_dataset(key, id, service)
    datasets.erase(service.database, id)


def _dataset(row: Row) -> Dataset:
    return Dataset(**row.description, id=row.id, created_at=row.created_at, created_by=row.created_by)
