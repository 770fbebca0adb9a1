"""The numba decorator for loops over time steps."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compile_loop(**options: Any) -> Callable[[Function], Function]:
    """Return `numba.njit(**options)` with disk caching and no GIL, typed to preserve the signature."""
    # By default numba inherits fastmath from the first caller, so results would depend on call order.
    options.setdefault("fastmath", False)
    decorator = numba.njit(cache=True, nogil=True, error_model="numpy", **options)
    return cast(Callable[[Function], Function], decorator)
