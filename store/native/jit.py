"""The kinds of compiled function.

None of them may allocate. That spares numba's reference counts, which are atomic and would make
threads contend, and it halves the time to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import types
from numba.core.registry import CPUDispatcher

from batchwell.store.native.cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {"nopython": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: F) -> F:
    """Long work, called from Python. It releases the GIL, and is cached on disk."""
    return _outer(function, nogil=True)


def quick(function: F) -> F:
    """Microseconds of work, called from Python. It keeps the GIL, which can take 5 ms to regain."""
    return _outer(function, nogil=False)


def helper(function: F) -> F:
    """Called only from compiled code, and inlined into it."""
    return _inner(function, forceinline=True)


def routine(function: F) -> F:
    """Called only from compiled code, and with loops of its own, so LLVM need not inline it."""
    return _inner(function, forceinline=False)


def _outer(function: F, **options: bool) -> F:
    compiled = _Dispatcher(function, targetoptions=_OPTIONS | options)
    compiled._cache = KernelCache(function)
    return cast(F, compiled)


def _inner(function: F, **options: bool) -> F:
    options["no_cpython_wrapper"] = True
    return cast(F, _Dispatcher(function, targetoptions=_OPTIONS | options))


class _Dispatcher(CPUDispatcher):  # type: ignore[misc]
    def get_call_template(self, args: Any, kws: Any) -> Any:
        """numba would compile anew for each constant argument, which LLVM folds in any case."""
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)
