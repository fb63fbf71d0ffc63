"""Array type names, and the one way in which kernels are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numpy.typing import NDArray

# The names say what an array holds. Widths vary with the library that made it, so they are not typed.
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[Any]
Image = NDArray[Any]

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile with numba on first use, and keep the machine code on disk for the next start."""
    import numba  # takes 0.3 s, which a process that only moves frames need not spend

    return cast("F", numba.njit(cache=True, nogil=True)(function))
