"""Run a call on CuPy's or PyTorch's arrays that repeats an earlier one's layouts and options.

As on the host, no rule is stated here. A new call takes the op's general route, on a device that
notes where its buffers came from. Whatever is unusual or goes wrong is left to that route.
"""

import struct
import weakref
from collections.abc import Callable, Hashable, Iterable, Set
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from numba_tfops._backends.device import FixedIndices
from numba_tfops._backends.requests import Request
from numba_tfops._backends.strided import Fault
from numba_tfops._core.caches import lasting_cache
from numba_tfops._core.types import ArrayLike
from numba_tfops._core.view import View

from .device import MAKE_DEVICE, CudaDevice, Prepared
from .runtime import driver
from .runtime.libraries import Library, library_of, plain_library
from .tuning import VECTOR

_MAX_ITEMS = 256  # of a list in a key
_EXACT = frozenset({type(None), int, str, type})  # their values differ unless they are equal
_repeats = lasting_cache()


class Repeat(NamedTuple):
    """Its sources are the call's arrays, then its plans' indices, then the `scalars`."""

    prepared: Prepared
    places: list[tuple[int, int]]  # each buffer's source, and its offset from that
    scalars: list[np.ndarray]  # to upload
    planned: int | None  # the plan whose memo it uses
    written: int | None  # the array that it writes to
    distances: list[int | None]  # from that to each array that it overlaps


class Leaves:
    """The arrays and the plans among some arguments."""

    __slots__ = ("arrays", "numbers", "plans")

    def __init__(self) -> None:
        self.arrays: list[Any] = []  # each once
        self.numbers: dict[int, int] = {}
        self.plans: list[FixedIndices] = []

    def key(self, values: Iterable[Any]) -> Hashable:
        """All about them but the arrays' layouts. Anything unusual is a TypeError."""
        key: list[Any] = []
        for value in values:
            kind: type = type(value)
            if kind in _EXACT:
                key.append(value)
            elif plain_library(kind):
                number = self.numbers.setdefault(id(value), len(self.arrays))
                if number == len(self.arrays):
                    self.arrays.append(value)
                key.append((Leaves, number))
            elif isinstance(value, (tuple, list)) and len(value) <= _MAX_ITEMS:
                key.append((kind, self.key(value)))
            elif kind is float or kind is bool:
                key.append((kind, struct.pack("d", value)))
            elif isinstance(value, FixedIndices):
                self.plans.append(value)
                key.append(weakref.ref(value))
            elif isinstance(value, np.dtype) or kind.__name__ == "dtype":  # or PyTorch's
                key.append((kind, value))
            else:
                raise TypeError
        return tuple(key)

    def read(self) -> tuple[Library, int, list[View]]:
        """The arrays' one library and GPU, and their views. Anything unusual is a TypeError."""
        library = library_of(self.arrays[0]) if self.arrays else None
        if library is None:
            raise TypeError
        ordinal = library.ordinal(self.arrays[0])
        views: list[View] = []
        for array in self.arrays:
            if views and (library_of(array) is not library or library.ordinal(array) != ordinal):
                raise TypeError
            views.append(view := library.describe(array, ""))
            if view.owner is not array or 0 in view.shape:  # it may have no memory of its own
                raise TypeError
        return library, ordinal or 0, views


def repeat(
    op: Callable[..., Any], args: Any, kwargs: Any, names: tuple[str, ...], arrays: Set[str]
) -> Any:
    """The op's result, or None for the general route. Its parameters `arrays` take arrays."""
    leaves = Leaves()
    try:
        key = [op, leaves.key((*args, *kwargs.values())), tuple(kwargs)]
        library, ordinal, views = leaves.read()
    except TypeError:
        return None
    gpu = driver.load().gpu(ordinal)
    for view in views:
        key += view.address % VECTOR, view.shape, view.strides, view.dtype
    known = _repeats.get(whole := (gpu, library, *key), False)
    if known is None:
        return None
    if not known or known.distances != _distances(views, known.written):
        named = *zip(names, args, strict=False), *kwargs.items()
        options = [value for name, value in named if name not in arrays]
        result, known = _learn(lambda: op(*args, **kwargs), leaves, views, options)
        _repeats.keep(whole, known)
        return result
    first = leaves.arrays[0]
    return _run(known, CudaDevice(library, gpu, library.stream(first), first), leaves, views)


