"""Gathers and scatters that NumPy does: of dtypes that hold references, and joining strings."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from numba_tfops._backends.requests import Gather, Indices, Scatter
from numba_tfops._core.arguments import check_allocatable, show
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.types import Scalar, Shape

Explain = Callable[[Indices[np.ndarray], int], Exception]


def run(request: Any, out: np.ndarray | None, explain: Explain) -> np.ndarray:
    """A gather, or a scatter that updates."""
    cells, kept = _cells(request.indices, request.dims, explain)
    if isinstance(request, Gather):
        result = _gather(request, cells, kept)
    else:
        updates = _as_rows(request) if kept is None else _as_rows(request)[kept]
        if out is not None and np.may_share_memory(updates, out):
            updates = updates.copy()
        if request.base is None:
            result = _filled(request.shape, request.dtype, request.fill)
        else:
            result = out if request.base is out else request.base.copy()
        if updates.size:
            cells = cells if kept is None else [axis[kept] for axis in cells]
            target, where = _indexed(result, cells, len(updates))
            target[where] = updates  # the last of those that share a cell stays
    if out is not None and result is not out:
        out[...] = result
    return result if out is None else out


def _cells(
    indices: Indices[np.ndarray], dims: Shape, explain: Explain
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Each axis's flat indices, and unless all are in bounds, a mask of those that are."""
    flat = [np.broadcast_to(x, indices.outer).reshape(-1) for x in indices.components()]
    if all(x.size and x.min() >= 0 and x.max() < size for x, size in zip(flat, dims, strict=True)):
        return flat, None
    cells = list(map(indices.policy.cells, flat, dims))
    kept = np.ones(indices.count, bool)
    for axis, size in zip(cells, dims, strict=True):
        kept &= axis.view(np.uint64) < size
    if kept.all():
        return cells, None
    if indices.policy.mode != "ignore":
        raise explain(indices, int(kept.argmin()))
    return cells, kept


def _indexed(array: np.ndarray, cells: list[np.ndarray], count: int) -> tuple[np.ndarray, Any]:
    """A view and a subscript that give `count` rows. NumPy cannot index arrays of every rank, so
    axes of size 1 are left out, of the rows too."""
    where = tuple(axis for axis, size in zip(cells, array.shape, strict=False) if size != 1)
    return (array.squeeze(), where) if where else (array.squeeze()[None], np.zeros(count, np.intp))


def _squeezed(row: Shape) -> Shape:
    return tuple(size for size in row if size != 1)


def _as_rows(request: Scatter[np.ndarray]) -> np.ndarray:
    """The updates in the shape that `_indexed` gives."""
    outer, updates = request.indices.outer, request.updates.squeeze()
    shape = outer + request.row
    given = request.updates.shape or (1,) * len(shape)
    updates = updates.reshape(
        [size for size, whole in zip(given, shape, strict=True) if whole != 1]
    )
    return np.broadcast_to(updates, _squeezed(shape)).reshape(prod(outer), *_squeezed(request.row))


def _filled(shape: Shape, dtype: np.dtype, fill: np.ndarray | None) -> np.ndarray:
    check_allocatable(shape, dtype.itemsize)
    result = np.zeros(shape, dtype)
    if fill is not None:
        result[...] = fill
    return result


def _gather(request: Gather[np.ndarray], cells: list[np.ndarray], kept: Any) -> np.ndarray:
    params, layout = request.params, request.layout
    if not prod(layout.shape):
        return _filled(layout.shape, params.dtype, None)
    if layout.axis:  # each outer position takes its batch's indices
        batches, outer = prod(params.shape[: layout.batch_dims]), params.shape[: layout.axis]
        by_batch = np.arange(request.indices.count).reshape(batches, 1, -1)
        order = by_batch.repeat(prod(outer) // batches, 1).reshape(-1)
        places = np.arange(prod(outer)).repeat(len(order) // prod(outer))
        cells = [*np.unravel_index(places, outer), *(axis[order] for axis in cells)]
        kept = None if kept is None else kept[order]
    row = params.shape[layout.axis + layout.depth :]
    count = prod(layout.shape) // prod(row)
    if kept is None:
        source, where = _indexed(params, cells, count)
        return np.ascontiguousarray(source[where]).reshape(layout.shape)
    result = _filled((count, *_squeezed(row)), params.dtype, request.fill)
    if kept.any():
        source, where = _indexed(params, [axis[kept] for axis in cells], int(kept.sum()))
        result[kept] = source[where]
    return result.reshape(layout.shape)


def join_strings(request: Scatter[np.ndarray], fill_value: Scalar, explain: Explain) -> np.ndarray:
    """The strings that share a cell, joined in order, in a dtype that holds them all."""
    dtype, width = request.dtype, prod(request.row)
    nothing = _empty_string(request.updates)
    cells, kept = _cells(request.indices, request.dims, explain)
    rows = np.zeros(request.indices.count, np.int64)
    for axis, size in zip(cells, request.dims, strict=True):
        rows = rows * size + axis.astype(np.int64)
    updates = _as_rows(request).reshape(len(rows), width)
    if kept is not None:
        rows, updates = rows[kept], updates[kept]
    groups: dict[int, list[list[Any]]] = {}
    for row, strings in zip(rows.tolist(), updates.tolist(), strict=True):
        groups.setdefault(row, []).append(strings)
    joined = np.full((prod(request.dims), width), _fill_string(fill_value, nothing), object)
    for row, group in groups.items():
        joined[row] = [nothing.join(column) for column in zip(*group, strict=True)]
    if dtype.hasobject:
        return joined.reshape(request.shape).astype(dtype, copy=False)
    result = joined.reshape(request.shape).astype(dtype.kind)
    return result.astype(dtype) if result.itemsize <= dtype.itemsize else result


def _empty_string(updates: np.ndarray) -> Any:
    if updates.dtype.kind != "O":
        return b"" if updates.dtype.kind == "S" else ""
    items = updates.ravel().tolist()
    kind = str if items and isinstance(items[0], str) else bytes
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(
                "add is defined for updates of dtype object only if all are str or all are bytes, "
                f"but they hold {show(item)}"
            )
    return kind()


def _fill_string(fill_value: Scalar, nothing: Any) -> Any:
    if fill_value is None:
        return nothing
    fill = as_array_of(fill_value, np.dtypes.StringDType(), "fill_value")
    if fill.ndim:
        raise ValueError(f"fill_value must be a scalar, got shape {fill.shape}")
    return fill.item().encode() if isinstance(nothing, bytes) else fill.item()
