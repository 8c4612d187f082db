"""PyTorch's tensors, on any device. This module never imports PyTorch."""

import sys
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from .caches import cached_plan
from .dtypes import NUMBERS, dtype_of
from .strides import extent
from .types import ArrayLike, Shape, Strides

if TYPE_CHECKING:
    from torch import Size, Tensor
    from torch import dtype as TorchDType

IMPORT_HINT = "To compile, trace or transform the ops, first import numba_tfops.torch"


def _import_hint() -> str:
    """The end of a message about a traced or transformed tensor."""
    if "numba_tfops.torch" not in sys.modules:
        return IMPORT_HINT
    return "plan_indices, gradients and TensorArray cannot be traced or transformed"


def _unreadable(name: str, reason: str) -> TypeError:
    return TypeError(f"{name} is a tensor that cannot be read as an array: {reason}")


def is_tracing(torch: ModuleType) -> bool:
    """Whether PyTorch is recording its own ops, and would take a result for a constant."""
    if torch._C._len_torch_dispatch_stack() or torch._C._is_torch_function_mode_enabled():
        proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
        if proxies and proxies.get_proxy_mode():
            return True
    return torch._C._is_tracing()


def is_recorded(torch: ModuleType, tensor: "Tensor") -> bool:
    """Whether autograd follows what is made of it."""
    return tensor.requires_grad and torch.is_grad_enabled()


def is_as_stored(tensor: "Tensor") -> bool:
    """Whether its memory is all there is to it: no autograd, and no lazy negation or conjugate."""
    return not (is_recorded(sys.modules["torch"], tensor) or tensor.is_conj() or tensor.is_neg())


def may_have_tangents(torch: ModuleType) -> bool:
    return getattr(torch.autograd.forward_ad, "_current_level", 0) >= 0


def is_transformed(tensor: "Tensor") -> bool:
    """Whether a transform of `torch.func`, or a batch of gradients, has wrapped it."""
    functorch = sys.modules["torch"]._C._functorch
    return functorch.is_functorch_wrapped_tensor(tensor) or functorch.is_legacy_batchedtensor(
        tensor
    )


def has_tangent(torch: ModuleType, tensor: "Tensor") -> bool:
    return (
        may_have_tangents(torch)
        and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    )


def is_profiled(torch: ModuleType) -> bool:
    return torch.autograd.profiler._is_profiler_enabled


def has_own_dispatch(kind: "type[Tensor]") -> bool:
    """Whether a tensor subclass overrides `__torch_dispatch__`, as wrappers and fake tensors do."""
    return kind.__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def requires_grad(name: str) -> TypeError:
    return TypeError(
        f"{name} requires grad, but autograd records only the data of ops that return a new "
        f"tensor. Pass {name}.detach(), or make the call under torch.no_grad()"
    )


def check_unobserved(tensor: "Tensor", name: str) -> None:
    """Refuse a tensor whose autograd graph or trace a call would cut."""
    torch = sys.modules["torch"]
    if is_tracing(torch):
        raise TypeError(
            f"{name} is being traced, and this call would be recorded as a constant. "
            + _import_hint()
        )
    if is_recorded(torch, tensor):
        raise requires_grad(name)
    check_no_tangent(tensor, name)


def check_no_tangent(tensor: "Tensor", name: str) -> None:
    if has_tangent(sys.modules["torch"], tensor):
        raise TypeError(
            f"{name} carries a forward-mode tangent, which this op would drop. Differentiate it "
            "in reverse mode, or detach it"
        )


def check_writable(tensor: "Tensor", name: str) -> None:
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(f"{name} is a lazily conjugated or negated tensor, which is not writable")
    if tensor.is_inference() and not sys.modules["torch"].is_inference_mode_enabled():
        raise ValueError(f"{name} is an inference tensor, writable only in inference mode")


@cached_plan
def _layout(
    sizes: "Size", steps: Strides, kind: "TorchDType"
) -> tuple[Shape, Strides, np.dtype, int] | None:
    """A tensor's shape, strides and dtype as NumPy has them, and the bytes that it spans."""
    if str(kind).removeprefix("torch.") not in NUMBERS:
        return None
    shape, dtype = tuple(map(int, sizes)), dtype_of(kind)
    strides = tuple(step * dtype.itemsize for step in steps)
    return shape, strides, dtype, extent(shape, strides, dtype.itemsize)[1]


def memory_of(tensor: "Tensor", name: str) -> tuple[int, Shape, Strides, np.dtype]:
    """The address, shape, strides and dtype of a tensor whose elements really are in memory."""
    if tensor.layout is not sys.modules["torch"].strided or tensor.is_nested:
        raise _unreadable(name, "it must be a dense tensor, got a sparse or nested one")
    if (layout := _layout(tensor.shape, tensor.stride(), tensor.dtype)) is None:
        raise _unreadable(name, f"NumPy has no dtype like {tensor.dtype}")
    shape, strides, dtype, span = layout
    try:
        storage = tensor.untyped_storage()
        start, size = storage.data_ptr(), storage.nbytes()
    except RuntimeError:  # a wrapper around another tensor has no storage
        start = size = 0
    skipped = tensor.storage_offset() * dtype.itemsize
    if span and not (start and skipped + span <= size):
        raise _unreadable(
            name,
            f"this {type(tensor).__name__} of shape {shape} has no storage of its "
            f"own that holds its elements, as after a resize or under a transform. "
            + _import_hint(),
        )
    return start + skipped, shape, strides, dtype


class Export:
    """Shows a tensor's memory to NumPy, and keeps the tensor alive as the array's `base`.

    `tensor.numpy()` is not used, because the tensor could never be resized afterwards.
    """

    def __init__(self, tensor: ArrayLike, address: int, shape: Shape, strides: Strides, size: int):
        self.tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "strides": strides,
            "typestr": f"|V{size}",
            "data": (address, False),
        }


def as_numpy(tensor: "Tensor", name: str) -> np.ndarray:
    """A CPU tensor as an array over the same memory, unless it is lazily conjugated or negated."""
    check_unobserved(tensor, name)
    if not tensor.is_cpu:
        raise _unreadable(name, f"it is on {tensor.device}")
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    return array_at(*memory_of(tensor, name), tensor.detach())


def array_at(
    address: int, shape: Shape, strides: Strides, dtype: np.dtype, tensor: "Tensor | None" = None
) -> np.ndarray:
    """An array over memory that `tensor`, or else the caller, keeps alive."""
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.asarray(Export(tensor, address, shape, strides, dtype.itemsize)).view(dtype)
