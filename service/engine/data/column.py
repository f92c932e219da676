"""One input of a model: what the user said about it, and what the training rows showed."""

from typing import Literal, TypeAlias

from service.engine.options import ColumnOptions

ColumnType: TypeAlias = Literal["numeric", "categorical", "date"]


class Column(ColumnOptions):
    """Figures are in encoded values (a date is days since 1970), and leave out special codes."""

    name: str
    type: ColumnType
    levels: list[str] = []  # in `order`; otherwise numbers by value, or text by code point

    # How the training text was written. This settles a later "1,234" or "03/04/2024".
    decimal: Literal[".", ","] = "."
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
