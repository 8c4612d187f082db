"""CPU PyTorch tensors: the host's kernels, with tensors for results."""

import sys

import numpy as np

from ._arrays import is_instance
from ._cpu.device import Host
from ._dtypes import element_of, native
from ._types import Array, ArrayLike


class TorchHost(Host):
    def share(self, view: Array, only_dense: bool) -> Array | None:
        if only_dense or min(view.strides, default=0) >= 0:
            return super().share(view, only_dense)
        raise ValueError("copy=False cannot reverse a PyTorch tensor: it has no negative strides")

    def deliver(self, result: Array, written: ArrayLike | None) -> ArrayLike:
        torch = sys.modules["torch"]
        if written is not None:
            if is_instance(written, "torch", "Tensor") and not written.is_inference():
                torch.autograd.graph.increment_version(written)
            return written
        element = element_of(result.dtype)
        if element is None or not result.flags.writeable:  # no tensor can stand for it
            return result
        if element == "bfloat16":
            return torch.from_numpy(result.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(result.astype(native(result.dtype), copy=False))


TORCH = TorchHost()
