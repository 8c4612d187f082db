"""Convert the caller's arguments to NumPy arrays, sharing their memory where possible."""

import re
import sys
import traceback
from collections import deque
from collections.abc import Iterator
from datetime import date, timedelta

import numpy as np

from . import tensors
from .arguments import MAX_RANK, show
from .caches import cached_plan
from .types import ArrayLike

_SCALARS = (int, float, complex, str, bytes, date, timedelta, type(None), np.generic)
_PYTHON_VALUES = (list, tuple, range, *_SCALARS)


def is_python_value(value: object) -> bool:
    """Whether `value` is a list or scalar, with no dtype of its own."""
    return isinstance(value, _PYTHON_VALUES) and not isinstance(value, np.generic)


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance(value, module.name)`, without importing `module`."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


_ARRAY_CLASSES = {"torch": "Tensor", "cupy": "ndarray", "jax": "Array", "dask.array": "Array"}


@cached_plan
def library_name(kind: type) -> str | None:
    """The library that an array class belongs to: PyTorch, CuPy, JAX or Dask, or else None."""
    for module, name in _ARRAY_CLASSES.items():
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return module
    return None


def is_on_gpu(value: ArrayLike, library: str | None) -> bool:
    if library == "torch":  # `__cuda_array_interface__` raises for a tensor that requires grad
        return value.is_cuda
    if library == "jax":
        # JAX has no `__cuda_array_interface__` for bfloat16, and its tracers have no sharding.
        devices = value.sharding.device_set if hasattr(value, "sharding") else ()
        return any(device.platform == "gpu" for device in devices)
    return library == "cupy" or isinstance(getattr(value, "__cuda_array_interface__", None), dict)


def unlabelled(value: ArrayLike) -> ArrayLike:
    """The Dask array inside a chunked xarray object. Any other value is returned as it is."""
    is_labelled = is_instance(value, "xarray", "DataArray") or is_instance(
        value, "xarray", "Variable"
    )
    return value.data if is_labelled and value.chunks is not None else value


def as_array(value: ArrayLike, name: str) -> np.ndarray:
    """An input as a plain ndarray."""
    if type(value) is np.ndarray:
        return value
    if value is None:
        raise TypeError(f"{name} must be an array, a list or a scalar, got None")
    if is_instance(value, "torch", "Tensor"):
        return tensors.as_numpy(value, name)
    check_nothing_is_lost(value, name)
    if is_instance(value, "tensorflow", "Variable") or is_instance(value, "tensorflow", "Tensor"):
        value = _from_tensorflow(value)
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} = {show(value)} is not a regular array: {error}") from None
    except (BufferError, RuntimeError) as error:  # perhaps from a tensor inside a list
        raise TypeError(f"{name} = {show(value)} cannot be read as an array: {error}") from None
    if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic | list | tuple):
        _check_integers_are_exact(value, array, name)
    return array


def as_writable(value: object, name: str) -> np.ndarray:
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


def not_writable(value: object, name: str) -> TypeError:
    return TypeError(
        f"{name} must be an array that can be written in place, "
        f"got {type(value).__name__} {show(value)}"
    )


def check_nothing_is_lost(value: object, name: str) -> None:
    """Refuse a mask or a gradient that reading `value` would drop, however deep in lists it is."""
    for array in _arrays_in(value):
        if is_instance(array, "numpy.ma", "MaskedArray"):
            raise TypeError(
                f"{name} {'is' if array is value else 'holds'} a masked array, whose mask would "
                "be lost; replace it by its .filled(value)"
            )
        if is_instance(array, "torch", "Tensor"):
            tensors.check_unobserved(array, name)
        elif _is_on_a_tape(array):
            raise TypeError(
                f"{name} is being recorded by a tf.GradientTape, but no gradient flows through "
                f"this op. Pass tf.stop_gradient({name}), or wrap the call in tf.custom_gradient"
            )


def _arrays_in(value: object) -> Iterator[object]:
    """The items of nested sequences, at any depth, other than numbers, text and plain ndarrays."""
    level = [value]
    for _ in range(MAX_RANK + 1):
        others = {kind for kind in set(map(type, level)) if not _is_plain(kind)}
        if not others:
            return
        distinct = {id(item): item for item in level if type(item) in others}.values()
        level = []
        for item in distinct:
            if isinstance(item, list | tuple | deque):
                level += item
            else:
                yield item


@cached_plan
def _is_plain(kind: type) -> bool:
    return kind is np.ndarray or issubclass(kind, _SCALARS)


def _is_on_a_tape(value: ArrayLike) -> bool:
    if is_instance(value, "tensorflow", "Variable"):
        value = value.value()
    tapes = sys.modules.get("tensorflow.python.eager.record")
    is_tensor = is_instance(value, "tensorflow", "Tensor")
    if not (is_tensor and tapes and tapes.should_record_backprop([value])):
        return False
    # A tape goes on recording inside `tf.custom_gradient`, but then uses the gradient given there.
    callers = (frame.f_code for frame, _ in traceback.walk_stack(None))
    return not any(
        code.co_name == "_eager_mode_decorator" and code.co_filename.endswith("custom_gradient.py")
        for code in callers
    )


def _from_tensorflow(value: ArrayLike) -> ArrayLike:
    if is_instance(value, "tensorflow", "Variable"):
        value = value.value()  # NumPy would copy the variable, but can share its tensor's memory
    # A 0-d bfloat16 tensor hands NumPy a scalar where that expects an array.
    return value.numpy() if value.shape == () and value.dtype.is_floating else value


def _check_integers_are_exact(value: object, array: np.ndarray, name: str) -> None:
    """Refuse 64-bit integers that may have been rounded on their way to NumPy.

    pandas, polars and Arrow convert an integer column to float64 if it has missing values, or if
    its table also has float columns.
    """
    if array.ndim == 2 and hasattr(value, "dtypes"):
        columns = list(zip(value.dtypes, array.T, strict=False))
    else:
        columns = [(getattr(value, "dtype", getattr(value, "type", None)), array)]
    for declared, column in columns:
        if re.search(r"[Ii]nt64", repr(declared)) and np.nansum(np.abs(column)) >= 2**53:
            raise TypeError(
                f"{name} holds integers of dtype {declared} that reach NumPy as float64, which "
                "cannot hold them or their sum exactly. Fill or drop the missing values, as in "
                f"{name}.fillna(0), and pass integer columns apart from floats; or accept the "
                f"rounding with {name}.astype('float64')"
            )
