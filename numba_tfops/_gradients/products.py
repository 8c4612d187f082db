"""For each factor of a scattered product, the product of the others."""

from dataclasses import replace
from itertools import product

import numpy as np

from numba_tfops._backends.requests import Indices, Scatter
from numba_tfops._core.combiners import COMBINERS
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import IGNORE
from numba_tfops._core.types import Strided

from .routes import SLAB_BYTES, Routes


def other_factors(routes: Routes, factors: Strided) -> Strided:
    """For each of `factors`, the product of the rest that reach its cell. Dropped ones hold 1."""
    products = routes.reduced("mul", factors, fill=1)
    # Dividing a factor out is several times faster than `_by_halving`, but is right only if no
    # product has vanished, overflowed or met a NaN. Then each has a finite reciprocal.
    probe = routes.apply("div", routes.filled(products.shape, 1, products.dtype), products)
    if routes.all_finite(routes.apply("mul", probe, products)):
        return routes.apply("div", routes.back(products, 1), factors)
    return _by_halving(routes, factors)


def through_sources(routes: Routes, dy: Strided) -> Strided:
    """The gradient of a product of gathered factors. A factor needs all the others of its cell, so
    this goes a few columns at a time."""
    scatter = routes.scatter
    result, row = routes.zeros_for_data(dy.dtype), routes.row or (1,)
    step = max(SLAB_BYTES // max(routes.indices.count * dy.itemsize, 1), 2)
    for *outer, first in product(*map(range, row[:-1]), range(0, row[-1], step)):
        columns = (slice(None), *outer, slice(first, first + step))[: dy.ndim]
        some = replace(scatter, shape=dy[columns].shape, updates=scatter.updates[columns])
        part = Routes(routes.device, some)
        values = part.updates(dy.dtype)
        others = other_factors(
            part, part.without_skipped(part.without_dropped(values, 1), values, 1)
        )
        shares = part.without_skipped(part.apply("mul", part.back(dy[columns]), others), values)
        part.turned().into("add", result[columns], part.cast(shares, result.dtype))
    return routes.cast(result, dy.dtype)


def _by_halving(routes: Routes, factors: Strided) -> Strided:
    """The same without dividing.

    The factors of a cell start as one group, named by the position of a member. Each round splits
    every group on one bit of those positions, and gives each half the product of the other half.
    """
    order = routes.positions()
    positions = routes.constant(order, INT64)
    groups = routes.last(positions)
    others = routes.filled(factors.shape, 1, factors.dtype)
    for bit in range((order.size - 1).bit_length()):
        sides = routes.constant(np.bitwise_and(order >> bit, 1), INT64)
        shape = (order.size, 2, *routes.row)
        indices = Indices((groups, sides), "axes", routes.outer, 2, IGNORE, shape)
        halves = Routes(routes.device, Scatter(COMBINERS["mul"], shape, indices, factors))
        opposite = halves.reduced("mul", factors, fill=1)[:, ::-1]
        others = routes.apply("mul", others, halves.back(opposite, 1))
        groups = halves.last(positions)
    return others
