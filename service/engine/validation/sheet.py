"""A sheet of the report: headings, notes, tables and charts, laid out downwards and cut into pages."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rich.cells import cell_len

from service.engine.report.spreadsheet import write_cell
from service.engine.validation.charts import CHART_POINTS, Chart, ChartData
from service.engine.validation.words import Words

COUNT, PERCENT, RATIO, FINE, SIGNED = "#,##0", "0.0%", "0.00", "0.000", "+0;-0;0"
NUMBER, TEXT = "General", "@"

_LINE, _PADDING, _MARGIN, _TALLEST = 13, 4, 22, 409  # heights in points
_NARROW = 11  # the width in characters of every column but the first
_PAGE_SHAPES = {False: 0.65, True: 1.42}  # A4's height over its width, within the margins; True is upright
_KEPT_TOGETHER = 110  # the points that must be left on a page to start a section
_UPRIGHT_WIDTH = 140  # in characters. A wider sheet is printed on its side.

_BLUE = "#1F3A5F"
_CELL = {"bottom": 1, "bottom_color": "#D9DDE3"}
_HEADER = {"bold": True, "font_color": "#FFFFFF", "bg_color": _BLUE}
_GROUP = {"bold": True, "bg_color": "#E8EDF4", "num_format": TEXT}
_SHRUNK = {"text_wrap": False, "shrink": True}  # A number that is too wide would show as ###.
_ALERT = {"bg_color": "#FFF3D6"}


class Column(NamedTuple):
    """`value` is a function of a table's item, or a dotted path into it."""

    title: str
    value: str | Callable[[Any], Any]
    format: str = TEXT
    is_wide: bool = False  # It shares the width that the other columns leave.
    over: str = ""  # a title that it shares with its neighbours


class _Cell(NamedTuple):
    value: Any
    span: int
    style: dict[str, Any]


class Book:
    def __init__(self, workbook: Any, words: Words, footer: str) -> None:
        self.workbook, self.words, self.footer = workbook, words, footer
        self.charts = ChartData(workbook, words)
        self.gaps: list[tuple[str, str]] = []  # a sheet's name, and what it cannot show
        self._formats: dict[tuple[Any, ...], Any] = {}

    def format(self, style: dict[str, Any]) -> Any:
        if (key := tuple(style.items())) not in self._formats:
            usual = {"valign": "vcenter", "text_wrap": True}
            self._formats[key] = self.workbook.add_format(usual | style)
        return self._formats[key]


