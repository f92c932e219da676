"""What an export request may say."""

from typing import Literal

from pydantic import Field

from service.engine.explain.schemas import Language
from service.engine.options import Options


class ExportOptions(Options):
    format: Literal["json", "text", "svg", "sql", "pmml"] = "json"
    max_depth: int | None = Field(
        default=None, ge=0, description="`text` and `svg`: leave out the deeper nodes."
    )
    language: Language | None = Field(default=None, description="`text` and `svg`. The default is `en`.")
    dialect: Literal["sqlite", "postgres", "postgresql", "mysql", "hive", "spark"] | None = Field(
        default=None, description="`sql`. The default is `sqlite`."
    )
    table: str | None = Field(
        default=None,
        description="`sql`: the table to read, as `name` or `schema.name`. The default is `records`.",
    )
    keep: list[str] | None = Field(default=None, description="`sql`: the only other columns to select.")
