"""How each library describes its arrays, names its current stream and allocates."""

import importlib
import sys
from abc import ABC, abstractmethod
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from numba_tfops._core import tensors
from numba_tfops._core.arrays import is_on_gpu, library_name, not_writable
from numba_tfops._core.caches import cached_plan
from numba_tfops._core.dtypes import dtype_of
from numba_tfops._core.strides import dense_strides
from numba_tfops._core.types import ArrayLike, Shape
from numba_tfops._core.view import View

from . import driver
from .gpu import LEGACY_STREAM

if TYPE_CHECKING:
    from cupy import ndarray as CuPyArray
    from numba.cuda.cudadrv.devicearray import DeviceNDArray
    from numba.cuda.cudadrv.driver import Stream
    from torch import Tensor
    from torch import dtype as TorchDType


class Library(ABC):
    """An adapter for one library's GPU arrays."""

    # A library without streams may reuse an array's memory as soon as a call returns, so calls on
    # its arrays wait for the GPU.
    has_streams = True

    @abstractmethod
    def ordinal(self, value: ArrayLike) -> int | None:
        """The GPU that holds `value`, or None for an empty array that has no address."""

    @abstractmethod
    def stream(self, value: ArrayLike) -> int:
        """The stream on which the library orders its own work on `value`."""

    @abstractmethod
    def describe(self, value: ArrayLike, name: str) -> View: ...

    def describe_plain(self, value: ArrayLike, ordinal: int) -> View:
        """For a repeated call: an array on this GPU that needs no more care; or a TypeError."""
        if self.ordinal(value) != ordinal:
            raise TypeError
        return self.describe(value, "")

    @abstractmethod
    def allocate(self, ordinal: int, shape: Shape, dtype: np.dtype) -> tuple[ArrayLike, int]:
        """A new array and its address. It may be dropped while its stream still has work on it."""

    @abstractmethod
    def view(self, array: View) -> ArrayLike:
        """The library's own array over the same memory."""

    def inherit_stream(self, result: ArrayLike, argument: ArrayLike) -> None:  # noqa: B027
        """Give `result` the stream of `argument`, if the library's arrays each carry one."""

    def check_writable(self, value: ArrayLike, name: str) -> None:  # noqa: B027
        """Refuse an array that the library does not let anyone change."""

    def mark_written(self, value: ArrayLike) -> None:  # noqa: B027
        """Tell the library that `value` was changed in place, if it tracks that."""


class CuPy(Library):
    def ordinal(self, value: "CuPyArray") -> int | None:
        return value.device.id

    def stream(self, value: "CuPyArray") -> int:
        return sys.modules["cupy"].cuda.get_current_stream(value.device.id).ptr

    def describe(self, value: "CuPyArray", name: str) -> View:
        return View(value.data.ptr, value.shape, value.strides, value.dtype, value)

    def allocate(self, ordinal: int, shape: Shape, dtype: np.dtype) -> tuple["CuPyArray", int]:
        cupy = sys.modules["cupy"]
        if cupy.cuda.runtime.getDevice() == ordinal:
            array = cupy.empty(shape, dtype)
        else:
            with cupy.cuda.Device(ordinal):
                array = cupy.empty(shape, dtype)
        return array, array.data.ptr

    def view(self, array: View) -> "CuPyArray":
        memory = array.owner.data
        if array.size:
            memory = memory + (array.address - memory.ptr)
        return sys.modules["cupy"].ndarray(array.shape, array.dtype, memory, array.strides)


