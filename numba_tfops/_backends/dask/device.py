"""The device for calls that are given a Dask array."""

from dataclasses import replace
from math import isnan
from typing import NoReturn

import dask.array as da
import numpy as np
from dask.array import Array
from dask.array.core import Array as GraphArray

from numba_tfops._backends.device import Device
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import (
    Copy,
    Gather,
    Join,
    Label,
    Mosaic,
    Request,
    Scan,
    Scatter,
    Sum,
    indexed_first,
)
from numba_tfops._core.arguments import check_allocatable
from numba_tfops._core.arrays import as_array, unlabelled
from numba_tfops._core.casting import as_array_of, check_castable
from numba_tfops._core.types import ALL, ArrayLike

from . import copying
from .copying import mosaic
from .gather import gather
from .graph import capped, chunk_limit, common, rechunked, token_of, whole
from .scatter import scatter_graph, unfused
from .segments import by_columns


class DaskDevice(Device[Array]):
    """`writable` refuses everything, so `out` is always None and nothing works in place."""

    def __init__(self) -> None:
        if da.Array is not GraphArray:
            raise RuntimeError(
                "the ops build task graphs, which Dask's arrays do not take while its setting "
                "array.query-planning is on; turn that off before importing dask.array"
            )

    def read(self, value: ArrayLike, name: str) -> Array:
        if not isinstance(value := unlabelled(value), da.Array):
            array = as_array(value, name)
            chunks = capped(whole(array.shape), chunk_limit(array.itemsize))
            return da.from_array(array, chunks, name=f"array-{token_of(array, chunks)}")
        if any(map(isnan, value.shape)):
            raise ValueError(
                f"{name} has chunks of unknown size, in shape {value.shape}; "
                f"call {name}.compute_chunk_sizes() first"
            )
        kind = type(value._meta)
        if kind not in (np.ndarray, np.memmap) and not issubclass(kind, np.generic):
            raise TypeError(
                f"{name} must have plain NumPy chunks, got {kind.__module__}.{kind.__name__}"
            )
        return _without_empty_chunks(value)

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> Array:
        if not isinstance(value := unlabelled(value), da.Array):
            return self.read(as_array_of(value, dtype, name), name)
        array = self.read(value, name)
        if array.dtype == dtype:
            return array
        check_castable(array.dtype, dtype, name)
        return copying.converted(array, dtype, name)

    def writable(self, value: ArrayLike, name: str) -> NoReturn:
        if name == "out":
            raise TypeError(
                "out cannot be combined with Dask arrays, since the result is lazy; "
                "store the result with dask.array.store"
            )
        if isinstance(unlabelled(value), da.Array):
            raise TypeError(
                f"{name} is a Dask array, which cannot be changed in place; use the op that "
                "returns a copy, such as tensor_scatter_nd_add or tensor_strided_slice_update"
            )
        raise TypeError(
            f"{name} cannot be changed in place from a Dask array, which is lazy; compute that "
            "first, or use the op that returns a copy, such as tensor_scatter_nd_add"
        )

    def run(self, request: Request[Array], out: None = None) -> Array:
        match request:
            case Copy() if request.scales:
                return copying.scaled(request)
            case Mosaic():
                return mosaic(request, self.run)
            case Join():
                return mosaic(request.as_mosaic(), self.run)
            case Copy():
                return _copy(request)
            case Sum():
                return copying.add_n(request.arrays)
            case Gather() | Scatter() if not request.indices.are_stored:
                return self.run(replace(request, indices=self.spelled_out(request.indices)))
            case Gather():
                return gather(request, _tuples(request.indices))
            case Label():
                return copying.labels(request.indices.arrays[0], request.indices.count)
            case Scan(scatter=scatter):
                turned = replace(
                    scatter, indices=self.spelled_out(scatter.indices)
                ).from_first_axis()
                result = by_columns(replace(request, scatter=turned))
                return copying.materialise(
                    indexed_first(result, len(request.indices.outer), scatter.axis), request.shape
                )
            case Scatter() if request.axis or request.sources or request.weights is not None:
                return unfused(request, self.run)
            case Scatter() if request.reduction.needs_segment:
                return by_columns(request)
            case Scatter():
                check_allocatable(request.shape, request.dtype.itemsize)
                return scatter_graph(request, _tuples(request.indices))
        raise TypeError("indices must be in memory to be planned")


def _copy(request: Copy[Array]) -> Array:
    shape, regions = request.shape, request.regions
    if request.zeros:
        result = copying.zeros(shape, request.dtype)
    else:  # the first region covers the result, since there is no `out` to leave as it is
        (source, taken, _), *regions = regions  # type: ignore[assignment]
        result = source if taken is ALL else source[taken]
        result = result if regions else copying.materialise(result, shape)
    for source, taken, where in regions:
        result = copying.replace(result, where, source[taken])
    return result


def _tuples(indices: Indices[Array]) -> Array:
    if indices.form == "axes":
        return copying.stack(indices.arrays, indices.outer, indices.arrays[0].dtype)
    return indices.arrays[0] if indices.form == "tuples" else indices.arrays[0][..., None]


def _without_empty_chunks(array: Array) -> Array:
    return rechunked(array, common(array.shape, array.chunks))
