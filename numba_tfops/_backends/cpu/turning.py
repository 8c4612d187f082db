"""Work on a view with moved or reversed axes in the order of its memory, and turn the result back.

That costs a copy of the result, but gives the kernels long runs in place of single elements.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from numba_tfops._backends.indices import U
from numba_tfops._backends.requests import Gather, Scatter
from numba_tfops._core.types import S, Shape, Strided
from numba_tfops._core.view import View

from . import tuning


class Turn(NamedTuple):
    """A new order and direction for the axes on either side of some indexed ones."""

    axis: int  # the first of those, before the turn
    others: tuple[int, ...]  # numbered as if the indexed axes were not there
    before: int  # how many of them now come first
    flipped: frozenset[int]

    @staticmethod
    def of(array: Strided, axis: int = 0, count: int = 0) -> "Turn":
        """The one that puts `array` in order. It has `count` indexed axes."""
        indexed = zip(array.shape[axis : axis + count], array.strides[axis:], strict=False)
        step = min((abs(stride) for size, stride in indexed if size > 1), default=0)
        strides = array.strides[:axis] + array.strides[axis + count :]
        others = sorted(range(len(strides)), key=lambda at: -abs(strides[at]))
        before = sum(abs(stride) > step for stride in strides)
        return Turn(axis, tuple(others), before, frozenset(x for x in others if strides[x] < 0))

    def shape(self, shape: Shape) -> Shape:
        return tuple(shape[at] for at in self._order(len(shape)))

    def forth(self, array: U) -> U:
        return self._flip(array).transpose(self._order(array.ndim))

    def back(self, array: U) -> U:
        order = self._order(array.ndim)
        return self._flip(array.transpose([order.index(at) for at in range(array.ndim)]))

    def _places(self, others: Sequence[int] | frozenset[int], rank: int) -> list[int]:
        return [at + (rank - len(self.others)) * (at >= self.axis) for at in others]

    def _order(self, rank: int) -> list[int]:
        others, end = self._places(self.others, rank), self.axis + rank - len(self.others)
        return [*others[: self.before], *range(self.axis, end), *others[self.before :]]

    def _flip(self, array: U) -> U:
        flipped = self._places(self.flipped, array.ndim)
        return array[
            (*(slice(None, None, -1 if at in flipped else 1) for at in range(array.ndim)), ...)
        ]


def _columns(array: Strided, row: Shape) -> int:
    """How many of the last elements are contiguous, among those of a row."""
    count = 1
    for size, stride in zip(row[::-1], array.strides[::-1], strict=False):
        if size > 1 and stride != count * array.itemsize:
            break
        count *= size
    return count


def turned_reduction(request: Scatter[S]) -> tuple[Scatter[S], Turn] | None:
    """None unless the turn gives longer runs."""
    updates, axis, slices = request.updates, request.axis, request.slices
    end = axis + len(request.indices.outer)
    is_whole = updates.ndim == len(slices) and (
        updates.shape[:axis] + updates.shape[end:] == slices[:axis] + slices[end:]
    )
    if not is_whole or prod(request.shape) > 2 * prod(slices):  # turning it back would cost more
        return None
    turn = Turn.of(updates, axis, end - axis)
    turned = replace(
        request,
        shape=turn.shape(request.shape),
        updates=turn.forth(updates),
        weights=None if request.weights is None else turn.forth(request.weights),
        axis=turn.before,
    )
    gains = _columns(turned.updates, turned.row) > _columns(updates, request.row)
    return (turned, turn) if gains else None


def turned_gather(request: Gather[View]) -> tuple[Gather[View], Turn] | None:
    """None unless the turn makes runs of a few bytes much longer."""
    params, layout = request.params, request.layout
    turn = Turn.of(params, layout.axis, layout.depth)
    is_small = prod(layout.shape) <= tuning.TINY_COPY
    if layout.batch_dims or is_small or request.indices.count < tuning.FEWEST_TURNED_INDICES:
        return None
    turned = turn.forth(params)
    now = _columns(params, params.shape[layout.axis + layout.depth :])
    then = _columns(turned, turned.shape[turn.before + layout.depth :])
    if now * params.itemsize >= tuning.SHORT_RUN_BYTES or then < tuning.TURNED_GAIN * now:
        return None
    layout = layout._replace(axis=turn.before, shape=turn.shape(layout.shape))
    return replace(request, params=turned, layout=layout), turn
