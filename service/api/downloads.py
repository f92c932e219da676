"""Files that a caller downloads: their formats, their names, and how one that a child writes is sent."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from service.api import uploads
from service.api.context import AppState
from service.api.openapi import FILE, TEXT, Json, answers
from service.engine.report.spreadsheet import XLSX
from service.settings import MIB
from service.store.refs import Version

_MEDIA_TYPES = {"csv": "text/csv", "parquet": "application/vnd.apache.parquet", "xlsx": XLSX}


def in_formats(*formats: str) -> dict[int | str, Json]:
    """Return the `responses` of a route that gives a table."""
    return answers({_MEDIA_TYPES[format]: TEXT if format == "csv" else FILE for format in formats})


def attachment(stem: Version | str, extension: str) -> dict[str, str]:
    """A text `stem` must be the service's own. A model's name may be in any script, and is encoded."""
    if isinstance(stem, str):
        return {"Content-Disposition": f'attachment; filename="{stem}.{extension}"'}
    name = quote(f"{stem.name}-{stem.number}.{extension}")
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}


async def written_by_child(
    service: AppState, headers: dict[str, str], format: str, write: Callable[..., None], *arguments: Any
) -> StreamingResponse:
    """Send the file that `write(database, *arguments, path)` makes."""
    # The folder is gone before the sending starts, so a download that breaks off leaves nothing on disk.
    with uploads.private_folder() as folder:
        await service.readers.call(write, service.database, *arguments, path := Path(folder, "output"))
        file = path.open("rb")
    # No Content-Length: with one, a caller has the whole file while this reply is still closing it, and
    # uvicorn drops a connection on which a large next request comes that early.
    return StreamingResponse(_pieces(file), 200, headers, _MEDIA_TYPES[format])


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while piece := file.read(MIB):
            yield piece
