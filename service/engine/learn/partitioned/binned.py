"""What a worker keeps of its training rows: a byte a cell."""

from typing import NamedTuple

from service.engine.jit import Array
from service.engine.learn.grower.dataset import Dataset


class Binned(NamedTuple):
    """A partition's training rows, in the table's order. It is the partition's `state["binned"]`."""

    data: Dataset  # `values` holds only the categories that have too many levels for a byte.
    y: Array
    weight: Array | None  # above zero
    groups: (
        Array | None
    )  # uint64. Rows with the same number, in any partition, belong on one side of a split.
    first: int  # how many training rows the earlier partitions have


class Totals(NamedTuple):
    """These describe the training rows of all the partitions."""

    n_rows: int
    class_rows: Array  # (classes,)
