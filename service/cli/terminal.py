"""Writing to a terminal. Users' text is never markup, and its control characters are spelled out."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from service.client import Running
from service.client.connection import Parsed
from service.client.results import Job
from service.errors import Invalid
from service.printable import printable

_WIDTH_OF_A_PIPE = 10_000
_COLOURS = {"approve": "green", "review": "yellow", "decline": "red"}


def text(value: object, style: str = "") -> Text:
    return Text("" if value is None else printable(str(value)), style)


def percent(value: float | None) -> str | None:
    return None if value is None else f"{value:.1%}"


def fixed(value: float | None, places: int = 3) -> str | None:
    return None if value is None else f"{value:,.{places}f}"


def coloured(decision: str | None) -> Text:
    return text(decision, _COLOURS.get(decision or "", ""))


def say(*parts: object, stderr: bool = False) -> None:
    line = Text.assemble(*(part if isinstance(part, Text) else text(part) for part in parts))
    Console(stderr=stderr).print(line, soft_wrap=True)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]], numbers: Sequence[str] = ()) -> None:
    """Print a table, leaving out any column with nothing in it."""
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    kept = [at for at in range(len(headings)) if any(row[at] for row in cells)]
    columns = [
        Column(text(headings[at]), justify="right" if headings[at] in numbers else "left", overflow="fold")
        for at in kept
    ]
    table = Table(*columns, box=None, pad_edge=False)
    for row in cells:
        table.add_row(*(row[at] for at in kept))
    Console(width=None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE).print(table)


def input_name(feature: str | None, item: str | None) -> str | None:
    """Name an input, or one of its items, as a condition does."""
    return feature if item is None else f"{feature}[{json.dumps(item, ensure_ascii=False)}]"


def say_json(value: Any) -> None:
    """Print JSON in which Chinese stays readable, and control characters are escaped."""
    written = json.dumps(value, indent=2, ensure_ascii=False)
    print("".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in written))


@contextmanager
def destination(path: Path | None) -> Iterator[BinaryIO]:
    """Standard output, or a file that takes its name only once it is whole."""
    if path is None:
        yield sys.stdout.buffer
    elif not path.parent.is_dir():
        raise Invalid("bad_argument", f"There is no folder {path.parent}. Make it first.")
    elif path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
    else:
        with NamedTemporaryFile(dir=path.resolve().parent, prefix=f".{path.name}.", delete=False) as file:
            try:
                yield cast(BinaryIO, file)
                file.flush()
                Path(file.name).replace(path.resolve())
            finally:
                Path(file.name).unlink(missing_ok=True)


class Bar(Progress):
    """One progress bar on standard error, for a file and then its job. A pipe gets none."""

    def __init__(self) -> None:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
        console = Console(stderr=True)
        super().__init__(
            *columns, TimeElapsedColumn(), console=console, transient=True, disable=not console.is_terminal
        )
        self._task = self.add_task("uploading", total=None)

    def sending(self, path: Path) -> BinaryIO:
        if not path.is_file():  # A pipe has no size.
            return path.open("rb")
        return self.open(path, "rb", task_id=self._task)

    def follow(self, job: Running[Parsed]) -> Parsed:
        """Ctrl-C cancels the job, or it would go on unseen."""
        self.reset(self._task, total=1)
        try:
            return job.result(watch=self._show)
        except KeyboardInterrupt:
            job.cancel()
            say(f"Cancelled job {job.id}.", stderr=True)
            raise

    def _show(self, job: Job) -> None:
        self.update(self._task, completed=job.progress, description=printable(job.stage))
