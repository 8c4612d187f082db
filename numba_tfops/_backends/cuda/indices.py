"""Launch the kernels that read indices: checking, numbering rows and gathering."""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from numba_tfops._backends.strided import NO_FAULT
from numba_tfops._core.arguments import PLAN_CACHE_SIZE
from numba_tfops._core.indexing import GatherLayout, Policy
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.views import Axis, dense_strides, merged

from . import tuning
from .array import GpuArray
from .plans.walks import Slots, Spec, alignment, blocks_for, divisor, pattern, steps
from .queue import INT64, Queue
from .tuning import VECTOR, WIDE_ROW, unroll


class View(NamedTuple):
    """What a plan may depend on."""

    shape: Shape
    strides: Strides
    dtype: np.dtype


def view_of(array: GpuArray) -> View:
    return View(array.shape, array.strides, array.dtype)


def _readable(queue: Queue, indices: GpuArray) -> GpuArray:
    """Kernels read 32- and 64-bit indices. Widening the rare others saves many compilations."""
    if indices.itemsize == 8 or (indices.itemsize == 4 and indices.dtype.kind == "i"):
        return queue.computable(indices)
    return queue.convert(indices, INT64) or indices


def _resolving(
    dtype: np.dtype, spacing: int, dims: Shape, strides: Strides, policy: Policy
) -> tuple[tuple[int, str, bool], Slots]:
    """The constants and the bounds for `kernels.addressing.resolver`."""
    wraps, signed = policy.mode == "wrap", dtype.kind == "i"
    # Unless it wraps, a uint64 is read as an int64: too large a one is then negative, and bad.
    element = dtype.name if wraps else f"int{8 * dtype.itemsize}"
    bounds = [spacing, -(policy.wrap_negative and signed)]
    for size, stride in zip(dims, strides, strict=True):
        bounds += *divisor(size), stride
    return (len(dims), element, wraps), tuple(bounds)


def can_fail(dims: Shape, policy: Policy) -> bool:
    return (policy.mode == "error" and bool(dims)) or (policy.mode == "wrap" and 0 in dims)


@lru_cache(PLAN_CACHE_SIZE)
def _plan_locate(indices: View, dims: Shape, policy: Policy) -> tuple[Spec, Slots]:
    axes = merged(Axis(size, step, 0) for size, step in zip(indices.shape[:-1], indices.strides))  # noqa: B905
    rank, spacing = max(len(axes), 1), indices.strides[-1]
    constants, bounds = _resolving(indices.dtype, spacing, dims, dense_strides(dims, 1), policy)
    slots = prod(indices.shape[:-1]), prod(dims), *steps(axes, rank), *bounds
    return Spec("indexing.locate", (rank, *constants)), slots


def locate(
    queue: Queue,
    indices: GpuArray,
    dims: Shape,
    policy: Policy,
    checks: bool,
    into: GpuArray | None = None,
    shift: int = 0,
    then: Callable[[], None] | None = None,
) -> int:
    """Number the rows that tuples name in non-empty `dims`. With `checks`, find a bad one."""
    indices = _readable(queue, indices)
    spec, slots = _plan_locate(view_of(indices), dims, policy)
    output = (into.address, into.address, into.itemsize) if into else (0, 0, 0)

    def run(fault: int) -> None:
        blocks = blocks_for(slots[0])
        queue.launch(spec, blocks, *output, shift, indices.address, *slots, checks, fault)

    if checks:
        return queue.find_fault(run, then)
    run(0)
    return NO_FAULT


def find_bad_index(
    queue: Queue,
    indices: GpuArray,
    dims: Shape,
    policy: Policy,
    then: Callable[[], None] | None = None,
) -> int:
    """`then` is for `Queue.find_fault`, and is not called if no kernel is needed."""
    if not indices.size or not can_fail(dims, policy):
        return NO_FAULT
    if 0 in dims:
        return 0
    # With one component a tuple, the last axis may be that component or more positions.
    tuples = indices[..., None] if len(dims) == 1 else indices
    return locate(queue, tuples, dims, policy, True, then=then)


@lru_cache(PLAN_CACHE_SIZE)
def _plan_gather(
    params: View, indices: View, layout: GatherLayout, policy: Policy, aligned: int
) -> tuple[Spec, int, Slots]:
    """The result's axes each step through the indices, through `params`, or through both."""
    batch, first, end = layout.batch_dims, layout.axis, layout.axis + layout.depth
    outer = len(indices.shape) - layout.tuples
    by_index = (*indices.strides[:batch], *[0] * (first - batch), *indices.strides[batch:outer])
    by_params = (*params.strides[:first], *[0] * (outer - batch), *params.strides[end:])
    by_index += (0,) * (len(by_params) - len(by_index))
    *axes, run = merged(
        [*map(Axis, layout.shape, by_index, by_params), Axis(params.dtype.itemsize, 0, 1)]
    ) or [Axis(1, 0, 1)]
    if run[1:] != (0, 1):  # single bytes that are not neighbours
        axes, run = [*axes, run], Axis(1, 0, 1)
    dims, strides = params.shape[first:end], params.strides[first:end]
    taken = (stride for size, stride in zip(dims, strides, strict=True) if size > 1)
    unit = alignment(aligned, run.size, *taken, *(axis.source for axis in axes))
    axes = merged([*axes, Axis(run.size // unit, 0, unit)])
    rank, count = max(len(axes), 1), prod(axis.size for axis in axes)
    spacing = indices.strides[-1] if layout.tuples else 0
    constants, bounds = _resolving(indices.dtype, spacing, dims, strides, policy)
    spec = Spec("indexing.gather", (rank, *constants, unit))
    return spec, blocks_for(count, unroll(unit)), (count, *steps(axes, rank), *bounds)


def gather_rows(
    queue: Queue,
    result: GpuArray,
    params: GpuArray,
    indices: GpuArray,
    layout: GatherLayout,
    policy: Policy,
    fill: np.ndarray | None,
) -> int:
    dims = params.shape[layout.axis : layout.axis + layout.depth]
    if 0 in dims:
        queue.fill(result, fill)
        return find_bad_index(queue, indices, dims, policy)
    indices = _readable(queue, indices)
    aligned = alignment(result.address % VECTOR, params.address % VECTOR)
    spec, blocks, slots = _plan_gather(view_of(params), view_of(indices), layout, policy, aligned)
    addresses = result.address, params.address, indices.address

    def run(fault: int = 0) -> None:
        queue.launch(spec, blocks, *addresses, *slots, *pattern(fill), fault != 0, fault)

    if not can_fail(dims, policy):
        run()
    elif result.size * result.itemsize >= max(tuning.LONG_GATHER, WIDE_ROW * indices.size):
        return find_bad_index(queue, indices, dims, policy, then=run)
    elif queue.find_fault(run) != NO_FAULT:
        fault = find_bad_index(queue, indices, dims, policy)
        return 0 if fault == NO_FAULT else fault  # they changed, but the result still has holes
    return NO_FAULT
