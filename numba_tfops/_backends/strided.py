"""The rules on `out`, overlap and errors, for every device whose arrays are strided memory."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numba_tfops._core import views
from numba_tfops._core.indexing import GatherLayout, Policy, bad_index, zero_divisor
from numba_tfops._core.types import Array, Shape, Subscript
from numba_tfops._core.views import is_dense
from numba_tfops._ops.recording import record_methods

from .device import Device, Scatter

# What a primitive returns in place of a position when it finds nothing wrong. As the largest
# int64, it lets threads agree on the first fault by taking a minimum.
NO_FAULT = 2**63 - 1


def check_distinct_elements(array: Array, name: str) -> None:
    views.check_distinct_elements(array.shape, array.strides, array.itemsize, name)


class StridedDevice(Device):
    """A device built from a few primitives.

    A primitive may assume that what it writes overlaps nothing that it reads. It takes any
    layout, and empty arrays, unless it says otherwise. Positions count index tuples in C order.
    """

    def __init_subclass__(cls) -> None:
        record_methods(cls)

    @abstractmethod
    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        """A new C-contiguous array."""

    @abstractmethod
    def to_host(self, array: Array) -> np.ndarray: ...

    @abstractmethod
    def overlaps(self, first: Array, second: Array) -> bool:
        """Whether the two arrays' address ranges meet."""

    @abstractmethod
    def same_view(self, first: Array, second: Array) -> bool:
        """Whether the two arrays are the same elements in the same places."""

    @abstractmethod
    def copy(self, target: Array, source: Array) -> None:
        """Broadcast `source` over `target`, which has its dtype."""

    @abstractmethod
    def fill(self, target: Array, value: np.ndarray | None) -> None:
        """Set every element to a 0-d host array, or to zero."""

    @abstractmethod
    def sum(self, result: Array, inputs: Sequence[Array]) -> None:
        """Add `inputs` into the C-contiguous `result`, which may be the same view as any."""

    @abstractmethod
    def find_bad_index(self, indices: Array, dims: Shape, policy: Policy) -> int:
        """The first position among `indices`, in tuples of `len(dims)`, that `policy` refuses."""

    @abstractmethod
    def find_zero_divisor(self, shape: Shape, scatter: Scatter) -> int:
        """The first position that is not dropped and whose integer update holds a zero."""

    @abstractmethod
    def gather_rows(
        self,
        result: Array,
        params: Array,
        indices: Array,
        layout: GatherLayout,
        policy: Policy,
        fill: np.ndarray | None,
    ) -> int:
        """Fill the C-contiguous, non-empty `result`, or stop anywhere and return a bad position."""

    @abstractmethod
    def scatter_rows(self, target: Array, scatter: Scatter, guard: bool) -> int:
        """Apply the updates, or return a bad position: with `guard`, before any write."""

    @abstractmethod
    def reduce_rows(
        self, shape: Shape, dtype: np.dtype, scatter: Scatter, fill: np.ndarray | None, out: Array
    ) -> tuple[Array, int]:
        """`scatter_new` into a C-contiguous `out` or None; also returns any bad position."""

    def full(self, shape: Shape, dtype: np.dtype, value: np.ndarray | None, writes: int) -> Array:
        """A new filled array. The caller will write about `writes` scattered runs into it."""
        result = self.empty(shape, dtype)
        self.fill(result, value)
        return result

    def is_dense(self, array: Array) -> bool:
        return is_dense(array.shape, array.strides, array.itemsize)

    def packed(self, array: Array) -> Array:
        """`array` if it is C-contiguous, else a copy that is."""
        return array if self.is_dense(array) else self.materialise(array, array.shape, None)

    def apart(self, source: Array, target: Array) -> Array:
        """`source`, copied if writing to `target` could change it."""
        if not self.overlaps(source, target):
            return source
        if 0 in source.strides:  # a broadcast view: copy each value once
            source = source[(*(slice(None) if step else slice(1) for step in source.strides), ...)]
        return self.materialise(source, source.shape, None)

    def stack_indices(self, components: Sequence[Array], shape: Shape, dtype: np.dtype) -> Array:
        stacked = self.empty((*shape, len(components)), dtype)
        for axis, component in enumerate(components):
            self.copy(stacked[..., axis], component)
        return stacked

    def share(self, view: Array, only_dense: bool) -> Array | None:
        return view if not only_dense or self.is_dense(view) else None

    def materialise(self, source: Array, shape: Shape, out: Array | None) -> Array:
        if out is None:
            out = self.empty(shape, source.dtype)
            self.copy(out, source)
        else:
            self.assign(out, source)
        return out

    def assign(self, target: Array, value: Array) -> None:
        if not self.overlaps(target, value):
            self.copy(target, value)
        elif not self.same_view(target, value):
            self.copy(target, self.apart(value, target))

    def replace(self, source: Array, where: Subscript, value: Array, out: Array | None) -> Array:
        if out is not None:
            value = self.apart(value, out)
        result = self.materialise(source, source.shape, out)
        self.copy(result[where], value)
        return result

    def embed(self, shape: Shape, where: Subscript, value: Array, out: Array | None) -> Array:
        if out is None:
            out = self.full(shape, value.dtype, None, value.size)
        else:
            value = self.apart(value, out)
            self.fill(out, None)
        self.copy(out[where], value)
        return out

    def add_n(self, inputs: Sequence[Array], out: Array | None) -> Array:
        if out is not None and self.is_dense(out):
            self.sum(out, [x if self.same_view(x, out) else self.apart(x, out) for x in inputs])
            return out
        result = self.empty(inputs[0].shape, inputs[0].dtype)
        self.sum(result, inputs)
        return self._moved(result, out)

    def gather(
        self,
        params: Array,
        indices: Array,
        layout: GatherLayout,
        policy: Policy,
        fill: np.ndarray | None,
        out: Array | None,
    ) -> Array:
        direct = out is not None and self._can_take_result(out, params, indices)
        result: Array = out if direct else self.empty(layout.shape, params.dtype)
        fault = NO_FAULT
        if (direct or not result.size) and policy.mode != "ignore":
            dims = params.shape[layout.axis : layout.axis + layout.depth]
            fault = self.find_bad_index(indices, dims, policy)
        if fault == NO_FAULT and result.size:
            fault = self.gather_rows(result, params, indices, layout, policy, fill)
        if fault != NO_FAULT:
            raise self.index_error(indices, layout.tuples, fault, params.shape)
        return result if direct else self._moved(result, out)

    def scatter_in_place(self, target: Array, scatter: Scatter) -> None:
        scatter = self._scatter_apart(scatter, target)
        self._check_divisors(target.shape, scatter)
        self._raise_for(self.scatter_rows(target, scatter, True), target.shape, scatter)

    def scatter_onto(self, tensor: Array, scatter: Scatter, out: Array | None) -> Array:
        if out is not None:
            scatter = self._scatter_apart(scatter, out)
            self._check_indices(tensor.shape, scatter)
        self._check_divisors(tensor.shape, scatter)
        result = self.materialise(tensor, tensor.shape, out)
        self._raise_for(self.scatter_rows(result, scatter, False), tensor.shape, scatter)
        return result

    def scatter_new(
        self,
        shape: Shape,
        dtype: np.dtype,
        scatter: Scatter,
        fill: np.ndarray | None,
        out: Array | None,
    ) -> Array:
        direct = out is not None and self._can_take_result(out, scatter.indices, scatter.updates)
        if direct:
            self._check_indices(shape, scatter)
        result, fault = self.reduce_rows(shape, dtype, scatter, fill, out if direct else None)
        if fault != NO_FAULT:
            self._raise_for(fault, shape, scatter)
        return result if direct or out is None else self._moved(result, out)

    def index_error(self, indices: Array, tuples: bool, fault: int, shape: Shape) -> IndexError:
        position = _unravel(fault, indices.shape[:-1] if tuples else indices.shape)
        return bad_index(position, self.to_host(indices[(*position, ...)]).tolist(), shape)

    def _raise_for(self, fault: int, shape: Shape, scatter: Scatter) -> None:
        if fault != NO_FAULT:
            indices = scatter.indices[..., 0] if scatter.positions else scatter.indices
            raise self.index_error(indices, not scatter.positions, fault, shape)

    def _check_indices(self, shape: Shape, scatter: Scatter) -> None:
        if scatter.policy.mode != "ignore" and scatter.memo is None:
            dims = shape[: scatter.indices.shape[-1]]
            fault = self.find_bad_index(scatter.indices, dims, scatter.policy)
            self._raise_for(fault, shape, scatter)

    def _check_divisors(self, shape: Shape, scatter: Scatter) -> None:
        if scatter.op == "div" and scatter.updates.dtype.kind in "iu":
            self._check_indices(shape, scatter)
            fault = self.find_zero_divisor(shape, scatter)
            if fault != NO_FAULT:
                raise zero_divisor(_unravel(fault, scatter.indices.shape[:-1]))

    def _scatter_apart(self, scatter: Scatter, target: Array) -> Scatter:
        indices, updates = scatter.indices, scatter.updates
        if self.overlaps(indices, target):  # not `apart`: indices must keep their shape
            scatter = replace(scatter, indices=self.materialise(indices, indices.shape, None))
        if self.overlaps(updates, target):
            scatter = replace(scatter, updates=self.apart(updates, target))
        return scatter

    def _can_take_result(self, out: Array, *inputs: Array) -> bool:
        return self.is_dense(out) and not any(self.overlaps(out, array) for array in inputs)

    def _moved(self, result: Array, out: Array | None) -> Array:
        if out is None:
            return result
        self.copy(out, result)
        return out


def _unravel(position: int, shape: Shape) -> list[int]:
    coordinates = []
    for size in reversed(shape):
        position, coordinate = divmod(position, size)
        coordinates.append(coordinate)
    return coordinates[::-1]
