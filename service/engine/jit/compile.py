"""The decorators that make kernels: loops that numba compiles, and caches on disk."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.sigutils import normalize_signature
from numba.extending import register_jitable
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parents[3]
_IMPORT = re.compile(r"^(?:from (service[\w.]*) import (\([^)]*|.*)|import (service[\w.]*))", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile a loop that allocates nothing, and so pays for no reference counts."""
    return _compile(function, _nrt=False)


def summing_kernel(function: Function) -> Function:
    """Compile a kernel that may add floats in any order, and so several at once."""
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
    function.__qualname__ += f"_{source_digest(function.__module__)}"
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
def source_digest(module: str, root: Path = _ROOT) -> str:
    """A hash of the module's source, and of every module of whytree that it imports, however indirectly."""
    reached = [module]
    for name in reached:
        reached += sorted(_read(name, root)[1].difference(reached))
    return hashlib.sha256("".join(_read(name, root)[0] for name in reached).encode()).hexdigest()[:8]


@cache
def _read(module: str, root: Path) -> tuple[str, set[str]]:
    """A module's source, and the modules that it imports at its top level."""

    def file_of(name: str) -> Path:
        path = root.joinpath(*name.split("."))
        return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")

    source, imported = file_of(module).read_text(encoding="utf-8"), set()
    for origin, names, whole in _IMPORT.findall(source):
        modules = [f"{origin}.{name}" for name in re.findall(r"\w+", names)] or [whole]
        imported |= {name if file_of(name).exists() else origin for name in modules}
    return source, imported
