"""The public ops, made from their records."""

from collections.abc import Callable
from functools import cache, partial
from typing import Concatenate, cast

from ._backends.device import Device
from ._backends.repeats import Args, Kwargs
from ._core.types import ArrayLike
from ._ops import (
    along,
    edges,
    extending,
    indices,
    joining,
    scans,
    scatter,
    segments,
    shaping,
    slicing,
)
from ._ops import gather as gathering
from ._ops.entries import Function, P, Result, op_function
from ._ops.table import OPS, Op

PUBLIC: dict[str, Function] = {}


@cache
def _autograd() -> tuple[Function, Function]:
    from ._autograd import function, repeats

    return repeats.differentiate, function.call_op


def _for_torch(op: Op, args: Args, kwargs: Kwargs) -> ArrayLike:
    differentiate, call_op = _autograd()
    result = differentiate(op, args, kwargs)
    return call_op(op, args, kwargs, PUBLIC[op.name]) if result is None else result


def public(reader: Callable[Concatenate[Device[Result], P], object]) -> Callable[P, Result]:  # type: ignore[type-var]
    """The function that users call, for an op that has been declared.

    With a bound on `Result`, mypy could not carry the reader's own type variable through.
    """
    op = OPS[reader.__name__]
    PUBLIC[op.name] = op_function(op, partial(_for_torch, op))
    return PUBLIC[op.name]


def _returning(reader: Callable[Concatenate[Device[ArrayLike], P], Result]) -> Callable[P, Result]:
    """The same, for an op whose reader makes its result."""
    return cast(Callable[P, Result], public(reader))


add_n = public(shaping.add_n)
broadcast_to = public(shaping.broadcast_to)
concat = public(joining.concat)
copy = public(shaping.copy)
copyto = public(shaping.copyto)
edge_dot = public(edges.edge_dot)  # for PyTorch Geometric alone
gather = public(gathering.gather)
gather_nd = public(gathering.gather_nd)
pad = public(extending.pad)
plan_indices = _returning(indices.plan_indices)
put_along_axis = public(along.put_along_axis)
reduce_along_axis = public(along.reduce_along_axis)  # for torch_scatter alone
reverse = public(shaping.reverse)
roll = public(extending.roll)
scatter_nd = public(scatter.scatter_nd)
scatter_nd_add = public(scatter.scatter_nd_add)
scatter_nd_div = public(scatter.scatter_nd_div)
scatter_nd_max = public(scatter.scatter_nd_max)
scatter_nd_min = public(scatter.scatter_nd_min)
scatter_nd_mul = public(scatter.scatter_nd_mul)
scatter_nd_sub = public(scatter.scatter_nd_sub)
scatter_nd_update = public(scatter.scatter_nd_update)
segment_reduce = public(segments.segment_reduce)
segment_scan = public(scans.segment_scan)
segment_softmax = public(scans.segment_softmax)
stack = public(joining.stack)
strided_slice = public(slicing.strided_slice)
strided_slice_assign = public(slicing.strided_slice_assign)
strided_slice_grad = public(slicing.strided_slice_grad)
take_along_axis = public(along.take_along_axis)
tensor_scatter_nd_add = public(scatter.tensor_scatter_nd_add)
tensor_scatter_nd_div = public(scatter.tensor_scatter_nd_div)
tensor_scatter_nd_max = public(scatter.tensor_scatter_nd_max)
tensor_scatter_nd_min = public(scatter.tensor_scatter_nd_min)
tensor_scatter_nd_mul = public(scatter.tensor_scatter_nd_mul)
tensor_scatter_nd_sub = public(scatter.tensor_scatter_nd_sub)
tensor_scatter_nd_update = public(scatter.tensor_scatter_nd_update)
tensor_strided_slice_update = public(slicing.tensor_strided_slice_update)
tied_sum = public(edges.tied_sum)  # for PyTorch Geometric alone
tile = public(extending.tile)
