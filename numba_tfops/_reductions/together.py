"""Several statistics as one reduction, whose state is theirs side by side.

Its name lists them, each with the element that it has alone: "add.int64+mean.float64". Statistics
with the same state, as a sum and a mean have, share it.
"""

from collections.abc import Iterator, Sequence
from functools import cache

from numba_tfops._core.dtypes import ELEMENTS, accumulator_of

from .arithmetic import Number, Value
from .casts import cast
from .record import NUMBERS, REDUCTIONS, Field, Recipe, Reducer, Reduction, State, Update

Part = tuple[str, str]  # a reduction's name, and its element


def can_join(reduction: Reduction, element: str) -> bool:
    """Whether its bits stay the same when others make the call run in blocks."""
    merges = reduction.accumulates or ELEMENTS[element].kind in reduction.merges
    return merges and not reduction.results[1:]


def joined(parts: Sequence[Part]) -> Reduction:
    return _named("+".join(map(".".join, parts)))


def _alone(part: Part, recipe: Recipe) -> Recipe:
    name, element = part
    is_narrow = _sums_narrowly(part)
    long, wide = recipe.long and is_narrow, recipe.wide and is_narrow
    return recipe._replace(op=name, element=element, long=long, wide=wide, result_number=0)


def _sums_narrowly(part: Part) -> bool:
    return REDUCTIONS[part[0]].sums and accumulator_of(part[1]) in ("float32", "complex64")


class _Together(Reduction):
    """A subclass is made for each list of parts."""

    parts: list[Part]

    def fields(self, recipe: Recipe) -> list[Field]:
        owns = (_alone(part, recipe) for part in self._states)
        return [field for own in owns for field in own.reduction.fields(own)]

    def step(self, emit: Reducer, state: State, update: Update) -> State:
        changed = []
        for own, places in self._each(emit):
            value = cast(emit.b, emit.recipe.working, own.recipe.working, update.value)
            changed += own.reduction.step(own, state[places], update._replace(value=value))
        return changed

    def merge(self, emit: Reducer, state: State, later: Update, more: Value) -> State:
        changed = []
        for own, places in self._each(emit):
            some = later._replace(value=later.value[places])
            changed += own.reduction.merge(own, state[places], some, more)
        return changed

    def finish(self, emit: Reducer, state: State, count: Value, ddof: Value) -> Number:
        part = self.parts[emit.recipe.result_number]
        places = {(x.recipe.op, x.recipe.element): at for x, at in self._each(emit)}
        own = Reducer(emit.numbers, _alone(part, emit.recipe), emit.lanes)
        fields = state[places.get(self._state_of(part), slice(0))]
        return own.reduction.finish(
            own, fields[: len(own.reduction.fields(own.recipe))], count, ddof
        )

    def result_element(self, number: int) -> str:
        name, element = self.parts[number]
        return REDUCTIONS[name].result_element(0) or element

    def simplest(self, recipe: Recipe) -> Recipe:
        return recipe._replace(op=joined(self._states).name) if self._states else recipe

    @property
    def _states(self) -> list[Part]:
        return sorted({self._state_of(x) for x in self.parts if REDUCTIONS[x[0]].reads_values})

    def _state_of(self, part: Part) -> Part:
        """An extreme is also the first field of its arg form's state."""
        name, element = part
        simplest = REDUCTIONS[name].simplest(Recipe(name, element, element))
        with_position = f"arg{name}", element
        return with_position if with_position in self.parts else (simplest.op, simplest.element)

    def _each(self, emit: Reducer) -> Iterator[tuple[Reducer, slice]]:
        """What emits each state, and where its fields are."""
        end = 0
        for part in self._states:
            own = _alone(part, emit.recipe)
            start, end = end, end + len(own.reduction.fields(own))
            yield Reducer(emit.numbers, own, emit.lanes), slice(start, end)


@cache
def _named(name: str) -> Reduction:
    parts = [(each.partition(".")[0], each.partition(".")[2]) for each in name.split("+")]
    records = [(REDUCTIONS[op], ELEMENTS[element].kind) for op, element in parts]
    facts = {
        "name": name,
        "parts": parts,
        "results": ("value",) * len(parts),
        "merges": NUMBERS * all(kind in record.merges for record, kind in records),
        "sums": any(map(_sums_narrowly, parts)),
        "accumulates": any(record.accumulates for record, _ in records),
    }
    return type("Together", (_Together,), facts)()


REDUCTIONS.make_missing = _named
