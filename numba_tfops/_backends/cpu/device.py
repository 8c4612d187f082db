"""The host: NumPy arrays, and the prepared calls that run on them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_tfops._backends.requests import Request, Scatter
from numba_tfops._core.arrays import as_array, as_writable
from numba_tfops._core.caches import lasting_cache
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.types import ArrayLike, Scalar, Shape
from numba_tfops._core.view import View
from numba_tfops._core.views import check_distinct_elements

from . import by_numpy, mapped_files, numpy_copies, tuning
from .builder import HostBuilder
from .runtime import threads
from .slabs import SlabbedDevice
from .steps import Prepared


def build(request: Request[View], out: View | None, thread_count: int) -> tuple[HostBuilder, View]:
    """A builder that has added the steps of `request`, and its result."""
    builder = HostBuilder(len(request.arrays) + (out is not None), thread_count)
    return builder, builder.build(request, out)


class _ByThreads:
    """A call whose steps depend on the number of threads that are free when it runs."""

    def __init__(self, cost: float, per_tuple: Any, prepare: Callable[[int], Prepared]) -> None:
        self._cost, self.per_tuple, self._prepare = cost, per_tuple, cache(prepare)

    def run(self, count: int, buffers: list[np.ndarray]) -> np.ndarray:
        return self._prepare(threads.available(self._cost)).run(count, buffers)


class Host(SlabbedDevice[np.ndarray]):
    calls = lasting_cache()

    def read(self, value: ArrayLike, name: str) -> np.ndarray:
        return value if type(value) is np.ndarray else as_array(value, name)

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
        if numpy_copies.suits(request):
            buffers = [*request.arrays] if out is None else [out, *request.arrays]
            return self.execute(numpy_copies.ByNumpy(request, out is not None), request, buffers)
        if request.dtype.hasobject:
            return by_numpy.run(request, out, self.explain)
        return super().run(request, out)

    def prepare(self, request: Request[View], out: View | None) -> Prepared | _ByThreads:
        def prepare(thread_count: int) -> Prepared:
            builder, result = build(request, out, thread_count)
            return builder.finish(result)

        builder, result = build(request, out, 1)
        if builder.shared_cost:
            return _ByThreads(builder.shared_cost, builder.given_per_tuple(), prepare)
        return builder.finish(result)

    def execute(self, prepared: Any, request: Request[np.ndarray], buffers: Any) -> np.ndarray:
        indices = getattr(request, "indices", None)
        if indices and indices.memo is not None:
            buffers.append(indices.memo["groups"])
        return prepared.run(indices.count if indices else 0, buffers)

    def extreme(self, op: str, array: np.ndarray) -> int:
        return int(getattr(array, op)())

    def concat_unchecked(self, values: list[ArrayLike], axis: object) -> np.ndarray | None:
        return numpy_copies.concat_of_many(values, axis)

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
