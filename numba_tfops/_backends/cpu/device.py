"""The host: NumPy arrays, and the kernels that run on them."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from numba_tfops._backends.device import Scatter
from numba_tfops._backends.strided import NO_FAULT, StridedDevice, check_distinct_elements
from numba_tfops._core.arguments import check_allocatable
from numba_tfops._core.arrays import as_array, as_writable
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.dtypes import native
from numba_tfops._core.indexing import GatherLayout, Policy
from numba_tfops._core.types import Array, ArrayLike, Shape, Subscript

from . import objects, scattering, tuning
from .plans.copy import plan_copy, plan_padded_copy
from .plans.gather import plan_gather
from .plans.indices import plan_check
from .plans.sum import plan_sum
from .runtime import jobs, pool, threads


class Host(StridedDevice):
    # Every kernel is launched through these two, which a rehearsal replaces.
    run = staticmethod(jobs.run)
    threads_for = staticmethod(threads.available)

    read = staticmethod(as_array)  # type: ignore[assignment]
    overlaps = staticmethod(np.may_share_memory)  # type: ignore[assignment]

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> Array:
        if type(value) is np.ndarray and value.dtype == dtype:
            return value
        return as_array_of(value, dtype, name)

    def writable(self, value: ArrayLike, name: str) -> Array:
        array = as_writable(value, name)
        if not array.flags.c_contiguous:
            check_distinct_elements(array, name)
        return array

    def to_host(self, array: Array) -> np.ndarray:
        return array

    def is_dense(self, array: Array) -> bool:
        return array.flags.c_contiguous

    def same_view(self, first: Array, second: Array) -> bool:
        return first is second or (
            (first.shape, first.strides, first.dtype)
            == (second.shape, second.strides, second.dtype)
            and first.ctypes.data == second.ctypes.data
        )

    def packed_native(self, array: Array) -> Array:
        """`array`, C-contiguous and in native byte order."""
        if not array.dtype.isnative:
            return array.astype(native(array.dtype), order="C")
        return array if array.flags.c_contiguous else self.materialise(array, array.shape, None)

    # Memory.

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        size = prod(shape) * dtype.itemsize
        if tuning.POOLED_BYTES <= size <= pool.CAPACITY and not dtype.hasobject:
            return pool.take(shape, dtype, size)
        return _allocate(np.empty, shape, dtype)

    def untouched_zeros(self, shape: Shape, dtype: np.dtype, sparse: bool = False) -> Array:
        """Zeros straight from the system. `sparse` asks for small pages."""
        if sparse:
            return pool.untouched_zeros(shape, dtype, prod(shape) * dtype.itemsize)
        return _allocate(np.zeros, shape, dtype)

    def full(self, shape: Shape, dtype: np.dtype, value: np.ndarray | None, writes: int) -> Array:
        size = prod(shape) * dtype.itemsize
        if value is not None and (dtype.hasobject or any(value.tobytes())):
            return super().full(shape, dtype, value, writes)
        if size < tuning.POOLED_BYTES or dtype.hasobject:
            return self.untouched_zeros(shape, dtype)
        check_allocatable(shape, dtype.itemsize)
        if writes * tuning.FAULT_BYTES < size:
            return self.untouched_zeros(shape, dtype, sparse=True)
        if size > pool.CAPACITY:
            return self.untouched_zeros(shape, dtype)
        return super().full(shape, dtype, None, writes)

    # Copies.

    def materialise(self, source: Array, shape: Shape, out: Array | None) -> Array:
        if out is None and source.size <= tuning.TINY_COPY and source.shape == shape:
            return source.copy()
        return super().materialise(source, shape, out)

    def copy(self, target: Array, source: Array) -> None:
        itemsize = target.itemsize
        if target.size <= tuning.TINY_COPY or target.dtype.hasobject or not itemsize:
            target[...] = source
        else:
            job = plan_copy(target.shape, target.strides, source.shape, source.strides, itemsize)
            self.run(job, target, source)

    def fill(self, target: Array, value: np.ndarray | None) -> None:
        self.copy(target, np.zeros((), target.dtype) if value is None else value)

    def embed(self, shape: Shape, where: Subscript, value: Array, out: Array | None) -> Array:
        size = prod(shape) * value.itemsize
        one_pass = size >= tuning.STREAM_BYTES and value.size and not value.dtype.hasobject
        if not one_pass or value.nbytes * tuning.MIN_PADDED_SHARE < size:
            return super().embed(shape, where, value, out)
        if out is not None and not self._can_take_result(out, value):
            return super().embed(shape, where, value, out)
        result = self.empty(shape, value.dtype) if out is None else out
        view = result[where]
        start = view.ctypes.data - result.ctypes.data
        job = plan_padded_copy(view.shape, view.strides, value.strides, value.itemsize, start, size)
        if job is None:
            return super().embed(shape, where, value, result)
        self.run(job, result, value)
        return result

    def sum(self, result: Array, inputs: Sequence[Array]) -> None:
        if result.size:
            total = (
                result if result.dtype.isnative else self.empty(result.shape, native(result.dtype))
            )
            job = plan_sum(total.dtype, total.size, len(inputs))
            self.run(job, total, *map(self.packed_native, inputs))
            if total is not result:
                result[...] = total

    # Gather and scatter.

    def find_bad_index(self, indices: Array, dims: Shape, policy: Policy) -> int:
        if policy.mode == "ignore" or not indices.size or (policy.mode == "wrap" and all(dims)):
            return NO_FAULT
        indices = self.packed_native(indices)
        return self.run(plan_check(indices.size // len(dims), dims, indices.dtype, policy), indices)

    def gather_rows(
        self,
        result: Array,
        params: Array,
        indices: Array,
        layout: GatherLayout,
        policy: Policy,
        fill: np.ndarray | None,
    ) -> int:
        dtype = params.dtype
        if dtype.hasobject or not dtype.itemsize:
            dims = params.shape[layout.axis : layout.axis + layout.depth]
            tuples = indices if layout.tuples else indices[..., None]
            rows, fault = self._row_numbers(tuples, dims, policy)
            if fault == NO_FAULT:
                objects.gather(result, params, rows, layout, fill)
            return fault
        indices = self.packed_native(indices)
        job, run = plan_gather(
            params.shape, params.strides, dtype.itemsize, layout, indices.dtype, policy
        )
        filler = self.full((run,), dtype, fill, 0) if policy.mode == "ignore" else params
        return self.run(job, result, params, indices, filler)

    def find_zero_divisor(self, shape: Shape, scatter: Scatter) -> int:
        if 0 in shape or 0 in scatter.indices.shape[:-1]:
            return NO_FAULT
        return scattering.find_zero_divisor(self, shape, scatter)

    def scatter_rows(self, target: Array, scatter: Scatter, guard: bool) -> int:
        dtype, indices = target.dtype, scatter.indices
        if not target.nbytes or 0 in indices.shape[:-1]:
            return self.find_bad_index(indices, target.shape[: indices.shape[-1]], scatter.policy)
        if dtype.hasobject:
            dims = target.shape[: indices.shape[-1]]
            rows, fault = self._row_numbers(indices, dims, scatter.policy)
            if fault == NO_FAULT:
                objects.update(target, rows, scatter.updates, indices.shape)
            return fault
        if dtype.isnative or scatter.op == "update":
            return scattering.scatter_rows(self, target, scatter, guard)
        swapped = self.packed_native(target)
        fault = scattering.scatter_rows(self, swapped, _in_native_order(scatter), False)
        if fault == NO_FAULT:
            target[...] = swapped
        return fault

    def reduce_rows(
        self, shape: Shape, dtype: np.dtype, scatter: Scatter, fill: np.ndarray | None, out: Array
    ) -> tuple[Array, int]:
        if dtype.hasobject or not dtype.itemsize or 0 in shape or 0 in scatter.indices.shape[:-1]:
            result = self.empty(shape, dtype) if out is None else out
            self.fill(result, fill)
            return result, self.scatter_rows(result, scatter, False)
        if scatter.updates.dtype.isnative or scatter.op == "update":
            return scattering.reduce_rows(self, shape, dtype, scatter, fill, out)
        fill = None if fill is None else self.packed_native(fill)
        scatter = _in_native_order(scatter)
        swapped, fault = scattering.reduce_rows(self, shape, native(dtype), scatter, fill, None)
        return self._moved(swapped.astype(dtype, copy=False), out), fault

    def concatenate(self, shape: Shape, scatter: Scatter, fill_value: ArrayLike) -> Array:
        """`scatter_nd`'s sum of strings."""
        check_allocatable(shape, scatter.updates.itemsize)
        indices = scatter.indices
        rows, fault = self._row_numbers(indices, shape[: indices.shape[-1]], scatter.policy)
        self._raise_for(fault, shape, scatter)
        return objects.concatenate(shape, rows, scatter.updates, indices.shape, fill_value)

    def prepare_plan(
        self, indices: Array, dims: Shape, policy: Policy, memo: dict[Any, Any]
    ) -> None:
        """Group an index plan's checked indices by destination."""
        memo["sorted"] = scattering.sort(self, indices, dims, policy)[0]

    def _row_numbers(self, indices: Array, dims: Shape, policy: Policy) -> tuple[Array, int]:
        """Each tuple's flat row number, or -1 if it is dropped; and any bad position."""
        entries, fault = scattering.sort(self, indices, dims, policy)
        rows = np.full(len(entries), -1)
        if fault == NO_FAULT:
            kept = entries[entries[:, 0] >= 0]
            rows[kept[:, 1]] = kept[:, 0]
        return rows, fault


def _allocate(allocator: Any, shape: Shape, dtype: np.dtype) -> np.ndarray:
    try:
        return allocator(shape, dtype)
    except (ValueError, OverflowError):
        check_allocatable(shape, dtype.itemsize)  # the same complaint, with the shape in it
        raise


def _in_native_order(scatter: Scatter) -> Scatter:
    return replace(scatter, updates=scatter.updates.astype(native(scatter.updates.dtype)))


HOST = Host()
