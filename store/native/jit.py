"""The kinds of compiled function.

None of them may allocate. That spares numba's reference counts, which are atomic and would make
threads contend, and it halves the time to compile.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def _compile(function: F, **options: bool) -> F:
    return cast(F, numba.njit(_nrt=False, error_model="numpy", **options)(function))


def kernel(function: F) -> F:
    """Long work, called from Python. It releases the GIL, and is cached on disk."""
    return _compile(function, nogil=True, cache=True)


def quick(function: F) -> F:
    """Microseconds of work, called from Python. It keeps the GIL, which can take 5 ms to regain."""
    return _compile(function, cache=True)


def helper(function: F) -> F:
    """Called only from compiled code, and inlined into it."""
    return _compile(function, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def routine(function: F) -> F:
    """Called only from compiled code, and with loops of its own, so LLVM need not inline it."""
    return _compile(function, forceinline=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
