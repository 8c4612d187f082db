"""Work on one GPU's streams: launches, transfers, waits, and the order between streams.

Launches go straight to the driver. So a process whose kernels are on disk never imports the
compiler, and a launch needs no wrapper objects and can go on any library's stream.
"""

import ctypes
import threading
from array import array
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from numba_tfops._backends.builder import origin, place_of
from numba_tfops._codegen import store
from numba_tfops._codegen.conventions import NO_FAULT

from .. import tuning
from ..plans.walks import Spec
from ..tuning import BLOCK
from . import compiler
from .compiler import Capability

if TYPE_CHECKING:
    from cuda.bindings.driver import CUcontext, CUevent, CUfunction

LEGACY_STREAM = 1  # the unambiguous name of stream 0
_PER_THREAD_STREAM = 2  # one number, but another stream in each thread
_MAX_SLOTS = 512  # a kernel's arguments fit in 4 KB
_STREAMS_KEPT = 64
_ANY_BUFFER = origin(0) // 2  # no other argument of a kernel is as large as a made-up address

_UPLOADS = (
    "uploads a list or a host array. Put it on the GPU first, or for an index plan, use that once "
    "on this stream before the capture"
)
_WAITS = (
    'waits for the GPU. To avoid a check, pass bad_indices_policy="ignore" or "wrap", and data of '
    "the target's dtype"
)


def checked(api: ModuleType, name: str, *arguments: object) -> Any:
    """Call a function of `cuda.bindings.driver`, and give its first result, if it has any."""
    return _result(name, getattr(api, name)(*arguments))


def _result(name: str, reply: tuple[Any, ...]) -> Any:
    if reply[0]:
        raise RuntimeError(f"the CUDA driver's {name} failed with {reply[0].name}")
    return reply[1] if len(reply) > 1 else None


class _Thread(threading.local):
    """Each thread's buffer for kernel arguments, and the table of pointers into it.

    The driver copies the arguments during a launch, so the next launch can reuse both.
    """

    def __init__(self) -> None:
        slots = array("q", bytes(8 * _MAX_SLOTS))
        start, _ = slots.buffer_info()
        self._table = (ctypes.c_void_p * _MAX_SLOTS)(*range(start, start + 8 * _MAX_SLOTS, 8))
        self.arguments = memoryview(slots), ctypes.addressof(self._table)
        self.token = object()  # unlike a thread's number, never reused while anything holds it


_THREAD = _Thread()


