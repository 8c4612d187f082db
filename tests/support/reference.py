"""Every op as a plain loop, written from the contract and sharing no code with the package.

Each function returns a new array, the in-place forms too, and none takes `out`. Arguments are
trusted to be well formed: only bad indices, zero divisors and undefined ops raise.
"""

import bisect
import functools
import itertools
import math
from collections import defaultdict

import numpy as np

from tests.support import arithmetic
from tests.support.dtypes import native, supports

_POLICY_KEYS = ("bad_indices_policy", "wrap_negative")


def _array(value, dtype=None):
    array = np.asarray(value)
    with np.errstate(all="ignore"):
        return array.astype(native(array.dtype if dtype is None else np.dtype(dtype)), order="C")


def _index_array(indices):
    if isinstance(indices, tuple):
        return np.stack(np.broadcast_arrays(*indices), axis=-1)
    return np.asarray(indices)


def _tuples(indices):
    """A scatter's indices, of which a 1-D array holds single positions."""
    array = _index_array(indices)
    return array[:, None] if array.ndim == 1 and not isinstance(indices, tuple) else array


def resolve(index, shape, bad_indices_policy="error", wrap_negative=False):
    """The cell that an index tuple names, or None where it is ignored."""
    policy = bad_indices_policy.lower()
    cell = []
    for component, size in zip(map(int, index), shape, strict=False):
        if policy == "wrap" and size:
            component %= size
        elif wrap_negative and component < 0:
            component += size
        if not 0 <= component < size:
            if policy == "ignore":
                return None
            raise IndexError(f"{list(index)} is outside {shape}")
        cell.append(component)
    return tuple(cell)


def _arrivals(shape, indices, updates, policy):
    """For each flat destination, the (position, value) of its updates in index order."""
    index_array = _tuples(indices)
    *outer, depth = index_array.shape
    width = math.prod(shape[depth:])
    values = arithmetic.unpack(np.broadcast_to(updates, (*outer, *shape[depth:])))
    arrivals = defaultdict(list)
    for position, where in enumerate(np.ndindex(*outer)):
        cell = resolve(index_array[where], shape, **policy)
        if cell is None:
            continue
        row = 0
        for component, size in zip(cell, shape, strict=False):
            row = row * size + component
        for column in range(width):
            arrivals[row * width + column].append((position, values[position * width + column]))
    return arrivals


@np.errstate(all="ignore")
def scatter(op, tensor, indices, updates, *, use_locking=False, **policy):
    tensor = _array(tensor)
    combine = arithmetic.combiner(op, tensor.dtype)
    cells = arithmetic.unpack(tensor)
    updates = _array(updates, tensor.dtype)
    for cell, arrived in _arrivals(tensor.shape, indices, updates, policy).items():
        for _, value in arrived:
            cells[cell] = combine(cells[cell], value)
    return arithmetic.pack(cells, tensor.dtype, tensor.shape)


