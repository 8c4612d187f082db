"""The reductions that compute: sums, products, means, counts and spreads."""

import numpy as np

from numba_tfops._core.dtypes import FLOAT64, INT64, accumulator_of

from .arithmetic import Number, Value, constant, like
from .casts import F32, F64, cast, part_type
from .derivatives import Cells, Gradients, Running, Term, Updates
from .record import (
    EXACT,
    NUMBERS,
    REALS,
    REDUCTIONS,
    Field,
    Recipe,
    Reducer,
    Reduction,
    State,
    Update,
    declare,
)


class _Summing(Reduction):
    """Keeps a sum. A long one keeps it twice, in float64 and then in float32.

    The float64 sum starts again from the other once that has taken all that it may. So no step
    waits for a conversion, and its one branch is taken once for a cell.
    """

    sums = accumulates = ignores_zeros = True

    def fields(self, recipe: Recipe) -> list[Field]:
        own = super().fields(recipe)
        wide = [field._replace(element="float64") for field in own]
        return wide + own if recipe.long else wide if recipe.wide else own

    def step(self, emit: Reducer, state: State, update: Update) -> State:
        if emit.kind not in "fc":
            return emit.chosen(update.present, emit.combined("add", state, update.value), state)
        addend = emit.or_zero(update.present, update.value)
        if not emit.recipe.long:
            return emit.combined(
                "add", state, _widened(emit, addend) if emit.recipe.wide else addend
            )
        wide, narrow = state[: len(addend)], state[len(addend) :]
        is_full = _compared_to_limit(emit, "==", update.count)
        wide = emit.rarely(is_full, lambda: _widened(emit, narrow), wide)
        return emit.combined("add", wide, _widened(emit, addend)) + emit.combined(
            "add", narrow, addend
        )

    def merge(self, emit: Reducer, state: State, later: Update, more: Value) -> State:
        if emit.kind not in "fc":
            return emit.combined("add", state, later.value)
        return [emit.b.fadd(*parts) for parts in zip(state, later.value, strict=True)]

    def finish(self, emit: Reducer, state: State, count: Value, ddof: Value) -> Number:
        if emit.recipe.long:
            wide, narrow = state[: len(state) // 2], state[len(state) // 2 :]
            state = emit.chosen(_compared_to_limit(emit, ">", count), wide, _widened(emit, narrow))
        # A quotient has float32's bits too: rounding twice is harmless from 2 * 24 + 2 bits on.
        result, is_wide = self._of_total(emit, state, count), emit.recipe.long or emit.recipe.wide
        return [emit.b.fptrunc(x, like(x, F32)) for x in result] if is_wide else result

    def simplest(self, recipe: Recipe) -> Recipe:
        """A long sum keeps a count anyway."""
        return recipe._replace(op=Sum.name, counts=recipe.counts and not recipe.long)

    def _of_total(self, emit: Reducer, total: Number, count: Value) -> Number:
        return total


def _widened(emit: Reducer, number: Number) -> Number:
    return [emit.b.fpext(part, like(part, F64)) for part in number]


def _compared_to_limit(emit: Reducer, relation: str, count: Value) -> Value:
    limit = emit.narrow_updates
    return emit.b.icmp_signed(relation, count, emit.spread(limit) if emit.recipe.skipna else limit)


@declare
class Sum(_Summing):
    name, aliases, operation, merges = "add", ("sum",), "add", EXACT
    takes_weights = widens_integers = scans = True
    gradient_uses = "nothing"

    def variant(self, dtype: np.dtype, is_weighted: bool) -> Reduction:
        return REDUCTIONS["duration_sum"] if dtype.kind == "m" and not is_weighted else self

    def empty_value(self, dtype: np.dtype, skipna: bool, segments: bool) -> None:
        return None

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        return Gradients(updates=cells.handed_back(dy), base=dy)

    def scan_gradient(self, running: Running, dy: Term) -> Term:
        return running.from_here(dy)


@declare
class Difference(Reduction):
    name, kinds, operation, needs_base = "sub", "iufc", "sub", True
    gradient_uses = "nothing"

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        return Gradients(updates=-cells.handed_back(dy), base=dy)


@declare
class Product(Reduction):
    name, aliases, operation, merges = "mul", ("prod",), "mul", EXACT
    widens_integers = scans = True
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

    def scan_gradient(self, running: Running, dy: Term) -> Term:
        """A factor is divided out, unless it is zero. Of zeros, only the first has a gradient."""
        values = running.values(dy.dtype, neutral=1)
        is_zero = values.ties(0)
        zeros, factors = running.so_far("add", is_zero.astype(INT64)), values.unless(is_zero, 1)
        terms = dy * running.so_far(self.name, factors)
        before, after = (running.from_here(terms.where(zeros.ties(count))) for count in (0, 1))
        return (before / factors).where(zeros.ties(0)) + after.where(is_zero).where(zeros.ties(1))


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
    takes_weights = scans = True
    gradient_uses = "counts"

    def variant(self, dtype: np.dtype, is_weighted: bool) -> Reduction:
        if is_weighted:
            return REDUCTIONS[WeightedMean.name]
        return REDUCTIONS["duration_mean"] if dtype.kind == "m" else self

    def _of_total(self, emit: Reducer, total: Number, count: Value) -> Number:
        divisor = emit.as_float(count, part_type(emit.recipe.fields[0].element))
        return [emit.b.fdiv(part, divisor) for part in total]

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        return Gradients(cells.handed_back(dy / cells.counts(dy.dtype)))

    def scan_gradient(self, running: Running, dy: Term) -> Term:
        return running.from_here(dy / running.counts(dy.dtype))


@declare
class WeightedMean(_Summing):
    """Sums the products and the weights, as the two parts of a complex number.

    Updates that are complex, and come without weights, are such pairs already.
    """

    name, stands_for, kinds, results = "weighted_mean", Mean.name, REALS, ("fraction",)
    takes_weights, gradient_uses = True, "values"

    def working(self, element: str) -> str:
        return "complex128" if element == "float64" else "complex64"

    def prepare(self, emit: Reducer, update: Number, weight: Number) -> Number:
        if not weight:
            return update
        (value,) = cast(emit.b, emit.recipe.source, accumulator_of(emit.recipe.element), update)
        return [emit.numbers.product(value, weight[0]), weight[0]]

    def simplest(self, recipe: Recipe) -> Recipe:
        return recipe

    def _of_total(self, emit: Reducer, total: Number, count: Value) -> Number:
        products, weights = total
        is_defined = emit.b.fcmp_ordered("!=", weights, constant(weights.type, 0.0))
        undefined = constant(weights.type, float("nan"))
        return emit.chosen(is_defined, [emit.b.fdiv(products, weights)], [undefined])

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        """A cell whose weights add up to zero is a constant."""
        totals = cells.combined(Sum.name, lambda updates: updates.weights().astype(FLOAT64), 0)
        shares = dy.unless(totals.ties(0)) / totals.unless(totals.ties(0), 1)
        means = cells.reduced(self.name).unless(totals.ties(0))
        return Gradients(cells.handed_back(shares), for_weights=(shares, means))


@declare
class Count(Reduction):
    """The engines count for every record, so it has no state of its own."""

    name, kinds, results, merges = "count", None, ("integer",), NUMBERS + "t"
    reads_values, scans = False, True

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

    def merge(self, emit: Reducer, state: State, later: Update, more: Value) -> State:
        """Both are first measured from their common mean."""
        b, (origin, total, _), (other, more_total, _) = emit.b, state, later.value
        size, more_size = emit.as_float(later.count, F64), emit.as_float(more, F64)
        gap = emit.numbers.product(more_size, b.fsub(other, origin))
        mean = b.fadd(
            origin, b.fdiv(b.fadd(total, b.fadd(more_total, gap)), b.fadd(size, more_size))
        )
        _, *first = _measured_from(emit, mean, state, size)
        _, *second = _measured_from(emit, mean, later.value, more_size)
        merged = [mean, *map(b.fadd, first, second)]
        merged = emit.chosen(emit.compare("==", later.count, 0), later.value, merged)
        return emit.chosen(later.present, merged, state)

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
    (origin, total, _), size = state, emit.as_float(count, F64)
    return _measured_from(emit, emit.b.fadd(origin, emit.b.fdiv(total, size)), state, size)


def _measured_from(emit: Reducer, new_origin: Value, state: State, size: Value) -> State:
    b, times, (origin, total, squares) = emit.b, emit.numbers.product, state
    shift = b.fsub(new_origin, origin)
    rest = b.fsub(total, times(size, shift))
    return [new_origin, rest, b.fsub(squares, times(shift, b.fadd(total, rest)))]
