"""CPU PyTorch tensors: the host's kernels, on the tensors' own memory."""

import sys
from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np

from numba_tfops._core.arrays import is_instance, is_python_value
from numba_tfops._core.caches import lasting_cache
from numba_tfops._core.dtypes import NUMBERS, element_of, native
from numba_tfops._core.tensors import (
    Export,
    array_at,
    has_own_dispatch,
    is_tracing,
    may_have_tangents,
    memory_of,
)
from numba_tfops._core.types import ArrayLike

from .cpu.device import Host

NO_REVERSED_VIEW = "copy=False cannot reverse a PyTorch tensor: it has no negative strides"


class TensorWriter(Host):
    """Gives NumPy results, and tells autograd when it has written to a tensor."""

    def deliver(self, result: np.ndarray, written: ArrayLike | None = None) -> ArrayLike:
        if is_instance(written, "torch", "Tensor"):
            sys.modules["torch"].autograd.graph.increment_version(written)
        return super().deliver(result, written)


class TensorMaker(TensorWriter):
    """Gives tensors for results."""

    def share(self, view: np.ndarray, only_dense: bool) -> np.ndarray | None:
        if only_dense or min(view.strides, default=0) >= 0:
            return super().share(view, only_dense)
        raise ValueError(NO_REVERSED_VIEW)

    def deliver(self, result: np.ndarray, written: ArrayLike | None = None) -> ArrayLike:
        element = element_of(result.dtype)
        if written is not None or element is None:  # no tensor holds strings or dates
            return super().deliver(result, written)
        torch = sys.modules["torch"]
        if element == "bfloat16":
            return _as_tensor(result.view(np.int16)).view(torch.bfloat16)
        return _as_tensor(result if result.dtype.isnative else result.astype(native(result.dtype)))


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


_SHARED = {np.dtype(name) for name in NUMBERS if name != "bfloat16"}  # with NumPy, as they are
_UNOBSERVED = frozenset({np.ndarray, int, float, list})
_WRITER, MAKER = TensorWriter(), TensorMaker()


def select_torch(values: Sequence[Any]) -> Host:
    """The device for arguments that include a tensor. The first array decides the result's kind."""
    first = next(x for x in values if not is_python_value(x) and not isinstance(x, np.generic))
    return MAKER if is_instance(first, "torch", "Tensor") else _WRITER


def is_observed(values: Sequence[Any]) -> bool:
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


def is_dispatched(tensors: Sequence[Any]) -> bool:
    """Whether the tensors are traced, or stand for others."""
    torch = sys.modules["torch"]
    return (bool(tensors) and is_tracing(torch)) or any(
        has_own_dispatch(type(x))
        or x.is_meta
        or torch._C._functorch.is_functorch_wrapped_tensor(x)
        or torch._is_functional_tensor(x)
        for x in tensors
    )


def through_arrays(
    op: Callable[..., Any], args: Any, kwargs: Any, positions: Sequence[int], names: Set[str]
) -> Any:
    """Call `op` with arrays that stand for its tensors, so that it can repeat; or else give None.

    Its arrays, at `positions` and under `names`, must all be plain tensors or numbers. Anything
    else is left to the general route.
    """
    torch = sys.modules["torch"]
    if may_have_tangents(torch) or is_tracing(torch):
        return None
    plain = list(args)
    tensors: dict[int, Any] = {}  # by the identity of their stand-ins
    try:
        for at in positions:
            if at < len(args):
                plain[at] = _stand_in(torch, args[at], tensors)
        if not names.isdisjoint(kwargs):
            given = names & kwargs.keys()
            kwargs = kwargs | {x: _stand_in(torch, kwargs[x], tensors) for x in given}
    except (TypeError, RuntimeError):
        return None
    if not tensors:
        return None
    result = op(*plain, **kwargs)
    if (written := tensors.get(id(result))) is not None:
        torch.autograd.graph.increment_version(written)
        return written
    if type(result) is not np.ndarray:
        return result
    if type(result.base) is np.ndarray:  # a view, which needs its tensor
        return None
    return torch.from_numpy(result) if result.dtype in _SHARED else MAKER.deliver(result)


# Making an array takes longer than finding one. These own nothing, and one is only ever used for a
# tensor that is at that very place.
_stand_ins = lasting_cache()


def _stand_in(torch: Any, tensor: Any, tensors: dict[int, Any]) -> Any:
    kind = type(tensor)
    if kind is not torch.Tensor and kind is not torch.nn.Parameter:
        if kind is tuple or kind is list:
            if not tensor or not isinstance(tensor[0], torch.Tensor):
                raise TypeError
            return kind([_stand_in(torch, item, tensors) for item in tensor])
        if tensor is None or kind is float or kind is int:
            return tensor
        raise TypeError
    if (
        not tensor.is_cpu
        or (tensor.requires_grad and torch.is_grad_enabled())
        or (tensor.is_inference() and not torch.is_inference_mode_enabled())
        or tensor.is_conj()
        or tensor.is_neg()
    ):
        raise TypeError
    storage = tensor.untyped_storage()
    place = storage.data_ptr(), storage.nbytes(), tensor.storage_offset()
    key = place, tensor.shape, tensor.stride(), tensor.dtype
    array = _stand_ins.get(key)
    if array is None:
        array = _stand_ins.keep(key, array_at(*memory_of(tensor, "a tensor")))
    if tensors.setdefault(id(array), tensor) is not tensor:
        raise TypeError
    return array
