"""The logarithm of a sum of exponentials."""

from numba_tfops._core.dtypes import FLOAT64

from .arithmetic import Number, Value, constant
from .casts import cast
from .derivatives import Cells, Gradients, Term, Updates
from .functions import exp, log1p
from .record import REALS, Field, Recipe, Reducer, Reduction, State, Update, declare


@declare
class LogSumExp(Reduction):
    """Keeps the greatest value, and the sum of the others' exponentials over its own.

    So nothing overflows, and others that are tiny beside it are not rounded away.
    """

    name, kinds, results, works_in = "logsumexp", REALS, ("fraction",), "float64"
    gradient_uses = "values"

    def fields(self, recipe: Recipe) -> list[Field]:
        return [Field("float64", float("-inf")), Field("float64", 0.0)]

    def step(self, emit: Reducer, state: State, update: Update) -> State:
        b, (peak, others), (value,) = emit.b, state, update.value
        rises, zero = b.fcmp_ordered(">", value, peak), constant(peak.type, 0.0)
        gap = b.select(rises, b.fsub(peak, value), b.fsub(value, peak))
        ratio = exp(emit.numbers, b.select(b.fcmp_ordered("==", value, peak), zero, gap))
        rescaled = emit.numbers.product(b.fadd(others, constant(peak.type, 1.0)), ratio)
        changed = emit.chosen(rises, [value, rescaled], [peak, b.fadd(others, ratio)])
        return emit.chosen(update.present, changed, state)

    def finish(self, emit: Reducer, state: State, count: Value, ddof: Value) -> Number:
        total = emit.b.fadd(state[0], log1p(emit.numbers, state[1]))
        return cast(emit.b, "float64", emit.recipe.element, [total])

    def simplest(self, recipe: Recipe) -> Recipe:
        return recipe._replace(element="float64")

    def empty_value(self, dtype: object, skipna: bool, segments: bool) -> float:
        return float("-inf")

    def gradient(self, cells: Cells, dy: Term) -> Gradients:
        """The softmax. A value of -inf has none, even if all its cell's are."""
        totals = cells.reduced(self.name, FLOAT64)

        def slope(updates: Updates) -> Term:
            values = updates.values(FLOAT64, neutral=float("-inf"))
            gaps = (values - updates.of_cell(totals)).unless(
                values.ties(float("-inf")), float("-inf")
            )
            return gaps.exp() * updates.of_cell(dy)

        return Gradients(cells.per_update(slope, dy.dtype))
