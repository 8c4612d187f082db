"""Run a call that repeats an earlier one's layouts and options after a single look-up.

No rule is stated here. A call that is new takes the op's general route, on a host that notes how
the arguments became the buffers of a prepared call, and a repeat does the same with its own.
Whatever is unusual or goes wrong is left to the general route, to do or to explain.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial, wraps
from inspect import unwrap
from mmap import mmap
from operator import itemgetter
from typing import Any, ClassVar, NoReturn

import numpy as np

from numba_tfops._core.arrays import as_array
from numba_tfops._core.caches import lasting_cache
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.locks import USE_LOCKING
from numba_tfops._core.tensors import IMPORT_HINT
from numba_tfops._core.types import ArrayLike

from .cpu.device import Host
from .cpu.kernels.describe import Facts, describe
from .cpu.runtime.jobs import as_builtin
from .cpu.runtime.pool import Memory
from .dispatch import PLAIN, Gpus
from .requests import Request
from .strided import Fault
from .torch import is_observed, through_arrays

Function = Callable[..., Any]
Found = list[Any]  # what `describe` gives: the key, the number of index tuples, and the leaves
_LEAVES = 2  # where they start

_repeats = lasting_cache()
_OBJECTS = (None, np.ndarray, tuple, list, int, bool, float, np.float64, np.int64, np.generic)
_KNOWN = [id(known) for known in (*_OBJECTS, str, type, np.dtype, Memory, mmap, memoryview)]


class Hooks:
    # A recorder's. It makes each call, as `observer(op, args, kwargs)`, and none is then repeated.
    observer: ClassVar[Function | None] = None
    # Makes the calls that PyTorch must see, in the same way.
    for_torch: ClassVar[Function]


def _describe(*arguments: Any) -> Found | None:
    """Replaces itself, since the import must load no kernel."""
    globals()["_describe"] = as_builtin(describe())
    return _describe(*arguments)


@cache
def positional_names(function: Function) -> tuple[str, ...]:
    code = unwrap(function).__code__
    return code.co_varnames[: code.co_argcount]


def repeatable(op: Function, arrays: frozenset[str]) -> Function:
    """`op`, but quick to repeat. `arrays` names its parameters that take arrays."""
    names = positional_names(op)
    positions = [at for at, x in enumerate(names) if x in arrays]
    mask = sum(1 << at for at in positions)
    indices = next((at for at, x in enumerate(names) if x in ("indices", "segment_ids")), -1)
    keywords = [id(sys.intern(name)) for name in arrays]  # the op's code keeps them alive
    facts = np.array([*Facts(mask, indices, len(keywords), *_KNOWN), *keywords], np.int64)
    find = _repeats.get

    @wraps(op)
    def call(*args: Any, **kwargs: Any) -> Any:
        found = _describe(facts, args, kwargs)
        if found is not None and (repeat := find(found[0]) or find((found[0], found[1]))):
            try:
                return repeat(found)
            except (Fault, ValueError):  # nothing has been written
                pass
            return op(*args, **kwargs)
        on_gpu = found is None and not Hooks.observer and Gpus.repeat
        if on_gpu and (result := on_gpu(op, args, kwargs, names, arrays)) is not None:
            return result
        if found is None and sys.modules.get("torch"):
            if (result := through_arrays(call, args, kwargs, positions, arrays)) is not None:
                return result
            args = tuple([list(x) if isinstance(x, Iterator) else x for x in args])
            if is_observed((*args, *kwargs.values())):
                return Hooks.for_torch(op, args, kwargs)
        if Hooks.observer:
            return Hooks.observer(op, args, kwargs)
        if found is None:
            return op(*args, **kwargs)
        return _learn(op, args, kwargs, found, dict(zip(names, args), **kwargs), arrays)  # noqa: B905

    # `torch.compile` then leaves the call out of its graph, and says why.
    vars(call).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=IMPORT_HINT)
    return call


class _Noting(Host):
    """Notes the conversions and the prepared call of an op that makes only one.

    It lets go of them at a second, so that an op of many steps can free its intermediates.
    """

    def __init__(self) -> None:
        self.conversions: list[tuple[Any, Function, np.ndarray]] = []
        self.only: tuple[Any, int, list[np.ndarray], np.ndarray] | None = None
        self.is_locked = self.saw_values = self.has_run = False

    def _noted(self, convert: Function, value: ArrayLike) -> np.ndarray:
        array = convert(value)
        if array is not value and not self.has_run:
            self.conversions.append((value, convert, array))
        return array

    def read(self, value: ArrayLike, name: str) -> np.ndarray:
        return self._noted(lambda value: as_array(value, name), value)

    def read_as(self, value: ArrayLike, dtype: np.dtype, name: str) -> np.ndarray:
        return self._noted(lambda value: as_array_of(value, dtype, name), value)

    def extreme(self, op: str, array: np.ndarray) -> int:
        self.saw_values = True
        return super().extreme(op, array)

    def turn(self) -> AbstractContextManager[object]:
        self.is_locked = True
        return super().turn()

    def execute(self, prepared: Any, request: Request[np.ndarray], buffers: Any) -> np.ndarray:
        if self.has_run:
            self.only, self.conversions = None, []
            return super().execute(prepared, request, buffers)
        given, indices = list(buffers), getattr(request, "indices", None)
        result = super().execute(prepared, request, buffers)
        self.only, self.has_run = (prepared, indices.count if indices else 0, given, result), True
        return result


def _learn(
    op: Function, args: Any, kwargs: Any, found: Found, named: dict[str, Any], arrays: Any
) -> Any:
    """Take the general route, and keep what a repeat needs."""
    host = _Noting()
    token = PLAIN.set(host)
    try:
        result = op(*args, **kwargs)
    finally:
        PLAIN.reset(token)
    # The key holds these by their identity, and does not hold the contents of an array among them.
    options = [x for name in named.keys() - arrays for x in _items(named[name])]
    kept = *named, *options, *[getattr(leaf, "dtype", None) for leaf in found[_LEAVES:]]
    key: Any = found[0]
    repeat: Function | None = None
    only = None if host.saw_values else host.only
    understood = np.ndarray not in map(type, options) and all(x is sys.intern(x) for x in kwargs)
    if only and only[-1] is result and understood:
        key, repeat = _bound(found, host.conversions, *only[:-1])
    if repeat is None:
        repeat, kept = partial(_decline), ()
    elif host.is_locked:
        repeat = partial(_locked, repeat)
    vars(repeat)["keeps"] = kept
    _repeats.keep(key, repeat)
    return result


def _items(value: Any) -> Sequence[Any]:
    is_sequence = isinstance(value, list | tuple)
    return [x for item in value for x in _items(item)] if is_sequence else [value]


def _locked(repeat: Function, found: Found) -> np.ndarray:
    with USE_LOCKING.lock:
        return repeat(found)


def _decline(found: Found) -> NoReturn:
    raise Fault


def _bound(
    found: Found, conversions: Any, prepared: Any, count: int, buffers: list[np.ndarray]
) -> tuple[Any, Function | None]:
    """A key, and the function that runs `prepared` on what is found for that key, if one can."""
    # A leaf that is given twice is so in every call with this key.
    places = {id(leaf): at for at, leaf in enumerate(found) if at >= _LEAVES}
    origins, converters = list(range(len(found))), []
    for value, convert, array in conversions:
        if id(value) in places:
            converters.append((places[id(value)], convert, array.dtype))
            origins.append(origins[places[id(value)]])
            places[id(array)] = len(origins) - 1
    if count:  # kernels that index read only an address, so an array can stand for a view of it
        starts = {x.ctypes.data: places[id(x)] for x in found if type(x) is np.ndarray and x.size}
        places = {id(x): starts[x.ctypes.data] for x in buffers if x.ctypes.data in starts} | places
    if not buffers or any(id(buffer) not in places for buffer in buffers):
        return found[0], None
    order = [places[id(buffer)] for buffer in buffers]
    # Of one item, `itemgetter` would give no sequence.
    pick: Function = itemgetter(*order if len(order) > 1 else [slice(order[0], order[0] + 1)])
    run = prepared.run

    # The key leaves the count open. So may the call, if only the arrays of that length are indexed
    # by it.
    long = {at for at in range(_LEAVES, len(found)) if np.shape(found[at])[:1] == (found[1],)}
    counted = {at for at, x in enumerate(order) if origins[x] in long}
    all_read = {id(found[at]) for at in long} <= {id(found[origins[x]]) for x in order}
    any_count = found[1] == count and all_read and prepared.per_tuple == counted

    def repeat(found: Found) -> np.ndarray:
        for source, convert, dtype in converters:
            found.append(convert(found[source]))
            if found[-1].dtype != dtype:  # as for an integer beyond int64
                _decline(found)
        return run(found[1] if any_count else count, [*pick(found)])

    return found[0] if any_count or not found[1] else (found[0], found[1]), repeat
