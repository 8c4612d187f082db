"""Which chunk of a target owns each index, and which bad index comes first."""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from numba_tfops._backends.cpu.device import HOST
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Gather, Scatter
from numba_tfops._core.indexing import STRICT, Policy, bad_index
from numba_tfops._core.types import Shape, T
from numba_tfops._reductions.record import Reduction

from .graph import Block, Chunks, edges


class Fault(NamedTuple):
    """An error that is held back until it is known to be the first."""

    position: Shape  # among all the indices
    error: Exception


class Group(NamedTuple):
    """The indices of one batch that one chunk owns, in their order."""

    slots: np.ndarray  # their flat positions in the batch
    rows: np.ndarray  # the rows that they name, counted in C order within the owner


@dataclass(frozen=True)
class Router:
    chunks: Chunks  # of the target's indexed axes
    policy: Policy
    shape: Shape  # the whole target's, for errors
    tuples: bool  # whether errors quote an index as a list
    name: str

    @staticmethod
    def of(chunks: Chunks, indices: Indices[T]) -> "Router":
        return Router(
            chunks, indices.policy, indices.into, indices.form != "positions", indices.name
        )

    def route(
        self, indices: np.ndarray, batch: Block, bases: np.ndarray | int = 0
    ) -> tuple[Fault | None, list[Group]]:
        """The first bad index of a batch, and a group for each owner, in C order.

        `bases` gives each index's flat place along any axes that precede the indexed ones.
        """
        count = prod(batch.shape)
        indices = indices.reshape(count, len(self.chunks))
        owner_count = prod(map(len, self.chunks))
        owners, rows = np.zeros(count, np.int64), np.zeros(count, np.int64) + bases
        outside = np.zeros(count, bool)
        for column, sizes in zip(indices.T, self.chunks, strict=True):
            cells = self.policy.cells(column, sum(sizes))
            outside |= (cells < 0) | (cells >= sum(sizes))
            starts = np.array(edges(sizes)[:-1])
            chunk = np.searchsorted(starts[1:], cells, "right")
            owners = owners * len(sizes) + chunk
            rows = rows * np.array(sizes)[chunk] + (cells - starts[chunk])
        owners[outside] = owner_count
        # NumPy's stable sort takes linear time on integers of up to 16 bits.
        order = np.argsort(owners.astype(np.min_scalar_type(owner_count)), kind="stable")
        *owned, strays = np.split(
            order, np.bincount(owners, minlength=owner_count + 1).cumsum()[:-1]
        )
        groups = [Group(slots.copy(), rows[slots]) for slots in owned]
        if not strays.size or self.policy.mode == "ignore":
            return None, groups
        position, index = position_of(strays[0], batch), indices[strays[0]].tolist()
        error = bad_index(position, index if self.tuples else index[0], self.shape, self.name)
        return Fault(position, error), groups


def position_of(slot: int, batch: Block) -> Shape:
    offsets = np.unravel_index(slot, batch.shape)
    return tuple(start + int(offset) for start, offset in zip(batch.origin, offsets, strict=True))


def first_fault(*faults: Fault | None, final: bool = False) -> Fault | None:
    """Raise the first of `faults`, which cover the indices from their start.

    A bad index is reported ahead of any zero divisor, so that is passed on until the `final` check.
    """
    found = [fault for fault in faults if fault]
    bad_indices = [fault for fault in found if isinstance(fault.error, IndexError)]
    first = min(bad_indices or found, key=lambda fault: fault.position, default=None)
    if first and (bad_indices or final):
        raise first.error
    return first


def as_rows(array: np.ndarray, depth: int) -> np.ndarray:
    """`array` with its first `depth` axes made into one: a view, if it is C-contiguous."""
    return array.reshape(prod(array.shape[:depth]), *array.shape[depth:])


def take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return HOST.run(Gather.rows(array, positions_in(rows, array.shape)))


def apply_rows(
    reduction: Reduction, target: np.ndarray, rows: np.ndarray, updates: np.ndarray
) -> None:
    HOST.run(
        Scatter(reduction, target.shape, positions_in(rows, target.shape), updates, target), target
    )


def filled(shape: Shape, dtype: np.dtype, fill: np.ndarray | None) -> np.ndarray:
    return HOST.empty(shape, dtype, zeros=True) if fill is None else HOST.copy(fill, shape)


def positions_in(rows: np.ndarray, shape: Shape) -> Indices[np.ndarray]:
    return Indices.of(rows, STRICT, shape, "positions")
