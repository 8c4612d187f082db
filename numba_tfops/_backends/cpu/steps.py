"""A prepared call on the host, and the part of its builder that allocates, launches and copies."""

from abc import ABC
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from math import prod

import numpy as np

from numba_tfops._backends.builder import Builder, place_of
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.strided import Fault
from numba_tfops._codegen.conventions import NO_FAULT, NO_MEMORY
from numba_tfops._core.dtypes import field_runs
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View
from numba_tfops._reductions.elementwise import Formula

from . import tuning
from .copy.compound_plan import plan_mosaic
from .copy.elementwise_plan import plan_formula
from .copy.walk_plan import plan_copy
from .indices.locate_plan import index_layout, plan_check
from .runtime import pool
from .runtime.describe import most_tuples
from .runtime.jobs import Job, Step

Allocator = Callable[[Shape, np.dtype], np.ndarray]
# With a true flag, the shape lacks its first axis, which is as long as the call's indices.
Allocation = tuple[Allocator, Shape, np.dtype, bool]
LEAN = 0  # as a number of threads: one, and no kernel that only saves time
_PLACEHOLDER = np.empty(0)  # for the buffers of a branch that is not taken


def allocator_for(shape: Shape, dtype: np.dtype) -> Allocator:
    pooled = tuning.POOLED_BYTES <= prod(shape) * dtype.itemsize <= pool.CAPACITY
    return pool.take if pooled and not dtype.hasobject else np.empty


class Prepared:
    """What to allocate and to launch. `result` is the number of the buffer that it gives."""

    __slots__ = ("allocations", "per_tuple", "result", "steps")

    def __init__(
        self,
        allocations: list[Allocation],
        steps: list[Step],
        result: int,
        per_tuple: set[int] | None,
    ) -> None:
        self.allocations, self.steps, self.result = allocations, steps, result
        self.per_tuple = per_tuple

    def run(self, count: int, buffers: list[np.ndarray]) -> np.ndarray:
        for allocate, shape, dtype, grows in self.allocations:
            buffers.append(allocate((count, *shape) if grows else shape, dtype))
        for step in self.steps:
            if (fault := step(count, buffers)) != NO_FAULT:
                raise MemoryError if fault == NO_MEMORY else Fault(fault)
        return buffers[self.result]


