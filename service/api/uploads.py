"""A request's file, streamed to a private folder that lasts as long as the request."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Annotated

import psutil
from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from service.api.bodies import LimitedBody
from service.errors import Invalid
from service.jobs.reading import Upload
from service.settings import Settings

_FORM, _MOST_FIELDS = "multipart/form-data", 20
_PREFIX = "whytree-upload-"


def private_folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix=f"{_PREFIX}{os.getpid()}-")


def _folder() -> Iterator[Path]:
    with private_folder() as name:
        yield Path(name)


Folder = Annotated[Path, Depends(_folder, scope="function")]


def remove_abandoned() -> None:
    """Remove the uploads that a killed process left behind. Call it at start."""
    for folder in Path(gettempdir()).glob(f"{_PREFIX}[0-9]*-*"):
        owner = int(folder.name.removeprefix(_PREFIX).partition("-")[0])
        if owner == os.getpid() or not psutil.pid_exists(owner):  # A container reuses its ids.
            shutil.rmtree(folder, ignore_errors=True)


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith(_FORM)


async def receive_body(request: Request, settings: Settings, setting: str, folder: Path) -> Upload:
    path = folder / "upload"
    with path.open("wb") as file:
        await _stream_to(LimitedBody(request.scope, request.receive, settings, setting), file.write)
    return Upload(path)


async def receive_file(request: Request, settings: Settings, setting: str, folder: Path) -> Upload:
    """Receive a file that comes as the whole body, or as a form's only field."""
    if not is_form(request):
        return await receive_body(request, settings, setting, folder)
    fields, upload = await receive_form(request, settings, folder, setting)
    if fields or not upload:
        detail = "The form must have one field, `file`. Options go in the query, as in ?sheet=Loans."
        raise Invalid("bad_form", detail, field=next(iter(fields), "file"))
    return upload


async def receive_form(
    request: Request, settings: Settings, folder: Path, setting: str = "max_upload_bytes"
) -> tuple[dict[str, str], Upload | None]:
    """Return the text fields and the `file`, which Starlette's parser would hide from child processes."""
    form, boundary = _Form(), parse_options_header(request.headers["content-type"])[1].get(b"boundary")
    config = {
        "UPLOAD_DIR": str(folder),
        "UPLOAD_DELETE_TMP": False,
        "MAX_FIELDS": _MOST_FIELDS,
        "MAX_FIELD_SIZE": settings.max_body_bytes,
    }
    try:
        parser = FormParser(_FORM, form.add_field, form.add_file, form.end, boundary, config=config)
        await _stream_to(LimitedBody(request.scope, request.receive, settings, setting), parser.write)
    except (FormParserError, UnicodeDecodeError) as error:
        raise Invalid("bad_form", f"The form cannot be read: {error}") from None
    if not form.is_whole:
        raise Invalid("bad_form", "The form ends before its closing boundary. Send it again.")
    return form.fields, form.upload


class _Form:
    def __init__(self) -> None:
        self.fields: dict[str, str] = {}
        self.upload: Upload | None = None
        self.is_whole = False

    def add_field(self, field: Field) -> None:
        name = (field.field_name or b"").decode()
        if name == "file":
            raise _misplaced_file(name)
        if name in self.fields:
            raise Invalid("bad_form", f"`{name}` is given twice. Give a list as JSON text.", field=name)
        self.fields[name] = (field.value or b"").decode()

    def add_file(self, file: File) -> None:
        if file.in_memory:
            file.flush_to_disk()
        file.close()
        if file.field_name != b"file" or self.upload:
            raise _misplaced_file((file.field_name or b"").decode())
        name = (file.file_name or b"").decode(errors="replace")
        self.upload = Upload(Path(os.fsdecode(file.actual_file_name or b"")), name)

    def end(self) -> None:
        self.is_whole = True


def _misplaced_file(field: str) -> Invalid:
    detail = "The form's one file must be its `file` field. With curl, that is -F file=@loans.csv."
    return Invalid("bad_form", detail, field=field)


async def _stream_to(body: LimitedBody, write: Callable[[bytes], object]) -> None:
    while piece := await body.piece():
        await run_in_threadpool(write, piece)
