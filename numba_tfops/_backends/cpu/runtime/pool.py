"""Reuse the memory of large results, since faulting in new pages costs more than filling them."""

import ctypes
import mmap
import os
import sys
import warnings
from contextlib import suppress
from math import prod
from typing import NamedTuple

import numpy as np

from numba_tfops._core.locks import ForkSafeLock
from numba_tfops._core.types import Shape

DEFAULT_MEGABYTES = 512
MAX_BUFFERS = 64  # every one may be looked at for a result
HUGE_PAGE = 2 << 20


class _Buffer(NamedTuple):
    memory: mmap.mmap  # every array, view and memoryview over it holds a reference
    start: int  # past the padding that aligns it to a huge page
    size: int


def _capacity() -> int:
    setting = os.environ.get("NUMBA_TFOPS_POOL_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not (setting.isascii() and setting.isdigit()):
        warnings.warn(
            f"NUMBA_TFOPS_POOL_MB must be a whole number of MiB, got {setting!r}; "
            f"using {DEFAULT_MEGABYTES}",
            stacklevel=1,
        )
        return DEFAULT_MEGABYTES << 20
    return int(setting) << 20


CAPACITY = _capacity()
_buffers: list[_Buffer] = []  # in use or idle; the most recently handed out is last
_guard = ForkSafeLock()


def _references(buffer: _Buffer) -> int:
    return sys.getrefcount(buffer.memory)


def _map(size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)  # a fork must get its own copy


_IDLE = _references(_Buffer(_map(1), 0, 1))


def take(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An array that nothing else refers to. It holds stale data."""
    size = prod(shape) * dtype.itemsize
    with _guard.lock:
        for at in range(len(_buffers) - 1, -1, -1):
            buffer = _buffers[at]
            if size <= buffer.size <= size + size // 4 and _references(buffer) == _IDLE:
                array = np.ndarray(shape, dtype, buffer.memory, buffer.start)
                _buffers.append(_buffers.pop(at))
                return array
        try:
            buffer = _new_buffer(size)
        except OSError:
            _buffers.clear()
            return np.empty(shape, dtype)
        array = np.ndarray(shape, dtype, buffer.memory, buffer.start)
        _buffers.append(buffer)
        # A forgotten buffer lives on while a result uses it, and is then unmapped.
        while len(_buffers) > MAX_BUFFERS or sum(held.size for held in _buffers) > CAPACITY:
            del _buffers[0]
        return array


def untouched_zeros(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Zeros on small pages, each of which costs nothing until it is used."""
    try:
        return np.ndarray(shape, dtype, _map(prod(shape) * dtype.itemsize))
    except OSError:
        return np.zeros(shape, dtype)


def _new_buffer(size: int) -> _Buffer:
    size = min(size + size // 16, CAPACITY)  # so that slowly growing results fit too
    if size < 2 * HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return _Buffer(_map(size), 0, size)
    memory = _map(size + HUGE_PAGE)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % HUGE_PAGE
    with suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE, start, size)
    return _Buffer(memory, start, size)


def release_memory() -> None:
    """Give the memory that is kept for future results back to the system.

    Results that are still in use stay valid.

    >>> release_memory()
    """
    with _guard.lock:
        _buffers.clear()
