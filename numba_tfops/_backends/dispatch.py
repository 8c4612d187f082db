"""Pick the device for a call from its arguments."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from numba_tfops._core.arrays import is_on_gpu, library_name, unlabelled
from numba_tfops._core.types import Array, Strided

from .cpu.device import HOST
from .device import Device
from .strided import StridedDevice
from .torch import select_torch

_HOST_TYPES = frozenset({np.ndarray, type(None), list, int, float, bool})
# The device for NumPy's arrays, and those of no known library. Whatever watches a call sets it.
PLAIN: ContextVar[Device[Any]] = ContextVar("plain", default=HOST)


class Carried:
    """An array that brings its own device."""

    device: Device[Any]


class Gpus:
    # What makes a repeated call on a GPU quickly, once there has been a first.
    repeat: ClassVar[Callable[..., Any] | None] = None


def select(*values: Any) -> Device[Array]:
    """The device for a call's array arguments, given with the main data argument first."""
    return PLAIN.get() if _HOST_TYPES.issuperset(map(type, values)) else _select_foreign(values)


def select_in_memory(complaint: str, *values: Any) -> StridedDevice[Strided]:
    """The device for arguments that must not be lazy."""
    device: Any = select(*values)
    if not isinstance(device, StridedDevice):
        kinds = ", ".join(type(value).__name__ for value in values if value is not None)
        raise TypeError(f"{complaint}, got {kinds}; compute a lazy array first")
    return device


def _select_foreign(values: tuple[Any, ...]) -> Device[Any]:
    if isinstance(values[0], Carried):
        return values[0].device
    arrays: list[Any] = []
    for value in values:
        arrays += value if type(value) is tuple else (value,)  # indices may be a tuple of arrays
    if "xarray" in sys.modules:
        arrays = list(map(unlabelled, arrays))
    libraries = [library_name(type(array)) for array in arrays]
    if "dask.array" in libraries:
        return _dask()
    if on_gpu := [x for x, library in zip(arrays, libraries) if is_on_gpu(x, library)]:  # noqa: B905
        return _cuda()(on_gpu)
    return select_torch(arrays) if "torch" in libraries else PLAIN.get()


@lru_cache(1)
def _dask() -> Device[Any]:
    from .dask import DaskDevice

    return DaskDevice()


@lru_cache(1)
def _cuda() -> Callable[[list[Any]], Device[Any]]:
    from .cuda import select_gpu
    from .cuda.repeats import repeat

    Gpus.repeat = repeat
    return select_gpu
