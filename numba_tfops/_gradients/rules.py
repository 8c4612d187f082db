"""The derivative of each way to combine updates.

A rule takes `dy` and the tensor under the updates, which is None for `scatter_nd`. It returns new
arrays: the tensor's gradient, or None, and that of the updates as if none were broadcast.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from numba_tfops._core.dtypes import INT64, native, widened
from numba_tfops._core.types import Strided

from .products import other_factors
from .routes import Routes
from .upstream import fractional

Gradients = tuple[Any, Strided]


def _add(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    return None if tensor is None else routes.spread(dy, dy.shape), routes.back(dy)


def _sub(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    d_tensor, d_updates = _add(routes, dy, tensor)
    return d_tensor, routes.negated(d_updates)


def _update(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    rows = routes.back(dy)
    positions = routes.constant(routes.positions(), INT64)
    d_updates = routes.keep(rows, routes.ties("max", positions, routes.last(positions)))
    if tensor is None:
        return None, d_updates
    return routes.onto("update", dy, routes.constant(0, dy.dtype)), d_updates


def _mean(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    shares = routes.spread(dy, dy.shape)
    counts = routes.reduced("add", routes.constant(1, INT64), (1,) * len(routes.row) or None)
    return None, routes.back(routes.apply("div", shares, routes.cast(counts, dy.dtype)))


def _extreme(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    op = routes.scatter.combiner.name
    updates = routes.updates(native(routes.scatter.updates.dtype))
    # Counted in integers, since a float32 stops counting at 2**24.
    counter = np.dtype(np.int32) if routes.indices.count < np.iinfo(np.int32).max else INT64
    if tensor is None:
        best = routes.reduced(op, updates)
        tensor_wins, counts = None, routes.filled(dy.shape, 0, counter)
    else:
        best = routes.onto(op, routes.cast(tensor, updates.dtype), updates)
        tensor_wins = routes.ties(op, routes.cast(tensor, updates.dtype), best)
        counts = routes.cast(tensor_wins, counter)
    update_wins = routes.ties(op, updates, routes.back(best))
    counts = routes.onto("add", counts, routes.cast(update_wins, counter))
    shares = routes.apply("div", routes.spread(dy, dy.shape), routes.cast(counts, dy.dtype))
    d_tensor = None if tensor_wins is None else routes.keep(shares, tensor_wins)
    return d_tensor, routes.keep(routes.back(shares), update_wins)


def _mul(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    d_updates = routes.back(dy)
    factors = routes.without_dropped(routes.updates(dy.dtype), 1)
    others = other_factors(routes, factors)
    if tensor is None:
        return None, routes.apply("mul", d_updates, others)
    routes.apply("mul", others, routes.back(routes.cast(tensor, dy.dtype)))
    return routes.onto("mul", dy, factors), routes.apply("mul", d_updates, others)


def _div(routes: Routes, dy: Strided, tensor: Any) -> Gradients:
    rows = routes.back(dy)
    divisors = routes.without_dropped(routes.updates(dy.dtype), 1)
    quotients = routes.back(routes.onto("div", routes.cast(tensor, dy.dtype), divisors))
    routes.apply("mul", rows, routes.apply("div", quotients, divisors))
    return routes.onto("div", dy, divisors), routes.negated(rows)


_LINEAR = {"add": _add, "sub": _sub, "update": _update}
_RULES: dict[str, Callable[[Routes, Strided, Strided | None], Gradients]] = {
    **_LINEAR,
    **{"mean": _mean, "min": _extreme, "max": _extreme, "mul": _mul, "div": _div},
}


def differentiate(routes: Routes, dy: Strided) -> Gradients:
    """The gradients of the tensor and of the updates, each in the shape that it was given."""
    op, updates, tensor = routes.scatter.combiner.name, routes.scatter.updates, routes.scatter.base
    if op not in _RULES:
        raise ValueError(f"reduce={op!r} has no gradient")
    dtype = dy.dtype
    if op not in _LINEAR:
        dtype = fractional(dtype)
        if op in ("mul", "div") and dtype != fractional(updates.dtype):
            dtype = np.result_type(widened(dtype), widened(updates.dtype))
        dy = routes.cast(dy, widened(dtype))
    d_tensor, d_updates = _RULES[op](routes, dy, tensor)
    if d_updates.shape != updates.shape:
        d_updates = routes.sum_to(d_updates, updates.shape)
    return None if d_tensor is None else routes.cast(d_tensor, dtype), routes.cast(d_updates, dtype)
