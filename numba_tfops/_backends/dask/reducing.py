"""One chunk of a scatter's result, built up from pieces of the updates that arrive in order."""

from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._core.casting import cast
from numba_tfops._core.combiners import ADD, COMBINERS, NARROW_MEAN_UPDATES, UPDATE, Combiner
from numba_tfops._core.dtypes import FLOAT64, INT64, native, widened
from numba_tfops._core.floats import plain_floats
from numba_tfops._core.types import Shape

from .routing import Fault, apply_rows, as_rows, filled, reduce_rows


class Piece(NamedTuple):
    """The updates of one batch that land in one chunk."""

    rows: np.ndarray
    updates: np.ndarray
    positions: np.ndarray  # among all the updates; empty except for the arg forms


class Progress(NamedTuple):
    """What a chunk has become so far. Dask may run a task twice, so no task changes one.

    The arrays are None until they are needed.
    """

    values: Any = None  # as rows; halves are widened once updates reach them
    tally: Any = None  # the updates per row, or each cell's winning position
    long_sums: Any = None  # in double precision, for the rows whose mean has gone on in it
    waiting: tuple[Piece, ...] = ()


@dataclass(frozen=True)
class Reducer:
    combiner: Combiner
    shape: Shape  # the chunk's
    depth: int
    dtype: np.dtype  # the updates'
    alone: bool  # whether only the updates take part, as in `scatter_nd`
    fill: Any  # 0-d, or None for zero

    def start(self, chunk: np.ndarray | None = None) -> Progress:
        return Progress(None if chunk is None else as_rows(chunk, self.depth))

    def absorb(self, progress: Progress, fault: Fault | None, *pieces: Piece) -> Progress:
        if fault:
            return progress
        arrived = tuple(piece for piece in pieces if piece.rows.size)
        progress = progress._replace(waiting=progress.waiting + arrived)
        # Applying pieces costs a copy of the chunk, so they wait until they are as large as it.
        held = sum(array.nbytes for piece in progress.waiting for array in piece)
        return (
            progress if held < prod(self.shape) * self.dtype.itemsize else self._applied(progress)
        )

    def finish(self, progress: Progress) -> np.ndarray:
        values, tally, long_sums, _ = self._applied(progress)
        if self.combiner.finish == "position":
            tally[tally < 0] = self.fill
            return tally.reshape(self.shape)
        with plain_floats():
            if self.combiner.finish == "divide":
                _divide_rows(values, tally)
            if long_sums is not None:
                _divide_rows(long_sums, tally)
                values[tally > NARROW_MEAN_UPDATES] = long_sums[tally > NARROW_MEAN_UPDATES]
            result = values.astype(self.dtype, copy=False)
        if tally is not None:
            result[tally == 0] = np.zeros((), self.dtype) if self.fill is None else self.fill
        return result.reshape(self.shape)

    @property
    def _rows_shape(self) -> Shape:
        return prod(self.shape[: self.depth]), *self.shape[self.depth :]

    def _applied(self, progress: Progress) -> Progress:
        """`progress` in new arrays, with nothing left waiting."""
        combiner, shape = self.combiner, self._rows_shape
        if combiner.state == "position":
            return self._contested(progress)
        moves = combiner == UPDATE
        dtype = self.dtype if moves else widened(self.dtype)
        if progress.values is None:
            values = filled(shape, dtype, self.fill if moves else combiner.start(dtype))
        else:
            values = HOST.copy(cast(progress.values, dtype, "tensor"), shape)
        tally, long_sums = (None if x is None else x.copy() for x in progress[1:3])
        if tally is None and self.alone and not (moves or (combiner == ADD and self.fill is None)):
            tally = np.zeros(shape[0], INT64)
        for rows, updates, _ in progress.waiting:
            updates = cast(updates, dtype, "updates")
            if combiner.finish == "divide" and dtype != np.result_type(dtype, FLOAT64):
                long_sums = _add_to_means(values, long_sums, tally, rows, updates)
                continue
            apply_rows(COMBINERS[combiner.step], values, rows, updates)
            if tally is not None:
                apply_rows(ADD, tally, rows, np.ones((), INT64))
        return Progress(values, tally, long_sums)

    def _contested(self, progress: Progress) -> Progress:
        """`_applied` for the arg forms: each cell's best value, and where it came from."""
        shape, (best, winners, _, waiting) = self._rows_shape, progress
        if best is None or winners is None:
            best, winners = np.zeros(shape, native(self.dtype)), np.full(shape, -1, INT64)
        if not waiting:
            return Progress(best, winners.copy())
        rows, updates, positions = map(np.concatenate, zip(*waiting, strict=True))
        slots = reduce_rows(self.combiner, shape, rows, updates)
        rivals = reduce_rows(COMBINERS[self.combiner.step], shape, rows, updates)
        # The kernel judges the duel too, so that NaN, signed zeros and ties go as in memory.
        both = np.stack([best, rivals])
        duel = reduce_rows(self.combiner, (1, *shape), np.zeros(2, INT64), both)[0]
        won = (slots >= 0) & ((winners < 0) | (duel == 1))
        return Progress(np.where(won, rivals, best), np.where(won, positions[slots], winners))


def _add_to_means(
    sums: np.ndarray, long_sums: Any, tally: Any, rows: np.ndarray, updates: np.ndarray
) -> Any:
    """Tally the updates. A row's early ones go to `sums`, the rest to the `long_sums` returned."""
    before = tally[rows]
    apply_rows(ADD, tally, rows, np.ones((), INT64))
    late, long = before > NARROW_MEAN_UPDATES, tally[rows] > NARROW_MEAN_UPDATES
    crossing = np.flatnonzero(long & ~late)  # the updates of the rows that become long here
    crossing = crossing[np.argsort(rows[crossing], kind="stable")]
    ranks = np.arange(len(crossing)) - np.searchsorted(rows[crossing], rows[crossing])
    late[crossing] = before[crossing] + ranks >= NARROW_MEAN_UPDATES
    apply_rows(ADD, sums, rows[~late], updates[~late])
    if late.any():
        wide = np.result_type(sums, FLOAT64)
        long_sums = np.zeros(sums.shape, wide) if long_sums is None else long_sums
        long_sums[rows[crossing]] = cast(sums[rows[crossing]], wide, "updates")
        apply_rows(ADD, long_sums, rows[late], cast(updates[late], wide, "updates"))
    return long_sums


def _divide_rows(totals: np.ndarray, counts: np.ndarray) -> None:
    parts = totals.reshape(len(totals), prod(totals.shape[1:]))
    parts = parts.view(totals.real.dtype)  # the two parts of a complex sum divide apart
    parts /= counts.astype(parts.dtype)[:, None]
