"""Texts that are worth writing only once, within a bound on their bytes."""

from collections.abc import Hashable
from typing import TypeVar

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
