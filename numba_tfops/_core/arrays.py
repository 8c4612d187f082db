"""See what the caller passed as a NumPy array, without copying where it has memory to share."""

import sys
from datetime import date, timedelta
from typing import Any

import numpy as np

from . import tensors
from .arguments import show, warn
from .caches import cached_plan

_PYTHON_VALUES = (list, tuple, range, int, float, complex, str, bytes, date, timedelta, type(None))


def is_python_value(value: Any) -> bool:
    """Whether `value` is a list or scalar, with no dtype of its own."""
    return isinstance(value, _PYTHON_VALUES) and not isinstance(value, np.generic)


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of a library that must not be imported for the question."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


_ARRAY_CLASSES = {"torch": "Tensor", "cupy": "ndarray", "jax": "Array", "dask.array": "Array"}


@cached_plan
def library_name(kind: type) -> str | None:
    """The module whose class of arrays this is, if it has a back end or can be on a GPU."""
    for module, name in _ARRAY_CLASSES.items():
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return module
    return None


def is_on_gpu(value: Any, library: str | None) -> bool:
    if library == "torch":  # its interface raises if it requires grad
        return value.is_cuda
    if library == "jax":  # it lacks the interface for bfloat16, and a tracer has no sharding
        devices = value.sharding.device_set if hasattr(value, "sharding") else ()
        return any(device.platform == "gpu" for device in devices)
    return library == "cupy" or hasattr(value, "__cuda_array_interface__")


def as_array(value: Any, name: str) -> np.ndarray:
    """An input as a plain ndarray."""
    if type(value) is np.ndarray:
        return value
    if value is None:
        raise TypeError(f"{name} must be an array, a list or a scalar, got None")
    _refuse_masked(value, name)
    if is_instance(value, "torch", "Tensor"):
        return tensors.as_numpy(value, name)
    if is_instance(value, "tensorflow", "Variable") or is_instance(value, "tensorflow", "Tensor"):
        value = _from_tensorflow(value, name)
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
        tensors.check_writable(value, name)
        array = tensors.as_numpy(value, name)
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


def _from_tensorflow(value: Any, name: str) -> Any:
    if is_instance(value, "tensorflow", "Variable"):  # it copies itself, but its tensor does not
        value = value.value()
    tapes = sys.modules.get("tensorflow.python.eager.record")
    if tapes and tapes.should_record_backprop([value]):
        warn(
            f"{name} is being recorded by a tf.GradientTape, but no gradient flows through this "
            f"op. Pass tf.stop_gradient({name}), or wrap the call in tf.custom_gradient"
        )
    # A 0-d bfloat16 tensor hands NumPy a scalar where that expects an array.
    return value.numpy() if value.shape == () and value.dtype.is_floating else value
