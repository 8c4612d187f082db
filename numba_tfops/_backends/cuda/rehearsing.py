"""A device that only notes which kernels a call would launch."""

from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from numba_tfops._backends.strided import NO_FAULT, check_distinct_elements
from numba_tfops._core.arrays import as_array, as_writable, is_python_value
from numba_tfops._core.types import ArrayLike, Shape

from .array import GpuArray
from .device import CudaDevice
from .plans.walks import Slots, Spec
from .runtime.compiler import Capability

_SPACING = 1 << 48  # between made-up addresses, so that no two arrays overlap


class _Stage:
    """Stands in for both the GPU and the array library."""

    ordinal = 0

    def __init__(self, collect: Callable[[Spec], None], capability: Capability) -> None:
        self.capability, self._collect = capability, collect
        self.addresses = count(_SPACING, _SPACING)

    def allocate(self, ordinal: int, shape: Shape, dtype: np.dtype) -> tuple[Any, int]:
        return np.broadcast_to(np.zeros((), dtype), shape), next(self.addresses)

    def launch(self, stream: int, spec: Spec, blocks: int, slots: Slots) -> None:
        self._collect(spec)

    def upload(self, stream: int, address: int, host: np.ndarray) -> None:
        pass

    def identity_of(self, stream: int) -> int:
        return stream

    def is_capturing(self, stream: int) -> bool:
        return False


class Rehearsal(CudaDevice):
    """NumPy arrays stand for aligned GPU arrays with their shape, strides and dtype."""

    def __init__(self, collect: Callable[[Spec], None], capability: Capability) -> None:
        stage: Any = _Stage(collect, capability)
        super().__init__(stage, stage, 0)

    def _resident(self, value: ArrayLike, name: str) -> GpuArray | None:
        if type(value) is GpuArray:
            return value
        if is_python_value(value) or isinstance(value, np.generic):
            return None
        host = as_array(value, name)
        return GpuArray(next(self.gpu.addresses), host.shape, host.strides, host.dtype, host)

    def writable(self, value: ArrayLike, name: str) -> GpuArray:
        array = self.read(
            value if isinstance(value, np.ndarray) else as_writable(value, name), name
        )
        check_distinct_elements(array, name)
        return array

    def find_fault(self, run: Callable[[int], None], then: Callable[[], None] | None = None) -> int:
        run(next(self.gpu.addresses))
        if then:
            then()
        return NO_FAULT

    def to_host(self, array: GpuArray) -> np.ndarray:
        return np.zeros(array.shape, array.dtype)

    def deliver(self, result: GpuArray, written: ArrayLike | None) -> ArrayLike:
        blank = np.broadcast_to(np.zeros((), result.dtype), result.shape)
        return blank if written is None else written
