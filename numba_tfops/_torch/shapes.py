"""What each op's result looks like, in sizes that may be symbolic.

The ops' own readers would fix every size. These rules trust the arguments, which the op checks when
it runs. An op without a rule has the shape and dtype of its first argument.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from numba_tfops._core.dtypes import dtype_of
from numba_tfops._core.slices import Masks, slice_items
from numba_tfops._ops.extending import read_paddings
from numba_tfops._ops.table import OPS

from .calls import Call, mapped
from .forms import PlanParts
from .tracking import subscripted, torch_dtype

Sizes = tuple[Any, ...]
Result = tuple[Sizes, torch.dtype]


def result_of(call: Call) -> Result:
    bound = inspect.signature(OPS[call.name].function).bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    if call.name in _RULES:
        return _RULES[call.name](*bound.args, **bound.kwargs)
    return _shape(bound.args[0]), _dtype(bound.args[0])


def _shape(array: Any) -> Sizes:
    if isinstance(array, PlanParts):
        return _shape(array.indices)
    if isinstance(array, torch.Tensor):
        return tuple(array.shape)
    if type(array) is tuple and any(isinstance(x, torch.Tensor) for x in array):
        return *torch.broadcast_shapes(*map(_shape, array)), len(array)
    return (len(array), *_shape(array[0] if array else 0)) if type(array) in (list, tuple) else ()


def _dtype(array: Any) -> torch.dtype:
    if isinstance(array, torch.Tensor):
        return array.dtype
    return torch_dtype(np.asarray(mapped(_as_zero, array)).dtype)


def _as_zero(number: Any) -> Any:
    return 0 if isinstance(number, torch.SymInt) else number


def _sizes(value: Any) -> Sizes:
    value = value.tolist() if isinstance(value, torch.Tensor) else value
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _reduced(op: str, data: Any, options: dict[str, Any], **nothing: Any) -> torch.dtype:
    """That of the same reduction of no values."""
    empty = np.empty(0, dtype_of(_dtype(data)))
    nothing |= {"reduce": options["reduce"], "dtype": options["dtype"]}
    nothing["data" if op == "segment_reduce" else "updates"] = empty
    return torch_dtype(OPS[op].function(**nothing).dtype)


def _scatter_nd(indices: Any, updates: Any, shape: Any, **options: Any) -> Result:
    return _sizes(shape), _reduced("scatter_nd", updates, options, indices=[], shape=0)


def _segment_reduce(data: Any, ids: Any, size: Any, *, axis: int, **options: Any) -> Result:
    shape, rank = _shape(data), len(_shape(ids))
    if isinstance(ids, PlanParts):
        size, rank = ids.shape[0] if size is None else size, max(rank - 1, 1)
    if size is None:
        size = torch.library.get_ctx().new_dynamic_size()
    axis, dtype = int(axis) % len(shape), _reduced("segment_reduce", data, options, segment_ids=[])
    return (*shape[:axis], *_sizes(size), *shape[axis + rank :]), dtype


def _gather_nd(params: Any, indices: Any, batch_dims: Any, **options: Any) -> Result:
    *outer, depth = _shape(indices)
    return (*outer, *_shape(params)[int(batch_dims or 0) + int(depth) :]), _dtype(params)


def _gather(
    params: Any, indices: Any, _: Any, axis: Any, batch_dims: Any, **options: Any
) -> Result:
    shape, outer = _shape(params), _shape(indices[0] if _is_one_axis(indices) else indices)
    batch = int(batch_dims or 0)
    batch += len(outer) * (batch < 0)
    axis = batch if axis is None else int(axis) % len(shape)
    return (*shape[:axis], *outer[batch:], *shape[axis + 1 :]), _dtype(params)


def _is_one_axis(indices: Any) -> bool:
    return type(indices) is tuple and len(indices) == 1 and isinstance(indices[0], torch.Tensor)


def _strided_slice(array: Any, begin: Any, end: Any, strides: Any, *masks: Any, **_: Any) -> Result:
    strides = (1,) * len(begin) if strides is None else _sizes(strides)
    items = slice_items(_sizes(begin), _sizes(end), strides, Masks(*map(int, masks)))
    return tuple(subscripted(torch.empty(_shape(array)), items).shape), _dtype(array)


def _copy(view: Any, *, dtype: Any, **options: Any) -> Result:
    return _shape(view), _dtype(view) if dtype is None else torch_dtype(dtype_of(dtype))


def _concat(values: Any, axis: int, **options: Any) -> Result:
    shape = list(_shape(values[0]))
    shape[int(axis)] = sum(_shape(value)[int(axis)] for value in values)
    return tuple(shape), _dtype(values[0])


def _stack(values: Any, axis: int, **options: Any) -> Result:
    shape = list(_shape(values[0]))
    shape.insert(int(axis) % (len(shape) + 1), len(values))
    return tuple(shape), _dtype(values[0])


def _pad(tensor: Any, paddings: Any, *others: Any, **options: Any) -> Result:
    """The reader arranges the widths' numbers, so that the widths can stay symbolic."""
    widths: list[Any] = [0]

    def number(width: Any) -> Any:
        if isinstance(width, dict):
            return {axis: mapped(number, pair) for axis, pair in width.items()}
        widths.append(width)
        return len(widths) - 1

    paddings = paddings.tolist() if isinstance(paddings, torch.Tensor) else paddings
    pairs = read_paddings(mapped(number, paddings), len(_shape(tensor)))
    axes = zip(_shape(tensor), pairs, strict=True)
    return tuple(widths[low] + size + widths[high] for size, (low, high) in axes), _dtype(tensor)


def _tile(array: Any, multiples: Any, **options: Any) -> Result:
    shape, counts = _shape(array), _sizes(multiples)
    shape, counts = ((1,) * (max(len(shape), len(counts)) - len(x)) + x for x in (shape, counts))
    return tuple(size * count for size, count in zip(shape, counts, strict=True)), _dtype(array)


_RULES: dict[str, Callable[..., Result]] = {
    "add_n": lambda inputs, **options: (_shape(inputs[0]), _dtype(inputs[0])),
    "broadcast_to": lambda array, shape, **options: (_sizes(shape), _dtype(array)),
    "concat": _concat,
    "copy": _copy,
    "gather": _gather,
    "gather_nd": _gather_nd,
    "pad": _pad,
    "scatter_nd": _scatter_nd,
    "segment_reduce": _segment_reduce,
    "stack": _stack,
    "strided_slice": _strided_slice,
    "strided_slice_grad": lambda shape, *spec, **options: (_sizes(shape), _dtype(spec[3])),
    "tile": _tile,
}
