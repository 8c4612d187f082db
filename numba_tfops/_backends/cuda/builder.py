"""The GPU's primitives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import (
    Dot,
    Gather,
    Nonzero,
    Request,
    Scan,
    Scatter,
    Several,
    Softmax,
    TiedSum,
)
from numba_tfops._core.dtypes import element_of, native
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View

from . import indices as indexing
from . import runs, segments, tuning
from .plans.walks import Spec, alignment, blocks_for, sign_free
from .queue import Queue
from .scattering import Scattering
from .tuning import MAX_FUSED, MAX_SUM_LANES

Indexed = TypeVar("Indexed", Gather[View], Scatter[View], Dot[View], TiedSum[View])


class GpuBuilder(Queue):
    """Its kernels read indices in the form "tuples", and those that fold read offsets too."""

    def build(self, request: Request[View], out: View | None) -> View:
        match request:
            case Several(scatters=[first, *_]):
                first = self._readable(first, keeps_offsets=not first.reduction.needs_segment)
                for each, result in zip(request.scatters, request.results, strict=True):
                    self.reduce_rows(
                        replace(each, indices=first.indices, sources=first.sources), result
                    )
                return request.results[0]
            case Scan():
                return self._moved(self._by_slices(request), out, request.dtype)
            case TiedSum():
                result = self.full(request.shape, request.dtype, None)
                segments.tied_sum(self, self._readable(request), result)
                return result
            case Nonzero():
                result = self.empty(request.shape, request.dtype)
                if result.size:
                    runs.nonzero(self, request.mask, result)
                return result
            case Scatter():
                request = self._readable(request, keeps_offsets=not request.reduction.needs_segment)
            case Gather():
                request = self._readable(request)
            case Dot():
                request = self._readable(request)
        return super().build(request, out)

    def _readable(self, request: Indexed, keeps_offsets: bool = False) -> Indexed:
        request = replace(request)
        if not (keeps_offsets and request.indices.form == "offsets"):
            request.indices = indexing.as_tuples(self, request.indices)
        if not isinstance(request, Gather) and request.sources:
            request.sources = indexing.as_tuples(self, request.sources)
        return request

    def _by_slices(self, scan: Scan[View]) -> View:
        request = self._readable(scan.scatter, keeps_offsets=scan.scatter.has_work)
        result = self.empty(request.slices, native(request.dtype))
        if not request.has_work:
            self.check(request.indices, request.dims)
            self.fill(result, request.fill)
        elif isinstance(scan, Softmax):
            segments.softmax(self, replace(scan, scatter=request), result)
        else:
            if request.indices.policy.mode == "ignore":
                self.fill(result, request.fill)
            Scattering(self, replace(request, weights=result)).scan()
        return result

    def label(self, result: View, indices: Indices[View]) -> None:
        indexing.checked_offsets(self, indices.arrays[0], result.size, result)

    def sum(self, result: View, inputs: Sequence[View]) -> None:
        add(self, result, inputs)

    def find_bad_index(self, indices: Indices[View], dims: Shape) -> None:
        indexing.find_bad_index(self, indices.arrays[0], dims, indices.policy)

    def find_zero_divisor(self, request: Scatter[View]) -> None:
        Scattering(self, request).find_zero_divisor()

    def gather_rows(self, result: View, request: Gather[View]) -> None:
        indexing.gather_rows(self, result, request)

    def dot_rows(self, result: View, request: Dot[View]) -> None:
        indexing.dot_rows(self, result, request)

    def scatter_rows(self, target: View, request: Scatter[View], guard: bool) -> None:
        Scattering(self, request).into(target)

    def reduce_rows(self, request: Scatter[View], out: View | None) -> View:
        result = out or self.empty(request.shape, request.dtype)
        if request.reduction.needs_segment:
            segments.rank(self, request, result)
        else:
            Scattering(self, request).into(result)
        return result


def add(queue: Queue, result: View, inputs: Sequence[View]) -> None:
    """A thread reads its element of every input before it writes, so `result` may be one."""
    if len(inputs) == 1:
        queue.assign(result, inputs[0])
        return
    if not queue.can_compute_on(result):
        staged = queue.empty(result.shape, native(result.dtype))
        add(queue, staged, inputs)
        queue.copy(result, staged)
        return
    inputs = [queue.computable(array, dense=True) for array in inputs]
    addresses = [array.address for array in inputs]
    element, itemsize = sign_free(element_of(result.dtype) or ""), result.itemsize
    end, lanes = result.size * itemsize, 1
    if end >= tuning.SMALL_BYTES:
        lanes = min(alignment(result.address, *addresses) // itemsize, MAX_SUM_LANES)
    fused = len(inputs) <= MAX_FUSED
    table = None if fused else queue.table(addresses)
    slots = (table.address, len(inputs)) if table else addresses
    tail = end - end % (lanes * itemsize)
    for start, stop, each in (0, tail, lanes), (tail, end, 1):
        if blocks := blocks_for((stop - start) // (each * itemsize)):
            few, many = (len(inputs), element, each), (element, each)
            spec = Spec("summing.sum_few", few) if fused else Spec("summing.sum_many", many)
            queue.launch(spec, blocks, result.address, start, stop, *slots)
