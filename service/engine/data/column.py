"""One input of a model: what the user said about it, and what the training rows showed."""

from functools import cached_property

from service.engine.data.levels import level_codes, markers_are_missing
from service.engine.files.kinds import ColumnType
from service.engine.files.numbers import Mark
from service.engine.options import ColumnOptions


class Column(ColumnOptions):
    """Figures are in encoded values (a date is days since 1970), and leave out special codes."""

    name: str
    type: ColumnType
    levels: list[str] = []  # in `order`; otherwise numbers by value, or text by code point

    # How the training text was written. This settles a later "1,234" or "03/04/2024".
    decimal: Mark = "."
    day_first: bool | None = None

    low: float | None = None
    high: float | None = None
    decimals: int | None = None  # 0 for whole numbers; None where the values are not rounded
    missing_rate: float = 0.0
    percentiles: list[float] = []  # the 0th to the 100th; empty without any number

    # Training rows by bin: each range up to and including an edge, the range above the last edge, each special
    # code, missing. For a category: each level, unseen, missing.
    edges: list[float] = []
    counts: list[int] = []

    @cached_property
    def codes(self) -> dict[str, float]:
        return level_codes(self.levels, self.case_sensitive)

    @cached_property
    def markers_are_missing(self) -> bool:
        return markers_are_missing(self.levels)
