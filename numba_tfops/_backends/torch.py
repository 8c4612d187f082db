"""CPU PyTorch tensors: the host's kernels, on the tensors' own memory."""

import ctypes
import sys
from collections.abc import Sequence

import numpy as np

from numba_tfops._core.arrays import is_instance, is_python_value
from numba_tfops._core.dtypes import NUMBERS, element_of, native
from numba_tfops._core.tensors import (
    Export,
    has_own_dispatch,
    is_tracing,
    memory_of,
)
from numba_tfops._core.types import ArrayLike

from .cpu.device import Host

NO_REVERSED_VIEW = "copy=False cannot reverse a PyTorch tensor: it has no negative strides"

# NumPy makes an array over a buffer several times as fast as over a bare address.
_LOWEST_ADDRESS = 1
_ALL_MEMORY = memoryview((ctypes.c_char * (1 << 62)).from_address(_LOWEST_ADDRESS))


class TensorWriter(Host):
    """Gives NumPy results, and tells autograd when it has written to a tensor."""

    def deliver(self, result: np.ndarray, written: ArrayLike | None = None) -> ArrayLike:
        if isinstance(written, sys.modules["torch"].Tensor):
            sys.modules["torch"].autograd.graph.increment_version(written)
        return result if written is None else written


class TensorMaker(TensorWriter):
    """Gives tensors for results."""

    def stand_in(self, value: ArrayLike, is_written: bool) -> np.ndarray:
        """An array that owns nothing, and lasts only for the call."""
        torch = sys.modules["torch"]
        if (
            (type(value) is not torch.Tensor and type(value) is not torch.nn.Parameter)
            or not value.is_cpu
            or (value.requires_grad and torch.is_grad_enabled())
            or (is_written and value.is_inference() and not torch.is_inference_mode_enabled())
            or value.is_conj()
            or value.is_neg()
        ):
            raise TypeError
        address, shape, strides, dtype = memory_of(value, "")
        return np.ndarray(shape, dtype, _ALL_MEMORY, address - _LOWEST_ADDRESS, strides)

    def share(self, view: np.ndarray, only_dense: bool) -> np.ndarray | None:
        if only_dense or min(view.strides, default=0) >= 0:
            return super().share(view, only_dense)
        raise ValueError(NO_REVERSED_VIEW)

    def deliver(self, result: np.ndarray, written: ArrayLike | None = None) -> ArrayLike:
        if written is None and result.dtype in _SHARED and type(result.base) is not np.ndarray:
            return sys.modules["torch"].from_numpy(result)  # the usual case: a new array
        element = element_of(result.dtype)
        if written is not None or element is None:  # no tensor holds strings or dates
            return super().deliver(result, written)
        torch = sys.modules["torch"]
        if element == "bfloat16":
            return _as_tensor(result.view(np.int16)).view(torch.bfloat16)
        return _as_tensor(result if result.dtype.isnative else result.astype(native(result.dtype)))


def _as_tensor(array: np.ndarray) -> ArrayLike:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not array.size or not isinstance(owner, Export):
        return sys.modules["torch"].from_numpy(array)
    # A view of a tensor must share its version counter, or autograd would miss writes through it.
    whole = owner.tensor.view(getattr(sys.modules["torch"], array.dtype.name))
    start = whole.storage_offset() + (array.ctypes.data - whole.data_ptr()) // array.itemsize
    return whole.as_strided(array.shape, [step // array.itemsize for step in array.strides], start)


_SHARED = {np.dtype(name) for name in NUMBERS if name != "bfloat16"}  # with NumPy, as they are
_UNOBSERVED = frozenset({np.ndarray, int, float, list})
_WRITER, MAKER = TensorWriter(), TensorMaker()


def select_torch(values: Sequence[ArrayLike]) -> Host:
    """The device for arguments that include a tensor. The first array decides the result's kind."""
    first = next(x for x in values if not is_python_value(x) and not isinstance(x, np.generic))
    return MAKER if is_instance(first, "torch", "Tensor") else _WRITER


def is_observed(values: Sequence[ArrayLike]) -> bool:
    """Whether autograd, the dispatcher or a symbolic trace must see a call with these arguments."""
    torch, items = sys.modules["torch"], list(values)
    for value in values:
        if type(value) in (list, tuple) and not _UNOBSERVED.issuperset(map(type, value)):
            items += value
    if any(isinstance(item, torch.fx.Proxy) for item in items):
        return True
    tensors = [item for item in items if isinstance(item, torch.Tensor)]
    differentiated = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return differentiated or is_dispatched(tensors)


def is_dispatched(tensors: Sequence[ArrayLike]) -> bool:
    """Whether the tensors are traced, or stand for others."""
    torch = sys.modules["torch"]
    return (bool(tensors) and is_tracing(torch)) or any(
        has_own_dispatch(type(x))
        or x.is_meta
        or torch._C._functorch.is_functorch_wrapped_tensor(x)
        or torch._is_functional_tensor(x)
        for x in tensors
    )
