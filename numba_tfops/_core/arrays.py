"""See what the caller passed as a NumPy array, without copying where it has memory to share."""

import sys
from datetime import date, timedelta
from typing import Any

import numpy as np

from .arguments import show
from .dtypes import dtype_of

_PYTHON_VALUES = (list, tuple, range, int, float, complex, str, bytes, date, timedelta, type(None))


def is_python_value(value: Any) -> bool:
    """Whether `value` is a list or scalar, with no dtype of its own."""
    return isinstance(value, _PYTHON_VALUES) and not isinstance(value, np.generic)


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of a library that must not be imported for the question."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_array(value: Any, name: str) -> np.ndarray:
    """An input as a plain ndarray."""
    if type(value) is np.ndarray:
        return value
    if value is None:
        raise TypeError(f"{name} must be an array, a list or a scalar, got None")
    _refuse_masked(value, name)
    if is_instance(value, "torch", "Tensor"):
        return _from_torch(value, name)
    if is_instance(value, "tensorflow", "Variable"):  # it copies itself, but its tensor does not
        value = value.value()
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} = {show(value)} is not a regular array: {error}") from None
    except (BufferError, RuntimeError) as error:  # an export failed, perhaps of a listed tensor
        raise TypeError(f"{name} = {show(value)} cannot be read as an array: {error}") from None


def as_writable(value: Any, name: str) -> np.ndarray:
    """`ref` or `out` as a plain ndarray over the caller's own memory."""
    if type(value) is np.ndarray:
        array = value
    elif isinstance(value, np.ndarray | memoryview) or is_instance(value, "array", "array"):
        array = as_array(value, name)
    elif is_instance(value, "torch", "Tensor"):
        check_torch_writable(value, name)
        array = _from_torch(value, name)
    elif isinstance(value, bytearray):
        array = np.asarray(value)
    else:
        raise not_writable(value, name)
    if not array.flags.writeable:
        raise ValueError(f"{name} must be writable, got a read-only array of shape {array.shape}")
    return array


def not_writable(value: Any, name: str) -> TypeError:
    return TypeError(
        f"{name} must be an array that can be written in place, "
        f"got {type(value).__name__} {show(value)}"
    )


def _refuse_masked(value: Any, name: str) -> None:
    masked = getattr(sys.modules.get("numpy.ma"), "MaskedArray", None)
    if masked is None:
        return
    rows = value if type(value) in (list, tuple) else ()
    if isinstance(value, masked) or masked in map(type, rows):
        raise TypeError(
            f"{name} is a masked array, whose mask would be lost; pass {name}.filled(value)"
        )


def check_no_grad(tensor: Any, name: str) -> None:
    """Refuse a PyTorch tensor whose autograd graph a call would cut."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            f"{name} requires grad, and this op is not recorded by autograd. Pass {name}.detach(), "
            "call it under torch.no_grad(), or wrap it in a torch.autograd.Function whose "
            "backward uses numba_tfops.gradients"
        )
    if torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError(
            f"{name} carries a forward-mode tangent, which this op would drop. Pass {name}.detach()"
        )


def check_torch_writable(tensor: Any, name: str) -> None:
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(f"{name} is a lazily conjugated or negated tensor, which is not writable")
    if tensor.is_inference() and not sys.modules["torch"].is_inference_mode_enabled():
        raise ValueError(f"{name} is an inference tensor, writable only in inference mode")


def _from_torch(tensor: Any, name: str) -> np.ndarray:
    torch = sys.modules["torch"]
    check_no_grad(tensor, name)
    tensor = tensor.detach().resolve_conj().resolve_neg()
    try:
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(dtype_of("bfloat16"))
        return tensor.numpy()
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"{name} is a tensor that cannot be read as an array: {error}") from None
