"""The decorators that make kernels: loops that numba compiles, and caches on disk."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar, cast

import numba
from llvmlite.binding import Linkage
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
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
    """Mark a function that only kernels call. It is compiled as a part of each of them."""
    return _link(function, forceinline=False)


def inlined(function: Function) -> Function:
    """Mark a subroutine that must cost no call. From Python, any subroutine runs as plain Python."""
    return _link(function, forceinline=True)


def array_view(function: Function) -> Function:
    """Mark a subroutine that returns part of an array. numba allows that only where it is pasted in."""
    return _compile(function, inline="always")


def allocating_kernel(function: Function) -> Function:
    """Compile a function that makes arrays. Call it from Python or from others like it."""
    return _compile(function)


def _compile(function: Function, **options: Any) -> Function:
    # numba checks only a function's own file for changes. It names cache files after the function,
    # so a digest in the name keeps a caller from going stale when a callee in another file changes.
    function.__qualname__ += f"_{source_digest(function.__module__)}"
    dispatcher = numba.njit(nogil=True, pipeline_class=_Compiler, **_OPTIONS, **options)(function)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def _link(function: Function, **options: Any) -> Function:
    source_digest(function.__module__)  # A stage is compiled late, and by then its file may have changed.
    register_jitable(_nrt=False, pipeline_class=_Compiler, **_OPTIONS, **options)(function)
    return function


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Private to the kernel, a subroutine is passed only those parts of a bundle that it reads."""
        for function in self._final_module.functions:
            if function.name.startswith("_ZN7service") and function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class _SubroutineLibrary(JITCodeLibrary):  # type: ignore[misc]
    """numba would optimise a subroutine and make machine code of it, and then do both again in each caller.
    Leaving that to the kernel at the top takes two fifths off the time to compile."""

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def add_ir_module(self, module: Any) -> None:
        """A subroutine stays a function apart, so that its loops have all the registers."""
        for function in module.functions:
            if function.blocks and "alwaysinline" not in function.attributes:
                function.attributes.add("noinline")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Compiler(Compiler):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        kind = _SubroutineLibrary if self.state.flags.no_cpython_wrapper else _KernelLibrary
        self.state.library = kind(self.state.targetctx.codegen(), "whytree")
        self.state.library.enable_object_caching()


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba numbers its files without a lock, so one process can overwrite another's signature."""
        found = super().load_overload(signature, context)
        return found if found and found.signature.args == normalize_signature(signature)[0] else None

    def holds(self, signature: Any) -> bool:
        return any(key[0] == signature for key in self._cache_file._load_index())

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
