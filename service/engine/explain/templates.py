"""JSON text for many answers at once, with no Python object for each number in them.

A stencil is JSON text that may have holes. A hole names one of a record's figures: first its encoded values,
then whatever else the answer shows. What answers share is written once, as a stencil. A batch's stencils are
laid end to end, one call prints all the numbers that they name, and a kernel sets those in their places.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import msgspec
import numpy as np
import orjson

from service.engine.data.column import Column
from service.engine.data.encoding import value_as_read
from service.engine.files.inference import LARGEST_EXACT
from service.engine.jit import Array, Bound, allocating_kernel, inlined

text_of = msgspec.json.Encoder().encode

# JSON has no control characters. A hole is a NUL, then a figure's position as three bytes from 128 up.
_HOLE_BYTES, _BASE = 4, 128
_END = _BASE**3 - 1  # the position that ends a record's stencil
SLOT = msgspec.Raw(b"\1")  # see `format_of`

_NUMBER, _WHOLE_NUMBER, _NAME, _NEXT_RECORD = range(4)  # what goes in a hole
_NUMERIC, _DATE = -1, -2  # in place of a column's first level
_COMMA, _BRACKET, _NEWLINE = b",]\n"


def hole(figure: int) -> msgspec.Raw:
    return msgspec.Raw(bytes([0, *(_BASE + figure // _BASE**power % _BASE for power in (2, 1, 0))]))


def format_of(value: Any) -> bytes:
    """A stencil in which `%` puts other stencils, one for each `SLOT`."""
    return text_of(value).replace(b"%", b"%%").replace(bytes(SLOT), b"%b")


class Filler:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns, self._end = columns, bytes(hole(_END))
        self._levels = [text_of(level) for column in columns for level in column.levels]
        firsts = accumulate((len(column.levels) for column in columns), initial=0)
        others = {"numeric": _NUMERIC, "date": _DATE}
        kinds = [others.get(column.type, first) for column, first in zip(columns, firsts, strict=False)]
        self._read_holes, self._splice = Bound(_read_holes, np.array(kinds, np.int64)), Bound(_splice)

    def fill(
        self, stencils: Iterable[bytes], figures: Array, records: Sequence[Mapping[str, Any]]
    ) -> list[memoryview]:
        """`figures` have a row for each of the stencils and of the records."""
        script = np.frombuffer(self._end.join([*stencils, b""]), np.uint8)
        holes, bounds = np.logical_not(script).nonzero()[0], np.zeros(len(records) + 1, np.int64)
        kinds, numbers, names = self._read_holes(script, holes, np.ascontiguousarray(figures, float))
        printed, lines = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY), b""
        if len(names):
            levels = self._levels
            named = [levels[n] if n >= 0 else self._name(~n, figures, records) for n in names.tolist()]
            lines = b"\n".join([*named, b""])
        text = self._splice(script, holes, kinds, printed, lines, bounds).data
        return [text[start:end] for start, end in pairwise(bounds.tolist())]

    def _name(self, cell: int, figures: Array, records: Sequence[Mapping[str, Any]]) -> bytes:
        """A date, or a new level."""
        i, feature = divmod(cell, figures.shape[1])
        return text_of(value_as_read(self._columns[feature], figures.item(cell), records[i]))


@allocating_kernel
def _read_holes(
    first_levels: Array, script: Array, holes: Array, figures: Array
) -> tuple[Array, Array, Array]:
    """Each hole's kind; the numbers for them; and the names, each a level or the ~ of its cell."""
    kinds, numbers, names = (
        np.empty(len(holes), np.int64),
        np.empty(len(holes)),
        np.empty(len(holes), np.int64),
    )
    i = n_numbers = n_names = 0
    for k in range(len(holes)):
        figure = 0
        for digit in range(holes[k] + 1, holes[k] + _HOLE_BYTES):
            figure = figure * _BASE + int(np.int64(script[digit])) - _BASE
        kinds[k] = _NEXT_RECORD if figure == _END else _kind_of(first_levels, figure, figures[i, figure])
        if kinds[k] == _NEXT_RECORD:
            i += 1
        elif kinds[k] == _NAME:
            first, level = first_levels[figure], int(figures[i, figure])
            names[n_names] = first + level if first >= 0 and level >= 0 else ~(i * figures.shape[1] + figure)
            n_names += 1
        else:
            numbers[n_numbers] = int(figures[i, figure]) if kinds[k] == _WHOLE_NUMBER else figures[i, figure]
            n_numbers += 1
    return kinds, numbers[:n_numbers], names[:n_names]


@inlined
def _kind_of(first_levels: Array, figure: int, value: float) -> int:
    """A value is shown as `decode` gives it. NaN is printed as null."""
    if figure >= len(first_levels) or np.isnan(value):
        return _NUMBER
    if first_levels[figure] != _NUMERIC:
        return _NAME
    return _WHOLE_NUMBER if abs(value) < LARGEST_EXACT and value == int(value) else _NUMBER


@allocating_kernel
def _splice(script: Array, holes: Array, kinds: Array, numbers: bytes, names: bytes, bounds: Array) -> Array:
    """`numbers` is a JSON list, and `names` has a line for each. `bounds` gets where each record ends."""
    text = np.empty(len(script) + len(numbers) + len(names), np.uint8)
    size = start = name = i = 0
    number = 1
    for k in range(len(holes)):
        for offset in range(holes[k] - start):
            text[np.uint64(size + offset)] = script[np.uint64(start + offset)]
        size, start = size + holes[k] - start, holes[k] + _HOLE_BYTES
        if kinds[k] == _NEXT_RECORD:
            i += 1
            bounds[i] = size
        elif kinds[k] == _NAME:
            name, size = _copy_until(_NEWLINE, _NEWLINE, names, name, text, size)
        else:
            number, size = _copy_until(_COMMA, _BRACKET, numbers, number, text, size)
            size -= 2 * (kinds[k] == _WHOLE_NUMBER)  # It was printed with ".0".
    return text


@inlined
def _copy_until(
    stop: int, other_stop: int, source: bytes, at: int, text: Array, size: int
) -> tuple[int, int]:
    while source[at] != stop and source[at] != other_stop:
        text[size] = source[at]
        at, size = at + 1, size + 1
    return at + 1, size


Kept = TypeVar("Kept")

_MOST_BYTES = 1 << 24
_ENTRY_BYTES = 300  # What Python needs for an entry besides its text.


class Memory(dict[Hashable, Kept]):
    """When full it forgets everything, so that a look-up costs no bookkeeping, and threads need no lock."""

    _bytes = 0

    def keep(self, key: Hashable, value: Kept, size: int) -> Kept:
        if self._bytes > _MOST_BYTES:
            self._bytes = 0
            self.clear()
        self[key] = value
        self._bytes += _ENTRY_BYTES + size
        return value
