"""The reductions that compute: sums, products, means, counts and spreads."""

import numpy as np

from numba_tfops._core.dtypes import FLOAT64

from .arithmetic import Number, Value, constant, like
from .casts import F32, F64, cast, part_type
from .derivatives import Cells, Gradients, Term, Updates
from .record import (
    EXACT,
    NARROW_SUM_UPDATES,
    NUMBERS,
    REALS,
    Field,
    Recipe,
    Reducer,
    Reduction,
    State,
    Update,
    declare,
)


class _Summing(Reduction):
    """Keeps a sum. A long one is in float64, but rounded to float32 for a cell's first updates.

    That gives the bits of float32 arithmetic, since rounding twice is harmless to a sum or a
    quotient from 2 * 24 + 2 bits on.
    """

    sums = accumulates = True

    def fields(self, recipe: Recipe) -> list[Field]:
        fields = super().fields(recipe)
        return [field._replace(element="float64") for field in fields] if recipe.long else fields

    def step(self, emit: Reducer, state: State, update: Update) -> State:
        if emit.kind not in "fc":
            return emit.chosen(update.present, emit.combined("add", state, update.value), state)
        b, addend = emit.b, emit.or_zero(update.present, update.value)
        if not emit.recipe.long:
            return emit.combined("add", state, addend)
        is_early = emit.compare("<", update.count, NARROW_SUM_UPDATES)
        sums = emit.combined("add", state, [b.fpext(part, like(part, F64)) for part in addend])
        return emit.rarely(
            is_early, lambda: [b.fpext(b.fptrunc(x, like(x, F32)), x.type) for x in sums], sums
        )

    def finish(self, emit: Reducer, state: State, count: Value, ddof: Value) -> Number:
        return [emit.b.fptrunc(x, like(x, F32)) for x in state] if emit.recipe.long else state

    def simplest(self, recipe: Recipe) -> Recipe:
        """A long sum keeps a count anyway."""
        return recipe._replace(op=Sum.name, counts=False) if recipe.long else recipe


@declare
class Sum(_Summing):
    name, aliases, operation, merges = "add", ("sum",), "add", EXACT
    takes_weights = widens_integers = True
    gradient_uses = "nothing"

    def empty_value(self, dtype: np.dtype, skipna: bool, segments: bool) -> None:
        return None

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        return Gradients(updates=cells.handed_back(dy), base=dy)


@declare
class Difference(Reduction):
    name, kinds, operation, needs_base = "sub", "iufc", "sub", True
    gradient_uses = "nothing"

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        return Gradients(updates=-cells.handed_back(dy), base=dy)


@declare
class Product(Reduction):
    name, aliases, operation, merges = "mul", ("prod",), "mul", EXACT
    widens_integers = True
    gradient_uses = "products"

    def identity(self, dtype: np.dtype) -> int:
        return 1

    def empty_value(self, dtype: np.dtype, skipna: bool, segments: bool) -> int | None:
        return 1 if segments or skipna else None

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        base = cells.base

        def factors(updates: Updates) -> Term:
            return updates.values(dy.dtype, neutral=1)

        def slope(updates: Updates) -> Term:
            others = updates.other_factors(factors(updates))
            if base is not None:
                others = others * updates.of_cell(base.astype(dy.dtype))
            return updates.of_cell(dy) * others

        d_base = None if base is None else cells.combined(self.name, factors, 1, onto=dy)
        return Gradients(cells.per_update(slope, dy.dtype, whole_segments=True), d_base)


@declare
class Quotient(Reduction):
    name, kinds, operation, needs_base = "div", "iufc", "div", True
    gradient_uses = "products"

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        def divisors(updates: Updates) -> Term:
            return updates.values(dy.dtype, neutral=1)

        def slope(updates: Updates) -> Term:
            return -(updates.of_cell(dy) * (updates.of_cell(quotients) / divisors(updates)))

        assert cells.base is not None
        quotients = cells.combined(self.name, divisors, 1, onto=cells.base.astype(dy.dtype))
        d_base = cells.combined(self.name, divisors, 1, onto=dy)
        return Gradients(cells.per_update(slope, dy.dtype), d_base)


@declare
class Mean(_Summing):
    name, results = "mean", ("fraction",)
    gradient_uses = "counts"

    def finish(self, emit: Reducer, state: State, count: Value, ddof: Value) -> Number:
        divisor = emit.as_float(count, part_type(emit.recipe.fields[0].element))
        return super().finish(emit, [emit.b.fdiv(total, divisor) for total in state], count, ddof)

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        return Gradients(cells.handed_back(dy / cells.counts(dy.dtype)))


