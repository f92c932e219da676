"""Uploaded tables and models are parsed in child processes, where a bad file cannot harm the API."""

import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pydantic_core
import sqlalchemy as sa
from pydantic import BaseModel, Field

from service import jsontext
from service.engine.data.profile import Profile, profile
from service.engine.files.reading import Limits, Reading, ReadOptions, read_table
from service.engine.model import Model
from service.engine.model.format import outline
from service.engine.options import TrainOptions, parse
from service.engine.report.exploring import ScreenOptions
from service.errors import Invalid, TooLarge
from service.settings import Settings
from service.store import blobs, datasets, releases
from service.store.database import Database, Row
from service.store.releases import Published, Release
from service.store.versions import Source

Reads = TypeVar("Reads", TrainOptions, ScreenOptions)


class Upload(NamedTuple):
    path: Path
    name: str | None = None

    def sha256(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


class Description(Profile):
    name: str | None = Field(description="The name of the uploaded file, or of the folder.")
    sha256: str = Field(description="Of the uploaded bytes, or of a folder's file names, sizes and stamps.")
    size: int = Field(description="The bytes of the upload, or of the folder's files.")
    reading: Reading
    not_inputs: list[str] = Field(
        default=[],
        description="Columns from the decision log that training ignores, unless `features` has them.",
    )
    files: int | None = Field(default=None, description="How many a folder has.")
    profiled_rows: int | None = Field(
        default=None, description="For a folder, the rows of the sample that `columns` describes."
    )


def ignoring(options: Reads, not_inputs: list[str]) -> Reads:
    """Keep the log's own columns, and fields that were only recorded, out of the inputs."""
    if options.features or not not_inputs:
        return options
    ignore = options.ignore + [name for name in not_inputs if name != options.target]
    return options.model_copy(update={"ignore": list(dict.fromkeys(ignore))})


class ParsedUpload(NamedTuple):
    """An upload that has been read, or the sample of a folder, ready to be stored."""

    path: Path
    description: Description
    location: str | None = None

    @contextmanager
    def staged(self, database: Database, by: str) -> Iterator[Callable[[sa.Connection], Row]]:
        """Give a function that adds it as a dataset, within a transaction. Otherwise nothing is kept."""
        description = self.description.model_dump(mode="json")
        with self.path.open("rb") as file, blobs.staged(database, file) as blob_id:
            yield lambda connection: datasets.add(
                connection, blob_id, description, by, location=self.location
            )

    def store(self, database: Database, by: str) -> Row:
        with self.staged(database, by) as add, database.write() as connection:
            return add(connection)


def warm_up() -> None:
    profile(read_table(b"a,b\n1,x\n")[0])


def read_upload(upload: Upload, options: ReadOptions, settings: Settings) -> ParsedUpload:
    limits = Limits(settings.max_upload_bytes, settings.max_columns)
    size, data = upload.path.stat().st_size, upload.path.read_bytes()
    upload.path.unlink()  # Otherwise the system would write it to disk while the database needs the disk.
    with ThreadPoolExecutor(1) as thread:  # Decoding leaves a core idle.
        digest = thread.submit(hashlib.sha256, data)
        frame, reading = read_table(data, options, limits)
    del data
    description = Description(
        **dict(profile(frame)),
        name=upload.name,
        sha256=digest.result().hexdigest(),
        size=size,
        reading=reading,
    )
    path = upload.path.with_name("table")
    with path.open("wb") as file:
        datasets.write_frame(frame, file)
    return ParsedUpload(path, description)


def split_rows(path: Path, most_bytes: int) -> tuple[dict[str, Any], Upload | None]:
    """Return a JSON body without its `rows`, and those as a file."""
    body = jsontext.load_object(path.read_bytes())
    rows = body.pop("rows", None)
    if len(jsontext.dump(body)) > most_bytes:
        detail = f"Apart from `rows`, the body may have {most_bytes:,} bytes (WHYTREE_MAX_BODY_BYTES)."
        raise TooLarge("body_too_large", detail)
    if rows is None:
        return body, None
    if not isinstance(rows, list):
        raise Invalid("invalid_option", "`rows` must be a list, with an object for each row.", field="rows")
    path.write_bytes(pydantic_core.to_json(rows))  # `jsontext.dump` would turn an infinity into a null.
    return body, Upload(path)


class _Export(BaseModel):
    lineage: Source | None = None


def import_export(database: Database, upload: Upload, release: Release) -> Published:
    file = upload.path.read_bytes()
    model = Model.from_json(file)
    source = parse(_Export, outline(file)).model_dump(mode="json")["lineage"]
    lineage = {"origin": "imported", "file_sha256": upload.sha256(), "imported_from": source}
    return releases.publish(database, model, release, lineage)
