"""The work left to NumPy: small copies, dtypes that hold references, and joining strings."""

from collections.abc import Callable
from math import prod

import numpy as np

from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Copy, Gather, Join, Mosaic, Request, Scatter
from numba_tfops._core.arguments import check_allocatable, show
from numba_tfops._core.casting import as_array_of, cast
from numba_tfops._core.types import ALL, ArrayLike, Scalar, Shape, Subscript, T

from . import tuning
from .runtime.describe import MAX_LEAVES
from .runtime.machine import LINE
from .steps import allocator_for

Buffers = list[np.ndarray]


def prepared_copy(request: Request[T], has_out: bool) -> "ByNumpy | None":
    """The prepared call for a copy that NumPy does best; None for any other request."""
    if isinstance(request, Join):
        suits = request.dtype.hasobject or _has_small_pieces(request)
    elif isinstance(request, Mosaic) or (isinstance(request, Copy) and not request.scales):
        suits = request.dtype.hasobject or 0 < prod(request.shape) <= tuning.TINY_COPY
    else:
        return None
    return ByNumpy(request, has_out) if suits else None


def _has_small_pieces(request: Join[T]) -> bool:
    """Planning a region takes longer than NumPy takes to copy it, unless the plan is reused."""
    size, count = prod(request.shape), len(request.arrays)
    most = tuning.JOINED_BYTES if request.arrays[0].size * count == size else tuning.RAGGED_BYTES
    is_wide = prod(request.shape[request.axis :]) * request.dtype.itemsize >= count * LINE
    return size <= count * (most // max(request.dtype.itemsize, 1) if is_wide else tuning.TINY_COPY)


def concat_of_many(values: list[ArrayLike], axis: object) -> np.ndarray | None:
    """It leaves the checks to NumPy, and gives None if those fail."""
    if len(values) <= MAX_LEAVES or type(axis) is not int or {*map(type, values)} != {np.ndarray}:
        return None
    if max(array.size for array in values[:: len(values) // 16]) > tuning.TINY_COPY:
        return None
    try:
        result = np.ascontiguousarray(np.concatenate(values, axis, casting="no"))
    except (TypeError, ValueError, OverflowError):
        return None
    return result if result.dtype == values[0].dtype else None


class ByNumpy:
    """It keeps none of the request's arrays."""

    per_tuple = None

    def __init__(self, request: Copy[T] | Mosaic[T] | Join[T], has_out: bool) -> None:
        self.shape, self.dtype, self.has_out = request.shape, request.dtype, has_out
        self.allocate = allocator_for(self.shape, self.dtype)
        self.run: Callable[[int, Buffers], np.ndarray] = self._regions
        if isinstance(request, Join):
            self.axis, self.stacks, self.run = request.axis, request.stacks, self._join
            return
        self.subscripts = [region[1:] for region in request.regions]
        self.filled: tuple[Subscript, ...] = ()
        self.fill, self.name = np.zeros((), self.dtype), ""  # it is named only if it is cast
        if isinstance(request, Mosaic):
            self.filled, self.repeats = request.filled, request.repeats
            self.fill = self.fill if request.fill is None else request.fill
            self.run = self._tile if request.repeats else self._regions
        elif any(source.dtype != self.dtype for source in request.arrays):
            self.name = request.name
        elif len(request.regions) == 1 and request.regions[0].where is ALL:
            self.run = self._regions if has_out or request.zeros else self._whole
        if isinstance(request, Copy) and request.zeros:
            self.filled = (ALL,)

    def _target(self, buffers: Buffers, in_steps: bool) -> tuple[np.ndarray, Buffers]:
        """The result and the inputs. NumPy allows for overlap only within one assignment."""
        if not self.has_out:
            return self.allocate(self.shape, self.dtype), buffers
        out, *buffers = buffers
        return out, [x.copy() if in_steps and np.may_share_memory(x, out) else x for x in buffers]

    def _whole(self, count: int, buffers: Buffers) -> np.ndarray:
        source = buffers[0][self.subscripts[0][0]]
        if source.shape == self.shape:
            return source.copy()
        result = np.empty(self.shape, self.dtype)
        result[...] = source
        return result

    def _regions(self, count: int, buffers: Buffers) -> np.ndarray:
        out, buffers = self._target(buffers, len(self.filled) + len(self.subscripts) > 1)
        if self.name:
            buffers = [cast(source, self.dtype, self.name) for source in buffers]
        for where in self.filled:
            out[where] = self.fill
        for source, (taken, where) in zip(buffers, self.subscripts):  # noqa: B905
            out[where] = source[taken]
        return out

    def _tile(self, count: int, buffers: Buffers) -> np.ndarray:
        out, (source,) = self._target(buffers, False)
        out[...] = np.tile(source, self.repeats)
        return out

    def _join(self, count: int, buffers: Buffers) -> np.ndarray:
        out, arrays = self._target(buffers, True)
        return (np.stack if self.stacks else np.concatenate)(arrays, self.axis, out=out)


Explain = Callable[[Indices[np.ndarray], int], Exception]


def run(
    request: Gather[np.ndarray] | Scatter[np.ndarray], out: np.ndarray | None, explain: Explain
) -> np.ndarray:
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
            result = request.base if request.base is out else request.base.copy()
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


def _indexed(
    array: np.ndarray, cells: list[np.ndarray], count: int
) -> tuple[np.ndarray, tuple[np.ndarray, ...] | np.ndarray]:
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


def _gather(
    request: Gather[np.ndarray], cells: list[np.ndarray], kept: np.ndarray | None
) -> np.ndarray:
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
    groups: dict[int, list[list[str | bytes]]] = {}
    for row, strings in zip(rows.tolist(), updates.tolist(), strict=True):
        groups.setdefault(row, []).append(strings)
    joined = np.full((prod(request.dims), width), _fill_string(fill_value, nothing), object)
    for row, group in groups.items():
        joined[row] = [nothing.join(column) for column in zip(*group, strict=True)]
    if dtype.hasobject:
        return joined.reshape(request.shape).astype(dtype, copy=False)
    result = joined.reshape(request.shape).astype(dtype.kind)
    return result.astype(dtype) if result.itemsize <= dtype.itemsize else result


def _empty_string(updates: np.ndarray) -> Scalar:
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


def _fill_string(fill_value: Scalar, nothing: str | bytes) -> str | bytes:
    if fill_value is None:
        return nothing
    fill = as_array_of(fill_value, np.dtypes.StringDType(), "fill_value")
    if fill.ndim:
        raise ValueError(f"fill_value must be a scalar, got shape {fill.shape}")
    return fill.item().encode() if isinstance(nothing, bytes) else fill.item()
