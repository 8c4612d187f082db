"""The steps of a scatter that applies each update straight to its target."""

from functools import partial
from math import prod

from numba_tfops._backends.requests import Scatter
from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.combiners import NARROW_SUM_UPDATES
from numba_tfops._core.dtypes import INT32, INT64, native
from numba_tfops._core.indexing import IGNORE, STRICT
from numba_tfops._core.view import View
from numba_tfops._core.views import dense_strides, is_dense

from . import tuning
from .kernels import long_scatter, scatter
from .kernels.describe import most_tuples
from .kernels.locate import MAX_AHEAD
from .plans.indices import locator, plan_flatten
from .plans.method import sharing_of
from .plans.reduce import position_step
from .plans.scatter import FIND_ZEROS, ScatterPlan, plan_balance, plan_scatter, plan_step
from .runtime.jobs import COUNT, Job
from .runtime.machine import LINE
from .steps import Steps


class Scattering:
    """Some updates into a non-empty target. Unless they are only moved, they are native numbers."""

    def __init__(self, steps: Steps, request: Scatter[View]) -> None:
        self.steps, self.request, self.policy = steps, request, request.indices.policy
        self.count, self.depth = most_tuples(request.indices.count), request.indices.depth
        self.indices = steps.packed(request.indices.arrays[0])
        self.updates, self.step = self._as_rows(request.updates)

    def find_zero_divisor(self) -> None:
        plan = self._plan(FIND_ZEROS, View.dense(0, self.request.shape, native(self.request.dtype)))
        operands = self.updates, self.updates, self.indices, self.steps.constant(plan.whole)
        self.steps.launch(plan.scan, *operands, thread_count=1, report=_as_zero_divisor)

    def _as_rows(self, updates: View) -> tuple[View, int]:
        """Contiguous rows, and the bytes from one to the next."""
        outer, row = self.request.indices.outer, self.request.row
        spread = updates.broadcast(outer + row)
        step = position_step(spread, 0, outer)
        if step is not None and is_dense(row, spread.strides[len(outer) :], updates.itemsize):
            return updates, step
        if step == 0:
            return self.steps.copied(spread[(*(0,) * len(outer), ...)]), 0
        return self.steps.copied(spread), prod(row) * updates.itemsize

    def _plan(self, op: str, target: View) -> ScatterPlan:
        layouts = target.shape, target.strides, target.dtype, self.step
        return plan_scatter(op, *layouts, self.count, self.depth, self.indices.dtype, self.policy)

    def onto(self, target: View, guard: bool) -> None:
        steps, plan = self.steps, self._plan(self.request.combiner.step, target)
        if plan.min_threads:
            steps.shared_cost = max(steps.shared_cost, plan.scan.cost)
        sharing = sharing_of(plan, self.count, steps.thread_count)
        if sharing != "partition" and (flat := self._flattened(target, guard)):
            return self.onto(flat, guard=False)
        one_block = sharing == "serial" and self.count <= tuning.BLOCK  # `scan` checks it first
        if guard and sharing != "partition" and not one_block:
            self._check()
        if sharing == "serial":
            operands = target, self.updates, self.indices, steps.constant(plan.whole)
            steps.launch(plan.scan if one_block else plan.serial, *operands, thread_count=1)
        else:
            self._shared(plan, target, self.updates, partitions=sharing == "partition")

    def long_sum(self, target: View) -> None:
        """Add float32 or complex64 into dense zeros, where some rows must go on in float64."""
        steps, dims, plan = self.steps, self.request.dims, self._plan("add", target)
        if plan.min_threads:
            steps.shared_cost = max(steps.shared_cost, plan.scan.cost)
        threads = min(steps.thread_count, tuning.FILTER_THREADS) if plan.min_threads else 1
        rows = locator(dims, dense_strides(dims, 1), 0, self.indices.dtype, self.policy)
        if threads > 1:
            parts = steps.balanced(
                plan_balance(rows, plan.scan.cost, threads), threads, self.indices
            )[0]
        else:
            parts = steps.constant(plan.whole[None])
        row_bytes = target.nbytes // prod(dims)
        fields = long_scatter.LongScatter(
            wide_applier=long_scatter.scatter_widening(row_bytes == 4),
            tuples=COUNT,
            row_bytes=row_bytes,
            slots=self.count // NARROW_SUM_UPDATES,
            slot_bytes=LINE + -(-2 * row_bytes // LINE) * LINE,
            rows=rows,
            scatter=plan.scan.fields,  # type: ignore[arg-type]
        )
        wide = steps.full(
            (fields.slots * fields.slot_bytes // INT64.itemsize,), INT64, None, self.count
        )
        counts, taken = steps.full(dims, INT32, None, self.count), steps.full((1,), INT64, None)
        job = Job(long_scatter.long_scatter(), fields, parts.shape[0], plan.scan.cost, written=4)
        operands = target, wide, counts, taken, self.updates, self.indices, parts
        steps.launch(job, *operands, thread_count=threads)

    def _flattened(self, target: View, guard: bool) -> View | None:
        """Check many long tuples on all threads, and keep short positions, if that saves time.

        Those stand for the indices from then on, and this is the target that they index.
        """
        depth, dtype = self.depth, self.indices.dtype
        size = depth * dtype.itemsize
        if depth < 2 or size <= INT32.itemsize or self.count * size < tuning.FAR_INPUT_BYTES:
            return None
        dims, strides = target.shape[:depth], target.strides[:depth]
        plan = plan_flatten(self.count, dims, strides, dtype, self.policy)
        if plan is None:
            return None
        self.steps.shared_cost = max(self.steps.shared_cost, plan.job.cost)
        if not guard and self.steps.thread_count == 1:
            return None
        positions = self.steps.empty((self.count,), INT32)
        self.steps.launch(plan.job, positions, self.indices)
        self.indices, self.depth = positions, 1
        self.policy = IGNORE if self.policy.mode == "ignore" else STRICT
        shape, strides = (plan.size, *target.shape[depth:]), (plan.stride, *target.strides[depth:])
        return target.restrided(shape, strides, plan.low)

    def _check(self) -> None:
        if self.policy.can_refuse(self.request.dims):
            self.steps.find_bad_index(self.indices, self.request.dims, self.policy)

    def _shared(self, plan: ScatterPlan, target: View, updates: View, partitions: bool) -> None:
        """Each destination has one writer. A sample of the indices decides which."""
        steps, threads = self.steps, self.steps.thread_count
        launch = partial(steps.launch, thread_count=threads)
        balance = plan_balance(plan.locator, plan.scan.cost, threads, plan.cutting)
        table, bounds = steps.balanced(balance, threads, self.indices)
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


def _as_zero_divisor(fault: int) -> int:
    return fault if fault == NO_FAULT else ~fault
