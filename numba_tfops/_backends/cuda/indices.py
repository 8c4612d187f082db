"""Launch the kernels that read indices: checking, numbering rows and gathering."""

from dataclasses import replace
from math import prod

import numpy as np

from numba_tfops._backends.indices import Coordinate, Indices
from numba_tfops._backends.requests import Dot, Gather
from numba_tfops._core.caches import cached_plan
from numba_tfops._core.dtypes import INT64, integer_range, native
from numba_tfops._core.indexing import STRICT, GatherLayout, Policy
from numba_tfops._core.strides import Axis, dense_strides, merged
from numba_tfops._core.types import Shape, Strides
from numba_tfops._core.view import View

from . import tuning
from .plans.walks import (
    Layout,
    Slots,
    Spec,
    alignment,
    blocks_for,
    divisor,
    layout_of,
    pattern,
    steps,
)
from .queue import NO_GATE, Gate, Queue
from .tuning import VECTOR, WIDE_ROW, unroll


def readable(queue: Queue, indices: View) -> View:
    """Kernels read 32- and 64-bit indices. Widening the rare others saves many compilations."""
    if indices.itemsize == 8 or (indices.itemsize == 4 and indices.dtype.kind == "i"):
        return queue.computable(indices)
    widened = queue.empty(indices.unbroadcast().shape, INT64)
    queue.cast(widened, indices.unbroadcast())
    return widened.broadcast(indices.shape)


