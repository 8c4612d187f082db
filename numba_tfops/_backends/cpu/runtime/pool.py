"""Reuse the memory of large results, since faulting in new pages costs more than filling them."""

import ctypes
import math
import mmap
import os
import sys
import threading
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic

import numpy as np

from numba_tfops._core.locks import ForkSafeLock
from numba_tfops._core.types import Shape

from . import limits

# Unless the user sets its size, the pool may take this share of the process's memory. What it holds
# beyond LASTING_BYTES goes back to the system once it has been idle for about IDLE_SECONDS.
MEMORY_SHARE, LASTING_BYTES, IDLE_SECONDS = 4, 512 << 20, 10
MAX_BUFFERS = 64  # every one may be looked at for a result
HUGE_PAGE = 2 << 20


@dataclass(slots=True)
class _Buffer:
    memory: mmap.mmap  # every array, view and memoryview over it holds a reference
    start: int  # past the padding that aligns it to a huge page
    size: int
    used: float = field(default_factory=monotonic)  # when it was last handed out


def _setting() -> int | None:
    setting = os.environ.get("NUMBA_TFOPS_POOL_MB", "").strip()
    if setting.isascii() and setting.isdigit():
        return int(setting) << 20
    if setting:
        message = f"NUMBA_TFOPS_POOL_MB must be a whole number of MiB, got {setting!r}"
        warnings.warn(f"{message}; using the default", stacklevel=1)
    return None


SETTING = _setting()
CAPACITY = limits.memory() // MEMORY_SHARE if SETTING is None else SETTING
_buffers: list[_Buffer] = []  # in use or idle
_guard = ForkSafeLock()


def _map(size: int) -> mmap.mmap:
    if sys.platform == "win32":
        return mmap.mmap(-1, size)
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)  # a fork must get its own copy


def _claimed(buffer: _Buffer) -> tuple[mmap.mmap, int]:
    """Its memory, and the references to that. Of two threads that ask at once, one sees both."""
    memory = buffer.memory
    return memory, sys.getrefcount(memory)


_PROBE = _Buffer(_map(1), 0, 1)
_IDLE = _claimed(_PROBE)[1]


def take(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An array that nothing else refers to. It holds stale data."""
    size = math.prod(shape) * dtype.itemsize
    for buffer in _buffers[::-1]:
        if size <= buffer.size <= size + size // 4:
            memory, references = _claimed(buffer)
            if references == _IDLE:
                buffer.used = monotonic()
                return np.ndarray(shape, dtype, memory, buffer.start)
    with _guard.lock:
        try:
            buffer = _new_buffer(size)
        except OSError:
            _buffers.clear()
            return np.empty(shape, dtype)
        array = np.ndarray(shape, dtype, buffer.memory, buffer.start)
        _buffers.append(buffer)
        _shrink(CAPACITY, math.inf)
        return array


def _shrink(capacity: int, before: float) -> None:
    """Forget the buffers that were used longest ago, if that was `before`, down to `capacity`.

    A forgotten buffer lives on while a result uses it, and is then unmapped.
    """
    with _guard.lock:
        kept = sorted(_buffers, key=lambda buffer: buffer.used)[-MAX_BUFFERS:]
        while sum(buffer.size for buffer in kept) > capacity and kept[0].used < before:
            del kept[0]
        _buffers[:] = kept
        if SETTING is None and sum(buffer.size for buffer in kept) > LASTING_BYTES:
            _Timer.ensure()


class _Timer:
    running: threading.Timer | None = None

    @classmethod
    def ensure(cls) -> None:
        timer = cls.running
        if timer is None or timer is threading.current_thread() or not timer.is_alive():
            cls.running = threading.Timer(IDLE_SECONDS, _shrink, (LASTING_BYTES, monotonic()))
            cls.running.daemon = True
            with suppress(RuntimeError):  # the interpreter is shutting down
                cls.running.start()


def untouched_zeros(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Zeros on small pages, each of which costs nothing until it is used."""
    try:
        return np.ndarray(shape, dtype, _map(math.prod(shape) * dtype.itemsize))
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
