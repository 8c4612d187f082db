"""Pick the device for a call from its arguments."""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import cast

import numpy as np

from numba_tfops._core.arrays import is_on_gpu, library_name, unlabelled
from numba_tfops._core.types import Array, ArrayLike, Strided, T

from .cpu.device import HOST
from .device import Device
from .strided import StridedDevice
from .torch import select_torch

_HOST_TYPES = frozenset({np.ndarray, type(None), list, int, float, bool})
_HOST = cast(Device[Array], HOST)


def select(*values: ArrayLike) -> Device[Array]:
    """The device for a call's array arguments, given with the main data argument first."""
    return _HOST if _HOST_TYPES.issuperset(map(type, values)) else _select_foreign(values)


def in_memory(device: Device[T], complaint: str) -> StridedDevice[Strided]:
    """`device`, for work that cannot be lazy."""
    if not isinstance(device, StridedDevice):
        raise TypeError(f"{complaint}, got a Dask array; compute a lazy array first")
    return device


def _select_foreign(values: Sequence[ArrayLike]) -> Device[ArrayLike]:
    arrays: list[ArrayLike] = []
    for value in values:
        arrays += value if type(value) is tuple else (value,)  # indices may be a tuple of arrays
    if "xarray" in sys.modules:
        arrays = list(map(unlabelled, arrays))
    libraries = list(map(library_name, map(type, arrays)))
    if "dask.array" in libraries:
        return _dask()
    if on_gpu := [x for x, library in zip(arrays, libraries) if is_on_gpu(x, library)]:  # noqa: B905
        return gpu_selector()(on_gpu)
    return select_torch(arrays) if "torch" in libraries else HOST


@lru_cache(1)
def _dask() -> Device[ArrayLike]:
    from .dask.device import DaskDevice

    return DaskDevice()


@lru_cache(1)
def gpu_selector() -> Callable[[list[ArrayLike]], StridedDevice[ArrayLike]]:
    from .cuda import select_gpu

    return select_gpu
