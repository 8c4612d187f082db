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

# Unless the user sets its size, the pool may take 1/MEMORY_SHARE of the process's memory. What it
# holds beyond LASTING_BYTES goes back to the system once it has been idle for about IDLE_SECONDS.
MEMORY_SHARE, LASTING_BYTES, IDLE_SECONDS = 4, 512 << 20, 10
# The pool also holds at most HEADROOM times the most that results have used at once. At that limit,
# it reuses an idle buffer of up to LOOSE_FIT times a result's size, rather than replace the buffer.
HEADROOM, LOOSE_FIT = 1.25, 8
MAX_BUFFERS = 64  # kept small, since `take` searches them one by one
HUGE_PAGE = 2 << 20


class Memory(mmap.mmap):
    """An anonymous map made by the pool. Any other `mmap` might be backed by a file."""


@dataclass(slots=True, eq=False)
class _Buffer:
    memory: Memory  # every array, view and memoryview over it holds a reference
    start: int  # past the padding that aligns it to a huge page
    size: int
    used: float = field(default_factory=monotonic)  # when it was last handed out
    served: int = 0  # the size of the last result that it held despite a loose fit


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


class _Demand:
    peak = 0.0  # the most bytes that results have been seen to use at one time


def _map(size: int) -> Memory:
    if sys.platform == "win32":
        return Memory(-1, size)
    return Memory(-1, size, flags=mmap.MAP_PRIVATE)  # a fork must get its own copy


def _claimed(buffer: _Buffer) -> tuple[list[Memory], int]:
    """Take a reference to the buffer's memory, and return it with the reference count.

    The count is `_IDLE` if nothing else uses the memory. If two threads claim it at once, at least
    one sees the other's reference, so no lock is needed. The reference is held in a list, because
    a debugger or a profiler adds references to local variables.
    """
    claim = [buffer.memory]
    return claim, sys.getrefcount(claim[0])


_PROBE = _Buffer(_map(1), start=0, size=1)
_IDLE = _claimed(_PROBE)[1]


def take(shape: Shape, dtype: np.dtype) -> np.ndarray:
    """An array that nothing else refers to. It holds stale data."""
    size = math.prod(shape) * dtype.itemsize
    for buffer in _buffers[::-1]:
        fits = size <= buffer.size <= size + size // 4 or size == buffer.served
        if fits and (array := _if_idle(buffer, shape, dtype)) is not None:
            return array
    with _guard.lock:
        return _take_without_a_fit(shape, dtype, size)


def _if_idle(buffer: _Buffer, shape: Shape, dtype: np.dtype) -> np.ndarray | None:
    claim, references = _claimed(buffer)
    if references != _IDLE:
        return None
    buffer.used = monotonic()
    return np.ndarray(shape, dtype, claim[0], buffer.start)


def _take_without_a_fit(shape: Shape, dtype: np.dtype, size: int) -> np.ndarray:
    """Map a new buffer if there is room. Else use a larger one, or give up idle ones for it."""
    idle = [buffer for buffer in _buffers if _claimed(buffer)[1] == _IDLE]
    held, wanted = _bytes(_buffers), min(size + size // 16, CAPACITY)  # with room to grow
    _Demand.peak = max(_Demand.peak, held - _bytes(idle) + wanted)
    excess = held + wanted - HEADROOM * _Demand.peak
    for buffer in sorted(idle, key=lambda buffer: buffer.size) if excess > 0 else ():
        fits = size <= buffer.size <= size * LOOSE_FIT
        if fits and (array := _if_idle(buffer, shape, dtype)) is not None:
            buffer.served = size
            return array
    idle.sort(key=lambda buffer: -buffer.used)
    while excess > 0 and idle:
        excess -= idle[-1].size
        _buffers.remove(idle.pop())
    try:
        buffer = _new_buffer(wanted)
    except OSError:
        del idle[:]
        release_memory()
        return np.empty(shape, dtype)
    array = np.ndarray(shape, dtype, buffer.memory, buffer.start)
    _buffers.append(buffer)
    _shrink(min(CAPACITY, (limits.address_room() + _bytes(_buffers)) / MEMORY_SHARE), math.inf)
    return array


def _bytes(buffers: list[_Buffer]) -> int:
    return sum(buffer.size for buffer in buffers)


def _shrink(capacity: float, before: float) -> None:
    """Drop the least recently used buffers until the pool holds at most `capacity` bytes.

    Buffers used since the time `before` are spared, up to MAX_BUFFERS of them. A dropped buffer
    lives on while a result uses it, and is then unmapped.
    """
    with _guard.lock:
        kept = sorted(_buffers, key=lambda buffer: buffer.used)[-MAX_BUFFERS:]
        while kept and _bytes(kept) > capacity and kept[0].used < before:
            del kept[0]
        _buffers[:] = kept
        _Demand.peak = min(_Demand.peak, capacity)
        if SETTING is None and _bytes(kept) > LASTING_BYTES:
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
    if size < 2 * HUGE_PAGE or not hasattr(mmap, "MADV_HUGEPAGE"):
        return _Buffer(_map(size), start=0, size=size)
    memory = _map(size + HUGE_PAGE)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % HUGE_PAGE
    with suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE, start, size)
    return _Buffer(memory, start=start, size=size)


def release_memory() -> None:
    """Give the memory that is kept for future results back to the system.

    Results that are still in use stay valid.

    >>> release_memory()
    """
    with _guard.lock:
        _buffers.clear()
        _Demand.peak = 0
