"""Run a request a slab at a time, if an argument would otherwise be packed whole.

Kernels need long contiguous rows in the terms of a sum, and work best on such rows of updates.
Packing a slab of them takes little memory, and leaves them in the cache.
"""

from abc import ABC
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from math import prod

from numba_tfops._backends.indices import cut
from numba_tfops._backends.requests import Copy, Region, Request, Scatter, Sum
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.types import S, Strided
from numba_tfops._core.view import View
from numba_tfops._reductions.record import NARROW_SUM_UPDATES

from . import tuning
from .copy.elementwise_plan import has_long_rows
from .reduce.cells_plan import position_step
from .reduce.engines_plan import is_direct
from .reduce.passes_plan import passes
from .reduce.stream_plan import gains_by_packing
from .turning import Turn, turned_reduction


def _bytes_to_pack(terms: Sequence[Strided]) -> int:
    return sum(x.size * x.itemsize for x in terms if not has_long_rows(x))


def _layout_of(array: Strided) -> View:
    return View(0, array.shape, array.strides, array.dtype)


def scratch_bytes(request: Request[S], out: S | None) -> int:
    """What packing would take, if that is more than a slab and slabs can do the request; or 0."""
    if isinstance(request, Sum):
        is_large = (
            len(request.arrays) * prod(request.shape) * request.dtype.itemsize > tuning.SLAB_BYTES
        )
        size = _bytes_to_pack(request.arrays) if is_large else 0
        return size if size > tuning.SLAB_BYTES else 0
    if not isinstance(request, Scatter) or 0 in request.shape:
        return 0
    indices, size = request.indices, prod(request.slices) * request.updates.itemsize
    if size <= tuning.SLAB_BYTES or request.updates.shape[:1] <= (1,) or request.dtype.hasobject:
        return 0
    # The updates must be such that they can be applied a few at a time.
    if not (indices.outer and indices.are_stored) or indices.memo is not None:
        return 0
    scatter = replace(request, short_cells=indices.count <= NARROW_SUM_UPDATES).on(
        map(_layout_of, request.arrays)
    )
    if not is_direct(scatter.with_blocks()) or scatter.divides_integers:
        return 0
    if scatter.base is None and (not scatter.fill_is_identity or turned_reduction(scatter)):
        return 0
    target = View.dense(0, scatter.shape, scatter.dtype) if out is None else _layout_of(out)
    scatter.updates = scatter.updates.broadcast(scatter.slices)
    packs = position_step(scatter.updates, scatter) is None or gains_by_packing(scatter, target)
    return size if packs else 0


class SlabbedDevice(StridedDevice[S], ABC):
    def slabs(self, length: int, scratch: int) -> Iterable[slice]:
        """Cuts of an axis, for work that needs `scratch` bytes in all."""
        step = max(length * tuning.SLAB_BYTES // max(scratch, 1), 1)
        return (slice(start, start + step) for start in self.slab_starts(range(0, length, step)))

    def slab_starts(self, starts: range) -> Iterable[int]:
        return starts

    def run(self, request: Request[S], out: S | None = None) -> S:
        if scratch := scratch_bytes(request, out):
            if isinstance(request, Sum):
                # Each slab of a term is read before it is written, so `out` may be one of them.
                if self._is_apart(out, [term for term in request.arrays if term is not out]):
                    return self._sum(request, out)
            elif isinstance(request, Scatter) and self._is_apart(
                out, [*request.indices.arrays, request.updates]
            ):
                with suppress(IndexError):  # nothing is written, and the whole call will quote it
                    return self._scatter(request, out, scratch)
        return super().run(request, out)

    def sharing(self, requests: list[Scatter[S]]) -> list[dict[int, Scatter[S]]]:
        return passes(requests)

    def _is_apart(self, out: S | None, arrays: Sequence[S]) -> bool:
        return out is None or all(self.distance(out, array) is None for array in arrays)

    def _sum(self, request: Sum[S], out: S | None) -> S:
        """In the order of the first term's memory."""
        result = self.empty(request.shape, request.dtype) if out is None else out
        target, *terms = map(Turn.of(request.arrays[0]).forth, (result, *request.arrays))
        written = _layout_of(target)
        scratch = _bytes_to_pack(terms) + (0 if written.is_dense else written.nbytes)
        for part in self.slabs(target.shape[0], scratch):
            super().run(Sum([term[part] for term in terms]), target[part])
        return result

    def _scatter(self, request: Scatter[S], out: S | None, scratch: int) -> S:
        indices, base = request.indices, request.base
        if out is not None:
            self.check(indices, request.dims)
        if base is None:
            base = self.read(request.reduction.start(request.dtype), "a constant")
        result = self.run(Copy(request.shape, request.dtype, (Region(base),)), out)
        for part in self.slabs(indices.outer[0], scratch):
            updates = cut(request.updates, 1, part)
            some = replace(request, indices=indices.cut(part), updates=updates, base=result)
            super().run(some, result)
        return result
