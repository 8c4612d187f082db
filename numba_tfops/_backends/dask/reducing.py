"""One chunk of a scatter's result, built up from pieces of the updates that arrive in order."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.cpu.resuming import Resume, empty_states, relabel
from numba_tfops._backends.requests import Scatter
from numba_tfops._core.casting import cast
from numba_tfops._core.combiners import UPDATE
from numba_tfops._core.dtypes import INT64, native, widened
from numba_tfops._core.types import Shape

from .routing import Fault, apply_rows, filled, positions_in


class Piece(NamedTuple):
    """The updates of one batch that land in one chunk."""

    rows: np.ndarray
    updates: np.ndarray
    positions: np.ndarray  # among all the updates; empty except for the arg forms


class Progress(NamedTuple):
    """What a chunk has become so far. Dask may run a task twice, so no task changes one."""

    rows: Any = None  # their values, with halves widened; or their states; None before any
    waiting: tuple[Piece, ...] = ()


@dataclass(frozen=True)
class Reducer:
    """`model` is the scatter that makes one chunk, as rows. Its one update is a dummy."""

    model: Scatter[np.ndarray]
    shape: Shape  # the chunk's
    keeps_states: bool

    @staticmethod
    def of(request: Scatter[Any], shape: Shape) -> "Reducer":
        depth, dtype = request.indices.depth, request.updates.dtype
        moves = request.combiner is UPDATE and request.is_plain
        rows, columns = prod(shape[:depth]), prod(shape[depth:])
        indices = positions_in(np.zeros(1, INT64), (rows, columns))
        updates = np.zeros((1, columns), dtype if moves else native(dtype))
        model = replace(request, shape=(rows, columns), indices=indices, updates=updates, base=None)
        if model.fill is not None:
            model.fill = model.fill.astype(model.dtype)
        return Reducer(model, shape, request.base is None and not moves and 0 not in shape)

    def start(self, chunk: np.ndarray | None = None) -> Progress:
        return Progress(None if chunk is None else chunk.reshape(self.model.shape))

    def absorb(self, progress: Progress, fault: Fault | None, *pieces: Piece) -> Progress:
        if fault:
            return progress
        waiting = progress.waiting + tuple(piece for piece in pieces if piece.rows.size)
        # Applying pieces costs a copy of the chunk, so they wait until they are as large as it.
        if (
            sum(x.nbytes for piece in waiting for x in piece)
            < prod(self.shape) * self.model.updates.itemsize
        ):
            return Progress(progress.rows, waiting)
        return Progress(self._applied(progress.rows, waiting))

    def finish(self, dtype: np.dtype, progress: Progress) -> np.ndarray:
        rows = self._applied(*progress)
        if self.keeps_states:
            rows = HOST.run(Resume(self.model, rows, finishes=True))  # type: ignore[arg-type]
        return cast(rows, dtype, "the result").reshape(self.shape)

    def _applied(self, rows: Any, pieces: tuple[Piece, ...]) -> np.ndarray:
        """`rows` in a new array that has taken the pieces."""
        model, dtype = self.model, self.model.updates.dtype
        if self.keeps_states:
            rows = empty_states(model) if rows is None else HOST.copy(rows)
        elif rows is None or 0 in self.shape:
            rows = filled(model.shape, model.dtype, model.fill)
        else:
            dtype = dtype if model.combiner is UPDATE else widened(dtype)
            rows = HOST.copy(cast(rows, dtype, "tensor"), model.shape)
        if not (pieces and rows.size):
            return rows
        if model.combiner.state == "Contest":  # so that the winners are relabelled once
            pieces = (Piece(*map(np.concatenate, zip(*pieces, strict=True))),)
        for piece in pieces:
            updates = np.broadcast_to(piece.updates, (len(piece.rows), *self._row(piece)))
            updates = cast(updates, dtype, "updates").reshape(len(piece.rows), -1)
            if not self.keeps_states:
                apply_rows(model.combiner, rows, piece.rows, updates)
                continue
            some = replace(
                model,
                indices=positions_in(piece.rows, model.shape),
                updates=np.ascontiguousarray(updates),
            )
            HOST.run(Resume(some, rows), rows)  # type: ignore[arg-type]
            if model.combiner.state == "Contest":
                relabel(model, rows, piece.positions)
        return rows

    def _row(self, piece: Piece) -> Shape:
        return self.shape[len(self.shape) - piece.updates.ndim + 1 :]