def block_starts(count, rows, row_size):
    """Where each block of a dense call starts; or none, for a call that is not dense."""
    low_bits = max((count - 1).bit_length() - 4, 0)
    counted = count - 1 >> low_bits << low_bits
    if not rows * row_size or counted < 1024 * rows:
        return []
    room = 2**22 // (rows * row_size)
    most = min(128, room, counted // (128 * rows), counted * row_size // 8192) if room >= 8 else 1
    blocks = 1 << max(most.bit_length() - 1, 0)
    return [count * block // blocks for block in range(blocks)]


def _reducer(reduce, dtype, ddof, starts):
    """The function from one cell's arrivals to its value."""

    def blocks(arrived):
        groups = itertools.groupby(arrived, lambda pair: bisect.bisect(starts, pair[0]))
        return [[value for _, value in group] for _, group in groups]

    if not supports(reduce, dtype):
        raise TypeError(f"{reduce} is not defined on {dtype}")
    if reduce in ("argmin", "argmax"):

        def winner(best, other):
            return other if arithmetic.beats(reduce[3:], other[1], best[1]) else best

        return lambda arrived: functools.reduce(winner, arrived)[0]
    if reduce == "mean" or (reduce in ("sum", "add") and dtype.kind not in "biu"):
        return lambda arrived: arithmetic.float_sum(blocks(arrived), reduce == "mean", bool(starts))
    if reduce in ("var", "std"):
        finish = np.sqrt if reduce == "std" else float
        return lambda arrived: finish(arithmetic.variance(blocks(arrived), ddof))
    if reduce in ("count", "first"):
        return len if reduce == "count" else lambda arrived: arrived[0][1]
    op = {"sum": "add", "prod": "mul", "last": "update"}.get(reduce, reduce)
    combine = arithmetic.combiner(op, dtype)
    start = arithmetic.unpack(np.array(op == "mul").astype(dtype)) if op in ("add", "mul") else []
    return lambda arrived: functools.reduce(combine, start + [value for _, value in arrived])


def _empty_cell(reduce, dtype, skipna):
    if reduce in ("sum", "add", "count"):
        return None
    if reduce in ("argmin", "argmax"):
        return -1
    if reduce in ("prod", "mul"):
        return int(skipna)
    if dtype.kind == "M" or (skipna and dtype.kind == "m"):
        return "NaT"
    return np.nan if skipna and (dtype.kind in "fc" or dtype.name == "bfloat16") else None


@np.errstate(all="ignore")
def scatter_nd(
    indices,
    updates,
    shape,
    *,
    reduce="add",
    skipna=False,
    ddof=0,
    fill_value=None,
    dtype=None,
    in_blocks=True,
    **policy,
):
    """Without `in_blocks`, even a dense call takes its updates in one ordered pass."""
    shape = tuple(np.atleast_1d(shape).tolist())
    updates = _array(updates, dtype)
    if reduce in ("mean", "var", "std") and updates.dtype.kind in "biu":
        updates = updates.astype("f8")
    *outer, depth = _tuples(indices).shape
    starts = block_starts(math.prod(outer), math.prod(shape[:depth]), math.prod(shape[depth:]))
    fold, dtype = _reducer(reduce, updates.dtype, ddof, starts * in_blocks), updates.dtype
    if reduce in ("argmin", "argmax", "count"):
        dtype = np.dtype("i8")
    if fill_value is None:
        fill_value = _empty_cell(reduce, dtype, skipna)
    result = _filled(shape, dtype, fill_value)
    result = result.astype("f8") if reduce in ("var", "std") else result
    cells = arithmetic.unpack(result)
    for cell, arrived in _arrivals(shape, indices, updates, policy).items():
        if kept := [pair for pair in arrived if not (skipna and arithmetic.is_missing(pair[1]))]:
            cells[cell] = fold(kept)
    return arithmetic.pack(cells, result.dtype, shape).astype(dtype)


def _resolved(indices, size, policy):
    """Positions along an axis, with -1 for those that are ignored."""
    cells = [resolve([index], [size], **policy) or [-1] for index in indices.reshape(-1)]
    return np.array(cells, "i8").reshape(-1)


@np.errstate(all="ignore")
def segment_reduce(
    data, segment_ids=None, num_segments=None, *, axis=0, indices=None, weights=None, **options
):
    policy = {key: options.pop(key) for key in _POLICY_KEYS if key in options}
    data, ids, offsets = _array(data), np.asarray(segment_ids), options.pop("offsets", None)
    if offsets is not None:
        ids = np.full(data.shape[axis] if indices is None else len(indices), -1)
        num_segments = len(offsets) - 1
        for segment in range(num_segments):
            ids[offsets[segment] : offsets[segment + 1]] = segment
    if options.get("reduce", "sum") in ("sum", "add", "prod", "mul") and data.dtype.kind in "biu":
        data = data.astype("u8" if data.dtype.kind == "u" else "i8")
    if options.get("reduce") in ("prod", "mul") and options.get("fill_value") is None:
        options["fill_value"] = 1
    if num_segments is None:
        num_segments = max(int(ids.max()) + 1, 0) if ids.size else 0
    axis, dtype = axis % data.ndim, data.dtype
    rows = _resolved(ids, num_segments, policy) if offsets is None else ids
    if indices is not None:
        rows[_resolved(indices, data.shape[axis], policy) < 0] = -1
        data = gather(data, indices, axis=axis, **policy)
    if weights is not None:
        if weights.shape == ids.shape:
            weights = weights.reshape(ids.shape + (1,) * (data.ndim - axis - ids.ndim))
        factors = arithmetic.unpack(np.broadcast_to(_array(weights, dtype), data.shape))
        products = map(arithmetic.combiner("mul", dtype), arithmetic.unpack(data), factors)
        data = arithmetic.pack(list(products), arithmetic.accumulator_of(dtype), data.shape)
    row = data.shape[:axis] + data.shape[axis + ids.ndim :]
    slices = np.moveaxis(data, range(axis, axis + ids.ndim), range(ids.ndim))
    shape, slices = (num_segments, *row), slices.reshape(ids.size, *row)
    result = scatter_nd(rows, slices, shape, bad_indices_policy="ignore", **options)
    return _array(np.moveaxis(result, 0, axis), None if weights is None else dtype)


def _filled(shape, dtype, fill_value):
    result = np.zeros(shape, dtype)
    if fill_value is not None:
        result[...] = fill_value
    return result


def gather_nd(params, indices, batch_dims=0, *, fill_value=None, **policy):
    params, indices = _array(params), _index_array(indices)
    *outer, depth = indices.shape
    result = _filled((*outer, *params.shape[batch_dims + depth :]), params.dtype, fill_value)
    for where in np.ndindex(*outer):
        cell = resolve(indices[where], params.shape[batch_dims:], **policy)
        if cell is not None:
            result[where] = params[where[:batch_dims] + cell]
    return result


def _tuples_along(shape, indices, axis):
    each = list(np.indices(shape, sparse=True))
    each[axis] = np.minimum(indices, 2**62) if indices.dtype.itemsize == 8 else indices
    return np.stack(np.broadcast_arrays(*(x.astype("i8") for x in each)), -1)


def take_along_axis(arr, indices, axis=-1):
    return gather_nd(arr, _tuples_along(arr.shape, indices, axis), wrap_negative=True)


def put_along_axis(arr, indices, values, axis, *, reduce="update"):
    tuples = _tuples_along(arr.shape, indices, axis)
    updates = np.broadcast_to(values, tuples.shape[:-1])
    return scatter(reduce, arr, tuples, updates, wrap_negative=True)


def gather(params, indices, *, axis=None, batch_dims=0, fill_value=None, **policy):
    params, indices = _array(params), np.asarray(indices)
    axis = batch_dims if axis is None else axis % params.ndim
    shape = params.shape[:axis] + indices.shape[batch_dims:] + params.shape[axis + 1 :]
    result = _filled(shape, params.dtype, fill_value)
    for where in np.ndindex(indices.shape):
        cell = resolve([indices[where]], params.shape[axis:], **policy)
        if cell is not None:
            leading = where[:batch_dims] + (slice(None),) * (axis - batch_dims)
            result[leading + where[batch_dims:]] = params[leading + cell]
    return result


def subscript(
    begin,
    end,
    strides=None,
    begin_mask=0,
    end_mask=0,
    ellipsis_mask=0,
    new_axis_mask=0,
    shrink_axis_mask=0,
):
    """The Python subscript that a slice spec stands for; it always holds an ellipsis."""
    strides = [1] * len(begin) if strides is None else strides
    items = []
    for entry, bounds in enumerate(zip(begin, end, strides, strict=True)):
        start, stop, step = map(int, bounds)
        bit = 1 << entry
        if ellipsis_mask & bit:
            items.append(...)
        elif new_axis_mask & bit:
            items.append(None)
        elif shrink_axis_mask & bit:
            if step <= 0:
                raise ValueError("a shrink entry needs a positive stride")
            items.append(start)
        else:
            start = None if begin_mask & bit else start
            items.append(slice(start, None if end_mask & bit else stop, step))
    return tuple(items) if ... in items else (*items, ...)


def strided_slice(input_, begin, end, strides=None, *masks, **named_masks):
    return _array(input_)[subscript(begin, end, strides, *masks, **named_masks)].copy()


def tensor_strided_slice_update(input, begin, end, strides, value, *masks, **named_masks):
    result = _array(input)
    copied = result[subscript(begin, end, strides, *masks, **named_masks)]
    copied[...] = _array(value, result.dtype)
    return result


def strided_slice_assign(*args, use_locking=False, **masks):
    return tensor_strided_slice_update(*args, **masks)


def strided_slice_grad(shape, begin, end, strides, dy, *masks, **named_masks):
    zeros = np.zeros(shape, _array(dy).dtype)
    return tensor_strided_slice_update(zeros, begin, end, strides, dy, *masks, **named_masks)


@np.errstate(all="ignore")
def copy(view, *, dtype=None, scale=None, offset=None):
    if scale is None and offset is None:
        return _array(view, dtype)
    dtype = _array(view, dtype).dtype
    working = arithmetic.accumulator_of(dtype)
    result = _array(view, working)
    result = result if scale is None else result * _array(scale, working)
    return _array(result if offset is None else result + _array(offset, working), dtype)


def concat(values, axis=0):
    return _array(np.concatenate([_array(value) for value in values], axis))


def stack(values, axis=0):
    return _array(np.stack([_array(value) for value in values], axis))


def pad(tensor, paddings, mode="constant", constant_values=None):
    tensor = _array(tensor)
    if not tensor.ndim:
        return tensor
    options = {"constant_values": -1} if mode.lower() == "constant" else {}
    numbers = np.arange(tensor.size).reshape(tensor.shape)
    fill = _filled(1, tensor.dtype, constant_values)
    return np.append(tensor, fill)[np.pad(numbers, paddings, mode.lower(), **options)]


def tile(input, multiples):
    return _array(np.tile(_array(input), multiples))


def roll(input, shift, axis):
    return _array(np.roll(_array(input), shift, axis) if np.size(axis) else input)


def copyto(destination, value):
    return tensor_strided_slice_update(destination, [], [], [], value)


def broadcast_to(input, shape):
    return _array(np.broadcast_to(input, shape))


def reverse(tensor, axis):
    tensor, axis = _array(tensor), np.atleast_1d(axis)
    axes = np.flatnonzero(axis) if axis.dtype == bool else axis
    return _array(np.flip(tensor, tuple(axes.tolist())))


@np.errstate(all="ignore")
def add_n(inputs):
    arrays = [_array(array) for array in inputs]
    add = arithmetic.combiner("add", arrays[0].dtype)
    columns = zip(*map(arithmetic.unpack, arrays), strict=True)
    totals = [functools.reduce(add, column) for column in columns]
    return arithmetic.pack(totals, arrays[0].dtype, arrays[0].shape)


def evaluate(name, *args, **kwargs):
    """The value of the package's function `name`: its result, or its target afterwards."""
    _, is_scatter, op = name.partition("scatter_nd_")
    if is_scatter:
        return scatter(op, *args, **kwargs)
    return globals()[name](*args, **kwargs)
