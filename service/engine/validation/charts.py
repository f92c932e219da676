"""Excel's own charts. They read their points and their texts from a hidden sheet."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from service.engine.report.spreadsheet import write_cell
from service.engine.validation.words import Words

FONT = "Arial"  # It sets the width of a column, and every system has it or a font of the same widths.
CHART_POINTS = 250  # a chart's height

_COLOURS = ["#2B6CB0", "#DD6B20", "#2F855A", "#805AD5"]
_GREY, _FAINT = "#8A94A0", "#E4E7EB"
_LONGEST_LABEL = 32


class Series(NamedTuple):
    name: str
    x: Sequence[Any]  # shares in a `curve`, and otherwise the categories
    y: Sequence[float | None]
    is_guide: bool = False  # a dashed line to compare with


class Chart(NamedTuple):
    """Its texts are in the report's language already."""

    kind: Literal["column", "bar", "line", "curve"]
    title: str
    series: Sequence[Series]
    format: str = "0%"
    x_title: str | None = None
    y_title: str | None = None
    x_max: float | None = None
    y_max: float | None = None
    has_markers: bool = False


class ChartData:
    """Texts go through cells too, since XlsxWriter takes a name such as `=a!b` for a formula."""

    def __init__(self, workbook: Any, words: Words) -> None:
        self._workbook = workbook
        self._name, self._columns = words.say("Chart data"), list[Sequence[Any]]()

    def drawn(self, chart: Chart, pixels: int) -> Any:
        is_curve, font = chart.kind == "curve", {"name": FONT, "size": 9}
        kind = {"type": "scatter", "subtype": "straight"} if is_curve else {"type": chart.kind}
        drawn = self._workbook.add_chart(kind)
        shown = [series for series in chart.series if any(y is not None for y in series.y)] or chart.series
        for at, series in enumerate(shown):
            ranges = {"categories": self._range(map(_label, series.x)), "values": self._range(series.y)}
            look = _look(chart, series, _COLOURS[at % len(_COLOURS)])
            drawn.add_series({"name": self._range([series.name])[:3], **ranges, **look})
        axis = {"num_font": font, "name_font": font | {"bold": False}, "line": {"color": _GREY}}
        grid = {"major_gridlines": {"visible": True, "line": {"color": _FAINT}}, "num_format": chart.format}
        floor = {"min": 0} if all((y or 0) >= 0 for series in shown for y in series.y) else {}
        along: dict[str, Any] = (
            grid | {"min": 0, "max": chart.x_max, "num_format": "0%"}
            if is_curve
            else {"label_position": "low"}
        )
        along |= axis | {"name": chart.x_title, "reverse": chart.kind == "bar"}
        across = axis | grid | floor | {"name": chart.y_title, "max": chart.y_max}
        # In a bar chart, the x axis is that of the values.
        drawn.set_x_axis(across if chart.kind == "bar" else along)
        drawn.set_y_axis(along if chart.kind == "bar" else across)
        drawn.set_title({"name": self._range([chart.title])[:3], "name_font": font | {"size": 11}})
        legend = {"position": "bottom", "font": font, "none": len(shown) == 1}
        drawn.set_legend(legend)
        drawn.set_chartarea({"border": {"color": _FAINT}})
        drawn.set_size({"width": pixels, "height": CHART_POINTS * 4 // 3})
        return drawn

    def _range(self, values: Any) -> list[Any]:
        self._columns.append(list(values))
        place = len(self._columns) - 1
        return [self._name, 0, place, len(self._columns[-1]) - 1, place]

    def write(self) -> None:
        """Add the hidden sheet, after all the others."""
        if self._columns:
            sheet = self._workbook.add_worksheet(self._name)
            sheet.hide()
            for place, values in enumerate(self._columns):
                for row, value in enumerate(values):
                    write_cell(sheet, row, place, value, None)


def _label(x: Any) -> Any:
    return f"{x[: _LONGEST_LABEL - 1]}…" if isinstance(x, str) and len(x) > _LONGEST_LABEL else x


def _look(chart: Chart, series: Series, colour: str) -> dict[str, Any]:
    if chart.kind in ("column", "bar"):
        return {"fill": {"color": colour}, "gap": 60}
    if series.is_guide:
        return {"line": {"color": _GREY, "width": 1, "dash_type": "dash"}, "marker": {"type": "none"}}
    marker = {"type": "circle", "size": 5, "fill": {"color": colour}, "border": {"color": colour}}
    return {
        "line": {"color": colour, "width": 1.75},
        "marker": marker if chart.has_markers else {"type": "none"},
    }
