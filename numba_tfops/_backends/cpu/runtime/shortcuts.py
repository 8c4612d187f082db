"""Run a repeated call without going back to Python. This does what `Prepared.run` does."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from numba_tfops._codegen.conventions import NO_FAULT, NO_MEMORY

from ..language.intrinsics import WORD, allocator, external, poke
from ..language.python import (
    drop,
    keep,
    list_item,
    new_list,
    new_tuple,
    set_list_item,
    set_tuple_item,
    to_int,
    tuple_item,
    tuple_size,
    vector_call,
)
from .compiler import helper

KEY, COUNT, LEAVES = range(3)  # places in what `describe` finds
Found = list[object]


class Shortcut(NamedTuple):
    """A cache entry's first item, unless that is None."""

    # `before(found)` may add to `found`. It gives the shortcut to take instead, or None.
    before: Callable[[Found], "Shortcut | None"] | None = None
    places: tuple[int, ...] = ()  # of the call's buffers in `found`
    tuples: int | None = None  # their number; None for that of each repeat
    run: Callable[[int, list[np.ndarray]], np.ndarray] | None = None  # or else those of `Prepared`:
    allocations: Sequence[object] = ()
    steps: Sequence[object] = ()
    result: int = 0


_BEFORE, _PLACES, _TUPLES, _RUN, _ALLOCATIONS, _STEPS, _RESULT = range(len(Shortcut._fields))
_dict_item, _joined = external("PyDict_GetItem"), external("PySequence_Concat")
_no_memory, _new_pair = external("PyErr_NoMemory"), allocator(2 * WORD)


@helper
def _called(function: int, count: int, first: int, second: int) -> int:
    arguments = _new_pair()
    poke(arguments, first)
    poke(arguments + WORD, second)
    return vector_call((function, arguments, count, 0))


@helper
def _tuple_of(size: int, first: int, second: int) -> int:
    items = new_tuple((size,))
    for at in range(size if items else 0):
        set_tuple_item((items, at, keep(second if at else first)))
    return items


@helper
def _allocated(allocation: int, count: int, true: int) -> int:
    shape = keep(tuple_item((allocation, 1)))
    if tuple_item((allocation, 3)) == true:
        rest, first = shape, _tuple_of(1, count, 0)
        shape = _joined((first, rest)) if first else 0
        drop(first)
        drop(rest)
    array = (
        _called(tuple_item((allocation, 0)), 2, shape, tuple_item((allocation, 2))) if shape else 0
    )
    drop(shape)
    return array


@helper
def _run(shortcut: int, found: int, none: int, true: int, false: int) -> int:
    places, allocations = tuple_item((shortcut, _PLACES)), tuple_item((shortcut, _ALLOCATIONS))
    given, count = tuple_size((places,)), tuple_item((shortcut, _TUPLES))
    count = list_item((found, COUNT)) if count == none else count
    size = given + tuple_size((allocations,))
    buffers = new_list((size,))
    is_whole, result = buffers != 0, 0
    for at in range(size):
        if is_whole:
            if at < given:
                buffer = keep(list_item((found, to_int((tuple_item((places, at)),)))))
            else:
                buffer = _allocated(tuple_item((allocations, at - given)), count, true)
            set_list_item((buffers, at, buffer))
            is_whole = buffer != 0
    if is_whole and tuple_item((shortcut, _RUN)) != none:
        result = _called(tuple_item((shortcut, _RUN)), 2, count, buffers)
    elif is_whole:
        steps, at, fault = tuple_item((shortcut, _STEPS)), 0, NO_FAULT
        while is_whole and fault == NO_FAULT and at < tuple_size((steps,)):
            answer = _called(tuple_item((steps, at)), 2, count, buffers)
            is_whole, at, fault = answer != 0, at + 1, to_int((answer,)) if answer else 0
            drop(answer)
        if fault == NO_MEMORY:
            _no_memory(())
        elif is_whole:
            made = list_item((buffers, to_int((tuple_item((shortcut, _RESULT)),))))
            result = keep(made if fault == NO_FAULT else false)
    drop(buffers)
    return result


@helper
def take_shortcut(cache: int, found: int, none: int, true: int, false: int) -> int:
    """The call's result; None if it has no shortcut; or False if that stopped at a fault."""
    entry = _dict_item((cache, list_item((found, KEY))))
    if not entry:  # it may serve only this number of tuples
        pair = _tuple_of(2, list_item((found, KEY)), list_item((found, COUNT)))
        if not pair:
            return 0
        entry = _dict_item((cache, pair))
        drop(pair)
    shortcut = keep(tuple_item((entry, 0)) if entry else none)
    while shortcut and shortcut != none and tuple_item((shortcut, _BEFORE)) != none:
        earlier, shortcut = shortcut, _called(tuple_item((shortcut, _BEFORE)), 1, found, 0)
        drop(earlier)
    if not shortcut or shortcut == none:
        return shortcut
    result = _run(shortcut, found, none, true, false)
    drop(shortcut)
    return result
