"""What a caller may say about a file, the limits on it, and the account of how it was read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pydantic import BaseModel, Field, field_validator

from service.engine.files.numbers import Mark
from service.engine.options import Options
from service.errors import Invalid, TooLarge

Format: TypeAlias = Literal["csv", "xlsx", "xls", "parquet", "json", "jsonl", "sas7bdat", "libsvm"]
Delimiter: TypeAlias = Literal[",", ";", "\t", "|", " ", "\x01"]
Verbatim: TypeAlias = Callable[[str], bool]  # by its name, whether a column is to stay as it was written

_SIGNS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "point": "."}
_SIGNS |= {"space": " ", "soh": "\x01"}


class ReadOptions(Options):
    """An option that is left out is detected from the file."""

    format: Format | None = None
    encoding: str | None = Field(
        default=None, max_length=40, description="Such as utf-8, utf-16, gbk or cp1252."
    )
    delimiter: Delimiter | None = Field(
        default=None,
        description="The sign, or `comma`, `semicolon`, `tab`, `pipe`, `space` or `soh` (Hive's).",
    )
    header_line: int | None = Field(
        default=None, ge=0, le=1000, description="The line or sheet row with the names, or 0 if none has."
    )
    sheet: str | None = Field(default=None, description="The name of a workbook's sheet.")
    decimal: Mark | None = Field(
        default=None, description="The decimal mark, where a column does not show it."
    )
    day_first: bool | None = Field(default=None, description="Whether 03/04/2024 is the 3rd of April.")

    missing: list[str] = Field(
        default=[], max_length=100, description="More cells that stand for a missing value, in any column."
    )

    @field_validator("delimiter", "decimal", mode="before")
    @classmethod
    def _sign_by_name(cls, value: object) -> object:
        return _SIGNS.get(value, value) if isinstance(value, str) else value


class Reading(BaseModel):
    """A field that does not apply to the file is null."""

    format: Format
    compression: Literal["gzip"] | None = None
    encoding: str | None = None
    delimiter: Delimiter | None = None
    header_line: int | None = None
    sheet: str | None = None
    sheets: list[str] | None = None
    decimal: Mark | None = None
    day_first: bool | None = None
    missing: list[str] = Field(default=[], description="The markers that the `missing` option gave.")
    missing_found: dict[str, list[str]] = Field(
        default={}, description="Those that each column had. A model reads them there as nulls too."
    )
    extra_header_rows: int = Field(default=0, description="Other rows of names or units, which were skipped.")
    footer_rows: int = Field(default=0, description="Notes below the table, which were skipped.")
    empty_rows: int = Field(default=0, description="Rows without any value, which were skipped.")
    total_row: bool = Field(default=False, description="Whether a last row of totals was skipped.")


@dataclass(frozen=True)
class Limits:
    max_bytes: int = 2 * 1024**3
    max_columns: int = 5000

    def check_size(self, size: int, what: str) -> None:
        if size > self.max_bytes:
            detail = (
                f"{what} is over the limit of {self.max_bytes:,} bytes. "
                "Send fewer rows or columns, or raise WHYTREE_MAX_UPLOAD_BYTES."
            )
            raise TooLarge("too_large", detail)

    def check_shape(self, rows: int, columns: int) -> None:
        """Limit the unpacked size, for formats in which empty or repeated cells take no room in the file."""
        self.check_columns(columns)
        self.check_size(
            rows * columns * 8, f"A table of {rows:,} rows and {columns:,} columns, once unpacked,"
        )

    def check_columns(self, columns: int) -> None:
        if columns > self.max_columns:
            detail = (
                f"The table has {columns:,} columns, and the limit is {self.max_columns:,}. "
                "Remove some, or raise WHYTREE_MAX_COLUMNS."
            )
            raise TooLarge("too_many_columns", detail)


def damaged(kind: str, cause: BaseException) -> Invalid:
    reason = str(cause).partition("\n")[0][:200]
    return Invalid("unreadable_file", f"This {kind} file is damaged or cut short ({reason}). Save it again.")


def no_rows() -> Invalid:
    return Invalid("no_rows", "The file has no rows. It needs a line of column names, then the data.")
