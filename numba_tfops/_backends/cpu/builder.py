"""The host's primitives."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from numba_tfops._backends.builder import place_of
from numba_tfops._backends.requests import (
    Copy,
    Dot,
    Gather,
    Join,
    Mosaic,
    Request,
    Scatter,
    Sort,
    Sum,
)
from numba_tfops._core.combiners import NARROW_SUM_UPDATES, UPDATE
from numba_tfops._core.dtypes import INT64, native
from numba_tfops._core.view import View

from . import tuning
from .kernels.describe import most_tuples
from .long_sums import by_longest_cell, is_worth_counting
from .plans.copy import plan_padded_copy, plan_shift
from .plans.dot import plan_dot
from .plans.gather import plan_gather
from .plans.method import Method, is_direct, is_direct_if_short, method_of
from .plans.reduce import group_layout, reduction_of
from .plans.slices import plan_slices
from .plans.sum import plan_sum
from .reducing import Grouping, Reducing, readable
from .resuming import Resume, resume
from .runtime.jobs import Job
from .scattering import Scattering
from .steps import Steps


class HostBuilder(Steps):
    groups: View | None = None  # an index plan's grouping, the buffer that follows the given ones

    def build(self, request: Request[View], out: View | None) -> View:
        if isinstance(request, Copy):
            return self._padded(request, out) or super().build(request, out)
        if isinstance(request, Sort):
            indices = self.tuples(request.indices)
            dims = indices.into[: indices.depth]
            return Grouping(self, self.packed_indices(indices), dims).finish()
        if isinstance(request, Resume):
            return resume(self, request, out)
        if isinstance(request, Sum | Mosaic | Join):
            return super().build(request, out)
        if request.indices.memo is not None:
            dims = request.left.shape[:1] if isinstance(request, Dot) else request.dims
            layout = group_layout(most_tuples(request.indices.count), dims)
            self.groups = self.new_view((layout.size,), INT64)
            self.given += 1
        elif (
            not isinstance(request, Dot)
            and len(request.indices.outer) == 1
            and request.indices.count > 1
        ):
            self._note_per_tuple(request, out)
        result = super().build(request, out)
        if self.per_tuple and isinstance(request, Gather) and out is None:
            number = place_of(result.address)[0] - self.given
            allocator, shape, dtype, _ = self.allocations[number]
            self.allocations[number] = allocator, shape[1:], dtype, True
        return result

    def _note_per_tuple(self, request: Gather[View] | Scatter[View], out: View | None) -> None:
        """Note the buffers with an item for each index tuple. Only jobs that count those may
        touch them, or else the call serves one count alone."""
        if request.layout.axis if isinstance(request, Gather) else request.axis:
            return
        rows = [out]
        if isinstance(request, Scatter):
            sources = request.sources.arrays if request.sources else [request.updates]
            rows = [request.weights, *sources]
        views = [*request.indices.arrays, *filter(None, rows)]
        if not (out and any(view is not out and view.overlaps(out) for view in views)):
            counted = (view for view in views if view.shape[:1] == request.indices.outer)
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
        self.launch(
            plan_sum(result.dtype, result.size, len(inputs)), result, *map(self.packed, inputs)
        )

    def gather_rows(self, result: View, request: Gather[View]) -> None:
        params, layout, policy = request.params, request.layout, request.indices.policy
        indices = self.packed(request.indices.arrays[0])
        if self.per_tuple:
            self.per_tuple.add(place_of(result.address)[0])
            layout = layout._replace(shape=(most_tuples(layout.shape[0]), *layout.shape[1:]))
        axes = range(layout.axis, layout.axis + layout.depth)
        if not layout.batch_dims and policy.mode != "ignore":
            shape = *params.shape[: axes.start], request.indices.count, *params.shape[axes.stop :]
            rows = View.dense(result.address, shape, result.dtype)
            if job := plan_slices(params, axes, rows, indices.dtype, policy, gathers=True):
                return self.launch(job, result, params, indices)
        job, run = plan_gather(
            params.shape, params.strides, params.itemsize, layout, indices.dtype, policy
        )
        filler = (
            self.full((run,), params.dtype, request.fill) if policy.mode == "ignore" else params
        )
        self.launch(job, result, params, indices, filler)

    def dot_rows(self, result: View, request: Dot[View]) -> None:
        left, right = self.packed(request.left), self.packed(request.right)
        indices = self.packed_indices(request.indices)
        sources = request.sources and self.packed_indices(request.sources)
        job = plan_dot(Dot(left, indices, right, sources, request.kept))
        self.launch(job, result, left, right, indices.arrays[0], (sources or indices).arrays[0])

    def find_zero_divisor(self, request: Scatter[View]) -> None:
        Scattering(self, request).find_zero_divisor()

    def scatter_rows(self, target: View, request: Scatter[View], guard: bool) -> None:
        if job := self._by_slices(target, request):
            indices = self.packed(request.indices.arrays[0])
            if guard:
                self.check(replace(request.indices, arrays=(indices,)), request.dims)
            self.launch(job, target, request.updates, indices)
        else:
            request = request if request.combiner is UPDATE else self._in_native_order(request)
            self._combine(request, target, guard and not self.groups)

    def _by_slices(self, target: View, request: Scatter[View]) -> Job | None:
        indices = request.indices
        if request.combiner.name != "update" or len(indices.outer) != 1:
            return None
        rows, dtype = (
            request.updates.broadcast(indices.outer + request.row),
            native(indices.arrays[0].dtype),
        )
        return plan_slices(target, range(indices.depth), rows, dtype, indices.policy, gathers=False)

    def assign(self, target: View, source: View) -> None:
        alike = (source.shape, source.dtype) == (target.shape, target.dtype)
        shifted = alike and source.overlaps(target) and not source.is_same(target)
        if shifted and source.is_dense and self.usable(target):
            self.launch(plan_shift(target.nbytes), target, source)
        else:
            super().assign(target, source)

    def reduce_rows(self, request: Scatter[View], out: View | None) -> View:
        if request.combiner is not UPDATE or not request.is_plain:
            request = self._in_native_order(request)
        return self._combine(request, out if out and out.dtype == request.dtype else None)

    def _combine(self, request: Scatter[View], target: View | None, guard: bool = False) -> View:
        """Apply the updates to the base in `target`, or reduce them there or in a new array."""
        layout = target or View.dense(0, request.shape, request.dtype)
        count = most_tuples(request.indices.count)
        request = replace(request, short_cells=count <= NARROW_SUM_UPDATES)
        request = request if is_direct(request) else readable(self, request)
        method = method_of(request, layout)
        if is_worth_counting(request, for_scan=False) and is_direct_if_short(request, layout):
            method = "counted"
        sparse = method == "fold" and not group_layout(count, request.dims).complete
        if request.base is None and (method in ("direct", "counted") or sparse):
            if target:
                self.fill(target, request.fill)
            writes = count * max(request.indices.depth, 1) + request.updates.nbytes // 4096
            target = target or self.full(request.shape, request.dtype, request.fill, writes)
        result = target or self.empty(request.shape, request.dtype)
        if method == "direct":
            Scattering(self, request).onto(result, guard)
        elif method == "counted":
            by_longest_cell(
                self,
                request,
                if_short=lambda short: Scattering(self, short).onto(result, guard=False),
                otherwise=lambda long: Scattering(self, long).long_sum(result),
            )
        else:
            self._by_states(readable(self, request), method, result)
        return result

    def _by_states(self, request: Scatter[View], method: Method, target: View) -> None:
        def scan(request: Scatter[View]) -> None:
            Reducing(self, request, reduction_of(request, target)).scan(target)

        scanning = partial(scan, request)
        if is_worth_counting(request, for_scan=True):
            scanning = partial(by_longest_cell, self, request, scan, scan)
        folding = Reducing(self, request, reduction_of(request, target))
        if method == "fold":
            folding.fold(target, self.groups)
        elif method == "either":
            folding.fold_or(scanning, target, self.groups)
        else:
            scanning()

    def _in_native_order(self, request: Scatter[View]) -> Scatter[View]:
        if request.updates.dtype.isnative:
            return request
        fill = None if request.fill is None else request.fill.astype(native(request.dtype))
        updates = self.packed(request.updates.unbroadcast()).broadcast(request.updates.shape)
        return replace(request, updates=updates, fill=fill)