class Launch:
    """A kernel with its grid and its 64-bit arguments, some of them in a call's buffers.

    Beyond GRID_WIDTH blocks the grid gets several rows, which may add a few idle blocks.
    """

    __slots__ = ("loaded", "places", "rows", "slots", "spec", "width")

    def __init__(self, spec: Spec, blocks: int, slots: Sequence[int]) -> None:
        self.spec, self.rows = spec, -(-blocks // tuning.GRID_WIDTH)
        self.width = -(-blocks // self.rows)
        self.slots = array("q", [0 if x > _ANY_BUFFER else x for x in slots])
        self.places = [(at, *place_of(x)) for at, x in enumerate(slots) if x > _ANY_BUFFER]
        self.loaded: tuple[Gpu | None, CUfunction] = None, None  # where it ran last


class Watch(NamedTuple):
    """An int64 that starts as NO_FAULT, and an event after the kernels that may lower it.

    It is in host memory that kernels can reach, so nothing is copied either way. That is too slow
    for every thread of a later kernel to read, so a fault also marks the `gate`.
    """

    address: int
    fault: ctypes.c_int64  # at that address
    event: "CUevent"
    gate: int  # the address of an int64 on the GPU: 0, or the number of the last check that failed


class Gpu:
    """A GPU's primary context, which CuPy, PyTorch, JAX and Numba all use, until it is reset.

    A reset frees every kernel, event and buffer, so caches of those are keyed by this object.
    """

    def __init__(
        self, api: ModuleType, ordinal: int, capability: Capability, context: "CUcontext"
    ) -> None:
        self._api, self.ordinal, self.capability, self._context = api, ordinal, capability, context
        self._life = int(checked(api, "cuCtxGetId", context))
        self._kernels: dict[Spec, CUfunction] = {}
        # Handles are cached, or the bindings would build one from the int at every call. Stream 0
        # is passed as LEGACY_STREAM, since the bindings can be set to read 0 as the per-thread one.
        self._stream = lru_cache(_STREAMS_KEPT)(
            lambda stream: api.CUstream(stream or LEGACY_STREAM)
        )
        self._watches: list[Watch] = []  # that are idle
        self._uploads: dict[int, tuple[CUevent, np.ndarray]] = {}  # that may be unread yet
        self._turn: CUevent | None = None  # recorded at the end of the last call with `use_locking`

    def is_alive(self) -> bool:
        status, life = self._api.cuCtxGetId(self._context)
        return not status and int(life) == self._life

    def _is_current(self) -> bool:
        status, life = self._api.cuCtxGetId(None)
        return not status and int(life) == self._life

    def _call(self, name: str, *arguments: object) -> Any:
        """Call the driver in this GPU's context, and leave the thread's own as it was."""
        api = self._api
        if self._is_current():
            return _result(name, getattr(api, name)(*arguments))
        if not self.is_alive():
            raise RuntimeError(f"GPU {self.ordinal} was reset, which freed the arrays in this call")
        checked(api, "cuCtxPushCurrent", self._context)
        try:
            return checked(api, name, *arguments)
        finally:
            checked(api, "cuCtxPopCurrent")

    def _load(self, spec: Spec) -> "CUfunction":
        if (function := self._kernels.get(spec)) is not None:
            store.COUNTS.hits += 1
            return function
        with compiler.COMPILING.lock:
            if spec not in self._kernels:
                module = self._call("cuModuleLoadData", compiler.cubin(spec, self.capability))
                name = compiler.entry_name(spec).encode()
                self._kernels[spec] = self._call("cuModuleGetFunction", module, name)
            return self._kernels[spec]

    def launch(self, stream: int, launch: Launch, addresses: Mapping[int, int]) -> None:
        """`addresses` are those of the buffers."""
        gpu, function = launch.loaded
        if gpu is self:
            store.COUNTS.hits += 1
        else:
            launch.loaded = _, function = self, self._load(launch.spec)
        slots, table = _THREAD.arguments
        slots[: len(launch.slots)] = launch.slots
        for at, buffer, offset in launch.places:
            slots[at] = addresses[buffer] + offset
        width, rows, handle = launch.width, launch.rows, self._stream(stream)
        arguments = function, width, rows, 1, BLOCK, 1, 1, 0, handle, table, 0
        # Launch directly if possible. `_call` switches contexts, or raises the launch's error.
        if not self._is_current() or self._api.cuLaunchKernel(*arguments)[0]:
            self._call("cuLaunchKernel", *arguments)

    def identity_of(self, stream: int) -> Hashable:
        """A key for the actual stream: the per-thread handle names another one in each thread."""
        return _THREAD.token if stream == _PER_THREAD_STREAM else stream

    def is_capturing(self, stream: int) -> bool:
        """Whether work on `stream` goes into a CUDA graph, to run later or never."""
        return bool(stream and self._call("cuStreamIsCapturing", self._stream(stream)))

    def _refuse_capture(self, stream: int, deed: str) -> None:
        if self.is_capturing(stream):
            raise _not_capturable(deed)

    def upload(self, stream: int, address: int, host: np.ndarray) -> None:
        """The driver may read an upload after it returns. So it gets a copy, which is kept until
        an event shows that the stream has passed it."""
        self._refuse_capture(stream, _UPLOADS)
        self._release_uploads()
        own, event = host.copy(order="C"), self._new_event()
        try:
            self._call(
                "cuMemcpyHtoDAsync", address, own.ctypes.data, own.nbytes, self._stream(stream)
            )
        finally:
            self._call("cuEventRecord", event, self._stream(stream))
            self._uploads[id(own)] = event, own

    def _release_uploads(self) -> None:
        for key in list(self._uploads):
            if upload := self._uploads.pop(key, None):  # so that no other thread has its event
                if self._api.cuEventQuery(upload[0])[0]:  # which needs no current context
                    self._uploads[key] = upload
                else:
                    self._call("cuEventDestroy", upload[0])

    def download(self, stream: int, host: np.ndarray, address: int) -> None:
        self._refuse_capture(stream, "downloads an array. Pass a number, not an array on the GPU")
        self._call(
            "cuMemcpyDtoHAsync", host.ctypes.data, address, host.nbytes, self._stream(stream)
        )
        self.wait_for(stream)

    def wait_for(self, stream: int) -> None:
        self._refuse_capture(stream, "waits for the GPU")
        self._call("cuStreamSynchronize", self._stream(stream))
        self._release_uploads()

    def new_watch(self, stream: int) -> Watch:
        """Launch the kernels that write to it, then `end_watch`, and later ask `fault_of`."""
        self._refuse_capture(stream, _WAITS)
        try:
            watch = self._watches.pop()
        except IndexError:
            address = int(self._call("cuMemHostAlloc", 8, self._api.CU_MEMHOSTALLOC_DEVICEMAP))
            gate = int(self._call("cuMemAlloc", 8))
            self._call("cuMemsetD8Async", gate, 0, 8, self._stream(stream))
            watch = Watch(address, ctypes.c_int64.from_address(address), self._new_event(), gate)
        watch.fault.value = NO_FAULT
        return watch

    def end_watch(self, stream: int, watch: Watch) -> None:
        self._call("cuEventRecord", watch.event, self._stream(stream))

    def fault_of(self, stream: int, watch: Watch) -> int:
        """Wait for its kernels, and free it for another check.

        Later kernels are waited for only after a fault, since they must still find the gate closed.
        """
        self._call("cuEventSynchronize", watch.event)
        if self._uploads:
            self._release_uploads()
        if (fault := watch.fault.value) != NO_FAULT:
            self.wait_for(stream)
        self._watches.append(watch)
        return fault

    def _new_event(self) -> "CUevent":
        return self._call("cuEventCreate", int(self._api.CUevent_flags.CU_EVENT_DISABLE_TIMING))

    def order(self, earlier: int, later: int) -> None:
        """Make one stream wait for what is now queued on another. The host does not wait."""
        if self.is_capturing(earlier) != self.is_capturing(later):
            raise _not_capturable("has an array on a stream that is not being captured")
        event = self._new_event()
        try:
            self._call("cuEventRecord", event, self._stream(earlier))
            self._call("cuStreamWaitEvent", self._stream(later), event, 0)
        finally:
            self._call("cuEventDestroy", event)

    @contextmanager
    def turn(self, stream: int) -> Iterator[None]:
        """Make the `with` block's GPU work wait for the previous block's, on whichever stream.

        This is `use_locking` on a GPU. The caller must hold a lock.
        """
        self._refuse_capture(stream, "has use_locking=True, and so waits for other streams")
        if self._turn is None:
            self._turn = self._new_event()
        self._call("cuStreamWaitEvent", self._stream(stream), self._turn, 0)
        try:
            yield
        finally:
            self._call("cuEventRecord", self._turn, self._stream(stream))


def _not_capturable(deed: str) -> RuntimeError:
    return RuntimeError(f"this call cannot be captured in a CUDA graph, because it {deed}")
