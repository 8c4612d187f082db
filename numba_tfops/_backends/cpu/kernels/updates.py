"""Where a reduction finds each update and its weight."""

from collections.abc import Sequence
from typing import NamedTuple

from numba_tfops._core.views import Axis

from .locate import Locator


class Piece(NamedTuple):
    """An axis that is not indexed, and its stride in each array."""

    size: int
    target: int
    updates: int
    weights: int


class Updates(NamedTuple):
    """A slice is `pieces` runs of `columns` elements."""

    columns: int
    pieces: int
    item: int  # the bytes from one column to the next
    weight_item: int
    step: int  # the bytes from one position to the next
    weight_step: int
    low: int  # of the updates, where the offsets of `sources` start
    index_size: int  # of an index in `sources`; 0 if each position is its own
    in_target: Sequence[Axis]  # the pieces' offsets
    in_updates: Sequence[Axis]
    in_weights: Sequence[Axis]
    sources: Locator  # which gives offsets in the updates
