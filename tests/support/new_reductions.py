"""Reductions that the package lacks. Each is all that adding it would take."""

from numba_tfops._reductions.casts import I64, part_type
from numba_tfops._reductions.derivatives import Gradients
from numba_tfops._reductions.record import Field, Reduction


class Xor(Reduction):
    """Has the default state: one value, which starts at 0."""

    name, kinds, merges = "xor", "iu", "iu"

    def step(self, emit, state, update):
        return [emit.b.xor(state[0], update.value[0])]


class RootMeanSquare(Reduction):
    """Has a last step, and a gradient."""

    name, kinds, gradient_uses = "rms", "f", "values"

    def step(self, emit, state, update):
        square = emit.combined("mul", update.value, update.value)
        return emit.combined("add", state, emit.or_zero(update.present, square))

    def finish(self, emit, state, count, ddof):
        size = emit.as_float(count, part_type(emit.recipe.working))
        return [emit.numbers.root(emit.b.fdiv(state[0], size))]

    def gradient(self, cells, dy):
        shares = dy / (cells.reduced(self.name) * cells.counts(dy.dtype))
        return Gradients(cells.per_update(lambda x: x.of_cell(shares) * x.values(), dy.dtype))


class Bounds(Reduction):
    """Has two fields, and three results."""

    name, kinds, results = "bounds", "f", ("value", "value", "integer")

    def fields(self, recipe):
        return [Field(recipe.working, float("inf")), Field(recipe.working, -float("inf"))]

    def step(self, emit, state, update):
        low = emit.combined("min", state[:1], update.value)
        high = emit.combined("max", state[1:], update.value)
        return emit.chosen(update.present, low + high, state)

    def finish(self, emit, state, count, ddof):
        return [[*state, emit.spread(count)][emit.recipe.result_number]]


class LowMedian(Reduction):
    """Needs the whole segment."""

    name, kinds, needs_segment = "low_median", "iuf", True

    def pick(self, emit, count, ranked, q):
        return ranked(emit.b.lshr(emit.b.sub(count, I64(1)), I64(1)))[0]
