"""Detect overlap between two memory maps of one file, which comparing addresses would miss."""

import mmap
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numba_tfops._core.strides import extent

from .runtime.pool import Memory


class _Mapped(NamedTuple):
    memory: mmap.mmap
    named: np.memmap | None  # the whole map, if NumPy made it and so knows its file and offset


def _mapped(array: np.ndarray) -> _Mapped | None:
    owner: object = array
    named = None
    while isinstance(owner, np.ndarray | memoryview):
        named = owner if isinstance(owner, np.memmap) and owner.filename else named
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and not isinstance(owner, Memory):
        return _Mapped(owner, named)
    return None


def _range_in_file(array: np.ndarray, whole: np.memmap) -> range:
    start = whole.offset + array.ctypes.data - whole.ctypes.data
    low, high = extent(array.shape, array.strides, array.itemsize)
    return range(start + low, start + high)


def _file_size(mapped: _Mapped) -> int | None:
    try:
        return mapped.memory.size()
    except (OSError, ValueError):  # the map is anonymous, or does not keep its file open
        return None


def _may_share_bytes(first: np.ndarray, one: _Mapped, second: np.ndarray) -> bool:
    other = _mapped(second)
    if other is None or other.memory is one.memory:  # in one map, addresses show any overlap
        return False
    if len({_file_size(one), _file_size(other)} - {None}) > 1:
        return False
    if one.named is None or other.named is None:
        return True
    mine, theirs = _range_in_file(first, one.named), _range_in_file(second, other.named)
    if max(mine.start, theirs.start) >= min(mine.stop, theirs.stop):
        return False
    try:
        return os.path.samefile(str(one.named.filename), str(other.named.filename))
    except OSError:  # one has been removed or renamed since
        return True


def apart_from(out: np.ndarray, inputs: Sequence[np.ndarray]) -> list[np.ndarray] | None:
    """`inputs`, with a copy in place of each that may share bytes of a file with `out`.

    Returns None if no input needs a copy.
    """
    if out.base is None or (mapped := _mapped(out)) is None:
        return None
    shared = [_may_share_bytes(out, mapped, array) for array in inputs]
    if not any(shared):
        return None
    return [array.copy() if copies else array for array, copies in zip(inputs, shared, strict=True)]
