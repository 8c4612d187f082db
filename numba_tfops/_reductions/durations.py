"""Sums and means of durations, which are int64 with NaT as the least."""

from .arithmetic import Number, Value, constant
from .record import COUNTER, Field, Recipe, Reducer, Reduction, State, Update, declare

_NAT = -(2**63)


class _OfDurations(Reduction):
    """Sums the high and the low halves apart, so that a mean of up to 2**31 cannot overflow."""

    kinds, merges = "m", "t"

    def fields(self, recipe: Recipe) -> list[Field]:
        """The two sums, and the number of NaTs."""
        return [Field(COUNTER, 0)] * 3

    def step(self, emit: Reducer, state: State, update: Update) -> State:
        b, (ticks,) = emit.b, update.value
        halves = (
            b.ashr(ticks, constant(ticks.type, 32)),
            b.and_(ticks, constant(ticks.type, 2**32 - 1)),
        )
        parts = [*halves, b.zext(b.not_(emit.is_known([ticks])), ticks.type)]
        return emit.chosen(update.present, list(map(b.add, state, parts)), state)

    def merge(self, emit: Reducer, state: State, later: Update, more: Value) -> State:
        return list(map(emit.b.add, state, later.value))

    def finish(self, emit: Reducer, state: State, count: Value, ddof: Value) -> Number:
        high, low, missing = state
        ticks = self._of_halves(emit, high, low, emit.spread(count))
        return emit.chosen(emit.compare("==", missing, 0), [ticks], [constant(ticks.type, _NAT)])

    def _of_halves(self, emit: Reducer, high: Value, low: Value, count: Value) -> Value:
        return emit.b.add(emit.b.shl(high, constant(high.type, 32)), low)


@declare
class DurationSum(_OfDurations):
    name, stands_for = "duration_sum", "add"

    def empty_value(self, dtype: object, skipna: bool, segments: bool) -> None:
        return None


@declare
class DurationMean(_OfDurations):
    name, stands_for = "duration_mean", "mean"

    def _of_halves(self, emit: Reducer, high: Value, low: Value, count: Value) -> Value:
        """By long division. It rounds toward zero, as NumPy does."""
        b, one, shift = emit.b, constant(high.type, 1), constant(high.type, 32)
        count = b.select(emit.compare("==", count, 0), one, count)
        borrows = b.zext(emit.compare("<", b.srem(high, count), 0), high.type)
        upper = b.sub(b.sdiv(high, count), borrows)
        rest = b.add(b.shl(b.sub(high, b.mul(upper, count)), shift), low)
        floor = b.add(b.shl(upper, shift), b.udiv(rest, count))
        rises = b.and_(emit.compare("<", floor, 0), emit.compare("!=", b.urem(rest, count), 0))
        return b.add(floor, b.zext(rises, high.type))
