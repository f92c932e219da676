"""A picture of a scorecard: its tables, one below the other, with a bar for each bin's points."""

from service.engine.report.export.drawing import (
    COLOURS,
    EDGE,
    FAINT,
    INK,
    LINE,
    SIZE,
    page,
    paragraphs,
    text_at,
    wrapped,
)
from service.engine.report.export.markup import block, element, text_of
from service.engine.report.export.points import PointsSheet, SheetLine, SheetTable

_WIDTH, _PAD = 760, 8
_CONDITION = 380  # its column's width
_RIGHT_ENDS = (450, 670, _WIDTH - _PAD)  # of the points, the rows and the bad rate
_AXIS, _REACH = 530, 66  # Bars start at the axis, and the longest reaches this far.
_ROW = LINE + 4
_MOST_LINES = 8
_BAND, _LOSS, _GAIN = "#f1f4f8", COLOURS[0], COLOURS[4]


def draw_points(sheet: PointsSheet) -> str:
    heading = sheet.heading()
    parts = paragraphs(heading, _WIDTH)
    top = len(parts) * LINE
    most = max((abs(line.points) for table in sheet.tables for line in table.lines), default=0)
    for at, table in enumerate(sheet.tables):
        drawn, height = _table(table, sheet.titles, _REACH / (most or 1))
        parts.append(block("g", *drawn, data_table=at, transform=f"translate(0 {top + 2 * _PAD})"))
        top += height + 2 * _PAD
    return page(heading[0], _WIDTH, top, *parts)


def _table(table: SheetTable, titles: list[str], unit: float) -> tuple[list[str], int]:
    """Draw a table, and return it with its height. `unit` is the length of one point's bar."""
    (title,) = wrapped(table.title, 0.9 * _CONDITION / SIZE, 1)  # Bold letters are wider.
    parts = [
        element("rect", width=_WIDTH, height=_ROW + 4, fill=_BAND),
        text_at(title, _PAD, 4, INK, font_weight="bold"),
        *_figures(titles[1:], 4, [FAINT] * 3),
    ]
    top = _ROW + 6
    for at, line in enumerate(table.lines):
        condition = wrapped(line.cells[0], _CONDITION / SIZE, _MOST_LINES)
        parts.append(element("g", *_line(line, condition, top, unit), data_bin=at))
        top += _ROW + (len(condition) - 1) * LINE
    axis = element("path", d=f"M{_AXIS} {_ROW + 4}V{top}", stroke=EDGE)
    return [*parts, axis, element("rect", width=_WIDTH, height=top, fill="none", stroke=EDGE)], top


def _line(line: SheetLine, condition: list[str], top: int, unit: float) -> list[str]:
    length = line.points * unit
    left, colour = _AXIS + min(length, 0), _LOSS if length < 0 else _GAIN
    return [
        element("title", text_of(line.cells[0])),
        *(text_at(text, _PAD, top + row * LINE, INK) for row, text in enumerate(condition)),
        *_figures(line.cells[1:], top, [INK, FAINT, FAINT]),
        element("rect", x=f"{left:.1f}", y=top + 3, width=f"{abs(length):.1f}", height=10, fill=colour),
    ]


def _figures(cells: list[str], top: int, colours: list[str]) -> list[str]:
    columns = zip(cells, _RIGHT_ENDS, colours, strict=True)
    return [text_at(cell, end, top, colour, text_anchor="end") for cell, end, colour in columns]
