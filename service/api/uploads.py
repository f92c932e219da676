"""A request's file, streamed to a private folder that lasts as long as the request."""

import hashlib
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException

from service.api.bodies import LimitedBody
from service.errors import Invalid
from service.jobs.reading import Upload
from service.settings import MIB, Settings


def _folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="whytree-upload-") as name:
        yield Path(name)


Folder = Annotated[Path, Depends(_folder, scope="function")]


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def receive_body(request: Request, settings: Settings, setting: str, folder: Path) -> Upload:
    return await _save(_limited(request, settings, setting).stream(), folder, None)


async def receive_form(
    request: Request, settings: Settings, folder: Path
) -> tuple[dict[str, str], Upload | None]:
    """The text fields, and the `file`."""
    limited = _limited(request, settings, "max_upload_bytes")
    try:
        form = await limited.form(max_files=1, max_fields=20, max_part_size=settings.max_body_bytes)
    except HTTPException as error:
        raise Invalid("bad_form", f"The form cannot be read. {error.detail}") from None
    try:
        fields, file = _fields_and_file(form)
        return fields, await _save(_pieces(file), folder, file.filename) if file else None
    finally:
        await form.close()


def _fields_and_file(form: FormData) -> tuple[dict[str, str], UploadFile | None]:
    fields, file = {}, None
    for name, value in form.multi_items():
        if name in fields:
            raise Invalid("bad_form", f"`{name}` is given twice. Give a list as JSON text.", field=name)
        if (name == "file") != isinstance(value, UploadFile):
            detail = "The form's one file must be its `file` field. With curl, that is -F file=@loans.csv."
            raise Invalid("bad_form", detail, field=name)
        if isinstance(value, UploadFile):
            file = value
        else:
            fields[name] = value
    return fields, file


def _limited(request: Request, settings: Settings, setting: str) -> Request:
    return Request(request.scope, LimitedBody(request.scope, request.receive, settings, setting))


async def _pieces(file: UploadFile) -> AsyncIterator[bytes]:
    while piece := await file.read(4 * MIB):
        yield piece


async def _save(pieces: AsyncIterator[bytes], folder: Path, name: str | None) -> Upload:
    path, digest, waiting = folder / "upload", hashlib.sha256(), bytearray()
    with path.open("wb") as file:

        def flush() -> None:
            file.write(waiting)
            digest.update(waiting)
            waiting.clear()

        async for piece in pieces:
            waiting += piece
            if len(waiting) >= 2 * MIB:
                await run_in_threadpool(flush)
        await run_in_threadpool(flush)
    return Upload(path, name, digest.hexdigest())
