"""The reductions that keep one of a cell's updates, its position, or its truth."""

from functools import lru_cache
from typing import ClassVar, cast

import numpy as np

from numba_tfops._core.dtypes import integer_range, kind_of

from .arithmetic import Number, Value, constant
from .derivatives import Cells, Formula, Gradients, Running, Term, Updates
from .record import (
    COUNTER,
    NUMBERS,
    ORDERED,
    Field,
    Recipe,
    Reducer,
    Reduction,
    State,
    Update,
    declare,
)

_LAST_POSITION = 2**63 - 1


class _Ranking(Reduction):
    """Keeps the least value or the greatest."""

    best: ClassVar[str]  # "min" or "max"
    kinds, merges, selects = ORDERED, ORDERED, True

    def identity(self, dtype: np.dtype) -> object:
        if dtype.kind in "Mm":  # the least int64 is NaT, which would win
            lowest, highest = -(2**63 - 1), 2**63 - 1
        elif kind_of(dtype) == "f":
            return np.inf if self.best == "min" else -np.inf
        else:
            lowest, highest = integer_range(dtype)
        return highest if self.best == "min" else lowest

    def is_settled(self, emit: Reducer, state: State, update: Update) -> Value | None:
        if emit.kind not in "iuf":
            return None
        b = emit.b
        floats = b.fcmp_unordered if emit.recipe.skipna else b.fcmp_ordered
        compare = {"i": b.icmp_signed, "u": b.icmp_unsigned, "f": floats}[emit.kind]
        return compare(">" if self.best == "min" else "<", update.value[0], state[0])


def _to_the_latest_kept(running: Running, dy: Term) -> Term:
    """The gradient of a scan whose results are each one of the values."""
    results = running.results()
    return running.to_latest(results.ties(running.values()), dy)


class _Extreme(_Ranking):
    gradient_uses, scans = "values", True

    def scan_gradient(self, running: Running, dy: Term) -> Term:
        return _to_the_latest_kept(running, dy)

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        """The values that tie for the best share equally, the base's included."""
        best = cells.reduced(self.name)

        def find_wins(updates: Updates) -> Term:
            return updates.values().ties(updates.of_cell(best))

        wins = cast(Formula, lru_cache(1)(find_wins))  # both passes need it
        # Counted in integers, since a float32 stops counting at 2**24.
        base_wins = None if cells.base is None else cells.base.ties(best)
        winners = cells.combined("add", wins, 0, onto=base_wins)
        shares = dy / winners.at_least(1)
        d_updates = cells.per_update(lambda x: x.of_cell(shares).where(wins(x)), dy.dtype)
        return Gradients(d_updates, None if base_wins is None else shares.where(base_wins))


@declare
class Minimum(_Extreme):
    name = operation = best = "min"


@declare
class Maximum(_Extreme):
    name = operation = best = "max"


class _End(Reduction):
    """Keeps the update at one end of a cell's sequence, which has the whole gradient."""

    kinds, merges, selects = None, NUMBERS + "t", True
    gradient_uses = "nothing"
    end: ClassVar[str]  # "min" or "max": which position is kept

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        nowhere = _LAST_POSITION if self.end == "min" else -1
        kept = cells.combined(self.end, lambda updates: updates.positions(), nowhere)

        def slope(updates: Updates) -> Term:
            return updates.of_cell(dy).where(updates.positions().ties(updates.of_cell(kept)))

        d_base = None if cells.base is None else dy.where(kept.ties(nowhere))
        return Gradients(cells.per_update(slope, dy.dtype), d_base)


@declare
class First(_End):
    name, end = "first", "min"

    def step(self, emit: Reducer, state: State, update: Update) -> State:
        # A value that is skipped leaves the count at 0, so the next one replaces it.
        return emit.chosen(emit.compare("==", update.count, 0), update.value, state)

    def is_settled(self, emit: Reducer, state: State, update: Update) -> Value:
        return emit.spread(emit.compare("!=", update.count, 0))


@declare
class Last(_End):
    name, aliases, operation, end = "update", ("last",), "update", "max"
    scans = True

    def scan_gradient(self, running: Running, dy: Term) -> Term:
        return _to_the_latest_kept(running, dy)


class _ArgExtreme(_Ranking):
    """Keeps the best value, and the position of the first update that had it."""

    results, needs_count = ("integer",), False

    def fields(self, recipe: Recipe) -> list[Field]:
        return [*super().fields(recipe), Field(COUNTER, -1, is_position=True)]

    def step(self, emit: Reducer, state: State, update: Update) -> State:
        best, winner = state
        beats = emit.numbers.beats(self.best, emit.kind, update.value[0], best)
        wins = emit.b.or_(beats, emit.compare("<", winner, 0))
        wins = wins if update.present is None else emit.b.and_(wins, update.present)
        return emit.chosen(wins, [*update.value, update.position], state)

    def merge(self, emit: Reducer, state: State, later: Update, more: Value) -> State:
        best, winner = later.value
        return self.step(emit, state, later._replace(value=[best], position=winner))

    def finish(self, emit: Reducer, state: State, count: Value, ddof: Value) -> Number:
        return state[1:]

    def empty_value(self, dtype: np.dtype, skipna: bool, segments: bool) -> int:
        return -1


@declare
class ArgMinimum(_ArgExtreme):
    name, best = "argmin", "min"


@declare
class ArgMaximum(_ArgExtreme):
    name, best = "argmax", "max"


class _Truth(Reduction):
    """Any value but zero is true, NaN included."""

    results, merges = ("truth",), NUMBERS
    join: ClassVar[str]  # the operation on two bools

    def fields(self, recipe: Recipe) -> list[Field]:
        return [Field("bool", int(self.join == "min"))]

    def step(self, emit: Reducer, state: State, update: Update) -> State:
        b = emit.b
        differs = b.fcmp_unordered if emit.kind in "fc" else b.icmp_unsigned
        truths = [differs("!=", part, constant(part.type, 0)) for part in update.value]
        truth = b.zext(b.or_(truths[0], truths[-1]), state[0].type)
        return self.merge(emit, state, update._replace(value=[truth]), None)

    def merge(self, emit: Reducer, state: State, later: Update, more: Value) -> State:
        joined = emit.numbers.combine(self.join, "u", state[0], later.value[0])
        return emit.chosen(later.present, [joined], state)

    def empty_value(self, dtype: np.dtype, skipna: bool, segments: bool) -> bool | None:
        return self.join == "min" or None


@declare
class AnyTrue(_Truth):
    name, join = "any", "max"


@declare
class AllTrue(_Truth):
    name, join = "all", "min"
