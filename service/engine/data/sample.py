"""A table as the numbers that a learner reads."""

from dataclasses import dataclass

from service.engine.jit import Array


@dataclass(frozen=True, eq=False)
class Sample:
    values: Array  # (rows, inputs) float64, in Fortran order
    y: Array  # float64: a class's index, or the number
    weight: Array | None  # above zero
    rows: Array  # positions in the source table
    groups: Array | None = None  # rows with the same number here stay on one side of any split

    def __len__(self) -> int:
        return len(self.y)
