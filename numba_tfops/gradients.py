"""The vector-Jacobian product of each op.

`<op>_vjp(dy, <the op's own arguments>)` takes `dy`, the gradient of the op's result, and returns
the gradient of each data argument: one new array, or a tuple of them in the order of the arguments.
It takes every keyword of the op except `out`. Complex derivatives are not conjugated.
"""

from ._gradients.gather import gather_nd_vjp, gather_vjp
from ._gradients.joining import concat_vjp, pad_vjp, roll_vjp, stack_vjp, tile_vjp
from ._gradients.moving import (
    add_n_vjp,
    broadcast_to_vjp,
    copy_vjp,
    reverse_vjp,
    strided_slice_grad_vjp,
    strided_slice_vjp,
    tensor_strided_slice_update_vjp,
)
from ._gradients.scatter import (
    scatter_nd_vjp,
    segment_reduce_vjp,
    tensor_scatter_nd_add_vjp,
    tensor_scatter_nd_div_vjp,
    tensor_scatter_nd_max_vjp,
    tensor_scatter_nd_min_vjp,
    tensor_scatter_nd_mul_vjp,
    tensor_scatter_nd_sub_vjp,
    tensor_scatter_nd_update_vjp,
)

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
    "stack_vjp",
    "strided_slice_grad_vjp",
    "strided_slice_vjp",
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
