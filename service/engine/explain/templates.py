"""JSON text for many answers at once, with no Python object for each number in them.

A template is JSON text with placeholders. A placeholder is an index into a record's values: first its encoded
inputs, then whatever else the answer shows. What answers share is written once, as a template. A batch's
templates are joined, one call prints all the numbers that they name, and a kernel splices those in.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import accumulate, islice, pairwise
from typing import Any, TypeVar

import msgspec
import numpy as np
import orjson

from service.engine.data.column import Column
from service.engine.data.encoding import value_as_read
from service.engine.files.inference import LARGEST_EXACT
from service.engine.jit import Array, Bound, allocating_kernel, inlined

to_json = msgspec.json.Encoder().encode

# JSON has no control characters. A placeholder is a NUL, then its index as three bytes from 128 up.
_PLACEHOLDER_BYTES, _BASE = 4, 128
_END = _BASE**3 - 1  # the index that ends a record's template
SLOT = msgspec.Raw(b"\1")  # see `format_string`

_NUMBER, _WHOLE_NUMBER, _NAME, _NEXT_RECORD = range(4)  # what goes in a placeholder
_NUMERIC, _DATE = -1, -2  # in place of a column's first level
_COMMA, _BRACKET, _NEWLINE = b",]\n"

Cached = TypeVar("Cached")

_PART_BYTES = 1 << 18
_MOST_BYTES = 1 << 24
_ENTRY_BYTES = 300  # What Python needs for an entry besides its text.


def placeholder(index: int) -> msgspec.Raw:
    return msgspec.Raw(bytes([0, *(_BASE + index // _BASE**power % _BASE for power in (2, 1, 0))]))


def format_string(value: Any) -> bytes:
    """Return a template into which `%` puts other templates, one for each `SLOT`."""
    return to_json(value).replace(b"%", b"%%").replace(bytes(SLOT), b"%b")


class Renderer:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._columns, self._end = columns, bytes(placeholder(_END))
        self._levels = [to_json(level) for column in columns for level in column.levels]
        firsts = accumulate((len(column.levels) for column in columns), initial=0)
        others = {"numeric": _NUMERIC, "date": _DATE}
        kinds = [others.get(column.type, first) for column, first in zip(columns, firsts, strict=False)]
        self._resolve, self._splice = Bound(_resolve, np.array(kinds, np.int64)), Bound(_splice)

    def render(
        self, templates: Iterable[bytes], values: Array, records: Sequence[Mapping[str, Any]]
    ) -> list[memoryview]:
        """Return each record's JSON. `values` has a row for each record, and `templates` an item.

        The text is copied several times, so it is rendered in parts that stay in the processor's cache.
        """
        texts: list[memoryview] = []
        rest = iter(templates)
        for first in rest:
            part = [first, *islice(rest, _PART_BYTES // len(first))]
            rows = slice(len(texts), len(texts) + len(part))
            texts += self._render_part(part, values[rows], records[rows])
        return texts

    def _render_part(
        self, templates: list[bytes], values: Array, records: Sequence[Mapping[str, Any]]
    ) -> list[memoryview]:
        joined = np.frombuffer(self._end.join([*templates, b""]), np.uint8)
        offsets, bounds = np.logical_not(joined).nonzero()[0], np.zeros(len(records) + 1, np.int64)
        kinds, numbers, names = self._resolve(joined, offsets, np.ascontiguousarray(values, float))
        printed, lines = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY), b""
        if len(names):
            levels = self._levels
            named = [levels[n] if n >= 0 else self._name(~n, values, records) for n in names.tolist()]
            lines = b"\n".join([*named, b""])
        text = self._splice(joined, offsets, kinds, printed, lines, bounds).data
        return [text[start:end] for start, end in pairwise(bounds.tolist())]

    def _name(self, cell: int, values: Array, records: Sequence[Mapping[str, Any]]) -> bytes:
        """Return the JSON of a date, or of a level that training never saw."""
        i, feature = divmod(cell, values.shape[1])
        return to_json(value_as_read(self._columns[feature], values.item(cell), records[i]))


@allocating_kernel
def _resolve(first_levels: Array, joined: Array, offsets: Array, values: Array) -> tuple[Array, Array, Array]:
    """Return each placeholder's kind, and the numbers and the names that go in them.

    `offsets` are their places in `joined`, and `values` is (records, values). A name is a level's position
    among all levels, or else the ~ of its cell in `values`.
    """
    kinds, names = np.empty(len(offsets), np.int64), np.empty(len(offsets), np.int64)
    numbers = np.empty(len(offsets))
    i = n_numbers = n_names = 0
    for k in range(len(offsets)):
        index = 0
        for digit in range(offsets[k] + 1, offsets[k] + _PLACEHOLDER_BYTES):
            index = index * _BASE + int(np.int64(joined[digit])) - _BASE
        kinds[k] = _NEXT_RECORD if index == _END else _kind_of(first_levels, index, values[i, index])
        if kinds[k] == _NEXT_RECORD:
            i += 1
        elif kinds[k] == _NAME:
            first, level = first_levels[index], int(values[i, index])
            names[n_names] = first + level if first >= 0 and level >= 0 else ~(i * values.shape[1] + index)
            n_names += 1
        else:
            numbers[n_numbers] = int(values[i, index]) if kinds[k] == _WHOLE_NUMBER else values[i, index]
            n_numbers += 1
    return kinds, numbers[:n_numbers], names[:n_names]


@inlined
def _kind_of(first_levels: Array, index: int, value: float) -> int:
    """Return how to print a value, so that an input is shown as `decode` gives it and NaN as null."""
    if index >= len(first_levels) or np.isnan(value):
        return _NUMBER
    if first_levels[index] != _NUMERIC:
        return _NAME
    return _WHOLE_NUMBER if abs(value) < LARGEST_EXACT and value == int(value) else _NUMBER


@allocating_kernel
def _splice(
    joined: Array, offsets: Array, kinds: Array, numbers: bytes, names: bytes, bounds: Array
) -> Array:
    """`numbers` is a JSON list, and `names` has a line a name. `bounds` gets the offset of each record."""
    text = np.empty(len(joined) + len(numbers) + len(names), np.uint8)
    size = start = name = i = 0
    number = 1
    for k in range(len(offsets)):
        for offset in range(offsets[k] - start):
            text[np.uint64(size + offset)] = joined[np.uint64(start + offset)]
        size, start = size + offsets[k] - start, offsets[k] + _PLACEHOLDER_BYTES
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


class BoundedCache(dict[Hashable, Cached]):
    """A cache of texts that empties when full, so that a look-up costs no bookkeeping and needs no lock."""

    _bytes = 0

    def put(self, key: Hashable, value: Cached, size: int) -> Cached:
        if self._bytes > _MOST_BYTES:
            self._bytes = 0
            self.clear()
        self[key] = value
        self._bytes += _ENTRY_BYTES + size
        return value
