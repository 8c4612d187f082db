"""A scatter along any axis, with gathered and weighted updates, as lazy steps around a plain one.

Only a few chunks of the gathered updates exist at a time.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from dask.array import Array

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.requests import Gather, Map, Scatter, indexed_first
from numba_tfops._core.casting import cast
from numba_tfops._core.dtypes import INT64, widened
from numba_tfops._core.indexing import IGNORE, Policy
from numba_tfops._core.types import Shape

from .copying import chunkwise, converted, materialise


def unfused(request: Scatter[Array], run: Callable[..., Array]) -> Array:
    """`run` does a gather, or a scatter that has none of these."""
    axis, dtype, plain = request.axis, request.dtype, request.from_first_axis()
    indices, updates, sources = plain.indices, plain.updates, plain.sources
    if sources:
        if plain.drops_sources:
            if indices.policy.can_refuse(plain.dims):  # which only a plan of the sources allows
                raise TypeError("on Dask, segment_ids must ignore bad indices if indices do")
            drop = partial(_dropping, indices.policy, plain.dims, sources.policy, plain.source_dims)
            kept = chunkwise("drop", drop, [*indices.arrays, *sources.arrays], indices.outer, INT64)
            indices = replace(indices, arrays=(kept,), policy=IGNORE)
        updates = run(Gather.rows(updates, sources))
    plain = replace(plain, indices=indices, updates=updates, sources=None)
    if plain.weights is not None:
        updates = chunkwise("weigh", _weigh, [updates, plain.weights], plain.slices, widened(dtype))
        fill = None if plain.fill is None else plain.fill.astype(updates.dtype)
        plain = replace(plain, updates=updates, weights=None, widened=None, fill=fill)
    result = run(plain)
    result = result if result.dtype == dtype else converted(result, dtype, "the result")
    return (
        materialise(indexed_first(result, indices.depth, axis), request.shape) if axis else result
    )


def _dropping(
    policy: Policy,
    dims: Shape,
    sources_policy: Policy,
    table: Shape,
    shape: Shape,
    dtype: np.dtype,
    indices: np.ndarray,
    sources: np.ndarray,
) -> np.ndarray:
    """The rows that `indices` name, or -1 where either is out of range."""
    rows, taken = policy.cells(indices, dims[0]), sources_policy.cells(sources, table[0])
    return np.where((taken >= 0) & (taken < table[0]), rows, -1)


def _weigh(shape: Shape, dtype: np.dtype, updates: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return HOST.run(
        Map("mul", [cast(updates, dtype, "data"), cast(weights, dtype, "weights")], shape)
    )
