"""A stand-in for the CUDA driver's library, over host memory. All of the back end runs on it."""

import ctypes
import pickle
import threading
import weakref
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

from numba_tfops._backends.cuda.runtime import compiler, driver, libraries
from numba_tfops._backends.cuda.tuning import BLOCK
from numba_tfops._core.views import dense_strides
from tests.backends.cuda.host_code import HostKernel, threads

FAULTS = {1: "a misaligned access", 2: "an access out of bounds", 3: "a divergent barrier"}
POISON = 0xA5
CREATED_STREAM = 99
_LAUNCH_FAILED = 719
_KERNELS = cache(HostKernel)


class Memory:
    """An allocation. Kernels may touch it for as long as this object lives."""

    def __init__(self, machine, size, ordinal):
        # Whole words, since a compare-and-swap on a byte rewrites its neighbours unchanged.
        padded = -(-size // 4) * 4
        self._buffer = np.full(padded + 256, POISON, np.uint8)
        self.address = -(-self._buffer.ctypes.data // 256) * 256 if size else 0
        if size:
            machine.allocations[self.address] = self.address + padded, ordinal
            weakref.finalize(self, machine.allocations.pop, self.address)


class DeviceArray:
    """Has `__cuda_array_interface__` and nothing else that would let the host read it."""

    __cuda_ndarray__ = True  # as Numba's arrays have

    def __init__(self, address, shape, strides, dtype, owner, read_only=False):
        self.owner, self.shape, self.dtype, self.stream = owner, shape, dtype, None
        self._facts = {"strides": strides, "data": (address, read_only), "version": 3}

    @property
    def __cuda_array_interface__(self):
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "stream": self.stream,
            **self._facts,
        }


def _put(address, of, value):
    of.from_address(address).value = value


class Machine:
    """Two GPUs. `log` lists what was asked of them, as (verb, stream, detail)."""

    def __init__(self):
        self.allocations, self.log = {}, []
        self.capability = 9, 0
        self._modules, self._events, self._failure = [None], [None], b""
        self._thread, self._lock = threading.local(), threading.Lock()
        for name, parameters in driver.PROTOTYPES.items():
            raw = [ctypes.c_void_p if of is ctypes.c_char_p else of for of in parameters]
            setattr(self, name, ctypes.CFUNCTYPE(ctypes.c_int, *raw)(self._reporting(name)))

    def _reporting(self, name):
        def function(*arguments):
            try:
                getattr(self, f"_{name}")(*arguments)
            except Exception as error:  # which cannot cross ctypes
                self._failure = repr(error).encode()
                return _LAUNCH_FAILED
            return 0

        return function

    @property
    def contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    def allocate(self, ordinal, shape, dtype):
        memory = Memory(self, int(np.prod(shape)) * dtype.itemsize, ordinal)
        strides = dense_strides(shape, dtype.itemsize)
        return DeviceArray(memory.address, shape, strides, dtype, memory), memory.address

    def _ordinal_of(self, address, size=1):
        for start, (end, ordinal) in self.allocations.copy().items():
            if start <= address <= end - size:
                return ordinal
        raise ValueError(f"{size} bytes at {address:#x} are not device memory")

    def _record(self, verb, stream, detail=None):
        assert self.contexts, "no context is current"
        self.log.append((verb, stream or 0, detail))

    def _cuInit(self, flags):
        pass

    def _cuDriverGetVersion(self, out):
        _put(out, ctypes.c_int, 13010)

    def _cuGetErrorName(self, status, out):
        _put(out, ctypes.c_char_p, self._failure)

    def _cuDeviceGetCount(self, out):
        _put(out, ctypes.c_int, 2)

    def _cuDeviceGet(self, out, ordinal):
        _put(out, ctypes.c_int, ordinal)

    def _cuDeviceGetName(self, out, size, device):
        ctypes.memmove(out, b"Emulated\0", 9)

    def _cuDeviceGetAttribute(self, out, attribute, device):
        _put(out, ctypes.c_int, dict(zip((75, 76), self.capability, strict=True))[attribute])

    def _cuDevicePrimaryCtxRetain(self, out, device):
        _put(out, ctypes.c_void_p, device + 1)

    def _cuCtxGetCurrent(self, out):
        _put(out, ctypes.c_void_p, self.contexts[-1] if self.contexts else None)

    def _cuCtxPushCurrent_v2(self, context):
        self.contexts.append(context)

    def _cuCtxPopCurrent_v2(self, out):
        _put(out, ctypes.c_void_p, self.contexts.pop())

    def _cuPointerGetAttribute(self, out, attribute, address):
        _put(out, ctypes.c_int, self._ordinal_of(address))

    def _cuModuleLoadData(self, out, image):
        spec = pickle.loads(bytes.fromhex(ctypes.string_at(image).decode()))
        self._modules.append((spec, _KERNELS(spec), self.contexts[-1]))
        _put(out, ctypes.c_void_p, len(self._modules) - 1)

    def _cuModuleGetFunction(self, out, module, name):
        _put(out, ctypes.c_void_p, module)

    def _cuLaunchKernel(self, function, blocks, *rest):
        *shape, stream, slots, extra = rest
        spec, kernel, context = self._modules[function]
        assert blocks and (shape, extra) == ([1, 1, BLOCK, 1, 1, 0], None)
        assert context == self.contexts[-1], "the kernel belongs to another GPU"
        self._record("launch", stream, spec)
        here = self.allocations.copy().items()
        ranges = [(start, end) for start, (end, ordinal) in here if ordinal + 1 == context]
        ranges = [*ranges[::-1], *((at, at + size) for at, size in kernel.shared), (0, 0)]
        table = np.array(ranges, np.uint64)
        with self._lock:
            for start, size in kernel.shared:
                ctypes.memset(start, POISON, size)
            fault = threads().launch(kernel.address, blocks, slots, table.ctypes.data)
        assert not fault, f"{FAULTS[fault]} in {spec}"

    def _cuMemcpyHtoDAsync_v2(self, target, source, size, stream):
        self._record("upload", stream, size)
        self._ordinal_of(target, size)
        ctypes.memmove(target, source, size)

    def _cuMemcpyDtoHAsync_v2(self, target, source, size, stream):
        self._record("download", stream, size)
        self._ordinal_of(source, size)
        ctypes.memmove(target, source, size)

    def _cuStreamCreate(self, out, flags):
        _put(out, ctypes.c_void_p, CREATED_STREAM)

    def _cuStreamSynchronize(self, stream):
        self._record("wait", stream)

    def _cuEventCreate(self, out, flags):
        self._events.append(None)
        _put(out, ctypes.c_void_p, len(self._events) - 1)

    def _cuEventRecord(self, event, stream):
        self._events[event] = stream or 0

    def _cuStreamWaitEvent(self, stream, event, flags):
        self._record("follow", stream, self._events[event])

    def _cuEventDestroy_v2(self, event):
        self._events[event] = None


def _view(array):
    return DeviceArray(array.address, array.shape, array.strides, array.dtype, array.owner)


@cache
def _installation():
    machine = Machine()
    return machine, driver.Driver(machine)


@contextmanager
def emulated():
    """Run the back end on a `Machine`, which is yielded with an empty log."""
    threads()
    machine, loaded = _installation()
    machine.log.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "load", lambda: loaded)
        patch.setattr(compiler, "cubin", lambda spec, _: pickle.dumps(spec).hex().encode())
        patch.setattr(libraries.INTERFACE, "allocate", machine.allocate)
        patch.setattr(libraries.INTERFACE, "view", _view)
        yield machine
