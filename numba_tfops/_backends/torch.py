"""CPU PyTorch tensors: the host's kernels, on the tensors' own memory."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_tfops._core.arrays import is_instance, is_python_value
from numba_tfops._core.dtypes import element_of, native
from numba_tfops._core.tensors import Export
from numba_tfops._core.types import Array, ArrayLike

from .cpu.device import Host


class TensorWriter(Host):
    """Gives NumPy results, and tells autograd when it has written to a tensor."""

    def deliver(self, result: Array, written: ArrayLike | None) -> ArrayLike:
        if is_instance(written, "torch", "Tensor"):
            sys.modules["torch"].autograd.graph.increment_version(written)
        return super().deliver(result, written)


class TensorMaker(TensorWriter):
    """Gives tensors for results."""

    def share(self, view: Array, only_dense: bool) -> Array | None:
        if only_dense or min(view.strides, default=0) >= 0:
            return super().share(view, only_dense)
        raise ValueError("copy=False cannot reverse a PyTorch tensor: it has no negative strides")

    def deliver(self, result: Array, written: ArrayLike | None) -> ArrayLike:
        element = element_of(result.dtype)
        if written is not None or element is None:  # no tensor holds strings or dates
            return super().deliver(result, written)
        torch = sys.modules["torch"]
        if element == "bfloat16":
            return _as_tensor(result.view(np.int16)).view(torch.bfloat16)
        return _as_tensor(result.astype(native(result.dtype), copy=False))


def _as_tensor(array: np.ndarray) -> Any:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if not array.size or not isinstance(owner, Export):
        return sys.modules["torch"].from_numpy(array)
    # A view of a tensor must share its version counter, or autograd would miss writes through it.
    whole = owner.tensor.view(getattr(sys.modules["torch"], array.dtype.name))
    start = whole.storage_offset() + (array.ctypes.data - whole.data_ptr()) // array.itemsize
    return whole.as_strided(array.shape, [step // array.itemsize for step in array.strides], start)


_WRITER, _MAKER = TensorWriter(), TensorMaker()


def select_torch(values: Sequence[Any]) -> Host:
    """The device for arguments that include a tensor. The first array decides the result's kind."""
    first = next(x for x in values if not is_python_value(x) and not isinstance(x, np.generic))
    return _MAKER if is_instance(first, "torch", "Tensor") else _WRITER
