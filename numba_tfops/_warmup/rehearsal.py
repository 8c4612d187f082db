"""Learn the kernels of a call by making it, on a device that launches nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numba
import numpy as np

from numba_tfops._backends.cpu import numpy_copies, tuning
from numba_tfops._backends.cpu.device import HOST, build
from numba_tfops._backends.cpu.kernels.describe import describe
from numba_tfops._backends.cpu.runtime import threads
from numba_tfops._backends.cpu.slabs import SlabbedDevice
from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import PLAIN
from numba_tfops._backends.requests import Dot, Indices, Request, Scatter
from numba_tfops._core.arguments import integer, integers, shape_of, show
from numba_tfops._core.caches import Cache
from numba_tfops._core.dtypes import INT64, kind_of, widened
from numba_tfops._core.indexing import STRICT
from numba_tfops._core.types import ArrayLike, Scalar
from numba_tfops._core.view import MAX_SPAN, View, new_memory, phantom
from numba_tfops._core.views import check_distinct_elements
from numba_tfops._ops.table import OPS
from numba_tfops._ops.values import FILLS

from .records import Call, named_dtype

Need = tuple[str, Any]  # a device, and one of its kernels
MANY_THREADS = tuning.FILTER_THREADS + 1


def thread_counts() -> tuple[int, ...]:
    """A count for each way to share work that this machine may take."""
    limit = min(numba.config.NUMBA_NUM_THREADS, threads.cpu_quota())
    return (1, 2, MANY_THREADS) if limit >= MANY_THREADS else (1, 2)


def rehearse(call: Call, counts: tuple[int, ...]) -> set[Need]:
    """The kernels that `call` needs at each of these thread counts."""
    needs: set[Need] = {("cpu", describe())}  # every call is looked up among the earlier ones
    with playing_on(RehearsalHost(lambda kernel: needs.add(("cpu", kernel)), counts)):
        arguments = _Arguments(call.device).read(call.op, call.arguments)
        if call.device == "cpu" or call.op == "plan_indices":  # plans are made on the host
            _play(call.op, arguments)
        else:
            with playing_on(_gpu()(lambda spec: needs.add(("cuda", spec)))):
                _play(call.op, arguments)
    return needs


def _play(op: str, arguments: dict[str, Any]) -> None:
    result = OPS[op].function(**arguments)
    if arguments.get("weights") is not None and kind_of(result.dtype) == "f":
        # No op does the work of the weights' gradient, so no record can ask for it.
        table = phantom((2, 2), widened(result.dtype))
        rows = Indices.of(phantom((2,), INT64), STRICT, table.shape, "positions")
        PLAIN.get().run(Dot(table, rows, table, rows, 0))


@cache
def _gpu() -> Callable[[Callable[[Any], None]], Device[View]]:
    from numba_tfops._backends.cuda import rehearsed_capability
    from numba_tfops._backends.cuda.rehearsing import Rehearsal

    return partial(Rehearsal, capability=rehearsed_capability())


@contextmanager
def playing_on(device: Device[Any]) -> Iterator[None]:
    token = PLAIN.set(device)
    try:
        yield
    finally:
        PLAIN.reset(token)


class RehearsalHost(SlabbedDevice[Any]):
    """Builds calls as the host does, for phantoms."""

    def __init__(self, collect: Callable[[Any], None], thread_counts: tuple[int, ...]) -> None:
        self.collect, self.thread_counts, self.calls = collect, thread_counts, Cache()

    def read(self, value: ArrayLike, name: str) -> View:
        if isinstance(value, View):
            return value
        array = HOST.read(value, name)
        return phantom(array.shape, array.dtype, array.strides)

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> View:
        array = self.read(value, name)
        if array.dtype == dtype:
            return array
        # A cast keeps broadcast axes as they are, and packs the others.
        return phantom(array.unbroadcast().shape, dtype).broadcast(array.shape)

    def writable(self, value: View, name: str) -> View:
        check_distinct_elements(value.shape, value.strides, value.itemsize, name)
        return value

    def to_host(self, array: View) -> Any:
        if array.ndim:
            return array
        if array.dtype.hasobject or not array.itemsize:
            return np.zeros((), array.dtype)
        return np.ones(array.itemsize, np.uint8).view(array.dtype).reshape(())  # some fill

    def extreme(self, op: str, array: View) -> int:
        return array.size // 2  # a guess, for a record that leaves out `num_segments`

    def distance(self, first: View, second: View) -> int | None:
        return first.distance_to(second)

    def slab_starts(self, starts: range) -> Iterable[int]:
        return {starts[0], starts[-1]}  # the rest are like the first

    def join_strings(self, request: Scatter[View], fill_value: Scalar) -> View:
        return phantom(request.shape, request.dtype)

    def prepare(self, request: Request[View], out: View | None) -> None:
        by_numpy = numpy_copies.suits(request) or request.dtype.hasobject
        for count in () if by_numpy else self.thread_counts:
            builder, _ = build(request, out, 1)
            if (share := min(count, threads.worth(builder.shared_cost))) > 1:
                builder, _ = build(request, out, share)
            for job in builder.jobs:
                for kernel in job.kernels():
                    self.collect(kernel)
            if not builder.shared_cost:
                break

    def execute(self, prepared: None, request: Request[View], buffers: list[View]) -> View:
        has_out = len(buffers) > len(request.arrays)
        return buffers[0] if has_out else phantom(request.shape, request.dtype)


class _Arguments:
    """Reads the arguments of one record, which may hold anything at all."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.memories: dict[int, int] = defaultdict(new_memory)

    def read(self, op: str, arguments: Any) -> dict[str, Any]:
        if not isinstance(arguments, dict):
            raise TypeError(f"expected arguments by name, got {show(arguments)}")
        return {name: self.argument(op, name, value) for name, value in arguments.items()}

    def argument(self, op: str, name: str, value: Any) -> Any:
        if value is None:
            return None
        if name in ("indices", "segment_ids") and isinstance(value, dict) and "plan" in value:
            return OPS["plan_indices"].function(**self.read("plan_indices", value["plan"]))
        if (name == "indices" or name in OPS[op].lists) and isinstance(value, list) and value:
            return tuple(self.array(name, entry) for entry in value)
        if name in OPS[op].arrays:
            return self.array(name, value, name not in OPS[op].lists)
        if name in FILLS:
            # A GPU takes only numbers, and one that is not on it needs no kernel for its cast.
            return 1 if value == {} and self.device == "cuda" else _fill(value)
        return named_dtype(value) if name == "dtype" else value

    def array(self, name: str, layout: Any, allowed: bool = True) -> View:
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
