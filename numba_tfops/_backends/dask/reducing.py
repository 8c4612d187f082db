"""One chunk of a scatter's result, built up from pieces of the updates that arrive in order."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.cpu.plans.scatter import sums_words
from numba_tfops._backends.cpu.scattering import add_to_sums, settle_sums
from numba_tfops._core.casting import cast
from numba_tfops._core.combiners import COMBINERS
from numba_tfops._core.dtypes import HALVES, element_of, native
from numba_tfops._core.types import Array, Shape

from .routing import Fault, as_rows, onto_rows

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)


class Piece(NamedTuple):
    """The updates of one batch that land in one chunk."""

    rows: np.ndarray
    updates: np.ndarray
    positions: np.ndarray  # among all the updates; empty except for the arg forms


class Progress(NamedTuple):
    """What a chunk has become so far. Dask may run a task twice, so no task changes one.

    The arrays are None until they are needed.
    """

    values: Array = None  # as rows; halves are widened once updates reach them
    tally: Array = None  # the updates per row, or each cell's winning position
    waiting: tuple[Piece, ...] = ()


@dataclass(frozen=True)
class Reducer:
    op: str
    shape: Shape  # the chunk's
    depth: int
    dtype: np.dtype  # the updates'
    alone: bool  # whether only the updates take part, as in `scatter_nd`
    fill: Array  # 0-d, or None for zero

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
        values, tally, _ = self._applied(progress)
        if COMBINERS[self.op].finish == "position":
            tally[tally < 0] = self.fill
            return tally.reshape(self.shape)
        if self._sums_words:
            result = np.empty(self._rows_shape, native(self.dtype))
            fill = np.zeros((), result.dtype) if self.fill is None else self.fill
            settle_sums(HOST, result, values, HOST.packed_native(fill))
            return result.astype(self.dtype, copy=False).reshape(self.shape)
        with np.errstate(all="ignore"):
            if self.op == "mean":
                _divide_rows(values, tally)
            result = values.astype(self.dtype, copy=False)
        if tally is not None:
            result[tally == 0] = 0 if self.fill is None else self.fill
        return result.reshape(self.shape)

    @property
    def _rows_shape(self) -> Shape:
        return prod(self.shape[: self.depth]), *self.shape[self.depth :]

    @property
    def _working_dtype(self) -> np.dtype:
        if self.op == "update":
            return self.dtype
        return _FLOAT32 if element_of(self.dtype) in HALVES else native(self.dtype)

    @property
    def _sums_words(self) -> int:
        """Nonzero for a mean whose float32 sums may go on in float64."""
        is_mean = self.op == "mean" and 0 not in self.shape
        return sums_words(self.dtype, self.shape[self.depth :]) if is_mean else 0

    def _applied(self, progress: Progress) -> Progress:
        """`progress` in new arrays, with nothing left waiting."""
        if COMBINERS[self.op].finish == "position":
            return self._contested(progress)
        if self._sums_words:
            return self._summed(progress)
        dtype, shape = self._working_dtype, self._rows_shape
        op = "add" if self.op == "mean" else self.op
        if progress.values is None:
            values = HOST.full(
                shape, dtype, self.fill if op == "update" else COMBINERS[op].start(dtype), 0
            )
        else:
            values = HOST.materialise(cast(progress.values, dtype, "tensor"), shape, None)
        tally = None
        starts_filled = self.op == "update" or (self.op == "add" and self.fill is None)
        if self.alone and not starts_filled:
            tally = np.zeros(shape[0], _INT64) if progress.tally is None else progress.tally.copy()
        for rows, updates, _ in progress.waiting:
            HOST.scatter_in_place(values, onto_rows(op, rows, cast(updates, dtype, "updates")))
            if tally is not None:
                HOST.scatter_in_place(tally, onto_rows("add", rows, np.ones((), _INT64)))
        return Progress(values, tally)

    def _summed(self, progress: Progress) -> Progress:
        """`_applied` for such a mean, with the CPU's runs of sums as its values."""
        shape, held = self._rows_shape, progress.values
        sums = np.zeros((shape[0], self._sums_words)) if held is None else held.copy()
        for rows, updates, _ in progress.waiting:
            add_to_sums(HOST, sums, shape, onto_rows("mean", rows, HOST.packed_native(updates)))
        return Progress(sums)

    def _contested(self, progress: Progress) -> Progress:
        """`_applied` for the arg forms: each cell's best value, and where it came from."""
        shape = self._rows_shape
        best, winners, waiting = progress
        if best is None or winners is None:
            best, winners = np.zeros(shape, native(self.dtype)), np.full(shape, -1, _INT64)
        if not waiting:
            return Progress(best, winners.copy())
        rows, updates, positions = map(np.concatenate, zip(*waiting, strict=True))
        slots = _reduced(self.op, rows, updates, shape)
        rivals = _reduced(COMBINERS[self.op].step, rows, updates, shape)
        # The kernel judges the duel too, so that NaN, signed zeros and ties go as in memory.
        duel = _reduced(self.op, np.zeros(2, _INT64), np.stack([best, rivals]), (1, *shape))[0]
        won = (slots >= 0) & ((winners < 0) | (duel == 1))
        return Progress(np.where(won, rivals, best), np.where(won, positions[slots], winners))


def _divide_rows(totals: np.ndarray, counts: Array) -> None:
    parts = totals.reshape(len(totals), prod(totals.shape[1:]))
    parts = parts.view(totals.real.dtype)  # the two parts of a complex sum divide apart
    parts /= counts.astype(parts.dtype)[:, None]


def _reduced(op: str, rows: np.ndarray, updates: np.ndarray, shape: Shape) -> np.ndarray:
    dtype, fill = (
        (_INT64, np.array(-1, _INT64))
        if COMBINERS[op].finish == "position"
        else (updates.dtype, None)
    )
    return HOST.scatter_new(shape, dtype, onto_rows(op, rows, updates), fill, None)
