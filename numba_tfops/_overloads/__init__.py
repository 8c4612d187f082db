"""The ops inside users' `@njit` functions.

This module only tells Numba about them. The loops load when Numba first meets a call.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from types import SimpleNamespace

from numba import TypingError, types
from numba.extending import overload

from numba_tfops._api import PUBLIC
from numba_tfops._backends.requests import Scatter
from numba_tfops._ops.table import OPS, Op

from .compiling import OPTIONS, cacheable


def _register(op: Op) -> None:
    # Numba cannot fold keyword-only parameters, so the compiled function has none, and `bind`
    # enforces them.
    @overload(PUBLIC[op.name], jit_options=OPTIONS, strict=False, prefer_literal=True, target="cpu")
    def choose(*args: types.Type, **kwargs: types.Type) -> Callable[..., object]:
        from . import gathering, reading, reducing, scattering

        if op.reduction:
            build = partial(scattering.in_place, op.reduction)
        else:
            build = getattr(reducing if op.family is Scatter else gathering, op.name)
        kwargs.pop("name", None)  # it is ignored, whatever its type
        try:
            given = op.signature.bind(*args, **kwargs).arguments
            call = SimpleNamespace()
            for name, parameter in op.signature.parameters.items():
                kind = given.get(name, types.Omitted(parameter.default))
                setattr(call, name, reading.Argument(name, kind))
            return cacheable(build(call))
        except (TypeError, ValueError) as error:
            raise TypingError(f"{op.name} in compiled code: {error}") from None


for _op in OPS.values():
    if _op.name in ("gather_nd", "scatter_nd", "segment_reduce") or (_op.reduction and _op.target):
        _register(_op)

with suppress(Exception):  # a Numba that has moved its private API
    import_module(".parallel", __name__)
