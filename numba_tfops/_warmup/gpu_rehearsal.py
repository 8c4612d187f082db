"""The CUDA back end's rehearsal, for phantoms."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_tfops._backends.cuda import rehearsal
from numba_tfops._backends.cuda.array import GpuArray
from numba_tfops._backends.cuda.rehearsing import Rehearsal
from numba_tfops._backends.cuda.runtime.compiler import Capability
from numba_tfops._core.types import ArrayLike

from .phantoms import Phantom


@cache
def _capability() -> Capability:
    with rehearsal(lambda spec: None) as device:
        return device.gpu.capability


class RehearsalGpu(Rehearsal):
    """Keeps each phantom's address, since overlap and alignment decide between GPU kernels."""

    def __init__(self, collect: Callable[[Any], None]) -> None:
        super().__init__(collect, _capability())

    def _resident(self, value: ArrayLike, name: str) -> GpuArray | None:
        if isinstance(value, Phantom):
            return GpuArray(value.ctypes.data, value.shape, value.strides, value.dtype, value)
        return super()._resident(value, name)
