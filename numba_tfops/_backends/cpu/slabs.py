"""Run a request a slab at a time, if arguments would otherwise be packed whole.

Kernels read contiguous indices, updates and terms. Packing a slab of them takes little memory, and
leaves them in the cache.
"""

from abc import ABC
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

from numba_tfops._backends.requests import Copy, Gather, Indices, Region, Request, Scatter, Sum, cut
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.types import S, Shape
from numba_tfops._core.views import is_dense

from . import tuning
from .plans.method import is_stepwise


def _packed_bytes(array: Any, shape: Shape) -> int:
    """What packing `array` takes, once it is broadcast to `shape`."""
    dense = array.shape == shape and is_dense(shape, array.strides, array.itemsize)
    return 0 if dense else prod(shape) * array.itemsize


def _index_bytes(indices: Indices[Any]) -> int:
    if indices.form == "axes" and indices.depth > 1:
        return indices.count * indices.depth * indices.arrays[0].itemsize
    return sum(_packed_bytes(array, array.shape) for array in indices.arrays)


def _most_packed(request: Any) -> int:
    """A bound that is quick to find."""
    if type(request) is Sum:
        return request.arrays[0].nbytes * len(request.arrays)
    if type(request) not in (Gather, Scatter):
        return 0
    row = prod(request.row) * request.updates.itemsize if type(request) is Scatter else 0
    return request.indices.count * (8 * request.indices.depth + row)


class SlabbedDevice(StridedDevice[S], ABC):
    def slabs(self, length: int, scratch: int) -> Iterable[slice]:
        """Cuts of an axis, for work that needs `scratch` bytes in all."""
        step = max(length * tuning.SLAB_BYTES // max(scratch, 1), 1)
        return (slice(start, start + step) for start in self.slab_starts(range(0, length, step)))

    def slab_starts(self, starts: range) -> Iterable[int]:
        return starts

    def run(self, request: Request[S], out: S | None = None) -> S:
        if _most_packed(request) > tuning.SLAB_BYTES:
            with suppress(IndexError):  # nothing is written, and only the whole call can quote it
                if (result := self._in_slabs(request, out)) is not None:
                    return result
        return super().run(request, out)

    def _in_slabs(self, request: Request[S], out: S | None) -> S | None:
        if isinstance(request, Sum):
            scratch = sum(_packed_bytes(term, request.shape) for term in request.arrays)
        elif isinstance(request, Gather | Scatter) and request.indices.outer:
            scratch = _index_bytes(request.indices)
            if isinstance(request, Scatter) and request.updates.shape[:1] > (1,):
                scratch += _packed_bytes(request.updates, request.indices.outer + request.row)
        else:
            return None
        if scratch <= tuning.SLAB_BYTES or 0 in request.shape:
            return None
        others = request.arrays
        if isinstance(request, Scatter):
            others = (*request.indices.arrays, request.updates)
        elif isinstance(request, Sum):  # each slab of a term is read before it is written
            others = [term for term in others if term is not out]
        if out is not None and any(self.distance(out, x) is not None for x in others):
            return None
        if isinstance(request, Sum):
            return self._sum(request, out)
        if isinstance(request, Gather):
            return None if request.layout.axis else self._gather(request, out, scratch)
        stepwise = request.indices.memo is None and is_stepwise(request)
        return self._scatter(request, out, scratch) if stepwise else None

    def _sum(self, request: Sum[Any], out: Any) -> S:
        """In the order of the first term's memory."""
        result: Any = self.empty(request.shape, request.dtype) if out is None else out
        strides = request.arrays[0].strides
        order = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
        target, *terms = (array.transpose(order) for array in (result, *request.arrays))
        scratch = sum(_packed_bytes(array, target.shape) for array in (target, *terms))
        for part in self.slabs(target.shape[0], scratch):
            super().run(Sum([term[part] for term in terms]), target[part])
        return result

    def _check(self, indices: Indices[S], dims: Shape, scratch: int) -> None:
        for part in self.slabs(indices.outer[0], scratch):
            self.check(indices.cut(part), dims)

    def _gather(self, request: Gather[S], out: S | None, scratch: int) -> S:
        if out is not None:
            self._check(request.indices, request.dims, scratch)
        result = self.empty(request.shape, request.dtype) if out is None else out
        for part in self.slabs(request.shape[0], scratch):
            layout = request.layout._replace(shape=result[part].shape)
            some = replace(request, indices=request.indices.cut(part), layout=layout)
            super().run(some, result[part])
        return result

    def _scatter(self, request: Scatter[S], out: S | None, scratch: int) -> S:
        indices, base = request.indices, request.base
        if out is not None:
            self._check(indices, request.dims, _index_bytes(indices))
        if base is None:
            base = self.read(request.combiner.start(request.dtype), "a constant")
        result = super().run(Copy(request.shape, request.dtype, (Region(base),)), out)
        for part in self.slabs(indices.outer[0], scratch):
            updates = cut(request.updates, 1, part)
            some = replace(request, indices=indices.cut(part), updates=updates, base=result)
            super().run(some, result)
        return result
