"""What an op's result looks like in a trace, whose sizes may be symbolic."""

import numpy as np
import torch

from numba_tfops._autograd.calls import Call, mapped
from numba_tfops._autograd.forms import PlanParts
from numba_tfops._autograd.tracking import subscripted
from numba_tfops._core.dtypes import dtype_of
from numba_tfops._core.types import ArrayLike, Shape, Subscript
from numba_tfops._ops.table import Outline, Sketch


class _Traced(Sketch):
    def unknown_size(self) -> int:
        return torch.library.get_ctx().new_dynamic_size()

    def sliced(self, shape: Shape, subscript: Subscript) -> Shape:
        return tuple(subscripted(torch.empty(shape), subscript).shape)


def result_of(call: Call) -> Outline:
    op, bound = call.op, call.op.signature.bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    named = dict(bound.arguments)
    for name in op.arrays:
        if (value := named.get(name)) is not None:
            is_list = op.is_variadic and name in op.data
            named[name] = list(map(_outline, value)) if is_list else _outline(value)
    return op.shape(_Traced(**named)) if op.shape else named[op.data[0]]


def _outline(array: ArrayLike) -> Outline:
    if isinstance(array, PlanParts):
        return _outline(array.indices)._replace(planned_size=array.shape[0])
    if isinstance(array, torch.Tensor):
        return Outline(tuple(array.shape), dtype_of(array.dtype))
    if type(array) is tuple and any(isinstance(x, torch.Tensor) for x in array):
        each = list(map(_outline, array))
        shape = *torch.broadcast_shapes(*(x.shape for x in each)), len(array)
        return Outline(shape, each[0].dtype, is_per_axis=True)
    values = np.asarray(
        mapped(lambda x: 0 if isinstance(x, torch.SymInt | torch.Tensor) else x, array)
    )
    return Outline(values.shape, values.dtype)
