"""The host: NumPy arrays, and the prepared calls that run on them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import cast

import numpy as np

from numba_tfops._backends.device import FixedIndices
from numba_tfops._backends.indices import Memo
from numba_tfops._backends.requests import Gather, Request, Scatter
from numba_tfops._backends.strided import PreparedCall
from numba_tfops._core.arrays import as_array, as_writable
from numba_tfops._core.caches import lasting_cache
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.strides import check_distinct_elements
from numba_tfops._core.types import ArrayLike, Scalar, Shape
from numba_tfops._core.view import View

from . import by_numpy, mapped_files, tuning
from .builder import HostBuilder
from .runtime import entry, threads
from .slabs import SlabbedDevice, scratch_bytes
from .steps import LEAN, Prepared


def build(request: Request[View], out: View | None, thread_count: int) -> tuple[HostBuilder, View]:
    """A builder that has added the steps of `request`, and its result."""
    builder = HostBuilder(len(request.arrays) + (out is not None), thread_count)
    return builder, builder.build(request, out)


SEGMENTS_KEY = "segments"  # under which an index plan's memo keeps the result of its `Sort`


class _ByThreads:
    """A call whose steps depend on the number of threads that are free when it runs."""

    def __init__(self, serial: HostBuilder, prepare: Callable[[int], Prepared]) -> None:
        self._cost, self.per_tuple = serial.shared_cost, serial.given_per_tuple()
        self._prepare = cache(prepare)

    def run(self, count: int, buffers: list[np.ndarray]) -> np.ndarray:
        return self._prepare(threads.available(self._cost)).run(count, buffers)


class _Starter:
    """A call's first runs, while the cache is cold: on one thread, and by the fewest kernels."""

    RUNS = 2  # a call that is made more often repays the other kernels

    def __init__(self, lean: Prepared, prepare: Callable[[], Prepared | _ByThreads]) -> None:
        self._lean, self._prepare, self._runs, self.per_tuple = lean, cache(prepare), 0, None

    def run(self, count: int, buffers: list[np.ndarray]) -> np.ndarray:
        self._runs += 1
        is_due = self._runs > self.RUNS or (self._runs > 1 and entry.worker().is_worth_loading())
        return (self._prepare() if is_due else self._lean).run(count, buffers)


HostCall = Prepared | _ByThreads | _Starter | by_numpy.ByNumpy


class Host(SlabbedDevice[np.ndarray]):
    calls = lasting_cache()

    def read(self, value: ArrayLike, name: str) -> np.ndarray:
        return value if type(value) is np.ndarray else as_array(value, name)

    def read_planned(self, plan: FixedIndices) -> np.ndarray:
        return plan._indices

    def read_all(self, values: list[ArrayLike], name: str) -> list[np.ndarray]:
        return values if {*map(type, values)} == {np.ndarray} else super().read_all(values, name)

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> np.ndarray:
        if type(value) is np.ndarray and value.dtype == dtype:
            return value
        return as_array_of(value, dtype, name)

    def writable(self, value: ArrayLike, name: str) -> np.ndarray:
        array = as_writable(value, name)
        if not array.flags.c_contiguous:
            check_distinct_elements(array.shape, array.strides, array.itemsize, name)
        return array

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def distance(self, first: np.ndarray, second: np.ndarray) -> int | None:
        if first is second:
            return 0
        return (
            second.ctypes.data - first.ctypes.data if np.may_share_memory(first, second) else None
        )

    def run(self, request: Request[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
        if out is not None and (inputs := mapped_files.apart_from(out, request.arrays)):
            request = request.on(iter(inputs))
        if copy := by_numpy.prepared_copy(request, has_out=out is not None):
            return copy.run(0, [*request.arrays] if out is None else [out, *request.arrays])
        if isinstance(request, Gather | Scatter) and request.dtype.hasobject:
            request = replace(request, indices=self.spelled_out(request.indices))
            return by_numpy.run(request, out, self.explain)
        return super().run(request, out)

    def as_one_call(self, request: Request[View], out: View | None) -> PreparedCall | None:
        if copy := by_numpy.prepared_copy(request, has_out=out is not None):
            return copy
        if request.dtype.hasobject or scratch_bytes(request, out):
            return None
        return super().as_one_call(request, out)

    def prepare(self, request: Request[View], out: View | None) -> HostCall:
        serial = build(request, out, 1)

        def prepare(thread_count: int) -> Prepared:
            builder, result = serial if thread_count == 1 else build(request, out, thread_count)
            return builder.finish(result)

        def in_full() -> Prepared | _ByThreads:
            return _ByThreads(serial[0], prepare) if serial[0].shared_cost else prepare(1)

        cost = max((job.cost for job in serial[0].jobs), default=0)
        if (
            not tuning.PARALLEL_COST <= cost < tuning.COMPILE_COST
            or entry.worker().is_worth_loading()
        ):
            return in_full()
        builder, result = build(request, out, LEAN)
        return _Starter(builder.finish(result), in_full)

    def execute(
        self, prepared: HostCall, count: int, memo: Memo | None, buffers: list[np.ndarray]
    ) -> np.ndarray:
        if memo is not None:
            buffers.append(cast(np.ndarray, memo[SEGMENTS_KEY]))
        return prepared.run(count, buffers)

    def extreme(self, op: str, array: np.ndarray) -> int:
        if array.size > tuning.TINY_COPY:
            return int(getattr(array, op)())
        return array.item(array.argmax() if op == "max" else array.argmin())  # which starts sooner

    def concat_unchecked(self, values: list[ArrayLike], axis: object) -> np.ndarray | None:
        return by_numpy.concat_of_many(values, axis)

    def join_strings(self, request: Scatter[np.ndarray], fill_value: Scalar) -> np.ndarray:
        return by_numpy.join_strings(request, fill_value, self.explain)

    def copy(
        self, source: np.ndarray, shape: Shape | None = None, out: np.ndarray | None = None
    ) -> np.ndarray:
        if out is None or out.size > tuning.TINY_COPY:
            return super().copy(source, shape, out)
        out[...] = source  # a TensorArray may make very many of these
        return out


HOST = Host()
