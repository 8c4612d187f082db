"""For a request that no op made, the public calls that do the same work.

Recordings outlive releases, so they hold such calls and no requests. Those calls are also what
autograd knows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import Policy
from numba_tfops._core.slices import Masks
from numba_tfops._core.types import ArrayLike, Shape, Subscript, T

from .indices import Indices
from .requests import Copy, Gather, Join, Map, Mosaic, Request, Resume, Scan, Scatter, Softmax

Equivalent = tuple[str, dict[str, ArrayLike]]  # an op's name and arguments


class Planned(NamedTuple):
    """Stands for an index plan."""

    indices: ArrayLike
    shape: Shape
    policy: Policy


def policy_options(policy: Policy) -> dict[str, ArrayLike]:
    return {"bad_indices_policy": policy.mode, "wrap_negative": policy.wrap_negative}


def equivalents(request: Request[T], out: T | None, result: T | None) -> Iterator[Equivalent]:
    """`result` is needed only for copies."""
    match request:
        case Map():
            yield "elementwise", {"operation": request.operation, "operands": request.arrays}
        case Copy(regions=()) if request.zeros:
            yield "copyto", {"destination": result, "value": np.zeros((), request.dtype)}
        case Copy() if request.scales or (
            request.arrays and request.arrays[0].dtype != request.dtype
        ):
            factors = {"scale": request.scale, "offset": request.offset, "out": out}
            yield "copy", {"view": request.arrays[0], "dtype": request.dtype, **factors}
        case Join():
            arguments = {"values": request.arrays, "axis": request.axis, "out": out}
            yield "stack" if request.stacks else "concat", arguments
        case Copy() | Mosaic():
            for source, taken, where in request.regions:
                value, spec = source[taken], slice_arguments(where)
                if getattr(request, "zeros", False):
                    yield "strided_slice_grad", {"shape": request.shape, "dy": value, **spec}
                else:
                    yield "strided_slice_assign", {"ref": result, "value": value, **spec}
        case Gather():
            yield _gather(request, out)
        case Scatter() if request.axis or request.sources or request.weights is not None:
            yield _segments(request, out)
        case Scatter():
            yield _scatter(request, out)
        case Softmax(scatter=scatter):
            arguments = {"data": scatter.updates, "axis": scatter.axis, "log": request.is_log}
            yield "segment_softmax", {**arguments, **_labelled(scatter), "out": out}
        case Scan(scatter=scatter):
            arguments = {"data": scatter.updates, "axis": scatter.axis, "dtype": scatter.reduced}
            yield (
                "segment_scan",
                {**arguments, **_labelled(scatter), **_reduction(scatter), "out": out},
            )
        case Resume():
            yield _scatter(request.scatter, None)


def slice_arguments(where: Subscript) -> dict[str, object]:
    masks = dict.fromkeys(Masks._fields, 0)
    begin, end, strides = [0] * len(where), [0] * len(where), [1] * len(where)
    for entry, item in enumerate(where):
        if item is ... or item is None:
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= 1 << entry
        elif isinstance(item, slice):
            begin[entry] = item.start or 0
            end[entry] = item.stop or 0
            strides[entry] = item.step or 1
            masks["end_mask"] |= (item.stop is None) << entry
        else:
            begin[entry] = item
            masks["shrink_axis_mask"] |= 1 << entry
    return {"begin": begin, "end": end, "strides": strides, **masks}


def _tuples(indices: Indices[T]) -> ArrayLike:
    """As `gather_nd` takes them."""
    if not indices.depth:
        return np.empty(indices.shape, INT64)
    if indices.form == "tuples":
        return indices.arrays[0]
    stored = iter(indices.arrays)
    components: list[ArrayLike] = [
        indices.places(x).astype(indices.arrays[0].dtype) if x else next(stored)
        for x in indices.implied or (None,) * indices.depth
    ]
    return tuple(
        np.broadcast_to(x, indices.outer)
        if isinstance(x, np.ndarray)
        else x.broadcast(indices.outer)
        for x in components
    )


def _gather(request: Gather[T], out: T | None) -> Equivalent:
    indices, layout = request.indices, request.layout
    arguments = {"params": request.params, "batch_dims": layout.batch_dims, "out": out}
    arguments |= {"fill_value": request.fill, **policy_options(indices.policy)}
    if indices.form == "positions":
        return "gather", {**arguments, "indices": indices.arrays[0], "axis": layout.axis}
    return "gather_nd", {**arguments, "indices": _tuples(indices)}


def _scatter(request: Scatter[T], out: T | None) -> Equivalent:
    indices, updates, policy = _tuples(request.indices), request.updates, request.indices.policy
    if not request.indices.outer and type(indices) is not tuple:  # 1-D would mean positions
        indices, updates = indices[None], updates[None] if updates.ndim else updates
    if request.indices.memo is not None:
        indices = Planned(indices, request.shape, policy)
    arguments = {"indices": indices, "updates": updates, "out": out, **policy_options(policy)}
    arguments["deterministic"] = request.deterministic
    if request.base is not None:
        return f"tensor_scatter_nd_{request.reduction.name}", {"tensor": request.base, **arguments}
    return "scatter_nd", {**arguments, **_reduction(request), "shape": request.shape}


def _reduction(request: Scatter[T]) -> dict[str, object]:
    reduction, fill = request.reduction, request.fill
    if fill is None and reduction.empty_value(request.dtype, request.skipna, True) is not None:
        fill = np.zeros((), request.dtype)  # a request's default, which is not the op's
    options: dict[str, object] = {"reduce": reduction.public_name, "fill_value": fill}
    options |= {"q": request.q} if reduction.takes_q else {}
    options |= {name: x for name in ("skipna", "ddof") if (x := getattr(request, name))}
    return options | ({} if request.widened is None else {"dtype": request.widened})


def _labels(indices: Indices[T], size: int) -> ArrayLike:
    (array,) = indices.components()
    return array if indices.memo is None else Planned((array,), (size,), indices.policy)


def _labelled(request: Scatter[T]) -> dict[str, ArrayLike]:
    (size,), indices = request.dims, request.indices
    if indices.form == "offsets":
        return {"offsets": indices.arrays[0]}
    return {
        "segment_ids": _labels(indices, size),
        "num_segments": size,
        **policy_options(indices.policy),
    }


def _segments(request: Scatter[T], out: T | None) -> Equivalent:
    (size,), sources = request.dims, request.sources
    arguments = {"data": request.updates, "segment_ids": _labels(request.indices, size), "out": out}
    arguments |= {"num_segments": size, "axis": request.axis, "weights": request.weights}
    arguments |= {"indices": sources and _labels(sources, *request.source_dims)}
    policy = sources.policy if sources and request.drops_sources else request.indices.policy
    options = policy_options(policy) | _reduction(request)
    return "segment_reduce", {**arguments, **options, "dtype": request.reduced}
