"""The reductions that rank a cell's values."""

from numba_tfops._core.dtypes import FLOAT64

from .arithmetic import Number, Value, constant
from .casts import F64, I64, cast
from .derivatives import Cells, Gradients, Term, Updates
from .record import REALS, Ranked, Reducer, Reduction, declare

_ROUNDER = 2.0**52  # a float64 of this size has no fraction


@declare
class Quantile(Reduction):
    """NumPy's linear method: the point at `q * (count - 1)` between the ranked values."""

    name, kinds, results, works_in = "quantile", REALS, ("fraction",), "float64"
    needs_segment = takes_q = True
    gradient_uses = "values"

    def pick(self, emit: Reducer, count: Value, ranked: Ranked, q: Value) -> Number:
        b = emit.b
        place = emit.numbers.product(q, b.sitofp(b.sub(count, I64(1)), F64))
        rank = b.fptosi(place, I64)
        share = emit.spread(b.fsub(place, b.sitofp(rank, F64)))
        (lower,), (upper,) = ranked(rank)
        is_exact = b.or_(
            b.fcmp_ordered("==", share, constant(share.type, 0.0)),
            b.fcmp_ordered("==", lower, upper),
        )
        result = b.select(is_exact, lower, self._between(emit, lower, upper, share))
        return cast(b, "float64", emit.recipe.element, [result])

    def _between(self, emit: Reducer, lower: Value, upper: Value, share: Value) -> Value:
        """Measured from the nearer of the two, unless their distance is infinite."""
        b, times = emit.b, emit.numbers.product
        gap, rest = b.fsub(upper, lower), b.fsub(constant(share.type, 1.0), share)
        is_low = b.fcmp_ordered("<", share, constant(share.type, 0.5))
        near = b.select(is_low, b.fadd(lower, times(gap, share)), b.fsub(upper, times(gap, rest)))
        is_finite = b.fcmp_ordered("<", gap, constant(gap.type, float("inf")))
        return b.select(is_finite, near, _mixed(emit, lower, upper, share))

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        """It goes to the two nearest values. Those that tie for either share equally."""
        point, place = cells.reduced(self.name, FLOAT64), (cells.counts(FLOAT64) - 1) * cells.q
        offset = place - (place + _ROUNDER - _ROUNDER)
        share = offset - (offset * 0 - 1).unless(offset.at_least(0).ties(offset))

        def side(name: str, sign: int, share: Term) -> tuple[Term, Term]:
            """The nearest value on one side, and the gradient of each that ties for it."""

            def candidates(updates: Updates) -> Term:
                values, own = updates.values(FLOAT64), updates.of_cell(point) * sign
                return values.where((values * sign).at_least(own).ties(own), -sign * float("inf"))

            nearest = cells.combined(name, candidates, -sign * float("inf"))
            ties = cells.combined("add", lambda x: x.values(FLOAT64).ties(x.of_cell(nearest)), 0)
            return nearest, dy * share / ties.at_least(1)

        sides = side("max", 1, -share + 1), side("min", -1, share)

        def slope(updates: Updates) -> Term:
            values = updates.values(FLOAT64)
            lower, upper = (
                updates.of_cell(each).where(values.ties(updates.of_cell(at))) for at, each in sides
            )
            return lower + upper

        return Gradients(cells.per_update(slope, dy.dtype))


@declare
class Median(Quantile):
    name, takes_q = "median", False

    def _between(self, emit: Reducer, lower: Value, upper: Value, share: Value) -> Value:
        return _mixed(emit, lower, upper, share)


def _mixed(emit: Reducer, lower: Value, upper: Value, share: Value) -> Value:
    rest = emit.b.fsub(constant(share.type, 1.0), share)
    return emit.b.fadd(emit.numbers.product(lower, rest), emit.numbers.product(upper, share))
