"""Learn the kernels of a call by making it, on a device that launches nothing."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cache, partial

import numba
import numpy as np

from numba_tfops._backends.cpu import by_numpy, tuning
from numba_tfops._backends.cpu.device import HOST, build
from numba_tfops._backends.cpu.runtime import threads
from numba_tfops._backends.cpu.runtime.compiler import Kernel
from numba_tfops._backends.cpu.runtime.describe import describe
from numba_tfops._backends.cpu.runtime.dlpack import read_tensor
from numba_tfops._backends.cpu.slabs import SlabbedDevice
from numba_tfops._backends.cpu.steps import Prepared
from numba_tfops._backends.device import Device
from numba_tfops._backends.indices import Indices, Memo
from numba_tfops._backends.recording import FILLS, Call, Json
from numba_tfops._backends.requests import Dot, Label, Request, Scatter
from numba_tfops._backends.strided import PreparedCall
from numba_tfops._core.arguments import integer, integers, shape_of, show
from numba_tfops._core.caches import Cache
from numba_tfops._core.dtypes import INT64, kind_of, widened
from numba_tfops._core.indexing import STRICT
from numba_tfops._core.strides import check_distinct_elements
from numba_tfops._core.types import ArrayLike, Scalar
from numba_tfops._core.view import MAX_SPAN, View, new_memory, phantom
from numba_tfops._ops.entries import gradients
from numba_tfops._ops.table import OPS, Op

from .records import named_dtype

Need = tuple[str, ArrayLike]  # a device, and one of its kernels
MANY_THREADS = tuning.FILTER_THREADS + 1


def thread_counts() -> tuple[int, ...]:
    """A count for each way to share work that this machine may take."""
    limit = min(numba.config.NUMBA_NUM_THREADS, threads.cpu_quota())
    return (1, 2, MANY_THREADS) if limit >= MANY_THREADS else (1, 2)


def rehearse(call: Call, counts: tuple[int, ...]) -> set[Need]:
    """The kernels that `call` needs at each of these thread counts."""
    # Every call is looked up among the earlier ones, and may be on tensors.
    needs: set[Need] = {("cpu", describe()), ("cpu", read_tensor())}
    host = RehearsalHost(lambda kernel: needs.add(("cpu", kernel)), counts)
    arguments = _Arguments(host, call.device).read(call.op, call.arguments)
    on_host = call.device == "cpu" or call.op == "plan_indices"  # plans are made on the host
    device = host if on_host else _gpu()(lambda spec: needs.add(("cuda", spec)))
    result = OPS[call.op].perform(device, (), arguments)
    # No op does these parts of a gradient, so no record can ask for them.
    if (
        arguments.get("weights") is not None
        and not isinstance(result, tuple)
        and kind_of(result.dtype) == "f"
    ):
        table = phantom((2, 2), widened(result.dtype))
        rows = Indices.of(phantom((2,), INT64), STRICT, table.shape, "positions")
        device.run(Dot(table, rows, table, rows, 0))
    if call.op == "segment_softmax":
        next(
            gradients(
                OPS[call.op],
                device,
                (result,),
                {name: x for name, x in arguments.items() if name != "out"},
            )
        )
    if (offsets := arguments.get("offsets")) is not None:
        device.run(Label(Indices.of_offsets(offsets, offsets.size, (offsets.size - 1,))))
    return needs


@cache
def _gpu() -> Callable[[Callable[[Hashable], None]], Device[View]]:
    from numba_tfops._backends.cuda import rehearsed_capability
    from numba_tfops._backends.cuda.rehearsing import Rehearsal

    return partial(Rehearsal, capability=rehearsed_capability())


class RehearsalHost(SlabbedDevice[View]):
    """Builds calls as the host does, for phantoms."""

    def __init__(self, collect: Callable[[Kernel], None], thread_counts: tuple[int, ...]) -> None:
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

    def to_host(self, array: View) -> ArrayLike:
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

    def run(self, request: Request[View], out: View | None = None) -> View:
        if not (by_numpy.prepared_copy(request, has_out=False) or request.dtype.hasobject):
            super().run(request, out)
        return out or phantom(request.shape, request.dtype)

    def prepare(self, request: Request[View], out: View | None) -> Prepared:
        serial, _ = build(request, out, 1)
        for share in {
            min(count, threads.worth(serial.shared_cost)) for count in self.thread_counts
        }:
            for job in (build(request, out, share)[0] if share > 1 else serial).jobs:
                for kernel in job.kernels():
                    self.collect(kernel)
        return Prepared([], [], 0, None)

    def execute(
        self, prepared: PreparedCall, count: int, memo: Memo | None, buffers: list[View]
    ) -> View:
        return buffers[0] if buffers else phantom((), INT64)  # `run` gives a phantom in its place


class _Arguments:
    """Reads the arguments of one record, which may hold anything at all."""

    def __init__(self, host: RehearsalHost, device: str) -> None:
        self.host, self.device = host, device
        self.memories: dict[int, int] = defaultdict(new_memory)

    def read(self, op: str, arguments: Json) -> dict[str, ArrayLike]:
        if not isinstance(arguments, dict):
            raise TypeError(f"expected arguments by name, got {show(arguments)}")
        return {name: self.argument(OPS[op], name, value) for name, value in arguments.items()}

    def argument(self, op: Op, name: str, value: Json) -> ArrayLike:
        if value is None:
            return None
        if name in op.indices and isinstance(value, dict) and "plan" in value:
            return OPS["plan_indices"].perform(
                self.host, (), self.read("plan_indices", value["plan"])
            )
        is_list = op.is_variadic and name in op.data
        if (name == "indices" or is_list) and isinstance(value, list) and value:
            return tuple(self.array(name, entry) for entry in value)
        if name in op.arrays:
            return self.array(name, value, not is_list)
        if name in FILLS:
            # A GPU takes only numbers, and one that is not on it needs no kernel for its cast.
            return 1 if value == {} and self.device == "cuda" else _fill(value)
        return named_dtype(value) if name == "dtype" else value

    def array(self, name: str, layout: Json, allowed: bool = True) -> View:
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


def _fill(value: Json) -> Scalar:
    if value == {}:
        return phantom((), np.dtype(np.uint8))
    if value in ("inf", "-inf", "nan"):
        return float(value)
    if not isinstance(value, int | float):
        raise TypeError(f"fill_value must be a number, 'inf', '-inf', 'nan' or {{}}: {show(value)}")
    return value
