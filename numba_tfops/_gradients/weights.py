"""The gradient of a sum's weights: each slice times its row of `dy`, summed where they repeat."""

from math import prod

from numba_tfops._backends.requests import Dot
from numba_tfops._codegen.conventions import DOT_LANES
from numba_tfops._core.combiners import NARROW_SUM_UPDATES
from numba_tfops._core.types import Strided

from .routes import Routes


def weight_gradient(routes: Routes, dy: Strided, weights: Strided) -> Strided:
    scatter, rank = routes.scatter, len(routes.outer)
    shape, row = routes.outer + weights.shape[rank:], weights.shape[rank:]
    kept = max((axis + 1 for axis, size in enumerate(row) if size > 1), default=0)
    suits = rank == 1 and dy.dtype.kind == "f" and row[:kept] == routes.row[:kept]
    # A `Dot` never widens its sums, so a longer row would drift.
    suits = suits and prod(routes.row[kept:]) <= DOT_LANES * NARROW_SUM_UPDATES
    if suits and not scatter.skipna and dy.size and scatter.updates.size and routes.indices.count:
        data = routes.cast(scatter.updates, dy.dtype)
        result = routes.device.run(Dot(dy, routes.indices, data, scatter.sources, kept))
    else:
        result = routes.filled(shape, 0, dy.dtype)
        for part in routes.parts():
            factors = [part.back(dy), part.updates(dy.dtype)]
            if scatter.skipna:
                factors = [part.without_skipped(factor, part.products()) for factor in factors]
            terms = part.without_dropped(part.apply("mul", *factors), 0)
            own = result[part.first : part.first + part.outer[0]] if scatter.sources else result
            routes.device.copy(part.sum_to(terms, own.shape), out=own)
    return result if shape == weights.shape else routes.sum_to(result, weights.shape)
