"""The gather and the aggregations of any layer. Each gives None for a call that it cannot do."""

from math import sqrt

import torch
from torch import Tensor
from torch.nn import Module, Parameter
from torch_geometric import Index
from torch_geometric.nn import MessagePassing, aggr

from numba_tfops._api import gather, segment_reduce
from numba_tfops._backends.torch import is_dispatched
from numba_tfops._core.tensors import may_have_tangents
from numba_tfops._core.types import ArrayLike

from .edges import Ids, Plans, as_tensor

# In all the messages. PyTorch gathers and adds fewer in the time that our checks and calls take.
# On an H100, plain sums broke even at about 26 million.
FEWEST_VALUES, FEWEST_GPU_VALUES = 1 << 19, 1 << 25
_SMALLEST_VARIANCE = 1e-5  # up to which PyTorch Geometric's deviation is 0
_REDUCTIONS = {
    aggr.SumAggregation: "sum",
    aggr.MeanAggregation: "mean",
    aggr.MinAggregation: "min",
    aggr.MaxAggregation: "max",
    aggr.VarAggregation: "var",
    aggr.StdAggregation: "std",
}


def is_plain(*values: object) -> bool:
    """Whether they are ordinary tensors on one CPU or NVIDIA GPU, in eager mode."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active():
        return False
    tensors = [x for x in values if isinstance(x, Tensor) and type(x) in (Tensor, Parameter)]
    is_dense = all(x.layout is torch.strided and x.device == tensors[0].device for x in tensors)
    return (
        len(tensors) == len(values)
        and is_dense
        and (tensors[0].is_cpu or (tensors[0].is_cuda and torch.version.hip is None))
        and not (may_have_tangents(torch) or is_dispatched(tensors))
    )


def is_stock(module: Module, method: str, kind: type) -> bool:
    return method not in vars(module) and getattr(type(module), method, None) is getattr(
        kind, method
    )


def reduction_of(module: Module | None) -> str | None:
    """The name of an aggregation that has no hook and no option."""
    if type(module) not in _REDUCTIONS or module is None or "forward" in vars(module):
        return None
    has_option = getattr(getattr(module, "var_aggr", module), "semi_grad", False)
    return (
        None
        if has_option or module._forward_hooks or module._forward_pre_hooks
        else _REDUCTIONS[type(module)]
    )


def are_few(count: int, like: Tensor) -> bool:
    """Whether so many values, on the device of `like`, are better left to PyTorch."""
    return count < (FEWEST_VALUES if like.is_cpu else FEWEST_GPU_VALUES)


def _planned(
    plans: Plans, values: Tensor, index: ArrayLike, size: int | None, count: int
) -> Ids | None:
    index = index.as_tensor() if type(index) is Index else index
    if size is None or are_few(count, values) or not is_plain(values, index):
        return None
    is_list = index.ndim == 1 and index.dtype in (torch.int32, torch.int64)
    is_worthy = is_list and values.is_floating_point() and plans.would_pay(index, size)
    return plans.of(index, size) if is_worthy else None


def select(layer: MessagePassing, plans: Plans, src: Tensor, index: ArrayLike) -> Tensor | None:
    size = src.size(layer.node_dim)
    ids = _planned(plans, src, index, size, src.numel() // max(size, 1) * index.numel())
    if ids is None:
        return None
    axis = layer.node_dim % src.ndim
    return gather(src, as_tensor(ids) if axis else ids, axis=axis)  # a plan is for the first axis


def _statistics(
    plans: Plans, x: Tensor, index: ArrayLike, size: int | None, dim: int, names: tuple[str, ...]
) -> list[Tensor] | None:
    ids = (
        None
        if index is None or len(index) != x.size(dim)
        else _planned(plans, x, index, size, x.numel())
    )
    if ids is None:
        return None
    own: ArrayLike = tuple("var" if name == "std" else name for name in names)
    results = segment_reduce(x, ids, size, axis=dim, reduce=own if own[1:] else own[0])
    results = list(results) if own[1:] else [results]
    for at, (name, result) in enumerate(zip(names, results, strict=True)):
        if name == "std":
            root = result.clamp(min=_SMALLEST_VARIANCE).sqrt()
            results[at] = root.masked_fill(root <= sqrt(_SMALLEST_VARIANCE), 0)
        elif name in ("min", "max") and result.requires_grad:
            # In `Tensor.scatter_reduce`, a best of 0 shares its gradient with the zero it replaced.
            zeros = segment_reduce(x == 0, ids, size, axis=dim).to(x.dtype)
            results[at] = result * (zeros / (zeros + 1)).where(result == 0, 1)
    return results


def reduce(
    module: aggr.Aggregation,
    plans: Plans,
    x: Tensor,
    index: ArrayLike = None,
    ptr: ArrayLike = None,
    dim_size: int | None = None,
    dim: int = -2,
    reduce: str = "sum",
) -> Tensor | None:
    """What each aggregation is made of."""
    is_known = reduce in ("sum", "mean", "min", "max") and not (
        ptr is not None and module._deterministic
    )
    results = _statistics(plans, x, index, dim_size, dim, (reduce,)) if is_known else None
    return results and results[0]


def combine(
    module: aggr.MultiAggregation,
    plans: Plans,
    x: Tensor,
    index: ArrayLike = None,
    ptr: ArrayLike = None,
    dim_size: int | None = None,
    dim: int = -2,
) -> Tensor | None:
    """Its known members in one pass."""
    names = list(map(reduction_of, module.aggrs))
    known = tuple(name for name in names if name)
    if not known or (results := _statistics(plans, x, index, dim_size, dim, known)) is None:
        return None
    found, members = iter(results), zip(names, module.aggrs, strict=True)
    return module.combine(
        [next(found) if name else each(x, index, ptr, dim_size, dim) for name, each in members]
    )
