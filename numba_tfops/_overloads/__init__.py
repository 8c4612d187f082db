"""The ops inside users' `@njit` functions.

This module only tells Numba about them. The loops load when Numba first meets a call.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from numba import TypingError, types
from numba.extending import overload

from numba_tfops._ops.gather import gather_nd
from numba_tfops._ops.scatter_nd import scatter_nd

from .offered import IN_PLACE, OPS, OPTIONS


def _register(op: Callable[..., Any]) -> None:
    # Numba cannot fold keyword-only parameters, so the compiled function has none, and `bind`
    # enforces them.
    @overload(op, jit_options=OPTIONS, strict=False, prefer_literal=True, target="cpu")
    def choose(*args: Any, **kwargs: Any) -> Callable[..., Any]:
        from . import compiling, gathering, reading, reducing, scattering

        others = {scatter_nd: reducing.scatter_nd, gather_nd: gathering.gather_nd}
        build = others.get(op) or partial(scattering.in_place, IN_PLACE[op])
        declared = inspect.signature(op)
        kwargs.pop("name", None)  # it is ignored, whatever its type
        try:
            given = declared.bind(*args, **kwargs).arguments
            call = SimpleNamespace()
            for name, parameter in declared.parameters.items():
                kind = given.get(name, types.Omitted(parameter.default))
                setattr(call, name, reading.Argument(name, kind))
            return compiling.cacheable(build(call))
        except (TypeError, ValueError) as error:
            raise TypingError(f"{op.__name__} in compiled code: {error}") from None


for _op in OPS:
    _register(_op)

with suppress(Exception):  # a Numba that has moved its private API
    import_module(".parallel", __name__)
