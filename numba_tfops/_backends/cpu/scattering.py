"""The steps of a scatter that applies each update straight to its target."""

from functools import partial
from math import prod

from numba_tfops._backends.builder import NO_FAULT
from numba_tfops._backends.requests import Scatter
from numba_tfops._core.dtypes import INT64, native
from numba_tfops._core.view import View
from numba_tfops._core.views import is_dense

from . import tuning
from .kernels import scatter
from .kernels.describe import most_tuples
from .kernels.locate import MAX_AHEAD
from .plans.method import sharing_of
from .plans.reduce import position_step
from .plans.scatter import FIND_ZEROS, ScatterPlan, plan_balance, plan_scatter, plan_step
from .steps import Steps


class Scattering:
    """Some updates in native byte order, unless they are only moved, into a non-empty target."""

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
        one_block = sharing == "serial" and self.count <= tuning.BLOCK  # `scan` checks it first
        if guard and sharing != "partition" and not one_block:
            self._check()
        if sharing == "serial":
            operands = target, self.updates, self.indices, steps.constant(plan.whole)
            steps.launch(plan.scan if one_block else plan.serial, *operands, thread_count=1)
        else:
            self._shared(plan, target, self.updates, partitions=sharing == "partition")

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
