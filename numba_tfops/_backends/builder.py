"""The rules on `out`, overlap and errors, once, as the steps of a prepared call.

A builder sees only views. Each is at a made-up address, from which the number of its buffer and
its offset there can be told. Steps run in order, and the first that finds a fault ends the call.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from itertools import count

import numpy as np

from numba_tfops._core.arguments import check_allocatable
from numba_tfops._core.casting import needs_range_check
from numba_tfops._core.dtypes import INT64, field_runs, native, widened
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View
from numba_tfops._reductions.elementwise import Formula
from numba_tfops._reductions.record import element_or_time

from .indices import Indices
from .requests import Copy, Dot, Gather, Join, Label, Map, Mosaic, Request, Scatter, Sum

_SPACING = 1 << 65  # beyond any real address or offset


def origin(buffer: int) -> int:
    """The made-up address of a buffer."""
    return (buffer + 1) * _SPACING


def place_of(address: int) -> tuple[int, int]:
    """The buffer that an address is in, and its offset there. The buffer is -1 for a real one."""
    buffer = (address + _SPACING // 2) // _SPACING - 1
    return buffer, address - origin(buffer)


class Builder(ABC):
    """Builds one call from a few primitives. The caller gives the first `given` buffers.

    A primitive may assume that what it writes overlaps nothing that it reads. It takes any layout,
    and empty arrays, unless it says otherwise. Positions count index tuples in C order.
    """

    def __init__(self, given: int) -> None:
        self._buffers = count(given)

    @abstractmethod
    def empty(self, shape: Shape, dtype: np.dtype) -> View:
        """A C-contiguous array that each call allocates."""

    @abstractmethod
    def move(self, target: View, source: View) -> None:
        """Broadcast the bytes of `source`'s elements over the non-empty `target`."""

    @abstractmethod
    def evaluate(
        self, formula: Formula, target: View, operands: Sequence[View], checks: bool
    ) -> None:
        """Apply a formula to native elements. All have the non-empty `target`'s shape.

        With `checks`, stop anywhere at an integer that does not fit. A target whose strides are
        all 0 is there only for that.
        """

    @abstractmethod
    def fill(self, target: View, value: np.ndarray | None) -> None:
        """Set every element to a 0-d host array, or to zero."""

    @abstractmethod
    def sum(self, result: View, inputs: Sequence[View]) -> None:
        """Add into the dense, native, non-empty `result`, which may be the same view as any."""

    @abstractmethod
    def find_bad_index(self, indices: Indices[View], dims: Shape) -> None:
        """Stop at the first of some tuples that their policy refuses."""

    @abstractmethod
    def label(self, result: View, indices: Indices[View]) -> None:
        """Do a `Label` into the dense `result`, or stop at the first bad offset."""

    @abstractmethod
    def find_zero_divisor(self, request: Scatter[View]) -> None:
        """Stop at the first position that is not dropped and whose integer update holds a zero."""

    @abstractmethod
    def gather_rows(self, result: View, request: Gather[View]) -> None:
        """Fill the dense, non-empty `result`, or stop anywhere at a bad index."""

    @abstractmethod
    def scatter_rows(self, target: View, request: Scatter[View], guard: bool) -> None:
        """Apply some updates, or stop at a bad index: with `guard`, before any write."""

    @abstractmethod
    def reduce_rows(self, request: Scatter[View], out: View | None) -> View:
        """Reduce some updates alone, in a dense `out` or a new array; or stop at a bad index."""

    @abstractmethod
    def dot_rows(self, result: View, request: Dot[View]) -> None:
        """Fill the dense `result` from non-empty arrays, or stop anywhere at a bad index."""

    # What the primitives may use.

    def new_view(self, shape: Shape, dtype: np.dtype) -> View:
        """The whole of the next buffer."""
        check_allocatable(shape, dtype.itemsize)
        return View.dense(origin(next(self._buffers)), shape, dtype)

    def full(
        self, shape: Shape, dtype: np.dtype, value: np.ndarray | None, writes: int = 0
    ) -> View:
        """A new filled array. The caller will write about `writes` scattered runs into it."""
        result = self.empty(shape, dtype)
        self.fill(result, value)
        return result

    def scalar(self, value: np.ndarray | None, dtype: np.dtype) -> View:
        """A 0-d host array, or zero, for steps to read."""
        return self.full((), dtype, value)

    def copy_all(self, whole: View, pairs: Sequence[tuple[View, View]]) -> None:
        """`copy` into views that cover `whole` exactly."""
        for target, source in pairs:
            self.copy(target, source)

    def cast(
        self, target: View, source: View, factors: Sequence[View] = (), checks: bool = False
    ) -> None:
        """Cast, times `factors[0]` plus `factors[1]` if there are any. It takes any byte order."""
        once = source.unbroadcast()
        repeats = once.size < target.size and not factors and any(target.strides)
        if not target.size:
            return
        if repeats or not target.dtype.isnative:
            result = self.empty(once.shape if repeats else target.shape, native(target.dtype))
            self.cast(result, once, factors, checks)
            self.copy(target, result)
            return
        self._map("scale" if factors else "cast", target, (once, *factors), checks)

    def _map(self, operation: str, target: View, operands: Sequence[View], checks: bool) -> None:
        operands = [x if x.dtype.isnative else self.packed(x) for x in operands]
        result, *elements = (element_or_time(x.dtype) or "" for x in (target, *operands))
        formula = Formula(operation, result, tuple(elements))
        self.evaluate(formula, target, [x.broadcast(target.shape) for x in operands], checks)

    def copy(self, target: View, source: View) -> None:
        """Broadcast `source` over `target`, whose dtype may differ in its byte order."""
        if not target.size:
            return
        if target.dtype.isnative != source.dtype.isnative:
            self.move(target.as_bytes(), source.as_bytes())
            return
        for run in field_runs(target.dtype):
            self.move(target.field(*run), source.field(*run))

    def copied(
        self, source: View, shape: Shape | None = None, dtype: np.dtype | None = None
    ) -> View:
        """`source` in a new array, of its own shape and dtype unless others are given."""
        shape, dtype = source.shape if shape is None else shape, dtype or source.dtype
        result = self.empty(shape, dtype)
        self.copy(result, source)
        return result

    def packed(self, array: View) -> View:
        """`array`, C-contiguous and in native byte order."""
        if array.is_dense and array.dtype.isnative:
            return array
        return self.copied(array, dtype=native(array.dtype))

    def check(self, indices: Indices[View], dims: Shape) -> None:
        """`find_bad_index`, unless there can be none."""
        if indices.count and indices.needs_check(dims):
            self.find_bad_index(indices, dims)

    def labels(self, offsets: Indices[View]) -> Indices[View]:
        """The same indices in the form "positions"."""
        result = self.empty(offsets.outer, INT64)
        self.label(result, offsets)
        return Indices.of(result, offsets.policy, offsets.into, "positions")

    # The requests.

    def build(self, request: Request[View], out: View | None) -> View:
        """Add the steps for `request`, and return its result: `out`, or a whole new buffer."""
        match request:
            case Copy():
                return self._regions(request, out)
            case Mosaic():
                return self._mosaic(request, out)
            case Join():
                return self._mosaic(request.as_mosaic(), out)
            case Sum():
                return self._sum(request, out)
            case Map():
                result = self.empty(request.shape, request.dtype)
                if result.size:
                    self._map(request.operation, result, request.arrays, checks=False)
                return self._moved(result, out, request.dtype)
            case Label():
                return self._moved(self.labels(request.indices).arrays[0], out, request.dtype)
            case Gather():
                return self._gather(request, out)
            case Scatter(base=None):
                return self._reduce(request, out)
            case Scatter(base=View() as base):
                return self._scatter(request, base, out)
            case Dot():
                result = self.empty(request.shape, request.dtype)
                self.dot_rows(result, request)
                return self._moved(result, out, request.dtype)
        raise TypeError(f"this device cannot {type(request).__name__.lower()}")

    def _regions(self, request: Copy[View], out: View | None) -> View:
        sources = [source[taken] for source, taken, _ in request.regions]
        dtype, fresh = native(request.dtype), out is None
        if out is None and request.zeros:
            out = self.full(request.shape, request.dtype, None, sum(x.size for x in sources))
        elif out is None:
            out = self.empty(request.shape, request.dtype)
        else:
            # Unless zeros are written first, the first region is read before any write.
            first = 0 if request.zeros else 1
            sources[first:] = [self._apart(source, out) for source in sources[first:]]
            for once in (x.unbroadcast() for x in sources if needs_range_check(x.dtype, dtype)):
                self.cast(self.empty((), dtype).broadcast(once.shape), once, checks=True)
            if request.zeros:
                self.fill(out, None)
        for source, region in zip(sources, request.regions, strict=True):
            target, checks = out[region.where], fresh and needs_range_check(source.dtype, dtype)
            if request.scales or native(source.dtype) != dtype:
                source, *factors = (self._apart(x, out) for x in (source, *self._factors(request)))
                self.cast(target, source, factors, checks)
            else:
                self.assign(target, source)
        return out

    def _factors(self, request: Copy[View]) -> list[View]:
        """Times 1 and plus -0 change nothing."""
        dtype, given = widened(request.dtype), [(request.scale, 1.0), (request.offset, -0.0)]
        return [x or self.scalar(np.array(y, dtype), dtype) for x, y in given if request.scales]

    def _mosaic(self, request: Mosaic[View], out: View | None) -> View:
        result = out or self.empty(request.shape, request.dtype)
        pairs = [
            (result[where], self._apart(x[taken], result)) for x, taken, where in request.regions
        ]
        if request.repeats:
            ((_, source),) = pairs
            self.copy(result.split(request.repeats), source.split((1,) * source.ndim))
            return result
        if request.filled:
            fill = self.scalar(request.fill, request.dtype)
            pairs += [(result[where], fill) for where in request.filled]
        self.copy_all(result, pairs)
        return result

    def _sum(self, request: Sum[View], out: View | None) -> View:
        inputs, dtype = request.arrays, request.dtype
        if out is not None and out.is_dense and dtype.isnative:
            result = out
            inputs = [x if x.is_same(out) else self._apart(x, out) for x in inputs]
        else:
            result = self.empty(request.shape, native(dtype))
        if result.size:
            self.sum(result, inputs)
        return self._moved(result, out, dtype)

    def _gather(self, request: Gather[View], out: View | None) -> View:
        direct = self.usable(out, *request.arrays)
        result = direct or self.empty(request.shape, request.dtype)
        if direct or not result.nbytes:
            self.check(request.indices, request.dims)
        if result.nbytes:
            self.gather_rows(result, request)
        return self._moved(result, out, request.dtype)

    def _scatter(self, request: Scatter[View], base: View, out: View | None) -> View:
        in_place = out is not None and base.is_same(out)
        if out is not None:
            # Not `_apart`, since indices must keep their shape.
            arrays = [self.copied(x) if x.overlaps(out) else x for x in request.indices.arrays]
            request.indices = replace(request.indices, arrays=tuple(arrays))
            request.updates = self._apart(request.updates, out)
        busy = bool(base.nbytes and request.indices.count)
        divides = request.divides_integers
        checked = not busy or divides or (out is not None and not in_place)
        if checked:
            self.check(request.indices, request.dims)
        if busy and divides:
            self.find_zero_divisor(request)
        result = out or self.empty(base.shape, base.dtype)
        self.assign(result, base)
        for at, run in enumerate(field_runs(base.dtype) if busy else ()):
            part = replace(request, updates=request.updates.field(*run))
            self.scatter_rows(result.field(*run), part, in_place and not checked and not at)
        return result

    def _reduce(self, request: Scatter[View], out: View | None) -> View:
        direct, busy = self.usable(out, *request.arrays), request.has_work
        if request.indices.form == "offsets" and not busy:
            self.labels(request.indices)
        if direct or not busy:
            self.check(request.indices, request.dims)
            if request.sources:
                self.check(request.sources, request.source_dims)
        if busy:
            return self._moved(self.reduce_rows(request, direct), out, request.dtype)
        result = out or self.empty(request.shape, request.dtype)
        self.fill(result, request.fill)
        return result

    def usable(self, out: View | None, *inputs: View) -> View | None:
        """`out`, if a kernel can treat it as a new array."""
        if out is None or not out.is_dense or any(map(out.overlaps, inputs)):
            return None
        return out if field_runs(out.dtype) == ((0, out.itemsize),) else None

    def assign(self, target: View, source: View) -> None:
        """`copy`, for views that may overlap."""
        if not source.is_same(target):
            self.copy(target, self._apart(source, target))

    def _apart(self, source: View, target: View) -> View:
        """`source`, copied if writing to `target` could change it."""
        return self.copied(source.unbroadcast()) if source.overlaps(target) else source

    def _moved(self, result: View, out: View | None, dtype: np.dtype) -> View:
        if out is None:
            return result if result.dtype == dtype else self.copied(result, dtype=dtype)
        self.assign(out, result)
        return out
