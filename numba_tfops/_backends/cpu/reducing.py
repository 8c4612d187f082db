"""The steps of the methods that keep a state for each cell."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from numba_tfops._backends.requests import Indices, Scatter
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View

from . import tuning
from .kernels.describe import most_tuples
from .kernels.fill import MAX_PERIOD
from .kernels.group import SHUFFLED, STARTS
from .language.cells import empty_run, run_fields
from .plans import reduce as plans
from .plans.reduce import Reduction, States
from .plans.scatter import plan_balance, whole_part
from .steps import Steps

_BYTE = np.dtype(np.uint8)


class Grouping:
    """The grouping of packed indices, in two steps. See `plan_group`."""

    def __init__(
        self,
        steps: Steps,
        indices: Indices[View],
        dims: Shape,
        dropping: tuple[Indices[View], int] | None = None,
    ) -> None:
        self.steps, self.count = steps, most_tuples(indices.count)
        layout, (tuples,) = plans.group_layout(self.count, dims), indices.arrays
        finding, self.sorting, self.cursors = plans.plan_group(self.count, dims, indices, dropping)
        self.indices = tuples, dropping[0].arrays[0] if dropping else tuples
        self.groups = steps.empty((layout.size,), INT64)
        if finding:
            steps.fill(self.groups[: STARTS + 1 + layout.complete], None)
            steps.launch(finding, self.groups, tuples)

    def finish(self, sorts: bool = True) -> View:
        """Without `sorts`, the indices must have been found in order."""
        sizes = (self.count, self.count, self.cursors) if sorts else ()
        scratch = [self.steps.empty((size,), INT64) for size in sizes] or [self.groups] * 3
        self.steps.launch(self.sorting, self.groups, *scratch, *self.indices)
        return self.groups


def readable(steps: Steps, request: Scatter[View]) -> Scatter[View]:
    """The same request, in the layouts that `reduction_of` takes."""
    axis, outer, sources = request.axis, request.indices.outer, request.sources

    def by_position(array: View, shape: Shape) -> View:
        spread = array.broadcast(shape)
        if sources or plans.position_step(spread, axis, outer) is not None:
            return spread
        written = [size if axis <= at < axis + len(outer) else 1 for at, size in enumerate(shape)]
        return steps.copied(array, tuple(map(max, written, array.shape))).broadcast(shape)

    updates = request.updates
    if sources and updates.shape[axis] <= sources.count and not updates[(0,) * (axis + 1)].is_dense:
        updates = steps.packed(updates)  # its slices will be read several times
    return replace(
        request,
        indices=steps.packed_indices(request.indices),
        sources=sources and steps.packed_indices(sources),
        updates=by_position(updates, updates.shape if sources else request.slices),
        weights=request.weights and by_position(request.weights, request.slices),
    )


class Reducing:
    """Some readable updates in native byte order, into a non-empty target."""

    def __init__(self, steps: Steps, request: Scatter[View], work: Reduction) -> None:
        self.steps, self.request, self.work = steps, request, work
        updates, (indices,) = request.updates, request.indices.arrays
        # An operand that a kernel does not read is some other.
        self.operands = (
            updates,
            request.sources.arrays[0] if request.sources else indices,
            request.weights or updates,
        )

    def _fill(self) -> View:
        return self.steps.scalar(self.request.fill, self.request.dtype)

    def fold(self, target: View, planned: View | None) -> None:
        request, sources = self.request, self.request.sources
        dropping = (sources, self.work.table) if sources and request.drops_sources else None
        if dropping or not planned:
            planned = Grouping(self.steps, request.indices, request.dims, dropping).finish()
        self._fold(target, planned)

    def fold_or(self, scan: Callable[[], None], target: View, planned: View | None) -> None:
        """Fold if the indices turn out to be in order, and else take the steps that `scan` adds."""
        request = self.request
        if planned:
            self.steps.branch(planned[SHUFFLED], partial(self._fold, target, planned), scan)
            return
        grouping = Grouping(self.steps, request.indices, request.dims)
        fold = lambda: self._fold(target, grouping.finish(sorts=False))  # noqa: E731
        self.steps.branch(grouping.groups[SHUFFLED], fold, scan)

    def _fold(self, target: View, groups: View) -> None:
        self.steps.launch(plans.plan_fold(self.work), target, *self.operands, groups, self._fill())

    def scan(self, target: View) -> None:
        work = self.work = plans.scanned(self.work)
        cost = plans.scan_cost(work)
        shares = plans.most_shares(work) if cost >= tuning.PARALLEL_SCATTER_COST else 1
        if shares > 1:
            self.steps.shared_cost = max(self.steps.shared_cost, cost)
        states = plans.states_of(work, min(shares, self.steps.thread_count))
        if not states.size:
            self.steps.fill(target, self.request.fill)
            self.absorb(target, states)
            return
        memory = self.begin(states)
        if work.recipe.onto and not work.recipe.holds_changes:
            self.settle(target, memory, states, begins=True)
        self.absorb(memory, states)
        self.settle(target, memory, states)

    def begin(self, states: States) -> View:
        """New states that have taken no update."""
        steps, work, shape = self.steps, self.work, (states.shares, states.size)
        if not empty_run(work.recipe, 1).any():
            return steps.full(shape, _BYTE, None, work.tuples)
        memory = steps.empty(shape, _BYTE)
        runs = states.shares, work.state_bytes // work.run_bytes
        if work.run_bytes <= MAX_PERIOD:  # one pass repeats a short run
            parts = [(0, 1, empty_run(work.recipe, work.columns.size))]
        else:
            parts = run_fields(work.recipe, work.columns.size)
        for offset, repeats, pattern in parts:
            strides = states.size, work.run_bytes, pattern.size, 1
            places = memory.restrided((*runs, repeats, pattern.size), strides, offset)
            steps.move(places, steps.constant(pattern))
        return memory

    def absorb(self, memory: View, states: States, first_position: int = 0) -> None:
        """Unless threads have shares or pieces of their own, each takes a range of the rows."""
        steps, work, (indices,) = self.steps, self.work, self.request.indices.arrays
        cost, threads = plans.scan_cost(work), min(self.steps.thread_count, tuning.FILTER_THREADS)
        alone = states.shares * plans.piece_groups(work)[1] == 1 and not work.backwards
        large = work.state_bytes > tuning.CACHED_TARGET_BYTES or work.width >= tuning.MIN_FOLD_BYTES
        by_rows = alone and large and prod(work.dims) > 1 and cost >= tuning.PARALLEL_SCATTER_COST
        if by_rows:
            steps.shared_cost = max(steps.shared_cost, cost)
        if by_rows and threads > 1:
            parts = steps.balanced(
                plan_balance(plans.scan_locator(work, states), cost, threads), threads, indices
            )[0]
        else:
            parts, threads = steps.constant(whole_part(1)[None]), 0
        job = plans.plan_scan(work, states, parts.shape[0], first_position)
        steps.launch(job, memory, *self.operands, indices, parts, thread_count=threads)

    def settle(self, target: View, memory: View, states: States, begins: bool = False) -> None:
        self.steps.launch(
            plans.plan_settle(self.work, states, begins), target, memory, self._fill()
        )
