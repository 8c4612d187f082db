"""With NUMBA_TFOPS_CHECKED=1, every access of a kernel is tested against the call's arrays.

A stray access goes to a harmless buffer instead, and the call then raises. Otherwise the
functions here give back the bare access, and cost nothing.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from numba_tfops._core.locks import ForkSafeLock

from ..runtime import linker
from ..runtime.compiler import Function, helper
from ..runtime.machine import CHECKED
from .intrinsics import I64, WORD, Builder, Value, atomic, emit_invoke, emits, peek, poke

# The table, in words: a header, a buffer for stray accesses, then (start, size, writable) regions.
# One thread may read a region as another writes it. While any word is still 0, it permits no more.
_COUNT, _STRAYS, _STRAY_ADDRESS, _STRAY_SIZE, _SINK, _REGIONS = 0, 1, 2, 3, 4, 256
_MAX_REGIONS = 1 << 16
_SYMBOL = "numba_tfops_regions"
_table = np.zeros(_REGIONS + 3 * _MAX_REGIONS if CHECKED else 0, np.int64)
_one_call_at_a_time = ForkSafeLock()
if CHECKED:
    linker.define(_SYMBOL, _table.ctypes.data)


@emits(types.int64)
def _table_address(builder: Builder) -> Value:
    table = builder.module.globals.get(_SYMBOL) or ir.GlobalVariable(builder.module, I64, _SYMBOL)
    return builder.ptrtoint(table, I64)


@helper
def _allowed(address: int, size: int, writes: int) -> bool:
    table = _table_address()
    for number in range(min(peek(table + WORD * _COUNT), _MAX_REGIONS)):
        region = table + WORD * (_REGIONS + 3 * number)
        inside = 0 <= address - peek(region) <= peek(region + WORD) - size
        if inside and writes <= peek(region + 2 * WORD):
            return True
    return False


_add = atomic("add")


@helper
def _permit(address: int, size: int, writes: int) -> int:
    if _allowed(address, size, writes):
        return address
    table = _table_address()
    if _add(table + WORD * _STRAYS, 1) == 0:
        poke(table + WORD * _STRAY_ADDRESS, address)
        poke(table + WORD * _STRAY_SIZE, size)
    return (table + WORD * _SINK + 255) & -256


def emit_permit(context: Any, builder: Builder, address: Value, size: int, writes: bool) -> Value:
    """The address to use for an access to `size` bytes at `address`."""
    if not CHECKED:
        return address
    return emit_invoke(context, builder, _permit, address, I64(size), I64(int(writes)))


def reading(load: Function, size: int) -> Function:
    """`load(address)`, which touches `size` bytes."""
    return helper(lambda address: load(_permit(address, size, 0))) if CHECKED else load


def writing(store: Function, size: int) -> Function:
    """`store(address, value)`, which touches `size` bytes."""
    if not CHECKED:
        return store
    return helper(lambda address, value: store(_permit(address, size, 1), value))


@helper
def _admit(space: int, size: int) -> int:
    if not _allowed(space, size, 1):
        table = _table_address()
        number = _add(table + WORD * _COUNT, 1)
        if number < _MAX_REGIONS:
            region = table + WORD * (_REGIONS + 3 * number)
            poke(region, space)
            poke(region + WORD, size)
            poke(region + 2 * WORD, 1)
    return space


# `admit(space, size)`, for memory that a kernel has taken from the heap.
admit = _admit if CHECKED else helper(lambda space, size: space)


def emit_admit(context: Any, builder: Builder, space: Value, size: int) -> Value:
    """`space`, which is `size` bytes of stack that the kernel may now use."""
    return emit_invoke(context, builder, _admit, space, I64(size)) if CHECKED else space


@contextmanager
def confined(name: str, spans: Sequence[tuple[int, int]], written: int) -> Iterator[None]:
    """Confine kernels to ranges of addresses, of which they may write the first `written`."""
    with _one_call_at_a_time.lock:
        _table[: _REGIONS + 3 * _table[_COUNT]] = 0
        for number, (low, high) in enumerate(spans):
            _table[_REGIONS + 3 * number :][:3] = low, high - low, number < written
        _table[_COUNT] = len(spans)
        yield
        if _table[_STRAYS]:
            raise AssertionError(
                f"kernel {name} made {_table[_STRAYS]} accesses outside its arrays, "
                f"the first of {_table[_STRAY_SIZE]} bytes at {_table[_STRAY_ADDRESS]:#x}"
            )
