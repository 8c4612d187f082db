"""The shared reductions, for a thread that folds a few neighbouring cells in its registers."""

from functools import cache
from typing import Any, NamedTuple

from numba.cuda import types

from numba_tfops._core.dtypes import itemsize_of
from numba_tfops._reductions.arithmetic import Value
from numba_tfops._reductions.record import Recipe, Reducer

from .addressing import bounds_type, emit_resolve, emit_walk, steps_type
from .elements import Numbers, join
from .intrinsics import (
    I1,
    I32,
    I64,
    INT,
    VOID,
    Builder,
    Function,
    emitted,
    ints,
    load,
    pointer,
    record,
    store,
    words,
)

ENDING = ints(3)  # the fill, repeated to 16 bytes, and `ddof`
DROPPED = -(1 << 63)  # in the place of an update's offset, if its source is out of range


class Folder(NamedTuple):
    """A state is the number of updates, and then each lane's fields."""

    start: Function  # (address), which is read only if the recipe is `onto`
    step: Function  # (state, item, position)
    finish: Function  # (address, state, ending)


class Keeper(NamedTuple):
    """For states of one lane in memory, where each part has 8 bytes."""

    save: Function  # (address, state)
    restore: Function  # (address)
    merge: Function  # (state, a later one)


def item_type(recipe: Recipe, lanes: int) -> Any:
    """Prepared updates, and a last word that is 0 if they are dropped."""
    return words(max(itemsize_of(recipe.working) * lanes, 4) + 4)


def inputs_type(rank: int) -> Any:
    """The steps by position in the updates and the weights, and the sources with their bounds."""
    return record(steps_type(rank), steps_type(rank), INT, bounds_type(1))


def _reducer(b: Builder, recipe: Recipe) -> Reducer:
    return Reducer(Numbers(b, recipe.working), recipe)


def _numbers(b: Builder, address: Value, element: str, lanes: int) -> list[list[Value]]:
    return Numbers(b, element).numbers(load(b, address, itemsize_of(element) * lanes), lanes)


def _emit_item(b: Builder, recipe: Recipe, lanes: int, at: Value, weight: list[Value]) -> Value:
    updates = _numbers(b, at, recipe.source, lanes)
    parts = [part for update in updates for part in _reducer(b, recipe).prepared(update, weight)]
    return Numbers(b, recipe.working).encode(parts)


@cache
def reader(recipe: Recipe, lanes: int) -> Function:
    """`(address)`, which gives an item."""

    @emitted(item_type(recipe, lanes), INT)
    def read(b: Builder, address: Value) -> Value:
        return [*_emit_item(b, recipe, lanes, address, []), I32(1)]

    return read


@cache
def finder(rank: int, index: str, wraps: bool) -> Function:
    """`(inputs, position)` gives the offsets of its update, or DROPPED, and of its weight.

    `index` is the element of any sources, through which the updates' steps then lead.
    """

    @emitted(ints(2), inputs_type(rank), INT)
    def find(b: Builder, inputs: Value, position: Value) -> Value:
        by_position, by_weight, sources, bounds = inputs
        offset = emit_walk(b, position, by_position)[0]
        if index:
            offset, valid = emit_resolve(index, wraps, b, b.add(sources, offset), bounds)
            offset = b.select(valid, offset, I64(DROPPED))
        return [offset, emit_walk(b, position, by_weight)[0]]

    return find


@cache
def fetcher(recipe: Recipe, lanes: int, may_drop: bool) -> Function:
    """`(updates, weights, offsets)`, which gives an item. One weight serves all the lanes."""

    @emitted(item_type(recipe, lanes), INT, INT, ints(2))
    def fetch(b: Builder, updates: Value, weights: Value, offsets: list[Value]) -> Value:
        (offset, weight_offset), kept, weight = offsets, I1(1), []
        if may_drop:  # DROPPED is the only offset with that high word
            high = b.trunc(b.lshr(offset, I64(32)), I32)
            kept = b.icmp_signed("!=", high, I32(DROPPED >> 32))
            offset = b.select(kept, offset, I64(0))
        if recipe.weighs:
            (weight,) = _numbers(b, b.add(weights, weight_offset), recipe.element, 1)
        return [*_emit_item(b, recipe, lanes, b.add(updates, offset), weight), b.zext(kept, I32)]

    return fetch


def _state_type(recipe: Recipe, lanes: int) -> Any:
    fields = [getattr(types, "uint8" if x == "bool" else x) for x, *_ in recipe.fields]
    return record(INT, *fields * lanes)


@cache
def keeper(recipe: Recipe) -> Keeper:
    state_type = _state_type(recipe, 1)

    def parts(b: Builder, address: Value) -> list[Value]:
        each = enumerate([I64(0), *_reducer(b, recipe).start()])
        return [pointer(b, b.add(address, I64(8 * at)), part.type) for at, part in each]

    @emitted(VOID, INT, state_type)
    def save(b: Builder, address: Value, state: list[Value]) -> None:
        for value, place in zip(state, parts(b, address), strict=True):
            b.store(value, place)

    @emitted(state_type, INT)
    def restore(b: Builder, address: Value) -> Value:
        return list(map(b.load, parts(b, address)))

    @emitted(state_type, state_type, state_type)
    def merge(b: Builder, state: list[Value], later: list[Value]) -> Value:
        merged = _reducer(b, recipe).merge(state[1:], state[0], later[1:], later[0])
        return [b.add(state[0], later[0]), *merged]

    return Keeper(save, restore, merge)


@cache
def reducer(recipe: Recipe, lanes: int) -> Folder:
    fields, state_type = recipe.fields, _state_type(recipe, lanes)

    def by_lane(state: list[Value]) -> list[list[Value]]:
        return [state[1 + lane * len(fields) :][: len(fields)] for lane in range(lanes)]

    @emitted(state_type, INT)
    def start(b: Builder, address: Value) -> Value:
        if not recipe.onto:
            return [I64(0), *_reducer(b, recipe).start() * lanes]
        return [
            I64(0),
            *(x for number in _numbers(b, address, recipe.result, lanes) for x in number),
        ]

    @emitted(state_type, state_type, item_type(recipe, lanes), INT)
    def step(b: Builder, state: list[Value], item: list[Value], position: Value) -> Value:
        pairs = zip(by_lane(state), Numbers(b, recipe.working).numbers(item, lanes), strict=True)
        taken = [_reducer(b, recipe).step(own, state[0], new, position) for own, new in pairs]
        return [b.add(state[0], I64(1)), *(field for own in taken for field in own)]

    @emitted(VOID, INT, state_type, ENDING)
    def finish(b: Builder, address: Value, state: list[Value], ending: list[Value]) -> None:
        numbers, (*pattern, ddof) = Numbers(b, recipe.result), ending
        fill = numbers.scalars(join(b, pattern), 1)
        results = [_reducer(b, recipe).finish(own, state[0], fill, ddof) for own in by_lane(state)]
        data = numbers.encode([part for number in results for part in number])
        store(b, address, itemsize_of(recipe.result) * lanes, data)

    return Folder(start, step, finish)
