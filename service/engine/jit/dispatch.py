"""Direct dispatch: call a kernel without numba's check of each argument's type, which takes microseconds."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba import typeof


class Bound:
    """A kernel and its first arguments. The others are not checked: they must always have the same types."""

    def __init__(self, kernel: Any, *first: Any) -> None:
        self._kernel, self._first = kernel, first
        self._compiled: Callable[..., Any] | None = None

    def __call__(self, *others: Any) -> Any:
        if self._compiled is None:
            types = tuple(map(typeof, (*self._first, *others)))
            self._compiled = partial(self._kernel.compile(types), *self._first)
        return self._compiled(*others)
