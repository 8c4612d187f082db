"""The in-place scatters, and what `scatter_nd` shares with them, as emitted code."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from numba_tfops._backends.strided import zero_divisor
from numba_tfops._codegen.arithmetic import Arithmetic, Value
from numba_tfops._core.combiners import COMBINERS
from numba_tfops._core.indexing import check_scatter
from numba_tfops._ops.scatter_arguments import ambiguous_indices

from . import elements
from .arguments import Argument
from .indices import Indices, read_indices
from .views import View, Words, each
from .words import Word


@dataclass(frozen=True)
class Scatter:
    """A scatter of one depth, whose shapes have been checked."""

    indices: Indices
    updates: View
    dtype: np.dtype  # what the updates are converted to
    dims: Words  # the target's indexed axes
    row: Words  # and its others

    def apart(self, target: View) -> "Scatter":
        return replace(self, indices=self.indices.apart(target), updates=self.updates.apart(target))

    def updates_at(self, where: list[Word]) -> View:
        return self.updates.broadcast(self.indices.outer + self.row).at(where)

    def load(self, update: Word) -> Value:
        value = elements.load(update, self.updates.dtype)
        return elements.convert(update.builder, value, self.updates.dtype, self.dtype)

    def apply(self, op: str, target: View) -> None:
        arithmetic = Arithmetic(target.code.builder)

        def combine(cell: Word, update: Word) -> None:
            old = elements.load(cell, self.dtype)
            new = arithmetic.combine(op, self.dtype.kind, old, self.load(update))
            elements.store(cell, self.dtype, new)

        with self.indices.hits(self.dims) as (where, cell):
            each([target.at(cell), self.updates_at(where)], combine)

    def check_divisors(self) -> None:
        code = self.indices.code
        with self.indices.hits(self.dims) as (where, _), code.loops(self.row) as column:
            divisor = elements.load_word(self.updates_at(where + column).data, self.updates.dtype)
            code.fail_if(divisor.equals(0), zero_divisor, where)


def checked_scatters(
    indices: Indices, updates: View, dtype: np.dtype, shape: Words, name: str
) -> Iterator[Scatter]:
    """Each depth that the ranks allow; a loop's body is emitted under a test for that depth.

    There are several only for a scalar update, whose rank says nothing.
    """
    code = indices.code
    if not shape:
        raise ValueError(f"{name} must have rank 1 or more, got shape ()")
    if indices.form == "positions" and not updates.ndim and len(shape) > 1:
        code.fail_if(indices.outer[0] > 0, ambiguous_indices, indices.outer[0], shape)
    depths, matches = [], []
    for depth in range(len(shape) + 1):
        expected = indices.outer + shape[depth:]
        if indices.known_depth in (None, depth) and updates.ndim in (0, len(expected)):
            sizes = zip(updates.shape, expected, strict=False)
            clash = code.any(~(size.equals(1) | size.equals(wanted)) for size, wanted in sizes)
            depths.append(depth)
            matches.append(indices.depth.equals(depth) & ~clash)
    code.fail_if(~code.any(matches), check_scatter, shape, indices.shape, updates.shape, name)
    for depth in depths:
        with code.when(indices.depth.equals(depth)):
            yield Scatter(indices, updates, dtype, shape[:depth], shape[depth:])


def in_place(
    op: str,
    ref: Argument,
    indices: Argument,
    updates: Argument,
    use_locking: Argument,
    bad_indices_policy: Argument,
    wrap_negative: Argument,
    deterministic: Argument,
) -> Argument:
    if use_locking.literal():
        raise TypeError(
            "use_locking=True is not supported, as the lock is Python's: "
            "give each thread its own part of ref"
        )
    deterministic.flag()  # a serial loop suits either value
    target = ref.writable()
    COMBINERS[op].check_defined(target.dtype, "ref")
    values = updates.read_for(target.dtype)
    tuples = read_indices(indices, bad_indices_policy, wrap_negative, positions=True)
    for scatter in checked_scatters(tuples, values, target.dtype, target.shape, "ref"):
        tuples.check(scatter.dims, target.shape)
        if op == "div" and target.dtype.kind in "iu":
            scatter.check_divisors()
        scatter.apart(target).apply(op, target)
    return ref
