"""A model in another form. Each gives the model's own answer on every row, or is refused with the reason."""

from collections.abc import Callable
from typing import Any, NamedTuple

from service.engine.model import Model
from service.engine.options import parse
from service.engine.report.export.options import ExportOptions
from service.engine.report.export.pmml import to_pmml
from service.engine.report.export.sql import to_sql
from service.engine.report.export.svg import to_svg
from service.engine.report.export.text import to_text
from service.errors import Invalid

__all__ = ["Export", "ExportOptions", "export"]


class Export(NamedTuple):
    content: bytes
    media_type: str
    extension: str


class _Format(NamedTuple):
    write: Callable[[Model, ExportOptions], str]
    media_type: str
    extension: str
    options: tuple[str, ...] = ()


_FORMATS = {
    "json": _Format(lambda model, _: model.to_json().decode(), "application/json", "json"),
    "text": _Format(to_text, "text/plain; charset=utf-8", "txt", ("max_depth", "language")),
    "svg": _Format(to_svg, "image/svg+xml", "svg", ("max_depth", "language")),
    "sql": _Format(to_sql, "text/plain; charset=utf-8", "sql", ("dialect", "table", "keep")),
    "pmml": _Format(to_pmml, "application/xml", "pmml"),
}


def export(model: Model, format: str = "json", **options: Any) -> Export:
    """The keywords are those of `ExportOptions`. One that is None is left out."""
    given = {name: value for name, value in options.items() if value is not None}
    parsed = parse(ExportOptions, {"format": format, **given})
    chosen = _FORMATS[parsed.format]
    for name in given:
        if name not in chosen.options:
            users = " and ".join(f"`{other}`" for other in _FORMATS if name in _FORMATS[other].options)
            raise Invalid(
                "unused_option", f"`{name}` is for {users}, not `{format}`. Leave it out.", field=name
            )
    return Export(chosen.write(model, parsed).encode(), chosen.media_type, chosen.extension)
