"""Learn how to repeat a call. Its op reads views that stand for the arguments, so each view in the
request tells which argument it came from."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from numba_tfops._codegen.conventions import Described
from numba_tfops._core.types import ArrayLike
from numba_tfops._core.view import View

from .cpu.runtime.shortcuts import COUNT, LEAVES, Shortcut
from .device import FixedIndices
from .requests import Request, indices_of
from .strided import PreparedCall, StridedDevice

# What `describe` gives: the key, the number of index tuples, and the leaves, which are the arrays,
# plans and scalars among the arguments. The results of conversions are added to it.
Found: TypeAlias = list[ArrayLike]


class Conversion(NamedTuple):
    """How a scalar, a plan or an array of another dtype becomes a buffer."""

    place: int  # in `Found`
    dtype: np.dtype
    is_cast: bool  # or else the value is read in a dtype of its own, which must be `dtype`

    def apply(self, device: StridedDevice[ArrayLike], value: ArrayLike) -> ArrayLike:
        if self.is_cast:
            return device.read_as(value, self.dtype, "")
        if isinstance(value, FixedIndices):
            return device.read_planned(value)
        array = device.read(value, "")
        if array.dtype != self.dtype:  # as for an integer beyond int64
            raise ValueError
        return array


class Repeat(NamedTuple):
    """A cache entry. It holds no array and no plan."""

    shortcut: Shortcut | None = None  # the same for native code, if that can run it
    call: PreparedCall | None = None  # None if only the general route can do it
    places: tuple[int, ...] = ()  # of the call's buffers
    tuples: int | None = None  # their number; None for that of each repeat
    conversions: tuple[Conversion, ...] = ()
    plan: int | None = None  # the place of the plan whose memo it uses
    locks: bool = False
    # In place of a call: the place of ids whose greatest is also part of the key.
    measured: int | None = None
    keeps: tuple[object, ...] = ()  # what the key names by identity, which must not be reused


class Unusual(Exception):
    """The call is more than one prepared call on its own arguments."""


class Tracer(StridedDevice[View]):
    """Notes what an op would do on `device`. A view's `owner` is its array's place in `found`."""

    def __init__(
        self, device: StridedDevice[ArrayLike], found: Found, greatest: int | None
    ) -> None:
        self.found, self.device = found, device
        self.leaves_seen = 0
        self.greatest, self.was_unmeasured = greatest, greatest is None
        self.measured: int | None = None
        self._views: dict[int, View] = {}  # of whole arrays, by their places
        self._scalars: dict[str, int] = {}  # their places, by the names of their arguments
        self._conversions: list[Conversion] = []
        self._locks = False
        self._run: tuple[Request[View], View | None, View] | None = None

    def stand_for(self, name: str, value: ArrayLike) -> ArrayLike:
        """A view in the place of each array. Call it for the leaves in their order."""
        if isinstance(value, list | tuple) and not isinstance(value, Described):
            items = [self.stand_for(name, item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if not isinstance(value, np.ndarray | Described | FixedIndices | int | float | np.generic):
            return value
        place, self.leaves_seen = LEAVES + self.leaves_seen, self.leaves_seen + 1
        if isinstance(self.found[place], np.ndarray | View):
            return self._view_of(place)
        self._scalars[name] = place
        return self.found[place]

    def _view_of(self, place: int) -> View:
        array = self.found[place]
        address = array.address if isinstance(array, View) else array.ctypes.data
        self._views[place] = View(address, array.shape, array.strides, array.dtype, owner=place)
        return self._views[place]

    def _place_of(self, value: ArrayLike, name: str) -> int:
        """That of a whole argument, as opposed to what an op has made of one."""
        place = value.owner if isinstance(value, View) else self._scalars.get(name)
        if place is None or value is not self._views.get(place, self.found[place]):
            raise Unusual
        return place

    def _converted(self, place: int, array: ArrayLike, is_cast: bool) -> View:
        self._conversions.append(Conversion(place, array.dtype, is_cast))
        self.found.append(array)
        return self._view_of(len(self.found) - 1)

    def read(self, value: ArrayLike, name: str) -> View:
        if isinstance(value, View):
            return value
        place = self._place_of(value, name)
        return self._converted(place, self.device.read(value, name), is_cast=False)

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> View:
        if isinstance(value, View) and value.dtype == dtype:
            return value
        place = self._place_of(value, name)
        return self._converted(place, self.device.read_as(self.found[place], dtype, name), True)

    def read_planned(self, plan: FixedIndices) -> View:
        place = next(at for at in self._scalars.values() if self.found[at] is plan)
        return self._converted(place, self.device.read_planned(plan), is_cast=False)

    def writable(self, value: ArrayLike, name: str) -> View:
        self.device.writable(self.found[self._place_of(value, name)], name)
        return value

    def extreme(self, op: str, array: View) -> int:
        place = self._place_of(array, "")
        if op != "max" or self.measured is not None or place >= LEAVES + self.leaves_seen:
            raise Unusual
        self.measured = place
        if self.greatest is None:
            self.greatest = self.device.extreme(op, self.found[place])
        return self.greatest

    def turn(self) -> AbstractContextManager[object]:
        self._locks = True
        return nullcontext()

    def run(self, request: Request[View], out: View | None = None) -> View:
        if self._run:
            raise Unusual
        self._run = request, out, out or View.dense(0, request.shape, request.dtype)
        return self._run[-1]

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise Unusual

    to_host = distance = prepare = execute = share = join_strings = run_each = _refuse

    def as_repeat(self, returned: object) -> Repeat:
        if not self._run or returned is not self._run[-1]:
            raise Unusual
        request, out, _ = self._run
        indices, buffers = indices_of(request), [*filter(None, [out]), *request.arrays]
        for view in buffers:
            whole = self._views.get(view.owner)
            # Kernels take only an address, so an array can stand for a view that starts with it.
            if whole is None or view.address != whole.address or not (indices or view is whole):
                raise Unusual
        call = self.device.as_one_call(request, out)
        if call is None or not buffers:
            raise Unusual
        places, count = [view.owner for view in buffers], indices.count if indices else 0
        plans = (at for at in self._scalars.values() if isinstance(self.found[at], FixedIndices))
        plan = next((at for at in plans if indices and self.found[at]._memo is indices.memo), None)
        return Repeat(
            call=call,
            places=tuple(places),
            tuples=None if self._serves_any_count(call, places, count) else count,
            conversions=tuple(self._conversions),
            plan=plan,
            locks=self._locks,
        )

    def _serves_any_count(self, call: PreparedCall, places: list[int], count: int) -> bool:
        """Whether every array that is as long as the indices has an item for each index.

        Only then does the call serve another number of indices. The key says which arrays have that
        length, but leaves the length itself open.
        """
        origins = list(range(LEAVES + self.leaves_seen))
        for conversion in self._conversions:
            origins.append(origins[conversion.place])
        long = {origins[at] for at, view in self._views.items() if view.shape[:1] == (count,)}
        per_index = {number for number, place in enumerate(places) if origins[place] in long}
        # An array that is given twice is so in every call with this key.
        read = {id(self.found[origins[place]]) for place in places}
        are_all_read = all(id(self.found[at]) in read for at in long)
        return count == self.found[COUNT] and are_all_read and call.per_tuple == per_index
