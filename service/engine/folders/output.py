"""A new folder of results. It is written under a hidden name, and takes its own only when it is whole."""

from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import polars as pl

from service.engine.folders.locations import file_system, is_local, storage_errors
from service.errors import Conflict, Invalid

_SUCCESS, _STARTED = "_SUCCESS", "_STARTED"


def in_dataset() -> Invalid:
    detail = "`output` overlaps the folder of a dataset, which must not change. Name a folder beside it."
    return Invalid("output_in_dataset", detail, field="output")


@dataclass(frozen=True)
class Output:
    """Any process can `discard` it, from these two fields alone, whenever its writer was killed."""

    location: str  # resolved
    token: str  # in the name of every file, so that no other writer's is taken for its own

    def check_new(self) -> None:
        system, path = file_system(self.location)
        with storage_errors(self.location):
            if system.exists(path):
                raise self._taken()

    def start(self) -> None:
        self.check_new()
        system, _ = file_system(self.location)
        with storage_errors(self.location):
            if is_local(self.location):  # On S3 this would make a missing bucket.
                system.makedirs(self._staging, exist_ok=True)
            system.pipe_file(f"{self._staging}/{_STARTED}", b"")

    def write(self, first_row: int, frame: pl.DataFrame) -> None:
        """Write a part, named by its first row, so that a second try replaces the first."""
        system, _ = file_system(self.location)
        frame.write_parquet(content := BytesIO())
        with storage_errors(self.location):
            system.info(f"{self._staging}/{_STARTED}")  # It is gone if the job was cancelled.
            system.pipe_file(f"{self._staging}/part-{first_row:012}-{self.token}.parquet", content.getvalue())

    def publish(self) -> None:
        """A disk renames the folder. A store cannot, so the parts are copied, and `_SUCCESS` is last."""
        self.check_new()
        system, path = file_system(self.location)
        with storage_errors(self.location):
            if is_local(self.location):
                Path(self._staging, _STARTED).rename(Path(self._staging, _SUCCESS))
                Path(self._staging).rename(path)
                return
            names = [name for name in self._names(self._staging) if name != _STARTED]
            if names:
                system.copy(
                    [f"{self._staging}/{name}" for name in names], [f"{path}/{name}" for name in names]
                )
            if self._names(path) != names:
                raise self._taken()
            system.pipe_file(f"{path}/{_SUCCESS}", b"")
            system.rm(self._staging, recursive=True)

    def discard(self) -> None:
        """Remove all that this writer has left, published or not."""
        system, path = file_system(self.location)
        with storage_errors(self.location):
            for leftover in f"{self._staging}/{_STARTED}", self._staging:
                with suppress(FileNotFoundError, NotADirectoryError):
                    system.rm(leftover, recursive=True)
            names = self._names(path)
            own = [name for name in names if name.endswith(f"-{self.token}.parquet")]
            is_all = own and set(names) - set(own) <= {_SUCCESS}
            for name in names if is_all else own:  # `_SUCCESS` sorts first.
                system.rm_file(f"{path}/{name}")
            if is_all and is_local(self.location):
                system.rmdir(path)

    @property
    def _staging(self) -> str:
        parent, _, name = file_system(self.location)[1].rpartition("/")
        return f"{parent}/.{name[:50]}.{self.token}"

    def _names(self, path: str) -> list[str]:
        return sorted(own.removeprefix(f"{path}/") for own in file_system(self.location)[0].find(path))

    def _taken(self) -> Conflict:
        detail = f"{self.location} already exists, and nothing is ever overwritten. Name a new folder."
        return Conflict("output_exists", detail, field="output")