def resolving(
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


@cached_plan
def _plan_locate(indices: Layout, dims: Shape, policy: Policy) -> tuple[Spec, Slots]:
    axes = merged(Axis(size, step, 0) for size, step in zip(indices.shape[:-1], indices.strides))  # noqa: B905
    rank, spacing = max(len(axes), 1), indices.strides[-1]
    constants, bounds = resolving(indices.dtype, spacing, dims, dense_strides(dims, 1), policy)
    slots = prod(indices.shape[:-1]), prod(dims), *steps(axes, rank), *bounds
    return Spec("indexing.locate", (rank, *constants)), slots


def locate(
    queue: Queue,
    indices: View,
    dims: Shape,
    policy: Policy,
    checks: bool,
    into: View | None = None,
    shift: int = 0,
    gate: Gate = NO_GATE,
) -> None:
    """Number the rows that tuples name in non-empty `dims`. With `checks`, stop at a bad one.

    The `gate` is that of `Queue.find_fault`.
    """
    indices = readable(queue, indices)
    spec, slots = _plan_locate(layout_of(indices), dims, policy)
    output = (into.address, into.address, into.itemsize) if into else (0, 0, 0)

    def run(fault: int) -> None:
        arguments = *output, shift, indices.address, *slots, checks, fault, *gate
        queue.launch(spec, blocks_for(slots[0]), *arguments)

    if checks:
        queue.find_fault(run, gate)
    else:
        run(0)


def gate_for(queue: Queue, indices: Indices[View], dims: Shape) -> Gate:
    return queue.new_gate() if indices.needs_check(dims) else NO_GATE


def find_bad_index(queue: Queue, indices: View, dims: Shape, policy: Policy) -> None:
    if 0 in dims:
        queue.fail()
    else:
        locate(queue, indices, dims, policy, True)


def locate_rows(
    queue: Queue, indices: Indices[View], dims: Shape, gate: Gate = NO_GATE
) -> tuple[View, int]:
    """For each position, `row << shift | position`; and the shift. It stops at a bad index."""
    count, rows = indices.count, prod(dims)
    shift = max(count - 1, 1).bit_length()
    if rows.bit_length() + shift > 63:
        raise ValueError(f"indices name {count} of {rows} rows, too many to sort on a GPU")
    entries, checks = queue.empty((count,), INT64), indices.needs_check(dims)
    locate(queue, indices.arrays[0], dims, indices.policy, checks, entries, shift, gate)
    return entries, shift


def number_rows(queue: Queue, indices: Indices[View], dims: Shape) -> tuple[View, int]:
    """`locate_rows`, for a kernel that reads only the rows. A plan may hold just those already."""
    (array,), is_strict_plan = indices.arrays, indices.memo is not None and indices.policy == STRICT
    if is_strict_plan and len(dims) == 1 and array.dtype == INT64 and array.is_dense:
        return array, 0
    return locate_rows(queue, indices, dims)


def checked_offsets(
    queue: Queue, offsets: View, count: int, labels: View | None = None, gate: Gate = NO_GATE
) -> View:
    """A copy as int64, unless one is bad. Any `labels` take each position's segment.

    The `gate` is that of `Queue.find_fault`.
    """
    words, labelled = queue.empty(offsets.shape, INT64), count if labels else 0
    queue.cast(words, offsets)
    slots = (labels or words).address, labelled, words.address, count, offsets.size
    blocks = blocks_for(max(labelled, offsets.size))

    def run(fault: int) -> None:
        queue.launch(Spec("indexing.label"), blocks, *slots, fault, *gate)

    queue.find_fault(run, gate)
    return words


def as_tuples(queue: Queue, indices: Indices[View]) -> Indices[View]:
    """The same indices in the form "tuples"."""
    if indices.form == "tuples":
        return indices
    indices = queue.labels(indices) if indices.form == "offsets" else indices
    if indices.depth == 1 and indices.arrays[0].shape == indices.outer:
        return replace(indices, arrays=(indices.arrays[0][..., None],), form="tuples")
    dtype: np.dtype = native(indices.arrays[0].dtype) if indices.depth else INT64
    if indices.implied and max(indices.outer) > integer_range(dtype)[1]:
        dtype = INT64
    flat = queue.empty((indices.count * indices.depth,), dtype)  # whatever their rank
    stacked, stored = View.dense(flat.address, indices.shape, dtype), iter(indices.arrays)
    for axis, implied in enumerate(indices.implied or [None] * indices.depth):
        component = next(stored) if implied is None else _places(queue, indices.outer, implied)
        (queue.copy if native(component.dtype) == dtype else queue.cast)(
            stacked[..., axis], component
        )
    return replace(indices, arrays=(stacked,), form="tuples", implied=())


def _places(queue: Queue, outer: Shape, coordinate: Coordinate) -> View:
    """An implied component. It broadcasts to `outer`."""
    if coordinate.axis is None:
        return queue.full((), INT64, None)
    places = queue.empty((outer[coordinate.axis],), INT64)
    if places.size:
        queue.launch(
            Spec("indexing.count_up"), blocks_for(places.size), places.address, places.size
        )
    return places[(..., *(None,) * (len(outer) - coordinate.axis - 1))]


@cached_plan
def _plan_gather(
    params: Layout, indices: Layout, layout: GatherLayout, policy: Policy, aligned: int
) -> tuple[Spec, int, Slots]:
    """The result's axes each step through the indices, through `params`, or through both."""
    batch, first, end = layout.batch_dims, layout.axis, layout.axis + layout.depth
    outer = len(indices.shape) - 1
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
    spacing = indices.strides[-1]
    constants, bounds = resolving(indices.dtype, spacing, dims, strides, policy)
    spec = Spec("indexing.gather", (rank, *constants, unit))
    return spec, blocks_for(count, unroll(unit)), (count, *steps(axes, rank), *bounds)


def gather_rows(queue: Queue, result: View, request: Gather[View]) -> None:
    params, layout, fill, dims = request.params, request.layout, request.fill, request.dims
    (indices,), policy = request.indices.arrays, request.indices.policy
    if 0 in dims:
        queue.fill(result, fill)
        queue.check(request.indices, dims)
        return
    indices = readable(queue, indices)
    aligned = alignment(result.address % VECTOR, params.address % VECTOR)
    spec, blocks, slots = _plan_gather(
        layout_of(params), layout_of(indices), layout, policy, aligned
    )
    addresses = result.address, params.address, indices.address

    def run(fault: int = 0) -> None:
        queue.launch(spec, blocks, *addresses, *slots, *pattern(fill), fault != 0, fault)

    if not request.indices.needs_check(dims):
        run()
    elif result.nbytes >= max(tuning.LONG_GATHER, WIDE_ROW * indices.size):
        locate(queue, indices, dims, policy, True, gate=queue.new_gate())
        run()
    else:  # the kernel only tells that there is a fault, so another must find the first
        queue.find_fault(run, otherwise=lambda: locate(queue, indices, dims, policy, True))


def dot_rows(queue: Queue, result: View, request: Dot[View]) -> None:
    left, right = (queue.computable(x, dense=True) for x in (request.left, request.right))
    count, pieces = request.indices.count, prod(result.shape[1:])
    rows, shift = sources, source_shift = number_rows(queue, request.indices, left.shape[:1])
    if request.sources:
        sources, source_shift = number_rows(queue, request.sources, right.shape[:1])
    columns, tables = prod(left.shape[1:]) // pieces, (left.shape[0], right.shape[0])
    is_aligned = alignment(left.address, right.address, columns * left.itemsize) == VECTOR
    spec = Spec("summing.dot", (result.dtype.name, VECTOR // left.itemsize if is_aligned else 1))
    slots = result.address, left.address, right.address, count, columns, *divisor(pieces)
    slots += rows.address, shift, tables[0]
    slots += sources.address, source_shift, tables[1] if request.sources else 0
    queue.launch(spec, blocks_for(result.size), *slots)
