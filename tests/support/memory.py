"""Arrays in every layout, each inside a buffer whose other bytes must never change."""

import random
from typing import NamedTuple

import numpy as np

from tests.support.dtypes import BFLOAT16

OUT_LAYOUTS = ["c", "fortran", "permuted", "strided", "reversed", "mixed", "unaligned"]
WRITABLE_LAYOUTS = [*OUT_LAYOUTS, "big-endian"]  # an `out` has its result's byte order
LAYOUTS = [*WRITABLE_LAYOUTS, "broadcast", "read-only"]

# Wider than two of the widest vector stores, so that an unrolled overrun lands inside it.
GUARD_BYTES = 256


def _strides(rnd, shape, itemsize, layout):
    axes = list(range(len(shape)))
    inner_first = axes if layout == "fortran" else axes[::-1]
    if layout in ("permuted", "mixed"):
        inner_first = rnd.sample(axes, len(axes))

    def some_axes(*layouts):
        return {rnd.choice(axes), rnd.choice(axes)} if axes and layout in layouts else ()

    gapped, flipped = some_axes("strided", "mixed"), some_axes("reversed", "mixed")
    repeated = some_axes("broadcast")
    strides = [0] * len(shape)
    # A field of a packed record has strides that are no multiple of its size.
    span = itemsize + (layout == "unaligned" and rnd.randint(0, 1))
    for axis in inner_first:
        if axis in gapped:
            span = rnd.choice([2 * span, span + itemsize, 3 * span])
        if axis not in repeated:
            strides[axis] = -span if axis in flipped else span
            span *= max(shape[axis], 1)
    return strides


class _Block(NamedTuple):
    view: np.ndarray
    buffer: np.ndarray
    offset: int
    snapshot: np.ndarray

    def items_in(self, buffer):
        """The bytes of `buffer` at the places of the view's elements."""
        view = self.view
        return np.ndarray(view.shape, f"V{view.itemsize}", buffer, self.offset, view.strides)


class Arena:
    """Hands out guarded arrays, and later checks that no stray byte was written."""

    def __init__(self, rnd=None):
        self._rnd = rnd or random.Random(0)
        self._blocks = []

    @property
    def arrays(self):
        return [block.view for block in self._blocks]

    def place(self, values, layout="c"):
        """A copy of `values` in `layout`. "broadcast" keeps one value along some axes."""
        values = np.asarray(values)
        dtype, shape = values.dtype, values.shape
        if layout == "big-endian" and dtype != BFLOAT16:  # which has only one byte order
            dtype = dtype.newbyteorder(">")
        strides = _strides(self._rnd, shape, dtype.itemsize, layout)
        reach = [stride * max(size - 1, 0) for stride, size in zip(strides, shape, strict=True)]
        lead = GUARD_BYTES + dtype.alignment * self._rnd.randint(0, 3) + (layout == "unaligned")
        size = lead + sum(map(abs, reach)) + dtype.itemsize + GUARD_BYTES
        # Noise, since with one pattern a stray copy from guard to guard would go unseen.
        noise = np.random.default_rng([size, len(self._blocks)])
        buffer = noise.integers(0, 256, size, dtype="u1")
        offset = lead - sum(distance for distance in reach if distance < 0)
        view = np.ndarray(shape, dtype, buffer, offset, strides)
        view[...] = values
        view.flags.writeable = layout not in ("broadcast", "read-only")
        self._blocks.append(_Block(view, buffer, offset, buffer.copy()))
        return view

    def assert_untouched(self, but=None):
        """Every byte is as it was placed, apart from the elements of the array `but`."""
        for number, block in enumerate(self._blocks):
            expected = block.snapshot.copy()
            if block.view is but:
                block.items_in(expected)[...] = block.items_in(block.buffer)
            changed = np.flatnonzero(expected != block.buffer) - block.offset
            assert not changed.size, (
                f"stray writes at bytes {changed[:8]} from the first element of array {number}: "
                f"{describe(block.view)}"
            )


def describe(array):
    flags = "" if array.flags.aligned else ", unaligned"
    return f"<{array.dtype.str} {array.dtype.name} {array.shape}, strides {array.strides}{flags}>"
