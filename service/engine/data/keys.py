"""Keys, by which a large table's rows are grouped and drawn without being brought together.

A key is a seeded hash of an id, of a row's inputs, or of a row's number. Stored models find their validation
rows by them, so they must never change.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from service.engine.data.equal_rows import mix, number_bits
from service.engine.data.frames import Cells, Table, take
from service.engine.data.repeats import Grouping, ids_of
from service.engine.files.inference import LARGEST_EXACT
from service.engine.jit import Array, kernel
from service.engine.jit.hashing import scrambled

N_KEYS = 2**53  # Every reader of JSON holds such a number exactly.
NO_KEY = -1


def keys_of(columns: Iterable[Array], n_rows: int, seed: int) -> Array:
    """Hash each row's values, which have 64 bits each."""
    hashes = np.full(n_rows, (seed + 1) * 0x9E3779B97F4A7C15 % 2**64, np.uint64)
    for bits in columns:
        mix(np.require(bits, None, ["C", "W"]).view(np.uint64), hashes)
    return (hashes >> np.uint64(11)).view(np.int64)


def row_keys(rows: Array, seed: int) -> Array:
    return keys_of([rows], len(rows), seed)


def id_keys(cells: Cells, seed: int) -> Array:
    ids = ids_of(cells)
    return np.where(ids.is_null().to_numpy(), NO_KEY, keys_of([_bits(ids)], len(ids), seed))


def copy_keys(table: Table, names: Sequence[str], rows: Array, seed: int) -> Array:
    return keys_of((_bits(ids_of(take(table[name], rows))) for name in names), len(rows), seed)


def group_keys(
    table: Table, inputs: Sequence[str], rows: Array, grouping: Grouping, seed: int, start: int = 0
) -> Array:
    """A row has its id's key, or else that of its copies, or else its own. Rows count from `start`."""
    segments, keys = grouping.hashed.segments if grouping.hashed else [], row_keys(rows + start, seed)
    shared = [copy_keys(table, inputs, rows, seed)] if grouping.copies else []
    shared += [id_keys(take(table[grouping.group], rows), seed)] if grouping.group is not None else []
    for own in shared:
        keys = np.where(np.isin(own, [NO_KEY, *segments]), keys, own)
    return keys


def _bits(ids: pl.Series) -> Array:
    """A whole number has the same bits in any type. polars' own hash would change with its version."""
    if ids.dtype == pl.String:
        texts, bits = ids.fill_null(""), np.empty(len(ids), np.uint64)
        joined = np.frombuffer(texts.str.join().cast(pl.Binary).item(), np.uint8)
        _hash_texts(joined, texts.str.len_bytes().to_numpy().astype(np.int64), bits)
        return bits
    bits = number_bits(numbers := ids.to_physical().cast(pl.Float64).to_numpy())
    if ids.dtype == pl.Int64 and (is_long := np.abs(numbers) >= LARGEST_EXACT).any():
        return np.where(is_long, ids.fill_null(0).to_numpy().view(np.uint64), bits)
    return bits


@kernel
def _hash_texts(joined: Array, lengths: Array, bits: Array) -> None:
    """Fill `bits` (n,) with the FNV-1a hashes of texts whose bytes lie end to end in `joined`."""
    at = 0
    for row in range(len(lengths)):
        state = np.uint64(0xCBF29CE484222325)
        for i in range(at, at + lengths[row]):
            state = (state ^ np.uint64(joined[i])) * np.uint64(0x100000001B3)
        bits[row], at = scrambled(state), at + lengths[row]
