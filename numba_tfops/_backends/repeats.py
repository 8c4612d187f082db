"""Run a call that repeats an earlier one's layouts and options, after a single look-up.

One key and one cache serve ndarrays, CPU tensors and GPU arrays. A new call first goes through the
`Tracer`. The cache keeps what that finds, with the prepared call.

No rule of any op is stated here. Whatever is unusual or goes wrong is left to the op's general
route, to do or to explain.

On the host, an entry also has a *shortcut*, which native code takes straight after the look-up.
Native code also reads GPU tensors, for a second key to the same entry.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from mmap import mmap
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from numba_tfops._backends.cpu.runtime.describe import MAX_LEAVES, Facts, describe
from numba_tfops._codegen.conventions import Described
from numba_tfops._core.arrays import as_array, library_name
from numba_tfops._core.caches import lasting_cache
from numba_tfops._core.dtypes import INT64, dtype_of
from numba_tfops._core.locks import USE_LOCKING
from numba_tfops._core.tensors import is_profiled, is_recorded, is_tracing, may_have_tangents
from numba_tfops._core.types import ArrayLike
from numba_tfops._core.view import View

from . import recording
from .cpu.device import HOST, SEGMENTS_KEY, Host
from .cpu.runtime.jobs import as_builtin
from .cpu.runtime.pool import Memory
from .cpu.runtime.shortcuts import COUNT, KEY, LEAVES, Shortcut
from .cpu.steps import Prepared
from .device import Device, FixedIndices
from .dispatch import gpu_selector
from .strided import Fault, StridedDevice
from .torch import MAKER, native_gpu_route, native_route
from .tracer import Conversion, Found, Repeat, Tracer, Unusual

Args: TypeAlias = tuple[ArrayLike, ...]
Kwargs: TypeAlias = dict[str, ArrayLike]
Route: TypeAlias = Callable[[Args, Kwargs], ArrayLike]


class Roles(NamedTuple):
    """What a key must know of a function's parameters."""

    positional: tuple[str, ...]
    arrays: frozenset[str]
    indices: tuple[str, ...]  # a prepared call may leave the length of the first open
    written: str  # the array that it writes to, if that is given

    def named(self, args: Args, kwargs: Kwargs) -> Kwargs:
        return dict(zip(self.positional, args, strict=False), **kwargs)

    def mapped(
        self, change: Callable[[str, ArrayLike], ArrayLike], args: Args, kwargs: Kwargs
    ) -> tuple[Args, Kwargs]:
        """The arguments, with `change(name, value)` for each that is an array, in their order."""
        arrays, changed = self.arrays, list(args)
        for at, name in enumerate(self.positional[: len(args)]):
            if name in arrays:
                changed[at] = change(name, args[at])
        if not arrays.isdisjoint(kwargs):
            kwargs = {name: change(name, x) if name in arrays else x for name, x in kwargs.items()}
        return tuple(changed), kwargs


_repeats = lasting_cache()
_SIGNATURE = sys.intern("_signature")


class _GpuTensors(NamedTuple):
    ordinal: int
    describe: Callable[..., ArrayLike]  # see `native_gpu_route`
    select: Callable[[], StridedDevice[ArrayLike]]  # the device for such a call


class _Native:
    """This route's kernels. Until they are loaded, calls take a slower one."""

    describe: Callable[..., ArrayLike]
    on_tensors: Callable[..., ArrayLike] | None = None
    gpu: _GpuTensors | None = None  # the last that tensors were seen on


def _describe_once_it_pays(*arguments: ArrayLike) -> ArrayLike:
    if not describe().is_worth_loading():
        return False
    _Native.describe = as_builtin(describe())
    return _Native.describe(*arguments)


_Native.describe = _describe_once_it_pays


def _facts_of(roles: Roles) -> np.ndarray:
    names, keywords = roles.positional, [id(sys.intern(name)) for name in roles.arrays]
    counted = next(iter(roles.indices), None)
    facts = Facts(
        arrays=sum(1 << at for at, name in enumerate(names) if name in roles.arrays),
        indices=names.index(counted) if counted in names else -1,
        keywords=len(keywords),
        none=id(None),
        ndarray=id(np.ndarray),
        described=id(Described),
        tuple_type=id(tuple),
        list_type=id(list),
        int_type=id(int),
        bool_type=id(bool),
        float_type=id(float),
        float64=id(np.float64),
        int64=id(np.int64),
        scalar=id(np.generic),
        str_type=id(str),
        type_type=id(type),
        dtype=id(np.dtype),
        pooled=id(Memory),
        mmap=id(mmap),
        memoryview=id(memoryview),
        plan=id(FixedIndices),
        signature=id(_SIGNATURE),
        true=id(True),
        false=id(False),
    )
    return np.array([*facts, *keywords], np.int64)


