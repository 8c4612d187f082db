"""The one definition of each reduction, as LLVM IR, for every back end.

A *state* has a value for each of a recipe's fields, and a *number* one for each of its parts. A
`count` is a scalar: the updates so far. Cells that keep their own ignore it.
"""

from collections.abc import Callable

from llvmlite import ir

from numba_tfops._core.combiners import NARROW_SUM_UPDATES
from numba_tfops._core.dtypes import ELEMENTS
from numba_tfops._core.recipes import Recipe

from . import arithmetic
from .arithmetic import Arithmetic, constant, like, splat
from .casts import F32, F64, I64, cast, part_type

Item = arithmetic.Value
Items = list[Item]


class Value:
    """Keeps one value, which the combiner's step changes. With no `lanes`, it works on scalars."""

    def __init__(self, numbers: Arithmetic, recipe: Recipe, lanes: int) -> None:
        self.numbers, self.b, self.recipe, self.lanes = numbers, numbers.builder, recipe, lanes
        self.kind = ELEMENTS[recipe.working].kind

    def start(self) -> Items:
        types = [part_type(field.element) for field in self.recipe.fields]
        types = [ir.VectorType(of, self.lanes) if self.lanes else of for of in types]
        return [constant(of, x.start) for of, x in zip(types, self.recipe.fields, strict=True)]

    def prepared(self, update: Items, weight: Items) -> Items:
        """An update as it is taken in: cast, and times its weight if it has one."""
        new = cast(self.b, self.recipe.source, self.recipe.working, update)
        return self._combined("mul", new, weight) if weight else new

    def step(self, state: Items, count: Item, new: Items, position: Item) -> Items:
        present = self._is_known(new) if self.recipe.skipna else None
        return self._take(state, count, new, self._spread(position), present, self._spread(I64(1)))

    def is_settled(self, state: Items, count: Item, update: Items) -> Item | None:
        """A quick test that, when it holds, shows that an update would change no result."""
        step = self.recipe.combiner.step
        if step not in ("min", "max") or self.kind not in "iuf":
            return None
        (new,), b = self.prepared(update, []), self.b
        floats = b.fcmp_unordered if self.recipe.skipna else b.fcmp_ordered
        compare = {"i": b.icmp_signed, "u": b.icmp_unsigned, "f": floats}[self.kind]
        return compare(">" if step == "min" else "<", new, state[0])

    def merge(self, state: Items, count: Item, later: Items, later_count: Item) -> Items:
        """Take in the state of later updates, if the recipe `merges`."""
        own, many = self._split(later, later_count)
        parts = own[: 1 + (self.kind == "c")]
        return self._take(state, count, parts, own and own[-1], self._has_any(own, many), many)

    def finish(self, state: Items, count: Item, fill: Items, ddof: Item) -> Items:
        own, count = self._split(state, count)
        result, present = self._result(own, count, ddof), self._has_any(own, count)
        return self._chosen(present, result, fill)

    def _absorb(self, own: Items, count: Item, new: Items, position: Item, present: Item) -> Items:
        """`present` is None, or else says where the update counts."""
        step = self.recipe.combiner.step
        if self.recipe.long:
            return self._long_sum(own, count, self._or_nothing(present, new))
        if step == "add" and self.kind in "fc":  # no sum then waits for the choice
            return self._combined(step, own, self._or_nothing(present, new))
        return self._chosen(present, self._combined(step, own, new), own)

    def _long_sum(self, own: Items, count: Item, new: Items) -> Items:
        """Keep float64 sums, but round them to float32 for a cell's first updates.

        That gives the bits of float32 arithmetic, since rounding twice is harmless to a sum or a
        quotient from 2 * 24 + 2 bits on.
        """
        b, early = self.b, self._compare("<", count, NARROW_SUM_UPDATES)
        sums = self._combined("add", own, [b.fpext(part, like(part, F64)) for part in new])
        return self._rarely(
            early, lambda: [b.fpext(b.fptrunc(x, like(x, F32)), x.type) for x in sums], sums
        )

    def _result(self, own: Items, count: Item, ddof: Item) -> Items:
        return [self.b.fptrunc(x, like(x, F32)) for x in own] if self.recipe.long else own

    def _has_any(self, own: Items, count: Item) -> Item | None:
        """None if that makes no difference."""
        return self._compare("!=", count, 0) if self.recipe.counts else None

    def _take(
        self, state: Items, count: Item, new: Items, position: Item, present: Item, many: Item
    ) -> Items:
        own, count = self._split(state, count)
        taken = self._absorb(own, count, new, position, present)
        if self.recipe.counts_cells:
            taken.append(self.b.add(count, self.b.select(present, many, constant(many.type, 0))))
        return taken

    def _split(self, state: Items, count: Item) -> tuple[Items, Item]:
        return (state[:-1], state[-1]) if self.recipe.counts_cells else (state, count)

    def _combined(self, step: str, old: Items, new: Items) -> Items:
        if self.kind == "c":
            return list(self.numbers.combine(step, "c", old, new))
        return [self.numbers.combine(step, self.kind, old[0], new[0])]

    def _is_known(self, number: Items) -> Item:
        if self.kind == "t":
            return self._compare("!=", number[0], -(2**63))
        return self.b.fcmp_ordered("ord", number[0], number[-1])

    def _compare(self, relation: str, integer: Item, bound: int) -> Item:
        return self.b.icmp_signed(relation, integer, constant(integer.type, bound))

    def _chosen(self, condition: Item, chosen: Items, otherwise: Items) -> Items:
        if condition is None:
            return chosen
        return [self.b.select(condition, *pair) for pair in zip(chosen, otherwise, strict=True)]

    def _rarely(self, condition: Item, emit: Callable[[], Items], otherwise: Items) -> Items:
        """`_chosen`, behind a branch, so that the usual case does not wait for `emit`'s work."""
        b, before, in_any_lane = self.b, self.b.block, condition
        if isinstance(condition.type, ir.VectorType):
            in_any_lane = self._compare("!=", b.bitcast(condition, ir.IntType(self.lanes)), 0)
        with b.if_then(in_any_lane, likely=False):
            chosen, inside = self._chosen(condition, emit(), otherwise), b.block
        joined = [b.phi(value.type) for value in otherwise]
        for phi, usual, rare in zip(joined, otherwise, chosen, strict=True):
            phi.add_incoming(usual, before)
            phi.add_incoming(rare, inside)
        return joined

    def _or_nothing(self, present: Item, addend: Items) -> Items:
        """Replace skipped values by +0, which leaves the bits of a sum that starts at +0 alone."""
        if present is None:
            return addend
        # On the bits, since a choice between floats would become a branch.
        b, bits = self.b, [self.numbers.bits(part) for part in addend]
        mask = b.sext(present, bits[0].type)
        return [b.bitcast(b.and_(word, mask), addend[0].type) for word in bits]

    def _spread(self, value: Item) -> Item:
        is_scalar = not isinstance(value.type, ir.VectorType)
        return splat(self.b, value, self.lanes) if self.lanes and is_scalar else value

    def _as_float(self, count: Item, of: ir.Type) -> Item:
        return self._spread(self.b.sitofp(count, like(count, of)))


