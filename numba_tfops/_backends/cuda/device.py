"""The device for one call: which arguments it takes, what it returns, and its primitives."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from numba_tfops._backends.builder import place_of
from numba_tfops._backends.device import FixedIndices
from numba_tfops._backends.indices import Memo
from numba_tfops._backends.requests import Copy, Region, Request, Scatter
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._codegen.conventions import Described
from numba_tfops._core.arrays import as_array, is_instance, is_python_value, not_writable
from numba_tfops._core.caches import cached_plan, lasting_cache
from numba_tfops._core.casting import as_array_of, check_castable
from numba_tfops._core.dtypes import element_of, native
from numba_tfops._core.strides import check_distinct_elements, extent
from numba_tfops._core.types import ArrayLike, Shape, Strides
from numba_tfops._core.view import View

from .builder import GpuBuilder
from .plans.walks import Spec
from .queue import FILL, Call, Step, fill_arguments, remembered
from .runtime.gpu import Gpu, Launch
from .runtime.libraries import Library, library_of, plain_library
from .tuning import VECTOR

# The arguments that are uploaded even as arrays. "a constant" is one that the package made.
_UPLOADED = ("indices", "segment_ids", "offsets", "a constant")


_calls_for = cache(lambda capability: lasting_cache())


class Prepared(NamedTuple):
    steps: list[Step]
    kernels: list[Spec]
    buffer: int  # the result's
    result: View
    per_tuple: None = None


class CudaDevice(StridedDevice[View]):
    """`first` is the argument whose stream this is. `others` are the other arguments' streams."""

    def __init__(
        self,
        library: Library,
        gpu: Gpu,
        stream: int,
        first: ArrayLike = None,
        others: Collection[int] = (),
    ) -> None:
        self.library, self.gpu, self.stream = library, gpu, stream
        self.calls = _calls_for(gpu.capability)
        self._first, self._others = first, others
        self._converted: list[View] = []  # kept until their own stream follows ours
        self._waits = False
        for other in others:
            gpu.order(other, stream)

    def turn(self) -> AbstractContextManager[object]:
        return self.gpu.turn(self.stream)

    def _resident(self, value: ArrayLike, name: str) -> View | None:
        """`value` if it is on a GPU, which must be this one."""
        if type(value) is View:
            return value
        library = library_of(value)
        if library is None:
            return None
        if (ordinal := library.ordinal(value)) not in (None, self.gpu.ordinal):
            raise ValueError(
                f"{name} is on GPU {ordinal}, but the call's first GPU array is on "
                f"GPU {self.gpu.ordinal}"
            )
        array = library.describe(value, name)
        _check_dtype(array.dtype, name)
        self._waits |= not library.has_streams
        if library is not self.library and array.owner is not value:  # it queued a conversion
            self.gpu.order(library.stream(value), self.stream)
            self._converted.append(array)
        return array

    def read(self, value: ArrayLike, name: str) -> View:
        if array := self._resident(value, name):
            return array
        host = as_array(value, name)
        _check_uploadable(value, host, name)
        _check_dtype(host.dtype, name)
        return self.upload(host.astype(native(host.dtype), copy=False))

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> View:
        _check_dtype(dtype, f"the target of {name}")
        array = self._resident(value, name)
        if array is None:
            if not is_python_value(value):
                _check_uploadable(value, as_array(value, name), name)
            return self.upload(as_array_of(value, dtype, name))
        if array.dtype == dtype:
            return array
        check_castable(array.dtype, dtype, name)
        once = array.unbroadcast()
        result = self.run(Copy(once.shape, dtype, (Region(once),), name=name))
        return result if result.shape == array.shape else result.broadcast(array.shape)

    def stand_in(self, value: ArrayLike, is_written: bool) -> Described:
        kind: type = type(value)
        library, gpu = self.library, self.gpu
        if plain_library(kind) is not library:
            raise TypeError
        view = library.describe_plain(value, gpu.ordinal)
        if is_written:
            library.check_writable(value, "")
        at = view.address
        token, low, high = _form(library, gpu, at % VECTOR, view.shape, view.strides, view.dtype)
        return Described(token, at, at + low, at + high, view)

    def read_planned(self, plan: FixedIndices) -> View:
        read = partial(self.read, plan._indices, "indices")
        return remembered(self.library, self.gpu, self.stream, plan._memo, "indices", read)

    def writable(self, value: ArrayLike, name: str) -> View:
        if library := library_of(value):
            library.check_writable(value, name)
        array = self._resident(value, name)
        if array is None:
            is_array = isinstance(value, np.ndarray) or is_instance(value, "torch", "Tensor")
            raise _on_host(value, name) if is_array else not_writable(value, name)
        check_distinct_elements(array.shape, array.strides, array.itemsize, name)
        return array

    def deliver(self, result: View, written: ArrayLike | None = None) -> ArrayLike:
        for other in self._others:
            self.gpu.order(self.stream, other)
        if self._waits:
            self.gpu.wait_for(self.stream)
        if written is None:
            array = result.owner if result.whole else self.library.view(result)
            self.library.inherit_stream(array, self._first)
            return array
        if library := library_of(written):
            library.mark_written(written)
        return written

    def upload(self, host: np.ndarray) -> View:
        owner, address = self.library.allocate(self.gpu.ordinal, host.shape, native(host.dtype))
        array = View.dense(address, host.shape, host.dtype)
        array.owner, array.whole = owner, host.dtype.isnative
        if host.size == 1:  # as a kernel's arguments, which a CUDA graph keeps
            self.gpu.launch(self.stream, Launch(FILL, *fill_arguments(array, host)), {})
        elif host.size:
            self.gpu.upload(self.stream, address, host)
        return array

    def to_host(self, array: View) -> np.ndarray:
        host = np.empty(array.shape, array.dtype)
        if host.size:
            array = array if array.is_dense else self.copy(array)
            self.gpu.download(self.stream, host, array.address)
        return host

    def distance(self, first: View, second: View) -> int | None:
        return first.distance_to(second)

    def phases(self, arrays: Sequence[View]) -> tuple[int, ...]:
        return tuple([array.address % VECTOR for array in arrays])

    def prepare(self, request: Request[View], out: View | None) -> Prepared:
        builder = GpuBuilder(len(request.arrays) + (out is not None), self.gpu.capability)
        result = builder.build(request, out)
        return Prepared(
            builder.finish(result), builder.kernels, place_of(result.address)[0], result
        )

    def sharing(self, requests: list[Scatter[View]]) -> list[dict[int, Scatter[View]]]:
        """Those of the same arrays share their sort."""
        found: dict[Hashable, dict[int, Scatter[View]]] = defaultdict(dict)
        for at, request in enumerate(requests):
            found[request.reduction.needs_segment, *map(id, request.arrays)][at] = request
        return list(found.values())

    def execute(
        self, prepared: Prepared, count: int, memo: Memo | None, buffers: list[View]
    ) -> View:
        """In a repeat, an array's address may stand for it."""
        steps, _, buffer, result, _ = prepared
        addresses = {
            number: (array if type(array) is int else array.address) & -VECTOR
            for number, array in enumerate(buffers)
        }
        call = Call(self.library, self.gpu, self.stream, memo, addresses, {}, [])
        for step in steps:
            step(call)
        if buffer < len(buffers):
            return buffers[buffer]
        layout = result.shape, result.strides, result.dtype
        return View(addresses[buffer], *layout, call.owners[buffer], result.dtype.isnative)


@cached_plan
def _form(
    library: Library, gpu: Gpu, phase: int, shape: Shape, strides: Strides, dtype: np.dtype
) -> tuple[object, int, int]:
    """A token for arrays like this, and the offsets that each spans."""
    if 0 in shape or element_of(dtype) is None:
        raise TypeError
    return object(), *extent(shape, strides, dtype.itemsize)


def _check_dtype(dtype: np.dtype, name: str) -> None:
    if element_of(dtype) is None:
        raise TypeError(f"{name} has dtype {dtype}, but a GPU takes only bools and numbers")


def _check_uploadable(value: ArrayLike, host: np.ndarray, name: str) -> None:
    if host.ndim and not is_python_value(value) and not name.startswith(_UPLOADED):
        raise _on_host(value, name)


def _on_host(value: ArrayLike, name: str) -> TypeError:
    return TypeError(
        f"{name} is in host memory ({type(value).__name__} of shape {tuple(np.shape(value))}), "
        "but other arguments are on a GPU. Move it there: only indices, lists and scalars are "
        "uploaded"
    )
