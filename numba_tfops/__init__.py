"""TensorFlow's data-movement kernels, generated with Numba."""

import importlib as _importlib
import typing as _typing

from . import _overloads  # noqa: F401  (registers the ops for users' @njit code)
from ._api import (
    add_n,
    broadcast_to,
    concat,
    copy,
    copyto,
    gather,
    gather_nd,
    pad,
    plan_indices,
    put_along_axis,
    reverse,
    roll,
    scatter_nd,
    scatter_nd_add,
    scatter_nd_div,
    scatter_nd_max,
    scatter_nd_min,
    scatter_nd_mul,
    scatter_nd_sub,
    scatter_nd_update,
    segment_reduce,
    segment_scan,
    segment_softmax,
    stack,
    strided_slice,
    strided_slice_assign,
    strided_slice_grad,
    take_along_axis,
    tensor_scatter_nd_add,
    tensor_scatter_nd_div,
    tensor_scatter_nd_max,
    tensor_scatter_nd_min,
    tensor_scatter_nd_mul,
    tensor_scatter_nd_sub,
    tensor_scatter_nd_update,
    tensor_strided_slice_update,
    tile,
)
from ._at import at
from ._backends.cpu.runtime.pool import release_memory
from ._ops.indices import IndexPlan

if _typing.TYPE_CHECKING:
    from . import gradients
    from ._tensor_array.array import TensorArray
    from ._warmup import cache_info, warmup

__version__ = "0.2.0"


__all__ = [
    "IndexPlan",
    "TensorArray",
    "add_n",
    "at",
    "broadcast_to",
    "cache_info",
    "concat",
    "copy",
    "copyto",
    "gather",
    "gather_nd",
    "gradients",
    "pad",
    "plan_indices",
    "put_along_axis",
    "release_memory",
    "reverse",
    "roll",
    "scatter_nd",
    "scatter_nd_add",
    "scatter_nd_div",
    "scatter_nd_max",
    "scatter_nd_min",
    "scatter_nd_mul",
    "scatter_nd_sub",
    "scatter_nd_update",
    "segment_reduce",
    "segment_scan",
    "segment_softmax",
    "stack",
    "strided_slice",
    "strided_slice_assign",
    "strided_slice_grad",
    "take_along_axis",
    "tensor_scatter_nd_add",
    "tensor_scatter_nd_div",
    "tensor_scatter_nd_max",
    "tensor_scatter_nd_min",
    "tensor_scatter_nd_mul",
    "tensor_scatter_nd_sub",
    "tensor_scatter_nd_update",
    "tensor_strided_slice_update",
    "tile",
    "warmup",
]

# Names that load on first use, to keep the import quick, and their modules.
_DEFERRED = {
    "TensorArray": "._tensor_array.array",
    "cache_info": "._warmup",
    "gradients": ".gradients",
    "warmup": "._warmup",
}


def __getattr__(name: str) -> object:
    if name not in _DEFERRED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = _importlib.import_module(_DEFERRED[name], __name__)
    return globals().setdefault(name, getattr(module, name, module))


def __dir__() -> list[str]:
    return sorted({*globals(), *_DEFERRED})
