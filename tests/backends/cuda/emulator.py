"""A stand-in for `cuda.bindings.driver`, over host memory. All of the back end runs on it.

It is as strict as a GPU may be: allocations are not padded, grids have their limits, work runs only
when something waits for it, and a reset frees everything.
"""

import ctypes
import pickle
import threading
import weakref
from collections import defaultdict
from contextlib import contextmanager
from functools import cache, wraps
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

from numba_tfops._backends.cuda.runtime import compiler, driver, libraries
from numba_tfops._backends.cuda.tuning import BLOCK
from numba_tfops._core.strides import dense_strides
from tests.backends.cuda.host_code import HostKernel, threads
from tests.backends.cuda.streams import Stream

FAULTS = {1: "a misaligned access", 2: "an access out of bounds", 3: "a divergent barrier"}
POISON = 0xA5
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
MAX_GRID, MAX_ARGUMENT_BYTES = (2**31 - 1, 65_535), 4096
_SUCCESS = 0
_KERNELS = cache(HostKernel)


class Memory:
    """An allocation. The kernels that are launched while this object lives may touch it."""

    def __init__(self, machine, size, ordinal):
        buffer = np.full(size + 256, POISON, np.uint8)
        self.address = -(-buffer.ctypes.data // 256) * 256 if size else 0
        if size:
            machine.allocations[self.address] = self.address + size, ordinal, buffer
            weakref.finalize(self, machine.allocations.pop, self.address, None)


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


def _succeeds(function):
    """Add the status that `cuda.bindings` returns first. A misuse fails an assertion instead."""

    @wraps(function)
    def call(*arguments):
        result = function(*arguments)
        return (_SUCCESS,) if result is None else (_SUCCESS, result)

    return call


class Machine:
    """Two GPUs. `log` lists what was asked of them, as (verb, stream, detail)."""

    def __init__(self):
        self.allocations, self.log, self.grids = {}, [], []
        self.capability, self.version = (9, 0), 13010
        self._streams, self._thread = defaultdict(Stream), threading.local()
        self._numbers = count(1)
        self._lives = {}  # by context, which is a GPU's ordinal plus 1
        self._owned, self._freed = [], []
        signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint64)
        self._pointer_attribute = signature(self._put_ordinal)

    def __getattr__(self, name):
        """The constants and the types of handles are the real ones."""
        if not name.startswith("CU"):
            raise AttributeError(name)
        from cuda.bindings import driver as api

        return getattr(api, name)

    # For tests.

    @property
    def contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    def allocate(self, ordinal, shape, dtype):
        memory = Memory(self, int(np.prod(shape)) * dtype.itemsize, ordinal)
        strides = dense_strides(shape, dtype.itemsize)
        return DeviceArray(memory.address, shape, strides, dtype, memory), memory.address

    def stream(self, handle):
        if int(handle) == PER_THREAD_STREAM:
            return self._streams[vars(self._thread).setdefault("key", object())]
        return self._streams[int(handle) or LEGACY_STREAM]

    def finish(self):
        try:
            for stream in list(self._streams.values()):
                stream.finish()
        finally:
            self._streams.clear()

    def reset(self, ordinal):
        """What `numba.cuda.close()` does to a GPU."""
        self.finish()
        del self._lives[ordinal + 1]
        for start, (_, owner, buffer) in self.allocations.copy().items():
            if owner == ordinal:
                self._freed.append(buffer)  # so that no later array gets its address
                del self.allocations[start]

    # What the driver's functions share.

    def _find(self, address, size=1):
        for start, (end, ordinal, buffer) in self.allocations.copy().items():
            if start <= address <= end - size:
                return ordinal, buffer
        raise AssertionError(f"{size} bytes at {address:#x} are not device memory")

    def _put_ordinal(self, out, attribute, address):
        try:
            ctypes.c_int.from_address(out).value = self._find(address)[0]
        except AssertionError:  # which cannot cross ctypes
            return int(self.CUresult.CUDA_ERROR_INVALID_VALUE)
        return _SUCCESS

    def _life(self):
        assert self.contexts, "no context is current"
        return self._lives[self.contexts[-1]]

    def _own(self, handle):
        assert handle.life == self._life(), "the handle is of another context, or was freed"
        return handle

    def _record(self, verb, stream, detail=None):
        self._life()
        assert int(stream), "the bindings' stream 0 depends on the environment"
        self.log.append((verb, int(stream), detail))
        return self.stream(stream)

    # The driver's functions.

    @_succeeds
    def cuInit(self, flags):
        pass

    @_succeeds
    def cuDriverGetVersion(self):
        return self.version

    @_succeeds
    def cuGetProcAddress(self, name, version, flags):
        assert name == b"cuPointerGetAttribute"
        return ctypes.cast(self._pointer_attribute, ctypes.c_void_p).value

    @_succeeds
    def cuDeviceGetCount(self):
        return 2

    @_succeeds
    def cuDeviceGet(self, ordinal):
        return ordinal

    @_succeeds
    def cuDeviceGetName(self, size, device):
        return b"Emulated\0".ljust(size)

    @_succeeds
    def cuDeviceGetAttribute(self, attribute, device):
        return self.capability[attribute.name.endswith("MINOR")]

    @_succeeds
    def cuDevicePrimaryCtxRetain(self, device):
        self._lives.setdefault(device + 1, next(self._numbers))
        return device + 1

    def cuCtxGetId(self, context):
        life = self._lives.get(context or (self.contexts or [None])[-1])
        return (_SUCCESS, life) if life else (self.CUresult.CUDA_ERROR_INVALID_CONTEXT, None)

    @_succeeds
    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    @_succeeds
    def cuCtxPopCurrent(self):
        return self.contexts.pop()

    @_succeeds
    def cuMemHostAlloc(self, size, flags):
        assert flags & self.CU_MEMHOSTALLOC_DEVICEMAP
        return self.cuMemAlloc(size)[1]

    @_succeeds
    def cuMemAlloc(self, size):
        self._owned.append(Memory(self, size, self.contexts[-1] - 1))
        return self._owned[-1].address

    @_succeeds
    def cuMemsetD8Async(self, address, byte, size, stream):
        self._find(address, size)
        self.stream(stream).put(lambda: ctypes.memset(address, byte, size))

    @_succeeds
    def cuModuleLoadData(self, image):
        spec = pickle.loads(image)
        return SimpleNamespace(spec=spec, code=_KERNELS(spec), life=self._life())

    @_succeeds
    def cuModuleGetFunction(self, module, name):
        return self._own(module)

    def cuLaunchKernel(self, function, width, rows, *rest):
        *shape, stream, table, extra = rest
        spec, code = self._own(function).spec, function.code
        assert (shape, extra) == ([1, BLOCK, 1, 1, 0], 0) and 8 * code.slots <= MAX_ARGUMENT_BYTES
        if not (0 < width <= MAX_GRID[0] and 0 < rows <= MAX_GRID[1]):
            return (self.CUresult.CUDA_ERROR_INVALID_VALUE,)
        pointers = (ctypes.POINTER(ctypes.c_uint64) * code.slots).from_address(table)
        slots = np.array([pointer[0] for pointer in pointers], np.uint64)
        live, here = self.allocations.copy(), self.contexts[-1] - 1

        def run():
            ranges = [(start, end) for start, (end, ordinal, _) in live.items() if ordinal == here]
            ranges = [*ranges[::-1], *((at, at + size) for at, size in code.shared), (0, 0)]
            allowed = np.array(ranges, np.uint64)
            arguments = slots.ctypes.data + 8 * np.arange(len(slots))
            for start, size in code.shared:
                ctypes.memset(start, POISON, size)
            tables = arguments.ctypes.data, allowed.ctypes.data
            fault = threads().launch(code.address, width, rows, *tables)
            assert not fault, f"{FAULTS[fault]} in {spec}"

        self.grids.append((width, rows))
        self._record("launch", stream, spec).put(run)
        return (_SUCCESS,)

    @_succeeds
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        queue, (_, buffer) = self._record("upload", stream, size), self._find(target, size)
        assert queue.graph is None, "a graph keeps the host's address, not its bytes"
        start = target - buffer.ctypes.data
        queue.put(lambda: ctypes.memmove(buffer.ctypes.data + start, source, size))

    @_succeeds
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._find(source, size)
        self._record("download", stream, size).put(lambda: ctypes.memmove(target, source, size))

    @_succeeds
    def cuStreamSynchronize(self, stream):
        self._record("wait", stream).finish()

    @_succeeds
    def cuStreamIsCapturing(self, stream):
        return self.stream(stream).graph is not None

    @_succeeds
    def cuEventCreate(self, flags):
        return SimpleNamespace(life=self._life(), stream=None, reach=lambda: None, graph=None)

    @_succeeds
    def cuEventRecord(self, event, stream):
        queue = self.stream(stream)
        self._own(event).stream, event.reach, event.graph = int(stream), queue.mark(), queue.graph
        event.is_reached = event.reach.is_reached

    def cuEventQuery(self, event):
        assert event.life, "the event was freed"
        return (_SUCCESS if event.is_reached() else self.CUresult.CUDA_ERROR_NOT_READY,)

    @_succeeds
    def cuEventSynchronize(self, event):
        assert self._own(event).graph is None, "a captured event cannot be waited for"
        self._record("wait", event.stream)
        event.reach()

    @_succeeds
    def cuStreamWaitEvent(self, stream, event, flags):
        queue = self._record("follow", stream, self._own(event).stream)
        assert event.graph is queue.graph, "a graph cannot depend on work outside it"
        queue.put(event.reach)

    @_succeeds
    def cuEventDestroy(self, event):
        self._own(event).life = None

    @_succeeds
    def cuStreamBeginCapture(self, stream, mode):
        self.stream(stream).graph = []

    @_succeeds
    def cuStreamEndCapture(self, stream):
        graph, self.stream(stream).graph = self.stream(stream).graph, None
        return graph

    @_succeeds
    def cuGraphInstantiate(self, graph, flags):
        return graph

    @_succeeds
    def cuGraphLaunch(self, graph, stream):
        for work in graph:
            self.stream(stream).put(work)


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
    machine.grids.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "load", lambda: loaded)
        patch.setattr(compiler, "cubin", lambda spec, _: pickle.dumps(spec))
        for library in libraries.INTERFACE, libraries.JAX:
            patch.setitem(vars(library), "allocate", machine.allocate)
            patch.setitem(vars(library), "view", _view)
            patch.setitem(vars(library), "wrap_stream", int)
        try:
            yield machine
        finally:
            machine.finish()  # so that a fault in a kernel that nothing waited for still shows