class Torch(Library):
    def ordinal(self, value: "Tensor") -> int | None:
        return value.get_device()

    def stream(self, value: "Tensor") -> int:
        return self.current_stream(value.get_device())

    def current_stream(self, ordinal: int) -> int:
        # As PyTorch's own compiled code does: `cuda.current_stream` takes as long as a launch.
        return sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal)

    def describe(self, value: "Tensor", name: str) -> View:
        tensors.check_unobserved(value, name)
        if value.is_conj() or value.is_neg():
            value = value.resolve_conj().resolve_neg()
        return View(*tensors.memory_of(value, name), value)

    def describe_plain(self, value: "Tensor", ordinal: int) -> View:
        if not (value.is_cuda and value.get_device() == ordinal and tensors.is_as_stored(value)):
            raise TypeError
        return View(*tensors.memory_of(value, ""), value)

    def allocate(self, ordinal: int, shape: Shape, dtype: np.dtype) -> tuple["Tensor", int]:
        # An integer device is a GPU's ordinal.
        tensor = sys.modules["torch"].empty(shape, dtype=_torch_dtype(dtype), device=ordinal)
        return tensor, tensor.data_ptr()

    def view(self, array: View) -> "Tensor":
        if min(array.strides, default=0) < 0:
            raise ValueError(
                "copy=False cannot reverse a PyTorch tensor: it has no negative strides"
            )
        tensor, itemsize = array.owner.detach(), array.itemsize
        skipped = (array.address - tensor.data_ptr()) // itemsize if array.size else 0
        strides = [step // itemsize for step in array.strides]
        return tensor.as_strided(array.shape, strides, tensor.storage_offset() + skipped)

    def check_writable(self, value: "Tensor", name: str) -> None:
        tensors.check_writable(value, name)

    def mark_written(self, value: "Tensor") -> None:
        sys.modules["torch"].autograd.graph.increment_version(value)


@cache  # `dtype.name` takes microseconds
def _torch_dtype(dtype: np.dtype) -> "TorchDType":
    return getattr(sys.modules["torch"], dtype.name)


class Interface(Library):
    """Anything else with `__cuda_array_interface__`. Results are Numba's device arrays."""

    def ordinal(self, value: ArrayLike) -> int | None:
        address = value.__cuda_array_interface__["data"][0]
        return driver.load().ordinal_of(address) if address else None

    def stream(self, value: ArrayLike) -> int:
        stream = value.__cuda_array_interface__.get("stream") or 0
        return 0 if stream == LEGACY_STREAM else stream

    def describe(self, value: ArrayLike, name: str) -> View:
        facts = value.__cuda_array_interface__
        if facts.get("mask") is not None:
            raise TypeError(f"{name} is a masked array, whose mask would be lost")
        shape, typestr = tuple(map(int, facts["shape"])), facts["typestr"]
        # bfloat16 has no type string of its own.
        is_bfloat16 = typestr == "<V2" or "bfloat16" in str(getattr(value, "dtype", ""))
        dtype = dtype_of("bfloat16" if is_bfloat16 else typestr)
        strides = tuple(map(int, facts.get("strides") or dense_strides(shape, dtype.itemsize)))
        return View(facts["data"][0] or 0, shape, strides, dtype, value)

    def allocate(self, ordinal: int, shape: Shape, dtype: np.dtype) -> tuple["DeviceNDArray", int]:
        cuda = _numba_cuda()
        with cuda.gpus[ordinal]:
            array = cuda.device_array(shape, dtype)
        return array, array.__cuda_array_interface__["data"][0]

    def view(self, array: View) -> "DeviceNDArray":
        facts = {
            "shape": array.shape,
            "strides": array.strides,
            "typestr": array.dtype,
            "data": (array.address, False),
            "version": 3,
        }
        cuda = _numba_cuda()
        with cuda.gpus[self.ordinal(array.owner) or 0]:
            return cuda.from_cuda_array_interface(facts, array.owner, sync=False)

    def inherit_stream(self, result: "DeviceNDArray", argument: ArrayLike) -> None:
        """Set even the default stream: without one, consumers assume that the data is ready."""
        handle = self.stream(argument)
        if handle and getattr(argument, "__cuda_ndarray__", False):
            result.stream = argument.stream
        else:
            result.stream = self.wrap_stream(handle or LEGACY_STREAM)
            if handle:
                result.stream.owner = argument  # a stream need only live as long as its array

    def wrap_stream(self, handle: int) -> "Stream":
        # Not `cuda.external_stream`, which would create a context on the thread's current GPU.
        stream = _numba_cuda().cudadrv.driver.Stream
        return stream(driver.load().api.CUstream(handle), external=True)

    def check_writable(self, value: ArrayLike, name: str) -> None:
        facts = value.__cuda_array_interface__
        if facts["data"][1]:
            shape = facts["shape"]
            raise ValueError(f"{name} must be writable, got a read-only array of shape {shape}")


class Jax(Interface):
    """JAX names no stream, and has no array interface for bfloat16. Results are Numba's."""

    has_streams = False

    def ordinal(self, value: ArrayLike) -> int | None:
        return min(device.local_hardware_id for device in value.sharding.device_set)

    def stream(self, value: ArrayLike) -> int:
        return 0

    def describe(self, value: ArrayLike, name: str) -> View:
        if len(value.sharding.device_set) > 1:
            raise ValueError(f"{name} is a JAX array on several GPUs, but a call runs on one")
        if value.is_deleted():
            raise TypeError(f"{name} is a JAX array that has been deleted or donated")
        value.block_until_ready()
        dtype, order = dtype_of(value.dtype), value.format.layout.major_to_minor
        steps = dense_strides(tuple(value.shape[axis] for axis in order), dtype.itemsize)
        strides = tuple(steps[order.index(axis)] for axis in range(len(order)))
        return View(value.unsafe_buffer_pointer(), value.shape, strides, dtype, value)

    def check_writable(self, value: ArrayLike, name: str) -> None:
        raise not_writable(value, name)


def _numba_cuda() -> ModuleType:
    importlib.import_module("..kernels", __package__)  # which makes numba-cuda importable
    return importlib.import_module("numba.cuda")


CUPY, TORCH, JAX, INTERFACE = CuPy(), Torch(), Jax(), Interface()
_BY_NAME: dict[str | None, Library] = {"cupy": CUPY, "torch": TORCH, "jax": JAX}


def library_of(value: object) -> Library | None:
    """The adapter for a GPU array, or None for anything that is not on a GPU."""
    kind: type = type(value)
    name = library_name(kind)
    return _BY_NAME.get(name, INTERFACE) if is_on_gpu(value, name) else None


@cached_plan
def plain_library(kind: type) -> Library | None:
    """The adapter for a CuPy class, or a PyTorch class without its own dispatch; else None."""
    name = library_name(kind)
    is_plain = name == "cupy" or (name == "torch" and not tensors.has_own_dispatch(kind))
    return _BY_NAME[name] if is_plain else None
