"""Work queued on one stream of one GPU: allocating, moving and converting arrays."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_tfops._backends.strided import NO_FAULT, StridedDevice
from numba_tfops._core.arguments import check_allocatable
from numba_tfops._core.dtypes import element_of, native
from numba_tfops._core.types import Shape
from numba_tfops._core.views import broadcast_strides, dense_strides

from .array import GpuArray
from .plans.copy import plan_copy
from .plans.walks import Spec, blocks_for, pattern
from .runtime.libraries import Library
from .tuning import VECTOR, unroll

INT32, INT64, _BYTE = map(np.dtype, (np.int32, np.int64, np.uint8))
_FILL = Spec("moving.fill")


class Queue(StridedDevice):
    """Only `to_host` and `find_fault` wait for the GPU."""

    def __init__(self, library: Library, gpu: Any, stream: int) -> None:
        self.library, self.gpu, self.stream = library, gpu, stream

    def launch(self, spec: Spec, blocks: int, *slots: int) -> None:
        self.gpu.launch(self.stream, spec, blocks, slots)

    def find_fault(self, run: Callable[[int], None], then: Callable[[], None] | None = None) -> int:
        """See `Gpu.find_fault`."""
        return self.gpu.find_fault(self.stream, run, then)

    def empty(self, shape: Shape, dtype: np.dtype) -> GpuArray:
        check_allocatable(shape, dtype.itemsize)
        owner, address = self.library.allocate(self.gpu.ordinal, shape, native(dtype))
        strides = dense_strides(shape, dtype.itemsize)
        return GpuArray(address, shape, strides, dtype, owner, whole=dtype.isnative)

    def upload(self, host: np.ndarray) -> GpuArray:
        array = self.empty(host.shape, host.dtype)
        if host.size == 1:
            self.fill(array, host)
        elif host.size:
            # A copy, since the driver would read pinned memory later, when it may have changed.
            self.gpu.upload(self.stream, array.address, host.copy(order="C"))
        return array

    def to_host(self, array: GpuArray) -> np.ndarray:
        host = np.empty(array.shape, array.dtype)
        if host.size:
            array = self.packed(array)
            self.gpu.download(self.stream, host, array.address)
        return host

    def overlaps(self, first: GpuArray, second: GpuArray) -> bool:
        one, other, apart = first.layout(), second.layout(), second.address - first.address
        return max(one.low, other.low + apart) < min(one.high, other.high + apart)

    def same_view(self, first: GpuArray, second: GpuArray) -> bool:
        alike = (first.address, first.shape, first.dtype) == (
            second.address,
            second.shape,
            second.dtype,
        )
        return alike and first.layout().steps == second.layout().steps

    def is_dense(self, array: GpuArray) -> bool:
        return array.layout().dense

    def copy(self, target: GpuArray, source: GpuArray) -> None:
        if not target.size:
            return
        if target.dtype.isnative != source.dtype.isnative:
            target, source = _as_bytes(target), _as_bytes(source)
        strides = broadcast_strides(source.shape, source.strides, target.ndim)
        phases = target.address % VECTOR, source.address % VECTOR
        to, start = target.address - phases[0], source.address - phases[1]
        for step in plan_copy(target.shape, target.strides, strides, target.itemsize, *phases):
            self.launch(step.spec, step.blocks, to + step.target, start + step.source, *step.slots)

    def fill(self, target: GpuArray, value: np.ndarray | None) -> None:
        if not self.is_dense(target):
            self.copy(target, self.full((), target.dtype, value, 0))
        elif target.size:
            start, end = target.address, target.address + target.size * target.itemsize
            blocks = blocks_for(-(-end // VECTOR) - start // VECTOR)
            value = None if value is None else value.astype(target.dtype, copy=False)
            self.launch(_FILL, blocks, start, end, *pattern(value, start))

    def can_compute_on(self, array: GpuArray, dense: bool = False) -> bool:
        """Whether each element is in the GPU's byte order and can be loaded whole."""
        layout, dtype = array.layout(), array.dtype
        aligned = not (array.address | layout.grain) % dtype.itemsize
        return aligned and dtype.isnative and (layout.dense or not dense)

    def computable(self, array: GpuArray, dense: bool = False) -> GpuArray:
        """`array`, or if kernels cannot compute on it, a copy."""
        if self.can_compute_on(array, dense):
            return array
        staged = self.empty(array.shape, native(array.dtype))
        self.copy(staged, array)
        return staged

    def convert(self, array: GpuArray, dtype: np.dtype, checked: bool = False) -> GpuArray | None:
        """`array` cast to `dtype`. With `checked`, None if an integer does not fit."""
        once = array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]
        source, result = self.computable(once, dense=True), self.empty(once.shape, native(dtype))
        spec = _cast_spec(source.dtype, result.dtype)
        blocks = blocks_for(source.size, unroll(source.itemsize))

        def run(fault: int) -> None:
            self.launch(spec, blocks, result.address, source.address, source.size, fault)

        if blocks and not checked:
            run(0)
        elif blocks and self.find_fault(run) != NO_FAULT:
            return None
        if not dtype.isnative:
            result, source = self.empty(once.shape, dtype), result
            self.copy(result, source)
        if result.shape == array.shape:
            return result
        return result.restrided(
            array.shape, broadcast_strides(once.shape, result.strides, once.ndim)
        )


@cache
def _cast_spec(source: np.dtype, target: np.dtype) -> Spec:
    """NumPy rounds a wide number to a half once. Older ml_dtypes go through float32, so ask."""
    once = element_of(target) == "float16" and source == np.float64
    if element_of(target) == "bfloat16" and source.itemsize >= 4 and source != np.float32:
        above_a_tie = np.array([2**30 + 2**22 + 1], source)
        once = float(above_a_tie.astype(target)[0]) > 2**30
    return Spec("moving.cast", (element_of(source), element_of(target), bool(once)))


def _as_bytes(array: GpuArray) -> GpuArray:
    """A view with two more axes: the parts of a number, and their bytes in the GPU's order."""
    parts = 2 if array.dtype.kind == "c" else 1
    width = array.itemsize // parts
    shape, strides = (*array.shape, parts, width), (*array.strides, width, 1)
    view = GpuArray(array.address, shape, strides, _BYTE, array.owner)
    return view if array.dtype.isnative else view[..., ::-1]