def _run(known: Repeat, device: CudaDevice, leaves: Leaves, views: list[View]) -> Any:
    prepared, places, scalars, planned, written, _ = known
    target = None if written is None else leaves.arrays[written]
    memo = None if planned is None else leaves.plans[planned]._memo
    if leaves.plans or scalars:
        views += *map(device.read_planned, leaves.plans), *map(device.upload, scalars)
    try:
        if target is not None:
            device.library.check_writable(target, "")
        new = device.launch(prepared, memo, [views[at].address + offset for at, offset in places])
    except (Fault, ValueError):  # nothing has been written
        return None
    return device.deliver(new or views[written or 0], target)


def _distances(views: list[View], written: int | None) -> list[int | None]:
    return [] if written is None else list(map(views[written].distance_to, views))


class _Noting(CudaDevice):
    """Notes what an op uploads, runs and delivers, for as long as it may be repeated."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.planned: dict[FixedIndices, View] = {}
        self.uploads: list[tuple[np.ndarray, View]] = []
        self.runs: list[tuple[Prepared, Any, list[View], View]] = []
        self.deliveries: list[tuple[View, Any, Any]] = []
        self.is_unusual = False

    def turn(self) -> AbstractContextManager[object]:
        self.is_unusual = True
        return super().turn()

    def to_host(self, array: View) -> np.ndarray:
        self.is_unusual = True
        return super().to_host(array)

    def read_planned(self, plan: FixedIndices) -> View:
        others = list(self.uploads)
        self.planned[plan], self.uploads = super().read_planned(plan), others
        return self.planned[plan]

    def upload(self, host: np.ndarray) -> View:
        view = super().upload(host)
        if not self.is_unusual:
            self.uploads.append((host, view))
        return view

    def execute(self, prepared: Prepared, request: Request[View], buffers: list[View]) -> View:
        if self.runs or self.is_unusual:  # let an op of many steps free its intermediates
            self.is_unusual, self.runs, self.uploads = True, [], []
            return super().execute(prepared, request, buffers)
        indices, result = (
            getattr(request, "indices", None),
            super().execute(prepared, request, buffers),
        )
        self.runs.append((prepared, indices and indices.memo, buffers, result))
        return result

    def deliver(self, result: View, written: ArrayLike | None = None) -> ArrayLike:
        self.deliveries.append((result, written, given := super().deliver(result, written)))
        return given

    def as_repeat(self, leaves: Leaves, views: list[View], returned: Any) -> Repeat | None:
        """What it did, if that was one prepared call that needed no values on the host."""
        if self.is_unusual or len(self.runs) != 1 or len(self.deliveries) != 1:
            return None
        ((prepared, memo, buffers, result),), ((view, target, given),) = self.runs, self.deliveries
        # A list may be worth a warning each time, and a constant may be large.
        if view is not result or given is not returned or any(x.size > 1 for x, _ in self.uploads):
            return None
        if self.planned.keys() != {*leaves.plans}:
            return None
        sources = [*views, *(self.planned[x] for x in leaves.plans), *(x for _, x in self.uploads)]
        numbers = {id(source.owner): at for at, source in enumerate(sources)}
        written = leaves.numbers.get(id(target))
        is_new = prepared.buffer >= len(buffers)
        if is_new != (written is None) or any(id(x.owner) not in numbers for x in buffers):
            return None
        places = [(at := numbers[id(x.owner)], x.address - sources[at].address) for x in buffers]
        planned = next((at for at, plan in enumerate(leaves.plans) if plan._memo is memo), None)
        scalars = [host for host, _ in self.uploads]
        return Repeat(prepared, places, scalars, planned, written, _distances(views, written))


def _learn(
    run: Callable[[], Any], leaves: Leaves, views: list[View], options: list[Any]
) -> tuple[Any, Repeat | None]:
    """The general route's result, and what a repeat needs."""
    devices: list[_Noting] = []

    def make_device(*arguments: Any) -> CudaDevice:
        devices.append(_Noting(*arguments))
        return devices[-1]

    token = MAKE_DEVICE.set(make_device)
    try:
        result = run()
    finally:
        MAKE_DEVICE.reset(token)
    (among_options := Leaves()).key(options)  # the key does not hold such an array's contents
    understood = len(devices) == 1 and not among_options.arrays
    return result, devices[0].as_repeat(leaves, views, result) if understood else None
