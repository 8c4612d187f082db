"""Strided arrays in emitted code: their rank and dtype are known, and the rest is not yet."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from types import SimpleNamespace

import numpy as np
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import from_dtype

from numba_tfops._backends.strided import check_distinct_elements
from numba_tfops._core.arguments import check_allocatable
from numba_tfops._core.types import Shape, Strides

from . import elements
from .routine import Routine
from .words import Word

Words = tuple[Word, ...]


@dataclass(frozen=True)
class View:
    code: Routine
    data: Word
    dtype: np.dtype
    shape: Words = ()
    strides: Words = ()

    @classmethod
    def dense(cls, code: Routine, data: Word, dtype: np.dtype, shape: Sequence[Word]) -> "View":
        step = code.word(dtype.itemsize)
        strides = [prod(shape[axis + 1 :], start=step) for axis in range(len(shape))]
        return cls(code, data, dtype, tuple(shape), tuple(strides))

    @classmethod
    def scratch(cls, code: Routine, dtype: np.dtype, shape: Sequence[Word]) -> "View":
        return cls.dense(code, code.scratch(bytes_for(code, dtype, shape)), dtype, shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def at(self, coordinates: Sequence[Word]) -> "View":
        """`view[coordinates]`, unchecked."""
        steps = zip(coordinates, self.strides, strict=False)
        data = self.data.moved(sum((i * stride for i, stride in steps), self.code.word(0)))
        used = len(coordinates)
        return View(self.code, data, self.dtype, self.shape[used:], self.strides[used:])

    def broadcast(self, shape: Sequence[Word]) -> "View":
        steps = zip(self.shape, self.strides, strict=True)
        kept = tuple(size.equals(1).choose(0, stride) for size, stride in steps)
        strides = (self.code.word(0),) * (len(shape) - self.ndim) + kept
        return replace(self, shape=tuple(shape), strides=strides)

    def is_empty(self) -> Word:
        return self.code.any(size.equals(0) for size in self.shape)

    def apart(self, target: "View") -> "View":
        """This view, or a copy of it if writing to `target` could change it."""

        def copied() -> Words:
            copy = View.scratch(self.code, self.dtype, self.shape)
            with self.code.loops(self.shape) as where:
                value = elements.load(self.at(where).data, self.dtype)
                elements.store(copy.at(where).data, self.dtype, value)
            return copy.data, *copy.strides

        (low, high), (start, end) = self._extent(), target._extent()
        meet = low.below(end) & start.below(high)
        data, *strides = self.code.unless(meet, (self.data, *self.strides), copied)
        return replace(self, data=data, strides=tuple(strides))

    def check_distinct(self, name: str) -> None:
        """`may_self_overlap`, with each axis compared to the others in place of a sort."""
        steps = [(stride < 0).choose(stride * -1, stride) for stride in self.strides]
        clashes = []
        for axis, step in enumerate(steps):
            span = self.code.word(self.dtype.itemsize)
            for other, (size, finer) in enumerate(zip(self.shape, steps, strict=True)):
                if other != axis:
                    span += (finer > step).choose(0, (size - 1) * finer)
            clashes.append((self.shape[axis] > 1) & (step < span))
        facts = self.shape, self.strides, self.dtype.itemsize, name
        self.code.fail_if(self.code.any(clashes) & ~self.is_empty(), _overlapping, *facts)

    def _extent(self) -> tuple[Word, Word]:
        low = self.data.as_integer()
        high = low + self.dtype.itemsize
        for size, stride in zip(self.shape, self.strides, strict=True):
            reach = (size - 1) * stride
            low += (reach < 0).choose(reach, 0)
            high += (reach < 0).choose(0, reach)
        return low, high


def _overlapping(shape: Shape, strides: Strides, itemsize: int, name: str) -> None:
    check_distinct_elements(SimpleNamespace(shape=shape, strides=strides, itemsize=itemsize), name)


def bytes_for(code: Routine, dtype: np.dtype, shape: Sequence[Word]) -> Word:
    """The size of a new array, whose shape holds nothing negative."""
    builder = code.builder
    total, overflows = code.word(dtype.itemsize).value, cgutils.false_bit
    for size in shape:
        product = builder.smul_with_overflow(total, size.equals(0).choose(1, size).value)
        total = builder.extract_value(product, 0)
        overflows = builder.or_(overflows, builder.extract_value(product, 1))
    code.fail_if(code.word(overflows), check_allocatable, shape, dtype.itemsize)
    return prod(shape, start=code.word(dtype.itemsize))


def each(views: Sequence[View], visit: Callable[..., None], *, hot: bool = True) -> None:
    """Call `visit` with the addresses of matching elements of views that do not overlap.

    A `hot` loop has a second copy for contiguous rows, whose constant strides let it vectorise.
    """
    code, shape = views[0].code, views[0].shape
    if not shape or not hot:
        with code.loops(shape) as where:
            visit(*(view.at(where).data for view in views))
        return
    sizes = [code.word(view.dtype.itemsize) for view in views]
    gapped = code.differ([view.strides[-1] for view in views], sizes)
    with code.when(~views[0].is_empty()), code.loops(shape[:-1]) as where:
        rows = [view.at(where) for view in views]
        with code.either(gapped) as (strided, contiguous):
            with strided:
                each(rows, visit, hot=False)
            with contiguous, code.loop(shape[-1], vectorise=True) as i:
                visit(*(row.data.moved(i * size) for row, size in zip(rows, sizes, strict=True)))


def fill(view: View, value: elements.Value, *, hot: bool = True) -> None:
    each([view], lambda cell: elements.store(cell, view.dtype, value), hot=hot)


def new_result(code: Routine, dtype: np.dtype, shape: Sequence[Word]) -> View:
    """Allocate the array that the routine returns. Nothing may fail afterwards: it would leak."""
    context, builder = code.context, code.builder
    array_type = result_type(dtype, len(shape))
    size = bytes_for(code, dtype, shape).value
    alignment = context.get_preferred_array_alignment(array_type.dtype)
    owner = code.allocated(code.nrt.meminfo_alloc_aligned_unchecked(builder, size, alignment))
    view = View.dense(code, code.word(code.nrt.meminfo_data(builder, owner)), dtype, shape)
    array = context.make_array(array_type)(context, builder)
    context.populate_array(
        array,
        data=builder.bitcast(view.data.value, array.data.type),
        shape=[size.value for size in view.shape],
        strides=[stride.value for stride in view.strides],
        itemsize=dtype.itemsize,
        meminfo=owner,
    )
    result = array._getvalue()
    builder.store(result, builder.bitcast(code.function.args[0], result.type.as_pointer()))
    return view


def result_type(dtype: np.dtype, rank: int) -> types.Array:
    return types.Array(from_dtype(dtype), rank, "C")
