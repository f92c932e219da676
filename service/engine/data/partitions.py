"""A table that is read a batch at a time, and the workers that each hold a run of its rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np

from service.engine.data.frames import named_columns

Result = TypeVar("Result")

BATCH_CELLS = 2**21


class PartitionedTable(Protocol):
    """It is pickled to reach a worker in another process."""

    @property
    def names(self) -> list[str]: ...

    @property
    def height(self) -> int: ...

    def batches(self, names: Sequence[str], start: int, stop: int) -> Iterator[Any]:
        """Yield these columns of the rows from `start` to `stop`, in order, as frames of about `BATCH_CELLS`
        cells or fewer. A column has the same type in every frame."""


@dataclass(eq=False)
class Partition:
    """One worker's rows. It lives in the worker's process for as long as the job does."""

    table: PartitionedTable
    start: int
    stop: int
    state: dict[str, Any] = field(default_factory=dict)  # what one call leaves for the next


class Workers(Protocol):
    """The partitions are contiguous and cover the table. One may be empty."""

    @property
    def table(self) -> PartitionedTable: ...

    def run(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Call `function(partition, *arguments)` on every partition, and return the results in row order.

        The function may use all of its worker's cores. If several calls raise, the first in row order wins.
        """


class SlicedFrame:
    """A frame in this process, of any kind that `Table` takes."""

    def __init__(self, frame: Any, batch_cells: int = BATCH_CELLS) -> None:
        self._columns = {str(name): cells for name, cells in named_columns(frame)}
        self._batch_cells = batch_cells
        self.names = list(self._columns)
        self.height = max(map(len, self._columns.values()), default=0)

    def batches(self, names: Sequence[str], start: int, stop: int) -> Iterator[Any]:
        size, columns = max(self._batch_cells // len(names), 1), {name: self._columns[name] for name in names}
        for first in range(start, stop, size):
            rows = slice(first, min(first + size, stop))
            yield {name: getattr(cells, "iloc", cells)[rows] for name, cells in columns.items()}


class LocalWorkers:
    """Workers in this process. One is the fastest, since its calls use every core."""

    def __init__(self, table: PartitionedTable, count: int = 1) -> None:
        self.table = table
        bounds = np.linspace(0, table.height, count + 1).astype(np.int64).tolist()
        self.partitions = [Partition(table, start, stop) for start, stop in pairwise(bounds)]

    def run(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        return [function(partition, *arguments) for partition in self.partitions]
