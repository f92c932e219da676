"""Stored models find their validation rows by these keys, so each is checked against plain Python."""

import struct

import numpy as np
import polars as pl

from service.engine.data.keys import NO_KEY, id_keys, row_keys

WORD = 2**64


def scrambled(bits):
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % WORD
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % WORD
    return bits ^ bits >> 31


def key(bits, seed):
    return scrambled((seed + 1) * 0x9E3779B97F4A7C15 % WORD ^ bits) >> 11


def text_bits(text):
    state = 0xCBF29CE484222325
    for byte in text.encode():
        state = (state ^ byte) * 0x100000001B3 % WORD
    return scrambled(state)


def test_a_text_is_keyed_by_its_bytes_without_its_padding():
    texts = ["C1", " C1 ", "客户-0000000000017", "", None, "NULL"]
    expected = [key(text_bits(text.strip()), 7) for text in texts[:3]]
    assert id_keys(pl.Series(texts), 7).tolist() == [*expected, *[NO_KEY] * 3]


def test_a_number_has_one_key_in_any_type():
    expected = [key(struct.unpack("<Q", struct.pack("<d", 17))[0], 0), NO_KEY]
    assert id_keys(pl.Series([17, None]), 0).tolist() == expected
    assert id_keys(np.array([17, np.nan]), 0).tolist() == expected


def test_ids_too_long_for_a_double_and_row_numbers_keep_every_bit():
    ids = [2**60, 2**60 + 1]
    assert id_keys(pl.Series(ids), 3).tolist() == row_keys(np.array(ids), 3).tolist()
    assert row_keys(np.array(ids), 3).tolist() == [key(own, 3) for own in ids]
