"""A device whose work autograd records. The gradient rules run on it for a second derivative."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np
import torch

from numba_tfops._backends.equivalents import Planned, equivalents, policy_options, slice_arguments
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.repeats import Kwargs
from numba_tfops._backends.requests import (
    Copy,
    Dot,
    Gather,
    Label,
    Map,
    Mosaic,
    Request,
    Scatter,
    Softmax,
)
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arrays import as_array
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.dtypes import dtype_of
from numba_tfops._core.indexing import IGNORE, GatherLayout
from numba_tfops._core.types import ArrayLike, Shape, Strides, Subscript, SubscriptItem
from numba_tfops._ops.indices import IndexPlan

from .calls import as_tensor, mapped


def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def subscripted(tensor: torch.Tensor, subscript: Subscript) -> torch.Tensor:
    """NumPy's basic indexing. A negative step makes a copy."""
    items, axis = list(subscript), 0
    for at, item in enumerate(subscript):
        if item is ...:
            axis = tensor.ndim - sum(later is not None for later in items[at + 1 :])
        elif isinstance(item, slice) and (item.step or 1) < 0:
            start, stop = (None if x is None else -1 - x for x in (item.start, item.stop))
            tensor, items[at] = tensor.flip(axis), slice(start, stop, -item.step)
        axis += item is not None and item is not ...
    return tensor[tuple(items)]


class Tracked:
    """A tensor with the attributes of a device's array."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor, self.dtype = tensor, dtype_of(tensor.dtype)
        self.shape, self.ndim, self.size = tuple(tensor.shape), tensor.ndim, tensor.numel()
        self.itemsize = self.dtype.itemsize

    @property
    def strides(self) -> Strides:
        return tuple(step * self.itemsize for step in self.tensor.stride())

    def __getitem__(self, subscript: SubscriptItem | Subscript) -> "Tracked":
        items = subscript if isinstance(subscript, tuple) else (subscript,)
        return Tracked(subscripted(self.tensor, items))

    def transpose(self, order: Sequence[int]) -> "Tracked":
        return Tracked(self.tensor.permute(*order))

    def broadcast(self, shape: Shape) -> "Tracked":
        return Tracked(self.tensor.expand(shape))


_OPERATIONS: dict[str, Callable[..., torch.Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "max": torch.maximum,
    "exp": torch.exp,
    "ties": lambda first, second: (first == second) | (first.isnan() & second.isnan()),
    "is_known": lambda values: ~values.isnan(),
    "select": lambda values, mask, otherwise: values.where(mask, otherwise),
}


def _resolved(indices: Indices[Tracked], size: int) -> Indices[Tracked]:
    """Positions with any wrapping done, so that their policy can be "ignore"."""
    positions, (mode, wrap_negative) = indices.arrays[0].tensor.long(), indices.policy
    if mode == "wrap" and size:
        positions = positions % size
    elif wrap_negative:
        positions = positions.where(positions >= 0, positions + size)
    return Indices.of(Tracked(positions), IGNORE, indices.into, "positions")


class Tracking(StridedDevice[Tracked]):
    """Runs each request as calls that autograd records. `op_named` gives each such op."""

    def __init__(
        self, place: torch.device, op_named: Callable[[str], Callable[..., ArrayLike]]
    ) -> None:
        self.place, self._op_named = place, op_named

    def _has_no_prepared_calls(self, *arguments: object, **options: object) -> NoReturn:
        raise NotImplementedError

    distance = prepare = execute = _has_no_prepared_calls

    def read(self, value: ArrayLike, name: str) -> Tracked:
        if isinstance(value, Tracked):
            return value
        array = value if isinstance(value, torch.Tensor) else as_array(value, name)
        return Tracked(as_tensor(array).to(self.place))

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> Tracked:
        if not isinstance(value, Tracked | torch.Tensor):
            value = as_array_of(value, dtype, name)
        return Tracked(self.read(value, name).tensor.to(torch_dtype(dtype)))

    def writable(self, value: ArrayLike, name: str) -> Tracked:
        return value

    def to_host(self, array: Tracked) -> np.ndarray:
        return as_array(array.tensor.detach().cpu(), "a gradient")

    def deliver(self, result: Tracked, written: ArrayLike | None = None) -> torch.Tensor:
        return result.tensor

    def run(self, request: Request[Tracked], out: Tracked | None = None) -> Tracked:
        result = self._result(request)
        if out is None:
            return Tracked(result)
        out.tensor.copy_(result)
        return out

    def _result(self, request: Request[Tracked]) -> torch.Tensor:
        match request:
            case Map():
                # Copies, since the rules go on to overwrite arrays that autograd has saved.
                return _OPERATIONS[request.operation](*(x.tensor.clone() for x in request.arrays))
            case Copy() | Mosaic():
                result = torch.zeros(
                    request.shape, dtype=torch_dtype(request.dtype), device=self.place
                )
                for source, taken, where in request.regions:
                    arguments = {"input": result, "value": source[taken], **slice_arguments(where)}
                    result = self._call("tensor_strided_slice_update", arguments)
                return result
            case Dot():
                right, sources = request.right, request.sources
                right = self.run(Gather.rows(right, sources)) if sources else right
                products = (
                    self.run(Gather.rows(request.left, request.indices)).tensor * right.tensor
                )
                return products.sum_to_size(request.shape)
            case Softmax(scatter=scatter) if scatter.weights is not None:
                return self._softmax_gradient(request, scatter.weights.tensor)
            case Label():
                offsets = request.arrays[0].tensor.long()
                places = torch.arange(*request.shape, device=self.place)
                return torch.searchsorted(offsets.contiguous(), places, right=True) - 1
            case Scatter(sources=Indices() as sources) if sources.policy != request.indices.policy:
                # An op has one policy for both, so apply theirs here. They have been checked.
                indices = _resolved(request.indices, *request.dims)
                sources = _resolved(sources, *request.source_dims)
                request = replace(request, indices=indices, sources=sources)
            case Gather() | Scatter():
                request = replace(request, indices=self.spelled_out(request.indices))
        return self._call(*next(equivalents(request, None, None)))

    def _softmax_gradient(self, request: Softmax[Tracked], dy: torch.Tensor) -> torch.Tensor:
        scatter = replace(
            request.scatter, weights=None, indices=self.spelled_out(request.scatter.indices)
        )
        shares = self._result(Softmax(scatter))
        terms = Tracked(dy if request.is_log else dy * shares)
        layout = GatherLayout(batch_dims=0, axis=scatter.axis, depth=1, shape=scatter.slices)
        totals = self.run(replace(scatter, updates=terms))
        kept, spread = (
            self._result(Gather(cells, scatter.indices, layout))
            for cells in (Tracked(torch.ones_like(totals.tensor)), totals)
        )
        return terms.tensor * kept - shares * spread

    def _call(self, name: str, arguments: Kwargs) -> torch.Tensor:
        plain = {name: mapped(self._untracked, value) for name, value in arguments.items()}
        return as_tensor(self._op_named(name)(**plain))

    def _untracked(self, value: object) -> object:
        if isinstance(value, Planned):
            indices = mapped(self._untracked, value.indices)
            return IndexPlan(indices, value.shape, **policy_options(value.policy))
        return value.tensor.clone() if isinstance(value, Tracked) else value
