"""A device that only notes which kernels a call would launch."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import cast

import numpy as np

from numba_tfops._backends.device import FixedIndices
from numba_tfops._backends.indices import Memo
from numba_tfops._core.arrays import as_array, is_python_value
from numba_tfops._core.types import ArrayLike
from numba_tfops._core.view import View, phantom

from .device import CudaDevice, Prepared
from .plans.walks import Spec
from .queue import FILL
from .runtime.compiler import Capability
from .runtime.gpu import Gpu
from .runtime.libraries import INTERFACE


class Rehearsal(CudaDevice):
    """Takes phantoms, and NumPy arrays in place of aligned GPU arrays with their layout."""

    def __init__(self, collect: Callable[[Spec], None], capability: Capability) -> None:
        super().__init__(INTERFACE, cast(Gpu, SimpleNamespace(capability=capability)), 0)
        self._collect = collect

    def _resident(self, value: ArrayLike, name: str) -> View | None:
        if type(value) is View:
            return value
        if is_python_value(value) or isinstance(value, np.generic):
            return None
        host = as_array(value, name)
        return phantom(host.shape, host.dtype, host.strides)

    def read_planned(self, plan: FixedIndices) -> View:
        return self.upload(plan._indices)

    def turn(self) -> AbstractContextManager[object]:
        return nullcontext()

    def upload(self, host: np.ndarray) -> View:
        if host.size == 1:
            self._collect(FILL)
        return phantom(host.shape, host.dtype)

    def to_host(self, array: View) -> np.ndarray:
        return np.zeros(array.shape, array.dtype)

    def execute(
        self, prepared: Prepared, count: int, memo: Memo | None, buffers: list[View]
    ) -> View:
        for kernel in prepared.kernels:
            self._collect(kernel)
        return phantom(prepared.result.shape, prepared.result.dtype, prepared.result.strides)

    def deliver(self, result: View, written: ArrayLike | None = None) -> ArrayLike:
        return result if written is None else written
