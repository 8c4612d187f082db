"""For a request that no op made, the public calls that do the same work.

Recordings outlive releases, so they hold public calls only; and those are what autograd knows.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from numba_tfops._backends.cpu.resuming import Resume
from numba_tfops._backends.requests import Copy, Gather, Indices, Join, Mosaic, Scatter
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import Policy
from numba_tfops._core.slices import Masks
from numba_tfops._core.types import Shape, Strided, Subscript

Equivalent = tuple[str, dict[str, Any]]  # an op's name and arguments


class Planned(NamedTuple):
    """Stands for an index plan."""

    indices: Any
    shape: Shape
    policy: Policy


def policy_options(policy: Policy) -> dict[str, Any]:
    return {"bad_indices_policy": policy.mode, "wrap_negative": policy.wrap_negative}


def equivalents(request: object, out: Strided | None, result: Any) -> Iterator[Equivalent]:
    match request:
        case Copy(regions=()) if request.zeros:
            yield "copyto", {"destination": result, "value": np.zeros((), result.dtype)}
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
                    yield "strided_slice_grad", {"shape": result.shape, "dy": value, **spec}
                else:
                    yield "strided_slice_assign", {"ref": result, "value": value, **spec}
        case Gather():
            yield _gather(request, out)
        case Scatter() if request.axis or request.sources or request.weights is not None:
            yield _segments(request, out)
        case Scatter():
            yield _scatter(request, out)
        case Resume():
            yield _scatter(request.scatter, None)


def slice_arguments(where: Subscript) -> dict[str, Any]:
    masks = dict.fromkeys(Masks._fields, 0)
    begin, end, strides = [0] * len(where), [0] * len(where), [1] * len(where)
    for entry, item in enumerate(where):
        if item is ... or item is None:
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= 1 << entry
        elif isinstance(item, slice):
            begin[entry], end[entry], strides[entry] = (
                item.start or 0,
                item.stop or 0,
                item.step or 1,
            )
            masks["end_mask"] |= (item.stop is None) << entry
        else:
            begin[entry] = item
            masks["shrink_axis_mask"] |= 1 << entry
    return {"begin": begin, "end": end, "strides": strides, **masks}


def _tuples(indices: Indices[Any]) -> Any:
    """As `gather_nd` takes them."""
    if not indices.depth:
        return np.empty(indices.shape, INT64)
    if indices.form == "tuples":
        return indices.arrays[0]
    return tuple(
        np.broadcast_to(x, indices.outer)
        if isinstance(x, np.ndarray)
        else x.broadcast(indices.outer)
        for x in indices.arrays
    )


def _gather(request: Gather[Any], out: Strided | None) -> Equivalent:
    indices, layout = request.indices, request.layout
    arguments = {"params": request.params, "batch_dims": layout.batch_dims, "out": out}
    arguments |= {"fill_value": request.fill, **policy_options(indices.policy)}
    if indices.form == "positions":
        return "gather", {**arguments, "indices": indices.arrays[0], "axis": layout.axis}
    return "gather_nd", {**arguments, "indices": _tuples(indices)}


def _scatter(request: Scatter[Any], out: Strided | None) -> Equivalent:
    indices, updates, policy = _tuples(request.indices), request.updates, request.indices.policy
    if not request.indices.outer and type(indices) is not tuple:  # 1-D would mean positions
        indices, updates = indices[None], updates[None] if updates.ndim else updates
    if request.indices.memo is not None:
        indices = Planned(indices, request.shape, policy)
    arguments = {"indices": indices, "updates": updates, "out": out, **policy_options(policy)}
    arguments["deterministic"] = request.deterministic
    if request.base is not None:
        return f"tensor_scatter_nd_{request.combiner.name}", {"tensor": request.base, **arguments}
    return "scatter_nd", {**arguments, **_reduction(request), "shape": request.shape}


def _reduction(request: Scatter[Any]) -> dict[str, Any]:
    combiner, fill = request.combiner, request.fill
    if fill is None and combiner.empty_value(request.dtype, request.skipna, True) is not None:
        fill = np.zeros((), request.dtype)  # a request's default, which is not the op's
    options: dict[str, Any] = {"reduce": combiner.name, "fill_value": fill}
    options |= {name: x for name in ("skipna", "ddof") if (x := getattr(request, name))}
    return options | ({} if request.widened is None else {"dtype": request.widened})


def _labels(indices: Indices[Any], size: int) -> Any:
    (array,) = indices.components()
    return array if indices.memo is None else Planned((array,), (size,), indices.policy)


def _segments(request: Scatter[Any], out: Strided | None) -> Equivalent:
    (size,), sources = request.dims, request.sources
    arguments = {"data": request.updates, "segment_ids": _labels(request.indices, size), "out": out}
    arguments |= {"num_segments": size, "axis": request.axis, "weights": request.weights}
    arguments |= {"indices": sources and _labels(sources, *request.source_dims)}
    options = policy_options(request.indices.policy) | _reduction(request)
    return "segment_reduce", {**arguments, **options, "dtype": request.reduced}
