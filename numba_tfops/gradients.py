"""The vector-Jacobian product of each op.

`<op>_vjp(dy, <the op's own arguments>)` takes `dy`, the gradient of the op's result, and returns
the gradient of each data argument: one new array, or a tuple of them in the order of the arguments.
It takes every keyword of the op except `out`. Complex derivatives are not conjugated.
"""

import typing as _typing
from collections.abc import Callable as _Callable

from . import _api
from ._core.types import A as _A
from ._core.types import ArrayLike as _ArrayLike
from ._ops.entries import gradient_function as _gradient_function
from ._ops.table import OPS as _OPS

_P = _typing.ParamSpec("_P")


# These differ only in the hint for what the gradient returns.
def _either_of(op: _Callable[_P, _A]) -> _Callable[_typing.Concatenate[_A, _P], _ArrayLike]:
    return _gradient_function(_OPS[op.__name__])


def _array_of(op: _Callable[_P, _A]) -> _Callable[_typing.Concatenate[_A, _P], _A]:
    return _either_of(op)


def _tuple_of(op: _Callable[_P, _A]) -> _Callable[_typing.Concatenate[_A, _P], tuple[_A, ...]]:
    return _either_of(op)


add_n_vjp = _tuple_of(_api.add_n)
broadcast_to_vjp = _array_of(_api.broadcast_to)
concat_vjp = _tuple_of(_api.concat)
copy_vjp = _either_of(_api.copy)
gather_nd_vjp = _array_of(_api.gather_nd)
gather_vjp = _array_of(_api.gather)
pad_vjp = _array_of(_api.pad)
reverse_vjp = _array_of(_api.reverse)
roll_vjp = _array_of(_api.roll)
scatter_nd_vjp = _array_of(_api.scatter_nd)
segment_reduce_vjp = _either_of(_api.segment_reduce)
segment_scan_vjp = _array_of(_api.segment_scan)
segment_softmax_vjp = _array_of(_api.segment_softmax)
stack_vjp = _tuple_of(_api.stack)
strided_slice_grad_vjp = _array_of(_api.strided_slice_grad)
strided_slice_vjp = _array_of(_api.strided_slice)
take_along_axis_vjp = _array_of(_api.take_along_axis)
tensor_scatter_nd_add_vjp = _tuple_of(_api.tensor_scatter_nd_add)
tensor_scatter_nd_div_vjp = _tuple_of(_api.tensor_scatter_nd_div)
tensor_scatter_nd_max_vjp = _tuple_of(_api.tensor_scatter_nd_max)
tensor_scatter_nd_min_vjp = _tuple_of(_api.tensor_scatter_nd_min)
tensor_scatter_nd_mul_vjp = _tuple_of(_api.tensor_scatter_nd_mul)
tensor_scatter_nd_sub_vjp = _tuple_of(_api.tensor_scatter_nd_sub)
tensor_scatter_nd_update_vjp = _tuple_of(_api.tensor_scatter_nd_update)
tensor_strided_slice_update_vjp = _tuple_of(_api.tensor_strided_slice_update)
tile_vjp = _array_of(_api.tile)

__all__ = [
    "add_n_vjp",
    "broadcast_to_vjp",
    "concat_vjp",
    "copy_vjp",
    "gather_nd_vjp",
    "gather_vjp",
    "pad_vjp",
    "reverse_vjp",
    "roll_vjp",
    "scatter_nd_vjp",
    "segment_reduce_vjp",
    "segment_scan_vjp",
    "segment_softmax_vjp",
    "stack_vjp",
    "strided_slice_grad_vjp",
    "strided_slice_vjp",
    "take_along_axis_vjp",
    "tensor_scatter_nd_add_vjp",
    "tensor_scatter_nd_div_vjp",
    "tensor_scatter_nd_max_vjp",
    "tensor_scatter_nd_min_vjp",
    "tensor_scatter_nd_mul_vjp",
    "tensor_scatter_nd_sub_vjp",
    "tensor_scatter_nd_update_vjp",
    "tensor_strided_slice_update_vjp",
    "tile_vjp",
]
