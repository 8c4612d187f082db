"""Pick the device for a call from its arguments."""

from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from numba_tfops._core.arrays import is_instance
from numba_tfops._core.types import Array, Strided

from .cpu.device import HOST
from .device import Device
from .strided import StridedDevice
from .torch import select_torch

_HOST_TYPES = frozenset({np.ndarray, type(None), list, int, float, bool})
# The device for NumPy's arrays, and those of no known library. Whatever watches a call sets it.
PLAIN: ContextVar[Device[Any]] = ContextVar("plain", default=HOST)


def select(*values: Any) -> Device[Array]:
    """The device for a call's array arguments, given with the main data argument first."""
    for value in values:
        if type(value) not in _HOST_TYPES:
            return _select_foreign(values)
    return PLAIN.get()


def select_in_memory(complaint: str, *values: Any) -> StridedDevice[Strided]:
    """The device for arguments that must not be lazy."""
    device: Any = select(*values)
    if not isinstance(device, StridedDevice):
        kinds = ", ".join(type(value).__name__ for value in values if value is not None)
        raise TypeError(f"{complaint}, got {kinds}; compute a lazy array first")
    return device


def _select_foreign(values: tuple[Any, ...]) -> Device[Any]:
    # Indices may come as a tuple of arrays.
    arrays = [x for value in values for x in (value if type(value) is tuple else (value,))]
    if any(is_instance(x, "dask.array", "Array") for x in arrays):
        return _dask()
    on_gpu = [x for x in arrays if _is_on_gpu(x)]
    if on_gpu:
        from .cuda import select_gpu

        return select_gpu(on_gpu)
    if any(is_instance(x, "torch", "Tensor") for x in arrays):
        return select_torch(arrays)
    return PLAIN.get()


def _is_on_gpu(value: Any) -> bool:
    if is_instance(value, "torch", "Tensor"):  # its interface raises if it requires grad
        return value.is_cuda
    if is_instance(value, "jax", "Array"):  # it lacks the interface for bfloat16, even on a GPU
        devices = value.sharding.device_set if hasattr(value, "sharding") else ()
        return any(device.platform == "gpu" for device in devices)
    return hasattr(value, "__cuda_array_interface__")


@lru_cache(1)
def _dask() -> Device[Any]:
    from .dask import DaskDevice

    return DaskDevice()
