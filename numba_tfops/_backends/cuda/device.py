"""The device for one call: which arguments it takes, what it returns, and its primitives."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from numba_tfops._backends.device import Scatter
from numba_tfops._backends.strided import check_distinct_elements
from numba_tfops._core.arrays import as_array, is_instance, is_python_value, not_writable
from numba_tfops._core.casting import as_array_of, check_castable, check_range, needs_range_check
from numba_tfops._core.dtypes import element_of, native
from numba_tfops._core.indexing import STRICT, GatherLayout, Policy
from numba_tfops._core.locks import USE_LOCKING
from numba_tfops._core.types import ArrayLike, Shape

from . import indices as indexing
from .array import GpuArray
from .grouping import remembered
from .queue import INT64, Queue
from .runtime.libraries import Library, library_of
from .scattering import Scattering
from .summing import add

# The arguments that are uploaded even as arrays. "a constant" is one that the package made.
_UPLOADED = ("indices", "a constant")


class CudaDevice(Queue):
    """`first` is the argument whose stream this is. `others` are the other arguments' streams."""

    def __init__(
        self,
        library: Library,
        gpu: Any,
        stream: int,
        first: Any = None,
        others: Collection[int] = (),
    ) -> None:
        super().__init__(library, gpu, stream)
        self._first, self._others = first, others
        self._converted: list[GpuArray] = []  # kept until their own stream follows ours
        self._waits = False
        for other in others:
            gpu.order(other, stream)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For `use_locking`. Kernels outlive their call, so the GPU must take them in turn too."""
        with USE_LOCKING.lock, self.gpu.turn(self.stream):
            yield

    def _resident(self, value: ArrayLike, name: str) -> GpuArray | None:
        """`value` if it is on a GPU, which must be this one."""
        if type(value) is GpuArray:
            return value
        library = library_of(value)
        if library is None:
            return None
        if (ordinal := library.ordinal(value)) not in (None, self.gpu.ordinal):
            raise ValueError(
                f"{name} is on GPU {ordinal}, but the call's first GPU array is on "
                f"GPU {self.gpu.ordinal}"
            )
        array = library.describe(value, name)
        _check_dtype(array.dtype, name)
        self._waits |= not library.has_streams
        if library is not self.library and array.owner is not value:  # it queued a conversion
            self.gpu.order(library.stream(value), self.stream)
            self._converted.append(array)
        return array

    def read(self, value: ArrayLike, name: str) -> GpuArray:
        if array := self._resident(value, name):
            return array
        host = as_array(value, name)
        _check_uploadable(value, host, name)
        _check_dtype(host.dtype, name)
        return self.upload(host.astype(native(host.dtype), copy=False))

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> GpuArray:
        _check_dtype(dtype, f"the target of {name}")
        array = self._resident(value, name)
        if array is None:
            if not is_python_value(value):
                _check_uploadable(value, as_array(value, name), name)
            return self.upload(as_array_of(value, dtype, name))
        if array.dtype == dtype:
            return array
        check_castable(array.dtype, dtype, name)
        while not (result := self.convert(array, dtype, needs_range_check(array.dtype, dtype))):
            check_range(self._extreme("min", array), self._extreme("max", array), dtype, name)
        return result

    def _extreme(self, op: str, array: GpuArray) -> int:
        """A scatter whose indices have no components reduces the whole array to one cell."""
        scatter = Scatter(op, self.empty((*array.shape, 0), INT64), array[..., None], STRICT, False)
        return int(self.to_host(self.scatter_new((1,), array.dtype, scatter, None, None))[0])

    def read_planned(self, indices: np.ndarray, memo: dict[Any, Any]) -> GpuArray:
        return remembered(self, memo, "indices", lambda: self.upload(indices))

    def writable(self, value: ArrayLike, name: str) -> GpuArray:
        if library := library_of(value):
            library.check_writable(value, name)
        array = self._resident(value, name)
        if array is None:
            is_array = isinstance(value, np.ndarray) or is_instance(value, "torch", "Tensor")
            raise _on_host(value, name) if is_array else not_writable(value, name)
        check_distinct_elements(array, name)
        return array

    def deliver(self, result: GpuArray, written: ArrayLike | None) -> ArrayLike:
        for other in self._others:
            self.gpu.order(self.stream, other)
        if self._waits:
            self.gpu.wait_for(self.stream)
        if written is None:
            array = result.owner if result.whole else self.library.view(result)
            self.library.inherit_stream(array, self._first)
            return array
        if library := library_of(written):
            library.mark_written(written)
        return written

    def sum(self, result: GpuArray, inputs: Sequence[GpuArray]) -> None:
        add(self, result, inputs)

    def find_bad_index(self, indices: GpuArray, dims: Shape, policy: Policy) -> int:
        return indexing.find_bad_index(self, indices, dims, policy)

    def find_zero_divisor(self, shape: Shape, scatter: Scatter) -> int:
        return Scattering(self, shape, scatter).find_zero_divisor()

    def gather_rows(
        self,
        result: GpuArray,
        params: GpuArray,
        indices: GpuArray,
        layout: GatherLayout,
        policy: Policy,
        fill: np.ndarray | None,
    ) -> int:
        return indexing.gather_rows(self, result, params, indices, layout, policy, fill)

    def scatter_rows(self, target: GpuArray, scatter: Scatter, guard: bool) -> int:
        return Scattering(self, target.shape, scatter).into(target)

    def reduce_rows(
        self,
        shape: Shape,
        dtype: np.dtype,
        scatter: Scatter,
        fill: np.ndarray | None,
        out: GpuArray | None,
    ) -> tuple[GpuArray, int]:
        result = out or self.empty(shape, dtype)
        return result, Scattering(self, shape, scatter).into(result, fresh=True, fill=fill)


def _check_dtype(dtype: np.dtype, name: str) -> None:
    if element_of(dtype) is None:
        raise TypeError(f"{name} has dtype {dtype}, but a GPU takes only bools and numbers")


def _check_uploadable(value: ArrayLike, host: np.ndarray, name: str) -> None:
    if host.ndim and not is_python_value(value) and not name.startswith(_UPLOADED):
        raise _on_host(value, name)


def _on_host(value: ArrayLike, name: str) -> TypeError:
    return TypeError(
        f"{name} is in host memory ({type(value).__name__} of shape {tuple(np.shape(value))}), "
        "but other arguments are on a GPU. Move it there: only indices, lists and scalars are "
        "uploaded"
    )
