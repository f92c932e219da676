"""One input of a model: what the user said about it, and what the training rows showed."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from pydantic import Field

from service.engine.data.categories import canonical_text, level_codes, markers_are_missing, normalized_key
from service.engine.files.dates import FIRST_YEAR, read_date
from service.engine.files.inference import ColumnType
from service.engine.files.numbers import Mark, read_number
from service.engine.options import ColumnOptions


class Column(ColumnOptions):
    """Statistics are in encoded values, and leave out special codes. A date is days since 1970, and a cell of
    `items` is the number of different ones, which no tree tests. Each item that is read is a column too."""

    name: str
    type: ColumnType
    # An item is a numeric column, named as a condition names it: `apps["quick_loan"]` has the source `apps`.
    source: str | None = Field(default=None, exclude_if=lambda name: name is None)
    item: str | None = Field(default=None, exclude_if=lambda name: name is None)
    levels: list[str] = Field(default_factory=list)  # in `order`, or else sorted as numbers or as text
    # In a column that is no input, these stand for levels so rare that their text may be personal.
    rare_levels: list[int] = Field(default_factory=list, exclude_if=lambda hashes: not hashes)
    variants: dict[str, str] = Field(default_factory=dict)  # a merged variant's key to its level's key
    # True for a field that only `watch` rules read. It is null where it is absent or unreadable.
    optional: bool = Field(default=False, exclude=True)

    # How the training text was written. This settles a later "1,234" or "03/04/2024".
    decimal: Mark = "."
    day_first: bool | None = None
    first_year: int = Field(default=FIRST_YEAR, ge=1900, le=2000)  # the earliest that two digits can mean

    low: float | None = None
    high: float | None = None
    decimals: int | None = None  # 0 for whole numbers; None where the values are not rounded
    missing_rate: float = 0.0
    empty_rate: float = Field(default=0.0, exclude_if=lambda rate: not rate)  # of cells that list no item
    percentiles: list[float] = Field(default_factory=list)  # the 0th to the 100th; empty without any number

    # Training rows by bin: each range up to and including an edge, the range above the last edge, each
    # special code, missing. For a category: each level, unseen, missing.
    edges: list[float] = Field(default_factory=list)
    counts: list[int] = Field(default_factory=list)
    # The encoded rare levels or special codes whose training rows were far worse than the model learned.
    underrated: list[float] = Field(default_factory=list, exclude_if=lambda codes: not codes)

    @property
    def field(self) -> str:
        """The name of the field in a record, or of the column in a table, that it is read from."""
        return self.name if self.source is None else self.source

    @property
    def is_ordered(self) -> bool:
        return self.type != "categorical" or self.order is not None

    @property
    def code_counts(self) -> Iterator[tuple[float, int]]:
        """Pair each encoded level or special code with its training rows."""
        if self.type == "categorical":
            return zip(range(len(self.levels)), self.counts, strict=False)
        return zip(self.special, self.counts[len(self.edges) + 1 :], strict=False)

    @property
    def warned_codes(self) -> list[float]:
        """Return the `underrated` values, and the special codes that no training row had."""
        unseen = [code for code, count in self.code_counts if not count] if self.special else []
        return self.underrated + unseen

    @cached_property
    def indexes(self) -> dict[str, float]:
        """Map each level's exact text to its index, so that the usual value needs no parsing."""
        levels = enumerate(self.levels)
        return {level: float(index) for index, level in levels if level not in self.missing_texts}

    @cached_property
    def missing_texts(self) -> frozenset[str]:
        return frozenset(filter(None, map(canonical_text, self.missing)))

    @cached_property
    def missing_codes(self) -> list[float]:
        """Return the numbers or days that the `missing` markers are, which match in any spelling."""
        codes: Iterable[float | None] = ()
        if self.type == "numeric":
            codes = (read_number(text, self.decimal if "," in text else ".") for text in self.missing)
        elif self.type == "date":
            codes = (read_date(text, self.day_first, self.first_year) for text in self.missing)
        return sorted({float(code) for code in codes if code is not None})

    @cached_property
    def codes(self) -> dict[str, float]:
        """Map keys to the levels' indexes, for those keys that an exported query can match too."""
        codes = level_codes(self.levels, self.case_sensitive)
        return {key: codes[level] for key, level in self.variants.items() if level in codes} | codes

    @cached_property
    def codes_by_normalized_key(self) -> dict[str, float]:
        return {
            normalized_key(level, self.case_sensitive): float(index)
            for index, level in enumerate(self.levels)
        }

    @cached_property
    def markers_are_missing(self) -> bool:
        return markers_are_missing(self.levels)


def named_fields(columns: Iterable[Column]) -> list[Column]:
    """Return the columns that a record or a table has by name, which are all but the items."""
    return [column for column in columns if column.source is None]
