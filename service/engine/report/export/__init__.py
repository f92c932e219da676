"""Export a model. Each format gives the model's own answer on every row, or is refused with the reason."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from pydantic import Field

from service.engine.explain.schemas import Language
from service.engine.model import Model
from service.engine.options import Options, parse
from service.engine.report.export.pmml import to_pmml
from service.engine.report.export.sql import to_sql
from service.engine.report.export.svg import to_svg
from service.engine.report.export.text import to_text
from service.errors import Invalid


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


class Export(NamedTuple):
    content: bytes
    media_type: str
    extension: str


class _Format(NamedTuple):
    write: Callable[..., str]  # takes the model, and the `options` as keywords
    media_type: str
    extension: str
    options: tuple[str, ...] = ()


_FORMATS = {
    "json": _Format(lambda model: model.to_json().decode(), "application/json", "json"),
    "text": _Format(to_text, "text/plain; charset=utf-8", "txt", ("max_depth", "language")),
    "svg": _Format(to_svg, "image/svg+xml", "svg", ("max_depth", "language")),
    "sql": _Format(to_sql, "text/plain; charset=utf-8", "sql", ("dialect", "table", "keep")),
    "pmml": _Format(to_pmml, "application/xml", "pmml"),
}


def export(model: Model, format: str = "json", **options: Any) -> Export:
    """Export the model. The keywords are those of `ExportOptions`, and one that is None is ignored."""
    given = {name: value for name, value in options.items() if value is not None}
    parsed = parse(ExportOptions, {"format": format, **given})
    chosen = _FORMATS[parsed.format]
    for name in given:
        if name not in chosen.options:
            users = " and ".join(f"`{other}`" for other in _FORMATS if name in _FORMATS[other].options)
            detail = f"`{name}` is for {users}, not `{format}`. Leave it out."
            raise Invalid("unused_option", detail, field=name)
    content = chosen.write(model, **{name: getattr(parsed, name) for name in chosen.options})
    return Export(content.encode(), chosen.media_type, chosen.extension)