class Mean(Value):
    def _result(self, own: Items, count: Item, ddof: Item) -> Items:
        divisor = self._as_float(count, part_type(self.recipe.fields[0].element))
        return super()._result([self.b.fdiv(total, divisor) for total in own], count, ddof)


class Count(Value):
    def _absorb(self, own: Items, count: Item, new: Items, position: Item, present: Item) -> Items:
        return []

    def _result(self, own: Items, count: Item, ddof: Item) -> Items:
        return [self._spread(count)]


class First(Value):
    def is_settled(self, state: Items, count: Item, update: Items) -> Item:
        return self._spread(self._compare("!=", self._split(state, count)[1], 0))

    def _absorb(self, own: Items, count: Item, new: Items, position: Item, present: Item) -> Items:
        return self._chosen(self._compare("==", count, 0), new, own)  # an absent one is replaced


class Contest(Value):
    """Keeps the best value, and the position of the first update that had it."""

    def _absorb(self, own: Items, count: Item, new: Items, position: Item, present: Item) -> Items:
        best, winner = own
        beats = self.numbers.beats(self.recipe.combiner.step, self.kind, new[0], best)
        wins = self.b.or_(beats, self._compare("<", winner, 0))
        wins = wins if present is None else self.b.and_(wins, present)
        return self._chosen(wins, [*new, position], own)

    def _result(self, own: Items, count: Item, ddof: Item) -> Items:
        return own[1:]

    def _has_any(self, own: Items, count: Item) -> Item:
        return self._compare(">=", own[1], 0)


class Moments(Value):
    """Sums the distances from an origin near the mean, so that a large mean cancels nothing.

    The origin is a cell's first value, and moves to the mean so far each time the count doubles.
    So however odd that value is, cancellation costs at most five bits.
    """

    FIRST_MOVE = 32  # moving sooner would mispredict a branch for most small cells

    def _absorb(self, own: Items, count: Item, new: Items, position: Item, present: Item) -> Items:
        b, one = self.b, constant(count.type, 1)
        is_power_of_two = self._compare("==", b.and_(count, b.sub(count, one)), 0)
        moves = b.and_(is_power_of_two, self._compare(">=", count, self.FIRST_MOVE))
        moves = moves if present is None else b.and_(moves, present)
        origin, total, squares = self._rarely(moves, lambda: self._centred(own, count), own)
        origin = b.select(self._compare("==", count, 0), new[0], origin)
        (distance,) = self._or_nothing(present, [b.fsub(new[0], origin)])
        square = self.numbers.product(distance, distance)
        return [origin, b.fadd(total, distance), b.fadd(squares, square)]

    def _centred(self, own: Items, count: Item) -> Items:
        """The same state, measured from the mean."""
        b, times, (origin, total, squares) = self.b, self.numbers.product, own
        size = self._as_float(count, F64)
        mean = b.fadd(origin, b.fdiv(total, size))
        shift = b.fsub(mean, origin)
        rest = b.fsub(total, times(size, shift))
        return [mean, rest, b.fsub(squares, times(shift, b.fadd(total, rest)))]

    def _result(self, own: Items, count: Item, ddof: Item) -> Items:
        b, (_, total, squares) = self.b, own
        size, zero = self._as_float(count, F64), constant(total.type, 0.0)
        spread = b.fsub(squares, self.numbers.product(total, b.fdiv(total, size)))
        spread = b.select(b.fcmp_ordered("<", spread, zero), zero, spread)
        freedom = b.fsub(size, self._as_float(ddof, F64))
        undefined = constant(total.type, float("nan"))
        result = b.select(b.fcmp_ordered(">", freedom, zero), b.fdiv(spread, freedom), undefined)
        result = self.numbers.root(result) if self.recipe.op == "std" else result
        return cast(b, "float64", self.recipe.element, [result])


def reducer(numbers: Arithmetic, recipe: Recipe, lanes: int = 0) -> Value:
    return globals()[recipe.combiner.state](numbers, recipe, lanes)
