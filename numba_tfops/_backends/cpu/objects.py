"""What goes through NumPy: dtypes that hold references, and joining strings."""

from math import prod
from typing import Any

import numpy as np

from numba_tfops._core.casting import as_array_of
from numba_tfops._core.indexing import GatherLayout
from numba_tfops._core.types import Shape


def gather(
    result: np.ndarray, params: np.ndarray, rows: np.ndarray, layout: GatherLayout, fill: Any
) -> None:
    """`rows` holds each index tuple's flat row number, or -1 if it is dropped."""
    batch, axis, row_axis = layout.batch_dims, layout.axis, layout.axis + layout.depth
    sizes = prod(params.shape[:batch]), prod(params.shape[batch:axis])
    rows = np.broadcast_to(rows.reshape(sizes[0], 1, -1), (*sizes, rows.size // sizes[0]))
    kept = rows.reshape(-1) >= 0
    outer = np.repeat(np.arange(prod(sizes)), rows.shape[-1])
    flat = (outer * prod(params.shape[axis:row_axis]) + rows.reshape(-1))[kept]
    table = result.reshape(len(kept), *params.shape[row_axis:])
    if not kept.all():
        table[...] = np.zeros((), params.dtype) if fill is None else fill
    if len(flat):
        table[kept] = params[None][np.unravel_index(flat, (1, *params.shape[:row_axis]))]


def update(target: np.ndarray, rows: np.ndarray, updates: np.ndarray, indices: Shape) -> None:
    depth = indices[-1]
    winners, from_end = np.unique(rows[::-1], return_index=True)
    kept = winners >= 0
    if kept.any():
        values = _as_rows(updates, indices, target.shape)[len(rows) - 1 - from_end[kept]]
        target[None][np.unravel_index(winners[kept], (1, *target.shape[:depth]))] = values


def concatenate(
    shape: Shape, rows: np.ndarray, updates: np.ndarray, indices: Shape, fill_value: Any
) -> np.ndarray:
    """The strings that share a cell, joined in order, in a dtype that holds them all."""
    depth, kind = indices[-1], updates.dtype.kind
    nothing = b"" if kind == "S" else ""
    joined = np.full((prod(shape[:depth]), *shape[depth:]), nothing, object)
    kept = rows >= 0
    np.add.at(joined, rows[kept], _as_rows(updates, indices, shape)[kept].astype(object))
    if fill_value is not None:
        fill = as_array_of(fill_value, np.dtypes.StringDType(), "fill_value")
        if fill.ndim:
            raise ValueError(f"fill_value must be a scalar, got shape {fill.shape}")
        unreached = np.ones(len(joined), bool)
        unreached[rows[kept]] = False
        joined[unreached] = fill.item().encode() if kind == "S" else fill.item()
    if kind == "T":
        return joined.reshape(shape).astype(updates.dtype)
    result = joined.reshape(shape).astype(kind)
    return result.astype(updates.dtype) if result.itemsize <= updates.itemsize else result


def _as_rows(updates: np.ndarray, indices: Shape, target: Shape) -> np.ndarray:
    row = target[indices[-1] :]
    return np.broadcast_to(updates, indices[:-1] + row).reshape(prod(indices[:-1]), *row)