@declare
class Count(Reduction):
    """The engines count for every record, so it has no state of its own."""

    name, kinds, results, merges = "count", None, ("integer",), NUMBERS + "t"
    reads_values = False

    def fields(self, recipe: Recipe) -> list[Field]:
        return []

    def step(self, emit: Reducer, state: State, update: Update) -> State:
        return []

    def finish(self, emit: Reducer, state: State, count: Value, ddof: Value) -> Number:
        return [emit.spread(count)]

    def simplest(self, recipe: Recipe) -> Recipe:
        return recipe if recipe.skipna else recipe._replace(source="uint8", element="uint8")

    def empty_value(self, dtype: np.dtype, skipna: bool, segments: bool) -> None:
        return None


@declare
class Variance(Reduction):
    """Sums the distances from an origin near the mean, so that a large mean cancels nothing.

    The origin is a cell's first value, and moves to the mean so far each time the count doubles.
    So however odd that value is, cancellation costs at most five bits.
    """

    name, kinds, results, works_in, takes_ddof = "var", REALS, ("fraction",), "float64", True
    accumulates, gradient_uses = True, "values"
    FIRST_MOVE = 32  # moving sooner would mispredict a branch for most small cells

    def fields(self, recipe: Recipe) -> list[Field]:
        """The origin, and the sums of the distances and of their squares."""
        return [Field("float64", 0.0)] * 3

    def step(self, emit: Reducer, state: State, update: Update) -> State:
        b, count, (value,) = emit.b, update.count, update.value
        is_power_of_two = emit.compare(
            "==", b.and_(count, b.sub(count, constant(count.type, 1))), 0
        )
        moves = b.and_(is_power_of_two, emit.compare(">=", count, self.FIRST_MOVE))
        moves = moves if update.present is None else b.and_(moves, update.present)
        origin, total, squares = emit.rarely(moves, lambda: _centred(emit, state, count), state)
        origin = b.select(emit.compare("==", count, 0), value, origin)
        (distance,) = emit.or_zero(update.present, [b.fsub(value, origin)])
        square = emit.numbers.product(distance, distance)
        return [origin, b.fadd(total, distance), b.fadd(squares, square)]

    def finish(self, emit: Reducer, state: State, count: Value, ddof: Value) -> Number:
        b, (_, total, squares) = emit.b, state
        size, zero = emit.as_float(count, F64), constant(total.type, 0.0)
        spread = b.fsub(squares, emit.numbers.product(total, b.fdiv(total, size)))
        spread = b.select(b.fcmp_ordered("<", spread, zero), zero, spread)
        freedom = b.fsub(size, emit.as_float(ddof, F64))
        undefined = constant(total.type, float("nan"))
        variance = b.select(b.fcmp_ordered(">", freedom, zero), b.fdiv(spread, freedom), undefined)
        return cast(b, "float64", emit.recipe.element, [self._of_variance(emit, variance)])

    def simplest(self, recipe: Recipe) -> Recipe:
        return recipe._replace(op=Variance.name, element="float64")

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        """A constant has no gradient: the NaN of too few values, or the deviation of equal ones."""
        means = cells.reduced(Mean.name, FLOAT64)
        divisors = self._divisors(cells, (cells.counts(FLOAT64) - cells.ddof).at_least(0))
        is_constant = divisors.ties(0)
        shares = dy.astype(FLOAT64).unless(is_constant) / divisors.unless(is_constant, 1)

        def slope(updates: Updates) -> Term:
            distances = updates.values(FLOAT64, neutral=0) - updates.of_cell(means)
            return distances * updates.of_cell(shares)

        return Gradients(cells.per_update(slope, dy.dtype))

    def _of_variance(self, emit: Reducer, variance: Value) -> Value:
        return variance

    def _divisors(self, cells: Cells, freedom: Term) -> Term:
        """A value's derivative is its distance from the mean, divided by this."""
        return freedom / 2


@declare
class Deviation(Variance):
    name = "std"

    def _of_variance(self, emit: Reducer, variance: Value) -> Value:
        return emit.numbers.root(variance)

    def _divisors(self, cells: Cells, freedom: Term) -> Term:
        return cells.reduced(self.name, FLOAT64).unless(freedom.ties(0)) * freedom


def _centred(emit: Reducer, state: State, count: Value) -> State:
    """A variance's state, measured from the mean so far."""
    b, times, (origin, total, squares) = emit.b, emit.numbers.product, state
    size = emit.as_float(count, F64)
    mean = b.fadd(origin, b.fdiv(total, size))
    shift = b.fsub(mean, origin)
    rest = b.fsub(total, times(size, shift))
    return [mean, rest, b.fsub(squares, times(shift, b.fadd(total, rest)))]
