"""The device for calls that are given a Dask array."""

from collections.abc import Sequence
from math import isnan
from typing import NoReturn

import dask.array as da
import numpy as np

from numba_tfops._backends.device import Device, Scatter
from numba_tfops._core.arguments import check_allocatable
from numba_tfops._core.arrays import as_array
from numba_tfops._core.casting import as_array_of, check_castable
from numba_tfops._core.indexing import GatherLayout, Policy
from numba_tfops._core.types import Array, ArrayLike, Shape, Subscript

from . import copying
from .chunks import capped, common, whole
from .gather import gather
from .graph import chunk_limit, rechunked, token_of
from .scatter import result_chunks, scatter_graph


class DaskDevice(Device):
    """`writable` refuses everything, so `out` is always None and nothing works in place."""

    def read(self, value: ArrayLike, name: str) -> Array:
        if not isinstance(value, da.Array):
            array = as_array(value, name)
            chunks = capped(whole(array.shape), chunk_limit(array.itemsize))
            return da.from_array(array, chunks, name=f"array-{token_of(array)}")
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
        if not isinstance(value, da.Array):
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
        if isinstance(value, da.Array):
            raise TypeError(
                f"{name} is a Dask array, which cannot be changed in place; use the op that "
                "returns a copy, such as tensor_scatter_nd_add or tensor_strided_slice_update"
            )
        raise TypeError(
            f"{name} cannot be changed in place from a Dask array, which is lazy; compute that "
            "first, or use the op that returns a copy, such as tensor_scatter_nd_add"
        )

    def assign(self, target: Array, value: Array) -> None:
        self.writable(target, "destination")

    def scatter_in_place(self, target: Array, scatter: Scatter) -> None:
        self.writable(target, "ref")

    def stack_indices(self, components: Sequence[Array], shape: Shape, dtype: np.dtype) -> Array:
        return copying.stack(components, shape, dtype)

    def materialise(self, source: Array, shape: Shape, out: None) -> Array:
        return copying.materialise(source, shape)

    def replace(self, source: Array, where: Subscript, value: Array, out: None) -> Array:
        return copying.replace(source, where, value)

    def embed(self, shape: Shape, where: Subscript, value: Array, out: None) -> Array:
        return copying.replace(copying.zeros(shape, value.dtype), where, value)

    def gather(
        self,
        params: Array,
        indices: Array,
        layout: GatherLayout,
        policy: Policy,
        fill: np.ndarray | None,
        out: None,
    ) -> Array:
        return gather(params, indices, layout, policy, fill)

    def add_n(self, inputs: Sequence[Array], out: None) -> Array:
        return copying.add_n(inputs)

    def scatter_onto(self, tensor: Array, scatter: Scatter, out: None) -> Array:
        return scatter_graph(tensor.chunks, tensor.dtype, scatter, tensor, None)

    def scatter_new(
        self, shape: Shape, dtype: np.dtype, scatter: Scatter, fill: np.ndarray | None, out: None
    ) -> Array:
        check_allocatable(shape, dtype.itemsize)
        return scatter_graph(result_chunks(shape, dtype, scatter), dtype, scatter, None, fill)


def _without_empty_chunks(array: Array) -> Array:
    return rechunked(array, common(array.shape, array.chunks))
