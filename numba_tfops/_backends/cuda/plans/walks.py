"""Kernel arguments that replace division by multiplication. `kernels.addressing` reads them."""

from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from numba_tfops._core.caches import cached_plan
from numba_tfops._core.strides import Axis
from numba_tfops._core.types import Shape, Strided, Strides
from numba_tfops._reductions.record import Recipe

from ..tuning import BLOCK, VECTOR

Slots = tuple[int, ...]  # kernel arguments, each an int64
_RANK_STEP = 4  # ranks above 1 are rare, so they share kernels


class Spec(NamedTuple):
    """One kernel: its factory in `kernels`, as "module.function", and that factory's arguments."""

    factory: str
    constants: tuple[Any, ...] = ()


class Layout(NamedTuple):
    """What a plan may know of an array."""

    shape: Shape
    strides: Strides
    dtype: np.dtype


def layout_of(array: Strided) -> Layout:
    return Layout(array.shape, array.strides, array.dtype)


def blocks_for(items: int, per_thread: int = 1) -> int:
    return -(-items // (BLOCK * per_thread))


def alignment(*offsets: int) -> int:
    """The widest access that addresses made of these offsets allow."""
    return gcd(VECTOR, *offsets)


@cached_plan
def divisor(size: int) -> Slots:
    """(size, m, s), where `n // size == (2 * n * m) >> (64 + s)` for every n below 2**63."""
    shift = (size - 1).bit_length()
    multiplier = -(-(1 << 63 + shift) // size)
    return size, multiplier - (1 << 64), shift  # its top bit is always set


def steps(axes: Sequence[Axis], rank: int) -> Slots:
    """A walk of `rank` loops over `axes`, outermost first.

    An item's offset is its number times the inner stride, plus a carry each time that an axis
    wraps around. So the kernel needs quotients but no remainders.
    """
    padded = [*reversed(axes), *[Axis(1, 0, 0)] * (rank - len(axes))]
    inner = padded[0]
    slots = [inner.target, inner.source]
    for axis in padded[1:]:
        slots += divisor(inner.size)[1:]
        slots += [axis[side] - inner.size * inner[side] for side in (1, 2)]
        inner = axis
    return tuple(slots)


def shared_steps(*walks: list[Axis]) -> tuple[int, Slots]:
    """The rank of a kernel that takes these walks, and their slots."""
    rank = max(map(len, walks))
    rank = 1 if rank <= 1 else -(-rank // _RANK_STEP) * _RANK_STEP
    return rank, tuple(x for axes in walks for x in steps(axes, rank))


def pattern(value: np.ndarray | None, address: int = 0) -> Slots:
    """The 16 aligned bytes that repeat `value`, or zero, from `address` on."""
    if value is None:
        return 0, 0
    repeated = value.tobytes() * (2 * VECTOR // value.itemsize)
    return tuple(memoryview(repeated[-address % VECTOR :][:VECTOR]).cast("q"))


def sign_free(element: str) -> str:
    """Wrapping sums and products have the same bits for either sign, so they share a kernel."""
    return f"u{element}" if element.startswith("int") else element


def state_bytes(recipe: Recipe) -> int:
    """Of a cell's count and fields, in memory."""
    return 8 * (1 + len(recipe.fields))