class Repeater:
    """The repeats of one function. `perform(device, args, kwargs)` does its work on any device."""

    def __init__(
        self, roles: Roles, perform: Callable[[Device[ArrayLike], Args, Kwargs], ArrayLike]
    ) -> None:
        self._roles, self._perform, self._facts = roles, perform, _facts_of(roles)
        self._writes_first = roles.written == roles.positional[0]

    def entry(self, general: Route) -> Callable[..., ArrayLike]:
        """A function that makes a call from the cache if it can, and else by `general`."""
        facts, native, by_cache = self._facts, _Native, self._by_cache

        def call(*args: ArrayLike, **kwargs: ArrayLike) -> ArrayLike:
            try:
                result = native.describe(facts, args, kwargs, _repeats, None)
                if result is None:
                    result = by_cache(args, kwargs)
                if result is not False:
                    return result
            except Fault:  # nothing has been written
                pass
            return general(args, kwargs)

        return call

    def _by_cache(self, args: Args, kwargs: Kwargs) -> ArrayLike:
        """For a call that is not on ndarrays, or has no shortcut. False if it cannot be done."""
        written = args[0] if self._writes_first and args else kwargs.get(self._roles.written)
        if listed := _with_index_arrays(self._roles, args, kwargs):
            result = _Native.describe(self._facts, *listed, _repeats, None)
            return self._by_cache(*listed) if result is None else result
        if _Native.on_tensors:
            result = _Native.on_tensors(self._facts, args, kwargs, written)
            if result is not None:
                return result
        gpu = _Native.gpu
        addressed = gpu and gpu.describe(self._facts, args, kwargs, written)
        try:
            if gpu and addressed and (repeat := _find(addressed)):
                device, found = gpu.select(), addressed
                _convert(device, repeat.conversions, found)
            else:
                device, found, repeat = self._look_up(args, kwargs)
                if addressed and _needs_only_addresses(repeat, found):
                    _repeats.keep((addressed[KEY], addressed[COUNT]), repeat)
        except (TypeError, ValueError, IndexError):
            return False
        if repeat.call is None:
            return False
        if device is MAKER and not _Native.on_tensors:
            _Native.on_tensors = native_route(_Native.describe, _repeats)
        memo = None if repeat.plan is None else found[repeat.plan]._memo
        count = found[COUNT] if repeat.tuples is None else repeat.tuples
        buffers = [found[place] for place in repeat.places]
        if repeat.locks:
            with USE_LOCKING.lock, device.turn():
                result = device.execute(repeat.call, count, memo, buffers)
        else:
            result = device.execute(repeat.call, count, memo, buffers)
        return result if device is HOST else device.deliver(result, written)

    def _look_up(
        self, args: Args, kwargs: Kwargs
    ) -> tuple[StridedDevice[ArrayLike], Found, Repeat]:
        """The call's device, its converted leaves, and its entry, which is learned if need be."""
        device: StridedDevice[ArrayLike] = HOST
        if (found := _Native.describe(self._facts, args, kwargs, None, None)) is None:
            device, (args, kwargs) = _with_stand_ins(self._roles, args, kwargs)
            if (found := _Native.describe(self._facts, args, kwargs, None, None)) is None:
                raise TypeError
        repeat, greatest = _find(found), None
        if repeat and repeat.measured is not None:
            greatest = _add_greatest(device, repeat.measured, found)
            repeat = _find(found)
        if repeat is None:
            return device, found, self._learn(Tracer(device, found, greatest), args, kwargs)
        _convert(device, repeat.conversions, found)
        return device, found, repeat

    def _learn(self, tracer: Tracer, args: Args, kwargs: Kwargs) -> Repeat:
        """Trace a call, and keep what that shows. Its conversions have then been made."""
        if recording.FILE:  # every call must be seen
            return Repeat()
        found, named = tracer.found, self._roles.named(args, kwargs)
        dtypes = [getattr(leaf, "dtype", None) for leaf in found[LEAVES:]]
        keeps = (self._facts, *named, *dtypes, *_named_by_identity(list(named.values())))
        try:
            standing = self._roles.mapped(tracer.stand_for, args, kwargs)
            # The key does not hold the contents of an array among the options.
            if tracer.leaves_seen != len(dtypes) or any(x is not sys.intern(x) for x in kwargs):
                raise Unusual
            repeat = tracer.as_repeat(self._perform(tracer, *standing))
        except Unusual:
            repeat = Repeat()
        is_host = isinstance(tracer.device, Host)
        if tracer.measured is not None and tracer.was_unmeasured:
            shortcut = Shortcut(before=partial(_by_greatest, tracer.measured)) if is_host else None
            _repeats.keep(found[KEY], Repeat(shortcut, measured=tracer.measured, keeps=keeps))
            found[KEY] = found[KEY], "greatest", tracer.greatest
        if is_host and repeat.call and not repeat.locks:
            repeat = repeat._replace(shortcut=_shortcut(repeat, len(found)))
        is_exact = repeat.tuples is not None and found[COUNT]
        key = (found[KEY], found[COUNT]) if is_exact else found[KEY]
        return _repeats.keep(key, repeat._replace(keeps=keeps))


def _needs_only_addresses(repeat: Repeat, found: Found) -> bool:
    """Whether no array is measured or converted before the call."""
    converts = any(isinstance(found[each.place], View) for each in repeat.conversions)
    measures = type(found[KEY]) is not bytes  # see `_add_greatest`
    return bool(repeat.call) and not (converts or measures)


