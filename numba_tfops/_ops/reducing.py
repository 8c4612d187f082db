"""What `scatter_nd` and `segment_reduce` share: dtypes, options, running, and the gradient."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import in_memory
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Copy, Gather, Join, Request, Scatter, with_rank
from numba_tfops._core.arguments import check_allocatable, flag, integer, show
from numba_tfops._core.arrays import as_array, is_python_value
from numba_tfops._core.casting import casts_as_it_reads, is_open, settled
from numba_tfops._core.dtypes import FLOAT64, INT64, dtype_of, kind_of, widened
from numba_tfops._core.indexing import IGNORE, GatherLayout
from numba_tfops._core.types import ArrayLike, DTypeLike, Scalar, Shape, Strided, T
from numba_tfops._gradients.cells import differentiate
from numba_tfops._reductions import UPDATE
from numba_tfops._reductions.record import Reduction, element_or_time

from .values import NEEDS_MEMORY, read_dy, read_fill, term_of


@dataclass(slots=True)
class Reducing(Generic[T]):
    """The work of a reducing op."""

    # For each array that it gives: a request; or a list of them, whose results are stacked.
    outputs: list[Scatter[T] | list[Scatter[T]]]
    is_tuple: bool = False
    weighs_slices: bool = False  # whether the weights were given with the shape of the ids

    @property
    def requests(self) -> list[Scatter[T]]:
        return [
            x for output in self.outputs for x in (output if isinstance(output, list) else [output])
        ]

    @property
    def shape(self) -> Shape:
        return _shape_of(self.outputs[0])

    @property
    def dtype(self) -> np.dtype:
        return self.requests[0].dtype


def _shape_of(output: Scatter[T] | list[Scatter[T]]) -> Shape:
    return (len(output), *output[0].shape) if isinstance(output, list) else output.shape


def read_q(q: ArrayLike, reductions: list[Reduction]) -> np.ndarray | None:
    """As float64: one number, or a list of them."""
    if any(reduction.takes_q for reduction in reductions) == (q is None):
        names = show(
            [reduction.name for reduction in reductions] if reductions[1:] else reductions[0].name
        )
        raise ValueError(f"q goes with reduce='quantile', got q={show(q)} and reduce={names}")
    if q is None:
        return None
    with suppress(TypeError, ValueError):
        array = as_array(q, "q")
        is_real = kind_of(array.dtype) in "iuf" and array.ndim < 2 and array.size
        if is_real and ((array >= 0) & (array <= 1)).all():
            return array.astype(FLOAT64)
    raise ValueError(f"q must be a number from 0 to 1, or a list of those, got {show(q)}")


def quantile_dtype(reduction: Reduction, dtype: np.dtype, q: ArrayLike) -> np.dtype:
    """As in NumPy, a `q` that is not one of Python's numbers has a say in the result's dtype."""
    if not reduction.takes_q or type(q) in (int, float) or kind_of(dtype) != "f":
        return dtype
    given = as_array(q, "q").dtype
    return dtype if given == dtype else np.promote_types(widened(dtype), given)


def chosen_dtype(
    device: Device[T], reduction: Reduction, dtype: DTypeLike, out: ArrayLike | None
) -> np.dtype | None:
    """What the caller asks the updates to be reduced as: `dtype`, else `out`'s."""
    if out is not None and reduction.results[1:]:
        raise ValueError(
            f"out cannot hold the {len(reduction.results)} results of {reduction.name}"
        )
    if dtype is not None:
        return dtype_of(dtype)
    return None if out is None or reduction.has_own_dtype else device.writable(out, "out").dtype


def read_reduced(
    device: Device[T], reduction: Reduction, updates: ArrayLike, dtype: np.dtype | None, name: str
) -> tuple[T, np.dtype | None]:
    """The updates for a reduction as `dtype` or their own, and the request's `widened`."""
    if dtype is not None and is_open(dtype):
        values = device.read(updates, name)
        return device.read_as(values, settled(dtype, values, name), name), None
    # Where a reduction has its own working element, `dtype` is only the result's.
    if dtype is not None and is_python_value(updates) and not reduction.works_in:
        values = device.read_as(updates, dtype, name)
    else:
        values = device.read(updates, name)
    dtype = values.dtype if dtype is None else dtype
    if reduction.works_in and dtype.isnative and kind_of(dtype) == "f":
        reduction.check_defined(values.dtype, name)
    elif not casts_as_it_reads(values.dtype, dtype):
        values = device.read_as(values, dtype, name)
    if reduction.gives_fractions and dtype.kind in "biu":
        dtype = FLOAT64
    return values, None if dtype == values.dtype else dtype


