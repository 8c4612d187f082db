"""The host's primitives."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import TypeVar

from numba_tfops._backends.builder import place_of
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import (
    Copy,
    Dot,
    Gather,
    Join,
    Label,
    Map,
    Mosaic,
    Nonzero,
    Request,
    Resume,
    Scan,
    Scatter,
    Several,
    Softmax,
    Sort,
    Sum,
    TiedSum,
)
from numba_tfops._core.dtypes import INT64, native
from numba_tfops._core.view import View
from numba_tfops._reductions import UPDATE

from . import tuning
from .copy.elementwise_plan import has_long_rows, plan_sum
from .copy.walk_plan import plan_padded_copy, plan_shift
from .indices import segments_plan
from .indices.gather_plan import plan_dot, plan_gather, plan_slices
from .indices.locate_plan import index_layout
from .indices.segments_plan import Sorting, segment_layout
from .reduce import engines_plan
from .reduce.cells_plan import readable
from .reduce.slices_plan import plan_scan, plan_softmax, plan_tied_sum
from .reduce.stream_plan import Streaming
from .runtime.describe import most_tuples
from .runtime.machine import CHECKED
from .steps import Steps
from .turning import Turn, turned_gather, turned_reduction

IndexedOnce = TypeVar(
    "IndexedOnce", bound=Gather[View] | Scatter[View] | Dot[View] | Sort[View] | Label[View]
)


class HostBuilder(Steps):
    def build(self, request: Request[View], out: View | None) -> View:
        if isinstance(request, Copy):
            return self._padded(request, out) or super().build(request, out)
        if isinstance(request, Resume):
            return engines_plan.resume(self, request, out)
        if isinstance(request, Sum | Mosaic | Join | Map | Nonzero):
            return super().build(request, out)
        if request.indices.memo is not None:
            size = segment_layout(request.indices, request.dims).size
            self.planned_segments = self.new_view((size,), INT64)
            self.given += 1
        elif isinstance(request, Gather | Scatter):
            self._note_per_tuple(request, out)
        if isinstance(request, Several):
            return self._several(request)
        if isinstance(request, Scan):
            return self._by_slices(request, out)
        if isinstance(request, TiedSum):
            plan_tied_sum(self, request, result := self.empty(request.shape, request.dtype))
            return result
        request = self._natively_indexed(request)
        if isinstance(request, Sort):
            return Sorting(self, request.indices, request.dims).finish()
        result = super().build(request, out)
        if self.per_tuple and isinstance(request, Gather) and out is None:
            number = place_of(result.address)[0] - self.given
            allocator, shape, dtype, _ = self.allocations[number]
            self.allocations[number] = allocator, shape[1:], dtype, True
        return result

    def _several(self, request: Several[View]) -> View:
        first = self._in_native_order(self._natively_indexed(request.scatters[0]))
        first, turn = turned_reduction(first) or (first, None)
        scatters = [
            replace(first, result_number=x.result_number, q=x.q, fill=x.fill)
            for x in request.scatters
        ]
        targets = [self.empty(x.shape, x.dtype) for x in scatters] if turn else request.results
        engines_plan.combine(self, scatters, targets)
        for result, target in zip(request.results, targets, strict=True):
            self.assign(result, turn.back(target) if turn else target)
        return request.results[0]

    def _by_slices(self, scan: Scan[View], out: View | None) -> View:
        request = self._in_native_order(self._natively_indexed(scan.scatter))
        direct, indices = self.usable(out, *request.arrays), request.indices
        if indices.form == "offsets" and (direct or not request.has_work):
            segments_plan.read_offsets(self, indices)
        elif direct or not request.has_work:
            self.check(indices, request.dims)
        request, turn = turned_reduction(request) or (request, None)
        result = direct if direct and not turn else self.empty(request.slices, request.dtype)
        if indices.policy.mode == "ignore" or not request.has_work:
            self.fill(result, request.fill)
        if request.has_work:
            plan = (
                partial(plan_softmax, is_log=scan.is_log)
                if isinstance(scan, Softmax)
                else plan_scan
            )
            plan(self, request, result)
        if turn:
            result = turn.back(result) if out else self.copied(turn.back(result))
        return self._moved(result, out, request.dtype)

    def _natively_indexed(self, request: IndexedOnce) -> IndexedOnce:
        request = replace(request, indices=self.native_indices(request.indices))
        if isinstance(request, Scatter | Dot) and request.sources:
            request.sources = self.native_indices(request.sources)
        return request

    def _note_per_tuple(self, request: Gather[View] | Scatter[View], out: View | None) -> None:
        """Note the buffers that have an item for each index tuple.

        The call serves any number of tuples as long as only jobs that count those touch them.
        """
        indices = request.indices
        axis = request.layout.axis if isinstance(request, Gather) else request.axis
        if axis or len(indices.outer) != 1 or indices.count < 2 or not indices.are_stored:
            return
        if CHECKED:  # kernels are confined to the views that the call was built for
            return
        rows = [out]
        if isinstance(request, Scatter):
            sources = request.sources.arrays if request.sources else [request.updates]
            rows = [request.weights, *sources]
        views = [*indices.arrays, *filter(None, rows)]
        if not (out and any(view is not out and view.overlaps(out) for view in views)):
            counted = (view for view in views if view.shape[:1] == indices.outer)
            self.per_tuple = {place_of(view.address)[0] for view in counted}

    def _padded(self, request: Copy[View], out: View | None) -> View | None:
        """Zeros around one large region, in a single pass, if that pays."""
        if not request.zeros or len(request.regions) != 1:
            return None
        ((source, taken, where),) = request.regions
        value, whole = source[taken], out or View.dense(0, request.shape, request.dtype)
        if not tuning.STREAM_BYTES // 2 <= whole.nbytes <= value.nbytes * tuning.MIN_PADDED_SHARE:
            return None
        if not value.nbytes or (out and not self.usable(out, value)):
            return None
        view, size = whole[where], whole.nbytes
        start, strides = view.address - whole.address, value.broadcast(view.shape).strides
        job = plan_padded_copy(view.shape, view.strides, strides, view.itemsize, start, size)
        if job is None:
            return None
        result = out or self.empty(request.shape, request.dtype)
        self.launch(job, result, value)
        return result

    def sum(self, result: View, inputs: Sequence[View]) -> None:
        def add(total: View, terms: Sequence[View]) -> None:
            terms = [x if x.dtype.isnative and has_long_rows(x) else self.packed(x) for x in terms]
            self.launch(plan_sum(terms), total, *terms)

        turn = Turn.of(inputs[0])
        turned = list(map(turn.forth, inputs))
        if sum(map(has_long_rows, turned)) <= 1 + sum(map(has_long_rows, inputs)):
            return add(result, inputs)
        add(total := self.empty(turned[0].shape, result.dtype), turned)
        self.copy(result, turn.back(total))

    def label(self, result: View, indices: Indices[View]) -> None:
        segments_plan.label(self, result, indices)

    def gather_rows(self, result: View, request: Gather[View]) -> None:
        params, layout, arrays = request.params, request.layout, request.indices.arrays
        indices, fills = index_layout(request.indices), request.indices.policy.mode == "ignore"
        turned = turned_gather(request)
        if self.per_tuple:
            self.per_tuple.add(place_of(result.address)[0])
            layout = layout._replace(shape=(most_tuples(layout.shape[0]), *layout.shape[1:]))
        axes = range(layout.axis, layout.axis + layout.depth)
        if not layout.batch_dims and not fills:
            shape = *params.shape[: axes.start], request.indices.count, *params.shape[axes.stop :]
            rows = View.dense(result.address, shape, result.dtype)
            job = plan_slices(params, axes, rows, indices, gathers=True)
            is_long = prod(params.shape[axes.stop :]) * params.itemsize >= tuning.OWN_JOB_BYTES
            if job and (is_long or not turned):
                return self.launch(job, result, params, *arrays)
        if turned:
            self.per_tuple, rows = None, self.empty(turned[0].shape, result.dtype)
            self.gather_rows(rows, turned[0])
            return self.copy(result, turned[1].back(rows))
        job, run = plan_gather(params.shape, params.strides, params.itemsize, layout, indices)
        filler = self.full((run,), params.dtype, request.fill) if fills else params
        self.launch(job, result, params, filler, *arrays)

    def dot_rows(self, result: View, request: Dot[View]) -> None:
        left = self.packed(request.left)
        right = self.packed(request.right)
        indices = request.indices
        job = plan_dot(replace(request, left=left, right=right))
        self.launch(job, result, left, right, *(request.sources or indices).arrays, *indices.arrays)

    def find_zero_divisor(self, request: Scatter[View]) -> None:
        Streaming(self, readable(self, request)).find_zero_divisor()

    def scatter_rows(self, target: View, request: Scatter[View], guard: bool) -> None:
        indices = request.indices
        if request.reduction is not UPDATE:
            request = self._in_native_order(request)
        elif len(indices.outer) == 1:
            rows, axes = request.updates.broadcast(request.slices), range(indices.depth)
            if job := plan_slices(target, axes, rows, index_layout(indices), gathers=False):
                if guard:
                    self.check(indices, request.dims)
                return self.launch(job, target, request.updates, *indices.arrays)
        engines_plan.combine(self, [request], [target], guard and indices.memo is None)

    def assign(self, target: View, source: View) -> None:
        alike = (source.shape, source.dtype) == (target.shape, target.dtype)
        shifted = alike and source.overlaps(target) and not source.is_same(target)
        if shifted and source.is_dense and self.usable(target):
            self.launch(plan_shift(target.nbytes), target, source)
        else:
            super().assign(target, source)

    def reduce_rows(self, request: Scatter[View], out: View | None) -> View:
        if not engines_plan.only_moves(request):
            request = self._in_native_order(request)
            if turned := turned_reduction(request):
                result = turned[1].back(engines_plan.combine(self, [turned[0]], []))
                return result if out else self.copied(result)
        targets = [out] if out and out.dtype == request.dtype else []
        return engines_plan.combine(self, [request], targets)

    def _in_native_order(self, request: Scatter[View]) -> Scatter[View]:
        if request.updates.dtype.isnative:
            return request
        fill = None if request.fill is None else request.fill.astype(native(request.dtype))
        updates = self.packed(request.updates.unbroadcast()).broadcast(request.updates.shape)
        return replace(request, updates=updates, fill=fill)