class Sheet:
    """Titles, labels and notes are phrases, which it translates. The values of cells stay as they are."""

    def __init__(self, book: Book, name: str, first_width: int = 34, n_narrow: int = 10) -> None:
        self._book, self.words, self.say = book, book.words, book.words.say
        self._widths = [first_width, *[_NARROW] * n_narrow]
        self._sheet = sheet = book.workbook.add_worksheet(self.say(name))
        self._row, self._breaks, self._filled, self._repeated = 0, list[int](), 0.0, 0.0
        is_upright = sum(self._widths) <= _UPRIGHT_WIDTH
        self._pixels = sum(7 * width + 5 for width in self._widths)
        self._page_points = self._pixels * 0.75 * _PAGE_SHAPES[is_upright]
        sheet.set_column(0, 0, first_width)
        sheet.set_column(1, n_narrow, _NARROW)
        sheet.hide_gridlines(2)
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        sheet.set_portrait() if is_upright else sheet.set_landscape()
        sheet.set_paper(9)
        sheet.set_margins(0.5, 0.5, 0.5, 0.7)
        sheet.fit_to_pages(1, 0)
        sheet.set_footer(f"&L&8 {book.footer[:80].replace('&', '&&')}&C&8&A&R&8&P / &N")

    def title(self, phrase: str) -> None:
        self._line(self.say(phrase), {"bold": True, "font_size": 16, "font_color": _BLUE}, 30)

    def heading(self, phrase: str, *values: object, room: float = _KEPT_TOGETHER) -> None:
        self._make_room(room)
        style = {"bold": True, "font_size": 12, "font_color": _BLUE, "valign": "bottom"}
        self._line(self.say(phrase, *values), style, 30)

    def note(self, phrase: str, *values: object, alert: bool = False) -> None:
        self._line(self.say(phrase, *values), _ALERT if alert else {"font_color": "#555F6B"})

    def missing(self, phrase: str, *values: object) -> None:
        """Say what the sheet cannot show, here and on the first sheet."""
        self.note(phrase, *values, alert=True)
        self._book.gaps.append((self._sheet.name, self.say(phrase, *values)))

    def facts(self, facts: Iterable[tuple[str, Any] | tuple[str, Any, str]]) -> None:
        """Write a label and a value, with any number format, on each line. A null is left out."""
        for label, value, *format in facts:
            if value is not None:
                style = _CELL | {"align": "left", "num_format": format[0] if format else NUMBER}
                name = _Cell(self.say(label), 1, _CELL | {"bold": True})
                self._write([name, _Cell(value, len(self._widths) - 1, style)])

    def table(
        self,
        items: Sequence[Any],
        *columns: Column,
        alert: Callable[[Any], Any] = lambda item: False,
        indent: Callable[[Any], int] = lambda item: 0,
        group: Callable[[Any], str] = lambda item: "",
        is_main: bool = False,
        least_height: int = 0,
    ) -> None:
        """Write a row for each item, without the columns that are null in all of them.

        The header of a sheet's main table stays in view, and is printed on every page.
        """
        if not (shown := _filled(items, columns)):
            return
        spans = self._spans(shown)
        styles = [
            {"num_format": column.format}
            | ({"align": "left", "indent": int(at > 0)} if column.format == TEXT else {"align": "right"})
            for at, column in enumerate(shown)
        ]
        self._header(shown, spans, styles, is_main)
        for name, members in groupby(items, group):
            if name:
                self._make_room(5 * _LINE)
                self._write([_Cell(name, sum(spans), _GROUP)])
            for item in members:
                own = [style | _CELL | (_ALERT if alert(item) else {}) for style in styles]
                own[0]["indent"] = min(indent(item), 15)
                values = [value_of(item, column.value) for column in shown]
                self._write(list(map(_Cell, values, spans, own)), least_height)

    def _header(self, shown: list[Column], spans: list[int], styles: list[Any], is_main: bool) -> None:
        titles = [self.say(column.title) for column in shown]
        rows = [list(map(_Cell, titles, spans, [style | _HEADER for style in styles]))]
        if any(column.over for column in shown):
            style = _HEADER | {"align": "center", "left": 1, "left_color": "#FFFFFF"}
            parts = groupby(zip(shown, spans, strict=True), lambda pair: pair[0].over)
            rows.insert(0, [_Cell(self.say(over), sum(n for _, n in part), style) for over, part in parts])
        height = sum(map(self._height, rows))
        self._make_room(height + 4 * _LINE)
        for cells in rows:
            self._write(cells)
        if is_main:
            if not self._breaks and self._filled < CHART_POINTS:  # A frozen chart would fill the screen.
                self._sheet.freeze_panes(self._row, 0)
            self._sheet.repeat_rows(self._row - len(rows), self._row - 1)
            self._repeated = height

    def charts(self, *charts: Chart) -> None:
        """Put charts side by side in one tall row, since a page never ends within a row."""
        self._make_room(CHART_POINTS + _MARGIN)
        width = self._pixels // max(len(charts), 1)
        for at, chart in enumerate(charts):
            place = {"x_offset": at * width + 2, "y_offset": 12, "description": chart.title}
            self._sheet.insert_chart(self._row, 0, self._book.charts.drawn(chart, width - 10), place)
        self._advance(CHART_POINTS + _MARGIN)

    def _spans(self, columns: list[Column]) -> list[int]:
        wide = [at for at, column in enumerate(columns) if column.is_wide]
        spans = [1] * len(columns)
        for turn in range(len(self._widths) - len(columns) if wide else 0):
            spans[wide[-1 - turn % len(wide)]] += 1
        return spans

    def _line(self, text: str, style: dict[str, Any], least_height: int = 0) -> None:
        self._write([_Cell(text, len(self._widths), style)], least_height)

    def _write(self, cells: list[_Cell], least_height: int = 0) -> None:
        height, place = max(self._height(cells), least_height), 0
        self._make_room(height)
        for value, span, style in cells:
            if isinstance(value, bool):
                value = self.say("Yes" if value else "No")
            format = self._book.format(style if isinstance(value, str) else style | _SHRUNK)
            if span > 1:
                self._sheet.merge_range(self._row, place, self._row, place + span - 1, "", format)
            write_cell(self._sheet, self._row, place, value, format)
            place += span
        self._advance(height)

    def _height(self, cells: list[_Cell]) -> int:
        """Estimate the height that the texts wrap to, since Excel does not fit a row to merged cells."""
        lines, place = 1, 0
        for value, span, style in cells:
            if isinstance(value, str):
                width = sum(self._widths[place : place + span] or [_NARROW]) - 1.5 * style.get("indent", 0)
                lines = max(lines, sum(_lines(part, max(width, 4)) for part in value[:4000].split("\n")))
            place += span
        return min(lines * (_LINE + 2 * self.words.is_chinese) + _PADDING, _TALLEST)

    def _make_room(self, points: float) -> None:
        if self._filled + points > self._page_points and self._filled > self._repeated:
            self._breaks.append(self._row)
            self._sheet.set_h_pagebreaks(self._breaks)
            self._filled = self._repeated

    def _advance(self, height: float) -> None:
        self._sheet.set_row(self._row, height)
        self._row, self._filled = self._row + 1, self._filled + height


def listing(book: Book, name: str, items: Sequence[Any], columns: Sequence[Column], width: int = 44) -> Sheet:
    """Start a sheet for one long table, whose first column has this width."""
    n_narrow = max(len(_filled(items, columns)) - 1, 1)
    sheet = Sheet(book, name, width, n_narrow)
    sheet.title(name)
    return sheet


def _filled(items: Sequence[Any], columns: Sequence[Column]) -> list[Column]:
    return [own for own in columns if any(value_of(item, own.value) is not None for item in items)]


def _lines(text: str, width: float) -> int:
    """Count the lines of a text that wraps at spaces, and within any word that is longer than a line."""
    if not text.isascii():  # Chinese wraps anywhere.
        return math.ceil(1.05 * cell_len(text) / width)
    lines, used = 1, -1.0
    for size in map(cell_len, text.split(" ")):
        if used + 1 + size <= width:
            used += 1 + size
        else:
            lines += (used > 0) + math.ceil(size / width) - 1
            used = size % width or width
    return lines


def value_of(item: Any, path: str | Callable[[Any], Any]) -> Any:
    """Follow a dotted path through mappings and objects. Whatever is not there is null."""
    if not isinstance(path, str):
        return path(item)
    for step in path.split("."):
        if item is not None:
            item = item.get(step) if isinstance(item, Mapping) else getattr(item, step)
    return item


def values_of(items: Iterable[Any], path: str) -> list[Any]:
    return [value_of(item, path) for item in items]
