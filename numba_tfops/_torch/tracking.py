"""A device whose work autograd records. The gradient rules run on it for a second derivative."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from numba_tfops._backends.dispatch import Carried
from numba_tfops._backends.requests import Copy, Dot, Gather, Indices, Mosaic
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arrays import as_array
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.dtypes import dtype_of
from numba_tfops._core.indexing import GatherLayout
from numba_tfops._core.types import ArrayLike, Shape
from numba_tfops._ops.equivalents import Planned, equivalents, policy_options, slice_arguments
from numba_tfops._ops.indices import IndexPlan

from .calls import Call, as_tensor, mapped


def torch_dtype(dtype: np.dtype) -> torch.dtype:
    return getattr(torch, dtype.name)


def subscripted(tensor: torch.Tensor, subscript: Sequence[Any]) -> torch.Tensor:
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


class Tracked(Carried):
    def __init__(self, tensor: torch.Tensor, device: "Tracking") -> None:
        self.tensor, self.device, self.dtype = tensor, device, dtype_of(tensor.dtype)
        self.shape, self.ndim, self.size = tuple(tensor.shape), tensor.ndim, tensor.numel()
        self.itemsize = self.dtype.itemsize

    def __getitem__(self, subscript: Any) -> "Tracked":
        items = subscript if type(subscript) is tuple else (subscript,)
        return self._view(subscripted(self.tensor, items))

    def transpose(self, order: Sequence[int]) -> "Tracked":
        return self._view(self.tensor.permute(*order))

    def broadcast(self, shape: Shape) -> "Tracked":
        return self._view(self.tensor.expand(shape))

    def _view(self, tensor: torch.Tensor) -> "Tracked":
        return Tracked(tensor, self.device)  # type: ignore[arg-type]


class Tracking(StridedDevice[Any]):
    """Runs each request as public ops, which are differentiable."""

    distance = prepare = execute = None  # type: ignore[assignment]

    def __init__(self, place: torch.device) -> None:
        self.place = place

    def read(self, value: ArrayLike, name: str) -> Tracked:
        if isinstance(value, Tracked):
            return value
        array = value if isinstance(value, torch.Tensor) else as_array(value, name)
        return Tracked(as_tensor(array).to(self.place), self)

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> Tracked:
        if not isinstance(value, Tracked | torch.Tensor):
            value = as_array_of(value, dtype, name)
        return Tracked(self.read(value, name).tensor.to(torch_dtype(dtype)), self)

    def writable(self, value: ArrayLike, name: str) -> Tracked:
        return value

    def to_host(self, array: Tracked) -> np.ndarray:
        return as_array(array.tensor.detach().cpu(), "a gradient")

    def deliver(self, result: Tracked, written: ArrayLike | None = None) -> torch.Tensor:
        return result.tensor

    def run(self, request: Any, out: Tracked | None = None) -> Tracked:
        if isinstance(request, Copy | Mosaic):
            result = torch.zeros(request.shape, dtype=torch_dtype(request.dtype), device=self.place)
            for source, taken, where in request.regions:
                arguments = {"input": result, "value": source[taken], **slice_arguments(where)}
                result = self._call("tensor_strided_slice_update", arguments)
        elif isinstance(request, Dot):
            right = request.right.tensor
            right = self._rows(request.right, request.sources) if request.sources else right
            products = self._rows(request.left, request.indices) * right
            result = products.sum_to_size(request.shape)
        else:
            result = self._call(*next(equivalents(request, None, None)))
        if out is None:
            return Tracked(result, self)
        out.tensor.copy_(result)
        return out

    def _rows(self, table: Any, indices: Indices[Any]) -> torch.Tensor:
        layout = GatherLayout(0, 0, 1, indices.outer + table.shape[1:])
        return self.run(Gather(table, indices, layout)).tensor

    def _call(self, name: str, arguments: dict[str, Any]) -> torch.Tensor:
        return Call(name, (), arguments).changed(self._untracked).run()

    def _untracked(self, value: Any) -> Any:
        if isinstance(value, Planned):
            indices = mapped(self._untracked, value.indices)
            return IndexPlan(indices, value.shape, **policy_options(value.policy))
        # A copy, since the rules go on to overwrite arrays that autograd has saved.
        return value.tensor.clone() if isinstance(value, Tracked) else value
