"""For each device method, the public call that needs the same kernels.

Recordings outlive releases, so they hold public calls only. Each function takes its method's
arguments, and returns an op's name and arguments.
"""

from typing import Any, NamedTuple

import numpy as np

from numba_tfops._backends.device import Scatter
from numba_tfops._core.indexing import GatherLayout, Policy
from numba_tfops._core.slices import Masks
from numba_tfops._core.types import Array, Shape, Subscript

Equivalent = tuple[str, dict[str, Any]]


class Planned(NamedTuple):
    """Stands for the index plan that a scatter came from."""

    indices: Array
    shape: Shape
    policy: Policy


def policy_options(policy: Policy) -> dict[str, Any]:
    return {"bad_indices_policy": policy.mode, "wrap_negative": policy.wrap_negative}


def _copy(target: Array, source: Array) -> Equivalent:
    return "copyto", {"destination": target, "value": source}


def _fill(target: Array, value: np.ndarray | None) -> Equivalent:
    return _copy(target, np.zeros((), target.dtype))


def _embed(shape: Shape, where: Subscript, value: Array, out: Array | None) -> Equivalent:
    masks = dict.fromkeys(Masks._fields, 0)
    begin, end, strides = [0] * len(where), [0] * len(where), [1] * len(where)
    for entry, item in enumerate(where):
        if item is ... or item is None:
            masks["new_axis_mask" if item is None else "ellipsis_mask"] |= 1 << entry
        elif isinstance(item, slice):
            begin[entry], end[entry], strides[entry] = item.start, item.stop or 0, item.step
            masks["end_mask"] |= (item.stop is None) << entry
        else:
            begin[entry] = item
            masks["shrink_axis_mask"] |= 1 << entry
    spec = {"begin": begin, "end": end, "strides": strides, **masks}
    return "strided_slice_grad", {"shape": shape, "dy": value, "out": out, **spec}


def _find_bad_index(indices: Array, dims: Shape, policy: Policy) -> Equivalent:
    tuples = indices[..., None] if len(dims) == 1 else indices[None]
    return "plan_indices", {"indices": tuples, "shape": dims or (1,), **policy_options(policy)}


def _gather(
    params: Array,
    indices: Array,
    layout: GatherLayout,
    policy: Policy,
    fill: np.ndarray | None,
    out: Array | None,
) -> Equivalent:
    arguments = {"params": params, "indices": indices, "batch_dims": layout.batch_dims}
    arguments |= {"fill_value": fill, "out": out, **policy_options(policy)}
    if layout.tuples:
        return "gather_nd", arguments
    return "gather", {**arguments, "axis": layout.axis}


def _scatter(shape: Shape, scatter: Scatter) -> dict[str, Any]:
    indices = scatter.indices[None] if scatter.indices.ndim == 1 else scatter.indices
    updates = scatter.updates
    if indices is not scatter.indices and updates.ndim:
        updates = updates[None]
    return {
        "indices": indices if scatter.memo is None else Planned(indices, shape, scatter.policy),
        "updates": updates,
        "deterministic": scatter.deterministic,
        **policy_options(scatter.policy),
    }


def _scatter_in_place(target: Array, scatter: Scatter) -> Equivalent:
    return f"scatter_nd_{scatter.op}", {"ref": target, **_scatter(target.shape, scatter)}


def _scatter_onto(tensor: Array, scatter: Scatter, out: Array | None) -> Equivalent:
    arguments = {"tensor": tensor, "out": out, **_scatter(tensor.shape, scatter)}
    return f"tensor_scatter_nd_{scatter.op}", arguments


def _scatter_new(
    shape: Shape, dtype: np.dtype, scatter: Scatter, fill: np.ndarray | None, out: Array | None
) -> Equivalent:
    arguments = {"shape": shape, "reduce": scatter.op, "fill_value": fill, "out": out}
    return "scatter_nd", {**arguments, **_scatter(shape, scatter)}


# The other methods reach their kernels through these.
EQUIVALENTS = {
    "copy": _copy,
    "fill": _fill,
    "embed": _embed,
    "find_bad_index": _find_bad_index,
    "gather": _gather,
    "scatter_in_place": _scatter_in_place,
    "scatter_onto": _scatter_onto,
    "scatter_new": _scatter_new,
}