def _add_greatest(device: StridedDevice[ArrayLike], place: int, found: Found) -> int:
    greatest = device.extreme("max", found[place])
    found[KEY] = found[KEY], "greatest", greatest
    return greatest


def _convert(
    device: StridedDevice[ArrayLike], conversions: Sequence[Conversion], found: Found
) -> None:
    for conversion in conversions:
        found.append(conversion.apply(device, found[conversion.place]))


def _by_greatest(place: int, found: Found) -> Shortcut | None:
    _add_greatest(HOST, place, found)
    return repeat.shortcut if (repeat := _find(found)) else None


def _shortcut(repeat: Repeat, size: int) -> Shortcut:
    """For a call on the host, whose `Found` is of this size once it is converted."""
    call, conversions, plan = cast(Prepared, repeat.call), repeat.conversions, repeat.plan
    places = repeat.places if plan is None else (*repeat.places, size)
    shortcut = Shortcut(places=places, tuples=repeat.tuples, run=call.run)
    if type(call) is Prepared:
        parts = tuple(call.allocations), tuple(call.steps), call.result
        shortcut = Shortcut(None, places, repeat.tuples, None, *parts)

    def convert(found: Found) -> Shortcut | None:
        try:
            _convert(HOST, conversions, found)
        except (TypeError, ValueError):
            return None
        if plan is not None:
            found.append(found[plan]._memo[SEGMENTS_KEY])
        return shortcut

    return Shortcut(before=convert) if conversions else shortcut


def _find(found: Found) -> Repeat | None:
    return _repeats.get(found[KEY]) or _repeats.get((found[KEY], found[COUNT]))


def _named_by_identity(value: object) -> list[object]:
    if isinstance(value, Described | FixedIndices):
        return [value.token if isinstance(value, Described) else value._signature]
    if isinstance(value, list | tuple):
        return [kept for item in value for kept in _named_by_identity(item)] + [type(value)]
    return [value] if isinstance(value, str | type | np.dtype) else []


_NUMBERS = frozenset({type(None), int, float, bool})
_NUMBERS_AND_NDARRAYS = _NUMBERS | {np.ndarray}
_SHORT_LIST = 1024  # converting a longer one takes much longer than the general route's checks


def _with_index_arrays(roles: Roles, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs] | None:
    """If a call is on ndarrays but for short lists of indices, the same with arrays for those."""
    if not args or type(args[0]) not in (list, np.ndarray):
        return None
    named = roles.named(args, kwargs)
    lists = {x: named[x] for x in roles.arrays if type(named.get(x)) not in _NUMBERS_AND_NDARRAYS}
    if not lists or not all(
        name in roles.indices and type(value) is list and len(value) <= _SHORT_LIST
        for name, value in lists.items()
    ):
        return None
    try:
        arrays = {name: as_array(value, name) for name, value in lists.items()}
    except (TypeError, ValueError):  # which the general route will explain
        return None
    are_integers = all(array.dtype == INT64 for array in arrays.values())
    return roles.mapped(arrays.get, args, kwargs) if are_integers else None


def _with_stand_ins(
    roles: Roles, args: Args, kwargs: Kwargs
) -> tuple[StridedDevice[ArrayLike], tuple[Args, Kwargs]]:
    """The device for tensors or CuPy arrays, and arguments that `describe` can read in their place.

    Anything else is a TypeError.
    """
    device: StridedDevice[ArrayLike] | None = None

    def stand_in(name: str, value: ArrayLike) -> ArrayLike:
        nonlocal device
        kind = type(value)
        if kind in _NUMBERS:
            return value
        if (kind is tuple or kind is list) and value and hasattr(value[0], "shape"):
            if len(value) > MAX_LEAVES:
                raise TypeError
            return kind([stand_in(name, item) for item in value])
        if isinstance(value, FixedIndices):
            return value
        device = device or _device_for(value)
        return device.stand_in(value, is_written=name == roles.written)

    args, kwargs = roles.mapped(stand_in, args, kwargs)
    if type(kwargs.get("dtype")).__module__ == "torch":
        kwargs = kwargs | {"dtype": dtype_of(kwargs["dtype"])}
    return device or HOST, (args, kwargs)


def _device_for(array: ArrayLike) -> StridedDevice[ArrayLike]:
    kind: type = type(array)
    library = library_name(kind)
    if library == "torch":
        torch = sys.modules["torch"]
        is_watched = may_have_tangents(torch) or is_tracing(torch) or is_profiled(torch)
        if is_watched or is_recorded(torch, array):
            raise TypeError
        if not array.is_cuda:
            return MAKER
        _follow_gpu(array.get_device())
    elif library != "cupy":
        raise TypeError
    return gpu_selector()([array])


def _follow_gpu(ordinal: int) -> None:
    """Have native code read this GPU's tensors from the next call on."""
    is_new = not _Native.gpu or _Native.gpu.ordinal != ordinal
    if is_new and (find := native_gpu_route(_Native.describe, ordinal)):
        from .cuda import select_for_tensors

        _Native.gpu = _GpuTensors(ordinal, find, partial(select_for_tensors, ordinal))