def with_options(
    device: Device[T],
    request: Scatter[T],
    *,
    fill_value: Scalar | None,
    skipna: object,
    ddof: object,
    segments: bool,
    q: np.ndarray | None = None,
) -> Reducing[T]:
    """The work for `request`, once its updates suit it. `segments` is for `segment_reduce`."""
    dtype, skips = request.updates.dtype, flag(skipna, "skipna")
    reduction = request.reduction = request.reduction.variant(
        request.reduced, request.weights is not None
    )
    name = "data" if segments else "updates"
    reduction.check_defined(request.reduced, name)
    if not 0 <= (freedom := integer(ddof, "ddof")) < 2**63:
        raise ValueError(f"ddof must be from 0 to 2**63 - 1, got {show(ddof)}")
    request.ddof = freedom if reduction.takes_ddof else 0
    if skips:
        if dtype.hasobject:
            raise TypeError(f"skipna is not defined for {name} of dtype {dtype}")
        request.skipna = kind_of(dtype if request.weights is None else request.dtype) in "fcMm"
    others = [replace(request, result_number=at) for at in range(1, len(reduction.results))]
    for each in (request, *others):
        check_allocatable(each.shape, each.dtype.itemsize)
        each.fill = read_fill(device, fill_value, each.dtype)
        empty = reduction.empty_value(each.dtype, skips, segments)
        if fill_value is None and empty is not None:
            each.fill = np.array(empty).astype(each.dtype)
    if q is None or not reduction.takes_q:
        return Reducing([request, *others], is_tuple=bool(others))
    return Reducing(
        [[replace(request, q=x) for x in q.tolist()] if q.ndim else replace(request, q=float(q))]
    )


def run_reduction(device: Device[T], work: Reducing[T], out: ArrayLike | None) -> ArrayLike:
    requests = work.requests
    if not (work.is_tuple or isinstance(work.outputs[0], list)):
        return device.result(_runnable(device, requests[0]), out)
    if element_or_time(requests[0].updates.dtype):
        results = iter(device.run_each(requests))
    else:
        results = (device.run(_runnable(device, request)) for request in requests)
    found = tuple(
        device.result(Join(_shape_of(output), [next(results) for _ in output], 0), out)
        if isinstance(output, list)
        else device.deliver(next(results))
        for output in work.outputs
    )
    return found if work.is_tuple else found[0]


def _runnable(device: Device[T], request: Scatter[T]) -> Request[T]:
    """Kernels keep only numbers and times in their states."""
    if element_or_time(request.updates.dtype) or (request.reduction is UPDATE and request.is_plain):
        return request
    if request.reduction.reads_values:
        return _by_position(device, request)
    shape = request.updates.shape if request.sources else (1,) * len(request.slices)
    return replace(request, updates=device.read(np.broadcast_to(False, shape), "a constant"))


def _by_position(device: Device[T], request: Scatter[T]) -> Request[T]:
    """Select among the coordinates of the updates, and then gather those that are kept."""
    updates, axis = request.updates, request.axis
    updates = with_rank(updates, len(request.slices))
    held = updates.shape[axis : axis + len(request.indices.outer)]
    places = np.moveaxis(np.indices(held, INT64), 0, -1) if held else np.zeros(1, INT64)
    updates = updates if held else updates[(*(slice(None),) * axis, None, ...)]
    depth, listed = places.shape[-1], device.read(places, "a constant")
    shape, nowhere = (*request.dims, depth), np.array(-1, INT64)
    kept = device.run(replace(request, shape=shape, updates=listed, axis=0, fill=nowhere))
    shape = updates.shape[:axis] + request.dims + updates.shape[axis + depth :]
    layout = GatherLayout(batch_dims=0, axis=axis, depth=depth, shape=shape)
    taken = Gather(updates, Indices.of(kept, IGNORE, updates.shape), layout, request.fill)
    return taken if shape == request.shape else Copy.of(device.run(taken), shape=request.shape)


def reduction_gradients(
    device: Device[Strided], dy: Strided, work: Reducing[Strided]
) -> Iterator[Strided]:
    """It is defined for any `reduce` that does not give integers or bools. With `weights`, it is a
    pair. For a tuple of reductions, `dy` has an entry for each, which may be None.

    >>> scatter_nd_vjp([6.0, 1.0], [0, 1, 0], [5.0, 7.0, 9.0], [2], reduce="mean")
    array([3., 1., 3.])
    >>> segment_reduce_vjp([1.0, 10.0], [2.0, 3.0], [0, 1, 1], indices=[0, 0, 1], weights=[4, 5, 6])
    (array([54., 60.]), array([ 2., 20., 30.]))
    """
    request, place = work.requests[0], in_memory(device, NEEDS_MEMORY)
    request.reduction.check_defined(request.reduced, "updates")  # `scatter_nd` also joins strings
    each = [differentiate(place, *pair) for pair in _with_upstreams(device, dy, work)]
    slices = (*(0,) * request.axis, ..., *(0,) * len(request.row))
    for number, (total, *others) in enumerate(zip(*each, strict=True)):
        for other in others:
            total = (term_of(device, total) + term_of(device, other)).array
        yield total[slices] if number and work.weighs_slices else total


def _with_upstreams(
    device: Device[Strided], dy: ArrayLike, work: Reducing[Strided]
) -> Iterator[tuple[Scatter[Strided], Strided]]:
    """Each request that has a gradient, with its part of `dy`."""
    count = len(work.outputs)
    if work.is_tuple and not (
        isinstance(dy, tuple | list) and len(dy) == count and any(x is not None for x in dy)
    ):
        raise ValueError(f"dy must have an entry for each of the {count} results, got {show(dy)}")
    for output, own in zip(work.outputs, dy if work.is_tuple else [dy], strict=True):
        requests = output if isinstance(output, list) else [output]
        if own is not None:
            own = (
                read_dy(device, own, _shape_of(output), requests[0].dtype) if work.is_tuple else own
            )
            parts = (
                [own[at, ...] for at in range(len(output))] if isinstance(output, list) else [own]
            )
            yield from zip(requests, parts, strict=True)
