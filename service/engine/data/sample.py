"""A table as the numbers that a learner reads."""

from dataclasses import dataclass

from service.engine.compiled import Array
from service.engine.data.column import Column
from service.engine.data.notice import Notice
from service.engine.data.target import Target


@dataclass(frozen=True, eq=False)
class Sample:
    values: Array  # (rows, inputs) float64, in Fortran order
    y: Array  # float64: a class's index, or the number
    weight: Array | None  # above zero
    rows: Array  # positions in the source table

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True, eq=False)
class Prepared:
    columns: list[Column]
    target: Target
    train: Sample
    validation: Sample | None
    folds: int | None
    warnings: list[Notice]
