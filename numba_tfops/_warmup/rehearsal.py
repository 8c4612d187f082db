"""Learn the kernels of a call by making it, on a device that launches nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numba
import numpy as np

import numba_tfops
from numba_tfops._backends.cpu import scattering, tuning
from numba_tfops._backends.cpu.device import Host
from numba_tfops._backends.cpu.runtime import threads
from numba_tfops._backends.cpu.runtime.jobs import Job
from numba_tfops._backends.device import Device, Scatter
from numba_tfops._backends.dispatch import FALLBACK
from numba_tfops._backends.strided import NO_FAULT
from numba_tfops._core.arguments import integer, integers, shape_of, show
from numba_tfops._core.indexing import Policy
from numba_tfops._core.types import Array, ArrayLike, Shape

from .phantoms import MAX_SPAN, Phantom, new_memory, phantom
from .records import ARRAYS, Call, named_dtype

Need = tuple[str, Any]  # a device, and one of its kernels
MANY_THREADS = tuning.FILTER_THREADS + 1


def thread_counts() -> tuple[int, ...]:
    """A count for each way to share work that this machine may take."""
    limit = min(numba.config.NUMBA_NUM_THREADS, threads.cpu_quota())
    return (1, 2, MANY_THREADS) if limit >= MANY_THREADS else (1, 2)


def rehearse(call: Call, counts: tuple[int, ...]) -> set[Need]:
    """The kernels that `call` needs at each of these thread counts."""
    needs: set[Need] = set()
    for count in counts:
        host = RehearsalHost(lambda kernel: needs.add(("cpu", kernel)), count)
        with playing_on(host), suppress(_LeftToNumPy):
            arguments = _Arguments(call.device).read(call.arguments)
            op = getattr(numba_tfops, call.op)
            if call.device == "cpu" or call.op == "plan_indices":  # plans are made on the host
                op(**arguments)
            else:
                from .gpu_rehearsal import RehearsalGpu

                with playing_on(RehearsalGpu(lambda spec: needs.add(("cuda", spec)))):
                    op(**arguments)
        if not host.was_asked_for_threads:
            break
    return needs


@contextmanager
def playing_on(device: Device) -> Iterator[None]:
    token = FALLBACK.set(device)
    try:
        yield
    finally:
        FALLBACK.reset(token)


class _LeftToNumPy(Exception):
    """The rest of the call needs no kernel."""


class RehearsalHost(Host):
    """Plans as the host does, for phantoms."""

    def __init__(self, collect: Callable[[Any], None], thread_count: int) -> None:
        self.collect, self.thread_count = collect, thread_count
        self.was_asked_for_threads = False

    def run(self, job: Job, *operands: np.ndarray, thread_count: int = 0) -> int:  # type: ignore[override]
        for kernel in job.kernels():
            self.collect(kernel)
        return NO_FAULT

    def threads_for(self, cost: float) -> int:  # type: ignore[override]
        self.was_asked_for_threads = True
        return max(min(self.thread_count, int(cost // tuning.COST_PER_THREAD)), 1)

    def read(self, value: ArrayLike, name: str) -> Array:  # type: ignore[override]
        return value if isinstance(value, Phantom) else super().read(value, name)

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> Array:
        array = self.read(value, name)
        if array.dtype == dtype:
            return array
        # A cast keeps broadcast axes as they are, and packs the others.
        once = array[(*(slice(None) if step else slice(1) for step in array.strides), ...)]
        packed = phantom(once.shape, dtype)
        strides = [
            new if old else 0 for new, old in zip(packed.strides, array.strides, strict=True)
        ]
        return phantom(array.shape, dtype, tuple(strides))

    def writable(self, value: ArrayLike, name: str) -> Array:
        if not isinstance(value, Phantom) or value.flags.writeable:  # see `phantom` for the rest
            super().writable(value, name)
        return value

    def to_host(self, array: Array) -> np.ndarray:
        if array.ndim:
            return array
        if array.dtype.hasobject or not array.itemsize:
            return np.zeros((), array.dtype)
        return np.ones(array.itemsize, np.uint8).view(array.dtype).reshape(())  # some fill

    def empty(self, shape: Shape, dtype: np.dtype) -> Array:
        return phantom(shape, dtype)

    def untouched_zeros(self, shape: Shape, dtype: np.dtype, sparse: bool = False) -> Array:
        return phantom(shape, dtype)

    def concatenate(self, shape: Shape, scatter: Scatter, fill_value: ArrayLike) -> Array:
        with suppress(_LeftToNumPy):
            super().concatenate(shape, scatter, fill_value)
        return phantom(shape, scatter.updates.dtype)

    def _row_numbers(self, indices: Array, dims: Shape, policy: Policy) -> tuple[Array, int]:
        scattering.sort(self, indices, dims, policy)
        raise _LeftToNumPy


class _Arguments:
    """Reads the arguments of one record, which may hold anything at all."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.memories: dict[int, int] = defaultdict(new_memory)

    def read(self, arguments: Any) -> dict[str, Any]:
        if not isinstance(arguments, dict):
            raise TypeError(f"expected arguments by name, got {show(arguments)}")
        return {name: self.argument(name, value) for name, value in arguments.items()}

    def argument(self, name: str, value: Any) -> Any:
        if value is None:
            return None
        if name == "indices" and isinstance(value, dict) and "plan" in value:
            return numba_tfops.plan_indices(**self.read(value["plan"]))
        if name in ("indices", "inputs") and isinstance(value, list) and value:
            return tuple(self.array(name, entry) for entry in value)
        if name in ARRAYS or name in ("indices", "inputs"):
            return self.array(name, value, name != "inputs")
        if name == "fill_value":
            # A GPU takes only numbers, and one that is not on it needs no kernel for its cast.
            return 1 if value == {} and self.device == "cuda" else _fill(value)
        return named_dtype(value) if name == "dtype" else value

    def array(self, name: str, layout: Any, allowed: bool = True) -> Phantom:
        if not (allowed and isinstance(layout, dict) and {"dtype", "shape"} <= layout.keys()):
            raise TypeError(f"{name} must give each array's dtype and shape, got {show(layout)}")
        shape = shape_of(layout["shape"], f"the shape of {name}")
        strides = address = None
        if "strides" in layout:
            strides = integers(layout["strides"], f"the strides of {name}")
        if "memory" in layout:
            offset = integer(layout.get("offset", 0), f"the offset of {name}")
            if not 0 <= offset <= MAX_SPAN:
                raise ValueError(f"the offset of {name} is out of range: {show(offset)}")
            address = self.memories[integer(layout["memory"], f"the memory of {name}")] + offset
        return phantom(shape, named_dtype(layout["dtype"]), strides, address)


def _fill(value: Any) -> Any:
    if value == {}:
        return phantom((), np.dtype(np.uint8))
    if value in ("inf", "-inf", "nan"):
        return float(value)
    if not isinstance(value, int | float):
        raise TypeError(f"fill_value must be a number, 'inf', '-inf', 'nan' or {{}}: {show(value)}")
    return value
