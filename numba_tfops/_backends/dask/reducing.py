"""One chunk of a scatter's result, built up from pieces of the updates that arrive in order."""

from dataclasses import dataclass, replace
from itertools import repeat
from math import prod
from typing import NamedTuple

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.cpu.reduce.cells import empty_run, field_offset
from numba_tfops._backends.cpu.reduce.engines_plan import FIRST_POSITION
from numba_tfops._backends.requests import Resume, Scatter
from numba_tfops._core.casting import cast
from numba_tfops._core.dtypes import INT64, native, widened
from numba_tfops._core.types import Shape, T
from numba_tfops._reductions import UPDATE

from .routing import Fault, apply_rows, filled, positions_in


def position_fields(request: Scatter[T]) -> list[int]:
    """The numbers of the fields of its states that hold positions."""
    fields = [] if request.reduction.operation else request.recipe().fields
    return [number for number, field in enumerate(fields) if field.is_position]


def rules_of(request: Scatter[T]) -> tuple[object, ...]:
    """What a graph's name must tell of its reduction."""
    options = request.skipna, request.ddof, request.q, request.reduced
    return request.reduction.name, request.result_number, request.fill, *options


class Piece(NamedTuple):
    """The updates of one batch that land in one chunk."""

    rows: np.ndarray
    updates: np.ndarray
    positions: np.ndarray  # among all the updates; empty unless the states keep positions


class Progress(NamedTuple):
    """What a chunk has become so far. Dask may run a task twice, so no task changes one."""

    rows: np.ndarray | None = (
        None  # their values, with halves widened; or their states; None before any
    )
    waiting: tuple[Piece, ...] = ()


@dataclass(frozen=True)
class ChunkReducer:
    """`model` is the scatter that makes one chunk, as rows. Its one update is a dummy."""

    model: Scatter[np.ndarray]
    shape: Shape  # the chunk's
    keeps_states: bool

    @staticmethod
    def of(request: Scatter[T], shape: Shape, keeps_states: bool = False) -> "ChunkReducer":
        depth, dtype = request.indices.depth, request.updates.dtype
        moves = request.reduction is UPDATE and request.is_plain and not keeps_states
        rows, columns = prod(shape[:depth]), prod(shape[depth:])
        indices = positions_in(np.zeros(1, INT64), (rows, columns))
        updates = np.zeros((1, columns), dtype if moves else native(dtype))
        model = replace(request, base=None).on(repeat(updates))
        model.shape, model.indices = (rows, columns), indices
        if model.fill is not None:
            model.fill = model.fill.astype(model.dtype)
        return ChunkReducer(model, shape, request.base is None and not moves and 0 not in shape)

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
            rows = HOST.run(Resume(self.model, rows, "finish"))
        return cast(rows, dtype, "the result").reshape(self.shape)

    def _applied(self, rows: np.ndarray | None, pieces: tuple[Piece, ...]) -> np.ndarray:
        """`rows` in a new array that has taken the pieces."""
        model, dtype = self.model, self.model.updates.dtype
        if self.keeps_states:
            rows = HOST.copy(self.empty_states() if rows is None else rows)
        elif rows is None or 0 in self.shape:
            rows = filled(model.shape, model.dtype, model.fill)
        else:
            dtype = dtype if model.reduction is UPDATE else widened(dtype)
            rows = HOST.copy(cast(rows, dtype, "tensor"), model.shape)
        if not (pieces and rows.size):
            return rows
        if position_fields(model):  # so that those are relabelled once
            pieces = (Piece(*map(np.concatenate, zip(*pieces, strict=True))),)
        for piece in pieces:
            updates = np.broadcast_to(piece.updates, (len(piece.rows), *self._row(piece)))
            updates = cast(updates, dtype, "updates").reshape(len(piece.rows), -1)
            if not self.keeps_states:
                apply_rows(model.reduction, rows, piece.rows, updates)
                continue
            some = replace(
                model,
                indices=positions_in(piece.rows, model.shape),
                updates=np.ascontiguousarray(updates),
            )
            HOST.run(Resume(some, rows), rows)
            self.relabel(rows, piece.positions)
        return rows

    def empty_states(self) -> np.ndarray:
        rows, columns = self.model.shape
        run = empty_run(self.model.recipe(), columns)
        return np.broadcast_to(run, (rows, run.size))

    def relabel(self, states: np.ndarray, positions: np.ndarray) -> None:
        """Give the states' new positions, which count from FIRST_POSITION, their true values."""
        recipe, columns = self.model.recipe(), self.model.shape[1]
        for field in position_fields(self.model):
            start, end = (field_offset(recipe, columns, at) for at in (field, field + 1))
            kept = states[:, start:end].view(np.int64)
            is_new = kept >= FIRST_POSITION
            kept[is_new] = positions[kept[is_new] - FIRST_POSITION]

    def _row(self, piece: Piece) -> Shape:
        return self.shape[len(self.shape) - piece.updates.ndim + 1 :]
