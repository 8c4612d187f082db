"""The steps of each method of scattering."""

from functools import partial
from math import prod

import numpy as np

from numba_tfops._backends.builder import NO_FAULT
from numba_tfops._backends.requests import Indices, Scatter
from numba_tfops._core.dtypes import FLOAT64, INT64, native, widened
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View
from numba_tfops._core.views import Axis, is_dense, merged

from . import tuning
from .kernels import scatter
from .kernels.describe import most_tuples
from .kernels.locate import MAX_AHEAD
from .plans import scatter as plans
from .plans.method import long_rows, method_of, sharing_of
from .plans.scatter import ADD_TO_SUMS, FIND_ZEROS, ScatterPlan, plan_step
from .steps import Steps

_ONE = np.ones((), np.int64)
Rows = tuple[View, int]  # contiguous rows of updates, and the bytes from one to the next


def sort(steps: Steps, indices: Indices[View], dims: Shape, count: int) -> View:
    """The (row, position) of each of up to `count` tuples, by row and then position."""
    tuples = steps.packed(indices.arrays[0])
    entries, spare = (steps.empty((count, 2), INT64) for _ in range(2))
    steps.launch(plans.plan_sort(count, dims, tuples.dtype, indices.policy), entries, spare, tuples)
    return entries


class Scattering:
    """Some updates in native byte order, unless they are only moved, into a non-empty target."""

    def __init__(self, steps: Steps, request: Scatter[View], entries: View | None) -> None:
        self.steps, self.request, self.entries = steps, request, entries
        self.combiner, self.policy = request.combiner, request.indices.policy
        self.count, self.depth = most_tuples(request.indices.count), request.indices.depth
        self.indices = steps.packed(request.indices.arrays[0])
        self.updates = self._as_rows(request.updates)

    def onto(self, target: View, guard: bool) -> None:
        method = method_of(self.request, self.count, target)
        if method == "direct":
            self._directly(self.combiner.step, target, self.updates, guard and not self.entries)
        elif method == "fold":
            self._fold(target, fresh=False)
        else:
            totals = self.steps.empty(target.shape, widened(target.dtype))
            self.steps.launch(plans.plan_widen(target.dtype, target.size), totals, target)
            self._through_totals(target, totals, None)

    def reduce(self, out: View | None) -> View:
        steps, request, combiner = self.steps, self.request, self.combiner
        shape, dtype, method = request.shape, request.dtype, method_of(request, self.count, None)
        if method in ("direct", "fold"):
            result = self._filled(out)
            if method == "fold":
                self._fold(result, fresh=True)
            else:
                self._directly(combiner.step, result, self.updates)
            return result
        result = totals = out or steps.empty(shape, dtype)
        filler = steps.full(request.row, dtype, request.fill)
        if method == "sums":
            words = plans.sums_words(dtype, request.row)
            sums = steps.full((*request.dims, words), FLOAT64, None, self.count)
            self._directly(ADD_TO_SUMS, sums, self.updates)
            job = plans.plan_settle_long(dtype, prod(request.dims), words, False)
            steps.launch(job, result, sums, sums, filler)
            return result
        if not combiner.selects and widened(dtype) != dtype:
            totals = steps.empty(shape, widened(dtype))
        steps.fill(totals, combiner.start(totals.dtype))
        self._through_totals(result, totals, filler)
        return result

    def find_zero_divisor(self) -> None:
        updates, dtype = self.updates[0], native(self.request.dtype)
        plan = self._plan(FIND_ZEROS, View.dense(0, self.request.shape, dtype), self.updates)
        operands = updates, updates, self.indices, self.steps.constant(plan.whole)
        self.steps.launch(plan.scan, *operands, thread_count=1, report=_as_zero_divisor)

    def _filled(self, out: View | None) -> View:
        request = self.request
        if out is None:
            writes = self.count * max(self.depth, 1) + request.updates.nbytes // 4096
            return self.steps.full(request.shape, request.dtype, request.fill, writes)
        self.steps.fill(out, request.fill)
        return out

    def _as_rows(self, updates: View) -> Rows:
        outer, row = self.request.indices.outer, self.request.row
        spread = updates.broadcast(outer + row)
        axes = merged(map(Axis, outer, [0] * len(outer), spread.strides))
        step = axes[0].source if axes else 0
        if len(axes) < 2 and is_dense(row, spread.strides[len(outer) :], updates.itemsize):
            return updates, step
        if len(axes) < 2 and not step:
            return self.steps.copied(spread[(*(0,) * len(outer), ...)]), 0
        return self.steps.copied(spread), prod(row) * updates.itemsize

    def _plan(self, op: str, target: View, updates: Rows) -> ScatterPlan:
        layouts = target.shape, target.strides, target.dtype, updates[0].dtype, updates[1]
        return plans.plan_scatter(
            op, *layouts, self.count, self.depth, self.indices.dtype, self.policy
        )

    def _directly(self, op: str, target: View, updates: Rows, guard: bool = False) -> None:
        steps, plan = self.steps, self._plan(op, target, updates)
        if plan.min_threads:
            steps.shared_cost = max(steps.shared_cost, plan.scan.cost)
        sharing = sharing_of(plan, self.count, steps.thread_count)
        one_block = sharing == "serial" and self.count <= tuning.BLOCK  # `scan` checks it first
        if guard and sharing != "partition" and not one_block:
            self._check()
        if sharing == "serial":
            operands = target, updates[0], self.indices, steps.constant(plan.whole)
            steps.launch(plan.scan if one_block else plan.serial, *operands, thread_count=1)
        else:
            self._shared(plan, target, updates[0], partitions=sharing == "partition")

    def _check(self) -> None:
        if self.policy.can_refuse(self.request.dims):
            self.steps.find_bad_index(self.indices, self.request.dims, self.policy)

    def _shared(self, plan: ScatterPlan, target: View, updates: View, partitions: bool) -> None:
        """Each destination has one writer. A sample of the indices decides which."""
        steps, threads = self.steps, self.steps.thread_count
        launch = partial(steps.launch, thread_count=threads)
        balance, samples = plans.plan_balance(plan, threads)
        table, bounds = (
            steps.empty((2 * threads, plan.whole.size), INT64),
            steps.empty((1 + threads,), INT64),
        )
        steps.launch(balance, table, bounds, steps.empty((samples,), INT64), self.indices)
        if not partitions:
            job = plan_step(scatter.scatter(), plan.scan, 2 * threads)
            launch(job, target, updates, self.indices, table)
            return
        # The indices are read once and dealt to their owners. No write precedes the last check.
        slabs = -(-self.count // tuning.SLAB)
        dealt = [steps.empty((self.count + MAX_AHEAD,), INT64) for _ in range(2)]
        dealt.append(steps.empty((slabs, threads), INT64))
        launch(plan_step(scatter.partition(), plan.scan, slabs, 3), *dealt, self.indices, bounds)
        job = plan_step(scatter.scatter_partitioned(), plan.scan, 2 * threads)
        launch(job, target, updates, table, *dealt, bounds)

    def _through_totals(self, result: View, totals: View, filler: View | None) -> None:
        """Scatter into `totals`, count each row's updates, then finish the rows of `result`."""
        steps, request, dtype = self.steps, self.request, result.dtype
        self._directly(self.combiner.step, totals, self.updates)
        tally = steps.full(request.dims or (1,), INT64, None, self.count)
        self._directly("add", tally, (steps.constant(_ONE), 0))
        stores, row_bytes = (
            totals is not result or bool(self.combiner.finish),
            result.nbytes // tally.size,
        )
        job = plans.plan_settle(
            self.combiner.name, dtype, tally.size, row_bytes, stores, bool(filler)
        )
        steps.launch(job, result, totals, tally, filler or tally)
        if slots := long_rows(request, self.count):  # their means are taken again
            (updates, step), words = self.updates, plans.sums_words(dtype, request.row)
            sums, rows = steps.empty((slots, words), FLOAT64), steps.empty((slots,), INT64)
            indexing = self.count, self.depth, self.indices.dtype, self.policy
            job = plans.plan_sum_long((*request.dims, words), dtype, step, *indexing)
            steps.launch(job, sums, rows, tally, updates, self.indices)
            job = plans.plan_settle_long(dtype, slots, words, True)
            steps.launch(job, result, sums, rows, filler or tally)

    def _fold(self, target: View, fresh: bool) -> None:
        steps, request, (updates, step) = self.steps, self.request, self.updates
        packed = Indices.of(self.indices, self.policy, request.shape)
        entries, initial = self.entries or sort(steps, packed, request.dims, self.count), updates
        if fresh and self.combiner.state != "position":
            initial = steps.full(request.row, target.dtype, self.combiner.start(target.dtype))
        layouts = target.shape, target.strides, target.itemsize, updates.dtype, step
        job = plans.plan_fold(self.combiner.name, *layouts, self.count, self.depth, fresh)
        steps.launch(job, target, updates, entries, initial)


def _as_zero_divisor(fault: int) -> int:
    return fault if fault == NO_FAULT else ~fault