class Steps(Builder, ABC):
    """Builds a call for `thread_count` threads, without loading or compiling anything."""

    def __init__(self, given: int, thread_count: int) -> None:
        super().__init__(given)
        self.given = given
        self.thread_count = max(thread_count, 1)
        self.is_lean = thread_count == LEAN
        self.shared_cost = 0.0  # of the work whose steps depend on `thread_count`, if there is any
        self.jobs: list[Job] = []
        self.planned_segments: View | None = None  # an index plan's, in a buffer after the given
        self.per_tuple: set[int] | None = None  # see `PreparedCall`; here, allocated buffers too
        self.allocations: list[Allocation] = []
        self._steps: list[Callable[[], Step]] = []

    def depends_on_threads(self, cost: float) -> None:
        """Note that the steps of some work would differ for another `thread_count`."""
        self.shared_cost = max(self.shared_cost, cost)

    def given_per_tuple(self) -> set[int] | None:
        return self.per_tuple and {number for number in self.per_tuple if number < self.given}

    def finish(self, result: View) -> Prepared:
        """The call. Its kernels are loaded here, except for those behind a `branch`."""
        steps = [make() for make in self._steps]
        return Prepared(
            self.allocations, steps, place_of(result.address)[0], self.given_per_tuple()
        )

    def launch(
        self,
        job: Job,
        *operands: View,
        thread_count: int = 0,
        report: Callable[[int], int] | None = None,
    ) -> None:
        """Add a step. `report(fault)` may change what it returns."""
        touched = {place_of(view.address)[0] for view in operands}
        if self.per_tuple and self.per_tuple & touched and not job.per_tuple:
            self.per_tuple = None
        self.jobs.append(job)
        make = partial(job.step, operands, 1 if self.is_lean else thread_count)
        self._steps.append(make if report is None else lambda: partial(_reported, make(), report))

    def branch(
        self, word: View, if_zero: Callable[[], object], otherwise: Callable[[], object]
    ) -> None:
        """Add the steps of both. A call runs one set, by a word of an int64 buffer.

        Only that set's buffers are allocated, and only its kernels are loaded.
        """
        (buffer, offset), arms = place_of(word.address), self._arms(if_zero, otherwise)
        self._steps.append(lambda: partial(_branch, buffer, offset // word.itemsize, arms))

    def attempt(self, first: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Likewise. A call runs the first set, and if that stops at any fault, the other."""
        arms = self._arms(first, otherwise)
        self._steps.append(lambda: partial(_attempt, arms))

    def _arms(self, *adders: Callable[[], object]) -> list["_Arm"]:
        outer, arms = self._steps, []
        for add_steps in adders:
            self._steps, first = [], len(self.allocations)
            add_steps()
            own = self.allocations[first:]
            self.allocations[first:] = [(_not_yet, *allocation[1:]) for allocation in own]
            arms.append(_Arm(self.given + first, own, self._steps))
        self._steps = outer
        return arms

    def allocate(self, allocator: Allocator, shape: Shape, dtype: np.dtype) -> View:
        view = self.new_view(shape, dtype)
        self.allocations.append((allocator, shape, dtype, False))
        return view

    def constant(self, array: np.ndarray) -> View:
        """A small C-contiguous array that no step writes. The prepared call keeps it alive."""
        return self.allocate(lambda shape, dtype: array, array.shape, array.dtype)

    def empty(self, shape: Shape, dtype: np.dtype) -> View:
        return self.allocate(allocator_for(shape, dtype), shape, dtype)

    def full(
        self, shape: Shape, dtype: np.dtype, value: np.ndarray | None, writes: int = 0
    ) -> View:
        size = prod(shape) * dtype.itemsize
        if value is None or not any(value.tobytes()):
            if size > pool.LASTING_BYTES and writes * tuning.FAULT_BYTES < size:
                return self.allocate(pool.untouched_zeros, shape, dtype)
            is_sparse = 2 * writes * pool.HUGE_PAGE < size
            if is_sparse or not tuning.POOLED_BYTES <= size <= pool.CAPACITY:
                return self.allocate(np.zeros, shape, dtype)
        return super().full(shape, dtype, value)

    def move(self, target: View, source: View) -> None:
        job = plan_copy(target.shape, target.strides, source.shape, source.strides, target.itemsize)
        self.launch(job, target, source)

    def fill(self, target: View, value: np.ndarray | None) -> None:
        self.copy(target, self.scalar(value, target.dtype))

    def scalar(self, value: np.ndarray | None, dtype: np.dtype) -> View:
        return self.constant(np.zeros((), dtype) if value is None else value.astype(dtype))

    def evaluate(
        self, formula: Formula, target: View, operands: Sequence[View], checks: bool
    ) -> None:
        job, views = plan_formula(formula, target, operands)
        self.launch(job, *views)

    def copy_all(self, whole: View, pairs: Sequence[tuple[View, View]]) -> None:
        plain = field_runs(whole.dtype) == ((0, whole.itemsize),)
        if not (pairs and plain and all(source.dtype == whole.dtype for _, source in pairs)):
            return super().copy_all(whole, pairs)
        job, operands = plan_mosaic(whole, [(to, x.broadcast(to.shape)) for to, x in pairs])
        self.launch(job, *operands)

    def native_indices(self, indices: Indices[View]) -> Indices[View]:
        """The same in native byte order, which is all that a locator needs."""
        arrays = [x if x.dtype.isnative else self.packed(x) for x in indices.arrays]
        return replace(indices, arrays=tuple(arrays))

    def find_bad_index(self, indices: Indices[View], dims: Shape) -> None:
        if indices.implied:  # those cannot be bad
            dims = tuple(size for size, x in zip(dims, indices.implied, strict=True) if x is None)
            indices = Indices.per_axis(indices.arrays, indices.outer, indices.policy, dims)
        job = plan_check(most_tuples(indices.count), dims, index_layout(indices))
        self.launch(job, *indices.arrays)


def _reported(
    step: Step, report: Callable[[int], int], count: int, buffers: list[np.ndarray]
) -> int:
    return report(step(count, buffers))


class _Arm:
    """The allocations and steps of one side of a branch. Its buffers start at `first`."""

    def __init__(
        self, first: int, allocations: list[Allocation], makers: list[Callable[[], Step]]
    ) -> None:
        self.first, self.allocations = first, allocations
        self.steps = cache(lambda: [make() for make in makers])

    def run(self, count: int, buffers: list[np.ndarray]) -> int:
        for number, (allocate, shape, dtype, _) in enumerate(self.allocations, self.first):
            buffers[number] = allocate(shape, dtype)
        for step in self.steps():
            if (fault := step(count, buffers)) != NO_FAULT:
                return fault
        return NO_FAULT


def _not_yet(shape: Shape, dtype: np.dtype) -> np.ndarray:
    return _PLACEHOLDER


def _branch(buffer: int, at: int, arms: list[_Arm], count: int, buffers: list[np.ndarray]) -> int:
    return arms[bool(buffers[buffer][at])].run(count, buffers)


def _attempt(arms: list[_Arm], count: int, buffers: list[np.ndarray]) -> int:
    return NO_FAULT if arms[0].run(count, buffers) == NO_FAULT else arms[1].run(count, buffers)
