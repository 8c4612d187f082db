"""The derivative of each way to combine updates.

A rule takes `dy` and the tensor under the updates, which is None for a reduction. It returns new
arrays: the tensor's gradient, or None, and that of the updates as if none were broadcast.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from numba_tfops._core.combiners import Combiner
from numba_tfops._core.dtypes import FLOAT64, INT32, INT64, native, widened
from numba_tfops._core.types import Strided

from .products import other_factors, through_sources
from .routes import Routes
from .upstream import fractional
from .weights import weight_gradient

Gradients = tuple[Any, Strided]


def _collected(routes: Routes, dy: Strided, of_part: Callable[[Routes], Strided]) -> Strided:
    """The gradient of the updates, from that of each part's own."""
    if not routes.scatter.sources:
        return of_part(routes)
    total = routes.zeros_for_data(dy.dtype)
    for part in routes.parts():
        total = part.turned().into("add", total, part.cast(of_part(part), total.dtype))
    return routes.cast(total, dy.dtype)


def _add(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    scatter, weights = routes.scatter, routes.scatter.weights
    if weights is not None and (scatter.skipna or not scatter.sources):
        return None, _collected(routes, dy, lambda part: _weighted(part, dy))
    if scatter.sources:
        weights = None if weights is None else routes.cast(weights, dy.dtype)
        d_updates = routes.turned().of_data("add", dy, weights=weights)
    else:
        d_updates = routes.back(dy)
    if scatter.skipna:
        d_updates = routes.without_skipped(
            d_updates, routes.spread(scatter.updates, d_updates.shape)
        )
    return None if tensor is None else routes.spread(dy, dy.shape), d_updates


def _weighted(part: Routes, dy: Strided) -> Strided:
    weights: Any = part.scatter.weights
    d_updates = part.apply("mul", part.back(dy), part.cast(weights, dy.dtype))
    d_updates = part.without_dropped(d_updates, 0)  # their weights may be infinite
    return part.without_skipped(d_updates, part.products()) if part.scatter.skipna else d_updates


def _sub(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    d_tensor, d_updates = _add(routes, dy, tensor)
    return d_tensor, routes.negated(d_updates)


def _one_of_them(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    """The first or the last update has all of it."""
    op, never = (
        ("min", routes.indices.count) if routes.scatter.combiner.name == "first" else ("max", -1)
    )
    skipna = routes.scatter.skipna

    def positions(part: Routes) -> Strided:
        """For each update, or with `skipna` each element."""
        places = part.without_dropped(part.constant(part.positions(), INT64), never)
        if not skipna:
            return places[..., None]
        places = part.spread(places[(..., *(None,) * len(part.row))], part.outer + part.row)
        return part.without_skipped(places, part.updates(), never)[..., None]

    chosen = routes.filled((*(dy.shape if skipna else routes.dims), 1), never, INT64)
    for part in routes.parts():
        chosen = part.into(op, chosen, positions(part))

    def of_part(part: Routes) -> Strided:
        wins = part.ties(op, positions(part), part.back(chosen, never))[..., 0]
        return part.without_skipped(
            part.keep(part.back(dy), wins), part.updates() if skipna else dy
        )

    d_tensor = None if tensor is None else routes.onto("update", dy, routes.constant(0, dy.dtype))
    return d_tensor, _collected(routes, dy, of_part)


def _counts(routes: Routes, dtype: np.dtype) -> Strided:
    """The updates that each cell takes, ready to be broadcast; 1 for none, to keep it finite."""
    one = np.ones((), INT64)
    if routes.scatter.skipna:
        return routes.cast(routes.of_data("count", fill=one), dtype)
    ones = (1,) * len(routes.row)
    data = (
        routes.scatter.updates[(..., *(slice(1),) * len(ones))]
        if routes.scatter.updates.ndim
        else None
    )
    return routes.cast(routes.of_data("count", data, shape=routes.dims + ones, fill=one), dtype)


def _mean(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    return _add(
        routes, routes.apply("div", routes.spread(dy, dy.shape), _counts(routes, dy.dtype)), None
    )


def _spread(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    """A constant has no gradient: the NaN of too few values, or the deviation of equal ones."""
    scatter, zero = routes.scatter, routes.filled(dy.shape, 0, FLOAT64)
    as_doubles: dict[str, Any] = {"widened": None if scatter.updates.dtype == FLOAT64 else FLOAT64}
    means = routes.of_data("mean", **as_doubles)
    divisors = routes.spread(_counts(routes, FLOAT64), dy.shape)
    divisors = routes.apply(
        "max", routes.apply("sub", divisors, routes.constant(scatter.ddof, FLOAT64)), zero
    )
    if scatter.combiner.name == "std":
        deviations = routes.of_data("std", ddof=scatter.ddof, **as_doubles)
        divisors = routes.apply(
            "mul", routes.unless(deviations, routes.is_zero(divisors)), divisors
        )
    else:
        divisors = routes.apply("div", divisors, routes.constant(2, FLOAT64))
    constant = routes.is_zero(divisors)
    shares = routes.unless(routes.spread(routes.cast(dy, FLOAT64), dy.shape), constant)
    shares = routes.apply("div", shares, routes.unless(divisors, constant, 1))

    def of_part(part: Routes) -> Strided:
        values = part.updates(FLOAT64)
        distances = part.without_skipped(part.apply("sub", part.back(means), values), values)
        slopes = part.apply("mul", distances, part.back(shares))
        slopes = part.without_skipped(part.without_dropped(part.negated(slopes), 0), values)
        return part.cast(slopes, dy.dtype)

    return None, _collected(routes, dy, of_part)


def _extreme(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    op, dtype = routes.scatter.combiner.name, native(routes.scatter.updates.dtype)
    # Counted in integers, since a float32 stops counting at 2**24.
    counter = INT32 if routes.indices.count < np.iinfo(np.int32).max else INT64
    if tensor is None:
        best = routes.cast(routes.of_data(op), dtype)
        tensor_wins, counts = None, routes.filled(dy.shape, 0, counter)
    else:
        best = routes.onto(op, routes.cast(tensor, dtype), routes.updates(dtype))
        tensor_wins = routes.ties(op, routes.cast(tensor, dtype), best)
        counts = routes.spread(routes.cast(tensor_wins, counter), dy.shape)

    def winners(part: Routes) -> Strided:
        values = part.updates(dtype)
        wins = part.without_skipped(part.ties(op, values, part.back(best)), values)
        return part.without_dropped(wins, 0) if part.scatter.sources else wins

    for part in routes.parts():
        wins = winners(part)
        counts = part.into("add", counts, part.cast(wins, counter))
    counts = routes.apply("max", counts, routes.constant(1, counter))
    shares = routes.apply("div", routes.spread(dy, dy.shape), routes.cast(counts, dy.dtype))
    d_tensor = None if tensor_wins is None else routes.keep(shares, tensor_wins)
    return d_tensor, _collected(
        routes,
        dy,
        lambda part: part.keep(part.back(shares), wins if part is routes else winners(part)),
    )


def _mul(routes: Routes, dy: Strided, tensor: Strided | None) -> Gradients:
    if routes.scatter.sources:
        return None, through_sources(routes, dy)
    d_updates, values = routes.back(dy), routes.updates(dy.dtype)
    factors = routes.without_skipped(routes.without_dropped(values, 1), values, 1)
    others = other_factors(routes, factors)
    if tensor is None:
        return None, routes.without_skipped(routes.apply("mul", d_updates, others), values)
    others = routes.apply("mul", others, routes.back(routes.cast(tensor, dy.dtype)))
    return routes.onto("mul", dy, factors), routes.apply("mul", d_updates, others)


def _div(routes: Routes, dy: Strided, tensor: Any) -> Gradients:
    rows = routes.back(dy)
    divisors = routes.without_dropped(routes.updates(dy.dtype), 1)
    quotients = routes.back(routes.onto("div", routes.cast(tensor, dy.dtype), divisors))
    rows = routes.apply("mul", rows, routes.apply("div", quotients, divisors))
    return routes.onto("div", dy, divisors), routes.negated(rows)


_LINEAR = {"add": _add, "sub": _sub, "update": _one_of_them, "first": _one_of_them}
_RULES: dict[str, Callable[[Routes, Strided, Strided | None], Gradients]] = {
    **_LINEAR,
    **{"mean": _mean, "var": _spread, "std": _spread},
    **{"min": _extreme, "max": _extreme, "mul": _mul, "div": _div},
}


def differentiate(routes: Routes, dy: Strided) -> Iterator[Strided]:
    """The gradients of the tensor, the updates and the weights, of those that the scatter has."""
    scatter = routes.scatter
    op, updates, weights = scatter.combiner.name, scatter.updates, scatter.weights
    if op not in _RULES:
        raise ValueError(f"reduce={op!r} has no gradient")
    dtype = dy.dtype
    if op not in _LINEAR or weights is not None:
        dtype = fractional(dtype)
        if (op in ("mul", "div") or weights is not None) and dtype != fractional(scatter.reduced):
            dtype = np.result_type(widened(dtype), widened(scatter.reduced))
    if dtype != dy.dtype or op not in _LINEAR or weights is not None or scatter.sources:
        dy = routes.cast(dy, widened(dtype))
    d_tensor, d_updates = _RULES[op](routes, dy, scatter.base)
    if d_tensor is not None:
        yield routes.cast(d_tensor, dtype)
    if d_updates.shape != updates.shape:
        d_updates = routes.sum_to(d_updates, updates.shape)
    yield routes.cast(d_updates, dtype)
    if weights is not None:
        yield routes.cast(weight_gradient(routes, dy, weights), dtype)


def needs_values(combiner: Combiner) -> bool:
    """Whether its gradient depends on more of the data than its shape."""
    return combiner.name not in (*_LINEAR, "mean")
