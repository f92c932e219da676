"""How the engine compiles its loops and spreads them over cores."""

import hashlib
import math
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.sigutils import normalize_signature
from numba.extending import register_jitable
from numpy.typing import NDArray

from service.engine.container import cpu_quota

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parents[2]
_ENGINE_IMPORT = re.compile(r"^from (service\.engine\.[\w.]+) import", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile a loop that allocates nothing, and so pays for no reference counts."""
    return _compile(function, _nrt=False)


def summing_kernel(function: Function) -> Function:
    """The same, but free to add in any order, and so several numbers at once."""
    return _compile(function, _nrt=False, fastmath={"reassoc"})


def subroutine(function: Function) -> Function:
    """A loop that only kernels call. It needs no way in from Python, nor a cache, and so compiles sooner."""
    return cast(Function, register_jitable(_nrt=False, forceinline=False, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A step that is compiled into each kernel that takes it. Called from Python, it is plain Python."""
    return cast(Function, register_jitable(_nrt=False, forceinline=True, **_OPTIONS)(function))


def allocating_kernel(function: Function) -> Function:
    """Compile a function that makes arrays. Call it from Python or from others like it."""
    return _compile(function)


def _compile(function: Function, **options: Any) -> Function:
    # numba checks only a function's own file for changes. It names cache files after the function,
    # so a digest in the name keeps a caller from going stale when a callee in another file changes.
    function.__qualname__ += f"_{_digest(function.__module__)}"
    dispatcher = numba.njit(nogil=True, **_OPTIONS, **options)(function)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba numbers its files without a lock, so one process can overwrite another's signature."""
        found = super().load_overload(signature, context)
        return found if found and found.signature.args == normalize_signature(signature)[0] else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # A full disk must not fail a prediction.
            super().save_overload(signature, compiled)


@cache
def _digest(module: str) -> str:
    """Covers a module of kernels, those that it imports, and the options in this one."""
    path = _ROOT / f"{module.replace('.', '/')}.py"
    source = path.read_text(encoding="utf-8") if path.exists() else ""
    imported = _ENGINE_IMPORT.findall(source) if f"from {__name__} import" in source else []
    return hashlib.sha256("".join([source, *map(_digest, imported)]).encode()).hexdigest()[:8]


def thread_count() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS."""
    return math.ceil(min(int(numba.config.NUMBA_NUM_THREADS), _core_limit()))


@cache
def _core_limit() -> float:
    """numba counts all the machine's cores, though a container may have the time of only a few."""
    return math.inf if "NUMBA_NUM_THREADS" in os.environ else cpu_quota()


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` over the cores. Inside one of its own threads it is a plain loop, so work never nests."""
    return list(as_ready(function, items))


def as_ready(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """The same, but each result can be used and let go while later ones are being made."""
    work = list(items)
    if len(work) < 2 or thread_count() == 1 or in_worker():
        return map(function, work)
    return _pool(os.getpid(), thread_count()).map(function, work)


def side_by_side(function: Callable[[int], None], n_threads: int) -> None:
    """Call it with each thread's number. The caller is thread 0, which spares a short job two wakings."""
    others = [_pool(os.getpid(), thread_count()).submit(function, number) for number in range(1, n_threads)]
    try:
        function(0)
    finally:
        for other in others:
            other.result()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Keyed by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, thread_name_prefix="whytree")


def in_worker() -> bool:
    return threading.current_thread().name.startswith("whytree_")
