"""The array libraries, with their memory on the emulator. PyTorch and Numba are mostly real."""

import ctypes
import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends import repeats
from numba_tfops._backends.cuda.runtime import libraries
from tests.backends.cuda.emulator import POISON, DeviceArray, Memory
from tests.backends.cuda.mirror import to_host
from tests.support.compare import assert_same

SIDE_STREAM = 90


class Library(NamedTuple):
    kind: type
    empty: object
    side_stream: object

    def put(self, host):
        return tfo.copyto(self.empty(host.shape, host.dtype), host.tolist() if host.size else 0)

    def check(self, result, expected):
        assert isinstance(result, self.kind)
        assert_same(to_host(result), expected)


@contextmanager
def _side_stream(streams):
    streams.append(SIDE_STREAM)
    yield SIDE_STREAM
    streams.pop()


def cupy(machine, patch):
    streams = [0]

    class Pointer(SimpleNamespace):
        def __add__(self, offset):
            return Pointer(ptr=self.ptr + offset, mem=self.mem)

    class ndarray(DeviceArray):
        def __init__(self, shape, dtype, memptr, strides):
            super().__init__(memptr.ptr, shape, strides, dtype, None)
            self.data, self.strides, self.device = memptr, strides, SimpleNamespace(id=0)
            self.ndim = len(shape)

    def empty(shape, dtype):
        array, address = machine.allocate(0, shape, dtype)
        strides = array.__cuda_array_interface__["strides"]
        return ndarray(shape, dtype, Pointer(ptr=address, mem=array), strides)

    cuda = SimpleNamespace(
        runtime=SimpleNamespace(getDevice=lambda: 0),
        Device=nullcontext,
        get_current_stream=lambda device_id: SimpleNamespace(ptr=streams[-1]),
    )
    patch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=ndarray, empty=empty, cuda=cuda))
    return ndarray, empty, lambda array: _side_stream(streams)


def torch(machine, patch):
    torch, streams = pytest.importorskip("torch"), [0]

    def ordinal(tensor):
        start = tensor.untyped_storage().data_ptr()
        return machine.allocations.get(start, (0, -1))[1] if start else 0

    def empty(shape, dtype, device):
        size = int(np.prod(shape)) * dtype.itemsize
        if not size:
            return torch.zeros(shape, dtype=dtype)
        memory = Memory(machine, size, device)
        buffer = (ctypes.c_char * size).from_address(memory.address)
        buffer.memory = memory
        return torch.frombuffer(buffer, dtype=dtype).view(shape)

    patch.setattr(torch, "empty", empty)
    patch.setattr(torch.Tensor, "get_device", ordinal)
    patch.setattr(torch.Tensor, "is_cuda", property(lambda tensor: ordinal(tensor) >= 0))
    patch.setattr(torch.Tensor, "is_cpu", property(lambda tensor: ordinal(tensor) < 0))
    patch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: streams[-1], raising=False)
    patch.setattr(repeats._Native, "gpu", None)
    return torch.Tensor, _torch_empty(torch), lambda array: _side_stream(streams)


def _torch_empty(torch):
    return lambda shape, dtype: torch.empty(shape, dtype=getattr(torch, dtype.name), device=0)


def numba(machine, patch):
    cuda = libraries._numba_cuda()
    from numba.cuda.cudadrv import devices, driver

    class Context:
        def memalloc(self, size):
            memory = Memory(machine, size, 0)
            address = driver.binding.CUdeviceptr(memory.address)
            return driver.MemoryPointer(self, address, size, owner=memory)

        def create_external_stream(self, handle):
            return driver.Stream(driver.binding.CUstream(handle), external=True)

    patch.setattr(devices._runtime, "get_or_create_context", lambda ordinal: Context())
    patch.setattr(devices._runtime, "ensure_context", nullcontext)
    patch.setattr(cuda, "gpus", [nullcontext()])
    for name in ("allocate", "view", "wrap_stream"):
        patch.delattr(libraries.INTERFACE, name)
    return _numba_arrays(cuda, lambda: cuda.external_stream(SIDE_STREAM))


def _numba_arrays(cuda, new_stream):
    @contextmanager
    def side_stream(array):
        array.stream = new_stream()
        yield int(array.stream)

    return cuda.devicearray.DeviceNDArray, cuda.device_array, side_stream


def jax(machine, patch):
    """Its `numpy.asarray`, whose upload is still to come, on a stream that it does not name."""

    class Device:
        platform, local_hardware_id = "gpu", 0

    class Array:
        def __init__(self, host):
            self.shape, self.dtype, self._host = host.shape, host.dtype, host
            self._memory = Memory(machine, host.nbytes, 0)
            self.sharding = SimpleNamespace(device_set={Device()})
            order = tuple(map(int, np.argsort(host.strides)[::-1]))
            self.format = SimpleNamespace(layout=SimpleNamespace(major_to_minor=order))

        def __del__(self):  # its allocator hands the memory on at once
            ctypes.memset(self._memory.address, POISON, self._host.nbytes)

        def __array__(self, dtype=None, copy=None):
            return self._host

        def block_until_ready(self):
            ctypes.memmove(self._memory.address, self._host.ctypes.data, self._host.nbytes)

        def is_deleted(self):
            return False

        def unsafe_buffer_pointer(self):
            return self._memory.address

    patch.setitem(sys.modules, "jax", SimpleNamespace(Array=Array))
    return Array


def real(name):
    """The same three things from the library itself: its array class, `empty` and a new stream."""
    if name == "numba":
        cuda = libraries._numba_cuda()
        return _numba_arrays(cuda, cuda.stream)
    module = pytest.importorskip(name)
    if name == "torch" and not module.cuda.is_available():
        pytest.skip("needs a CUDA build of PyTorch")

    @contextmanager
    def side_stream(array):
        stream = module.cuda.Stream()
        with stream if name == "cupy" else module.cuda.stream(stream):
            yield stream.ptr if name == "cupy" else stream.cuda_stream

    if name == "cupy":
        return module.ndarray, module.empty, side_stream
    return module.Tensor, _torch_empty(module), side_stream
