"""Which source positions `pad`, `roll` and `tile` read, along an axis extended past its ends."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .slices import clamped


class Window(NamedTuple):
    """`length` positions from `start` on, in an axis of `size` that is extended as by `np.pad`.

    For example, `Window(size=3, start=-2, length=6, mode="wrap")` reads 1, 2, 0, 1, 2, 0.
    """

    size: int
    start: int
    length: int
    mode: str  # "wrap", "symmetric", "reflect" or "edge"

    @property
    def is_whole(self) -> bool:
        return not self.start and self.length == self.size

    def pieces(self) -> Iterator[tuple[slice, slice]]:
        """Pairs `(where, taken)`, such that `window[where] = axis[taken]` fills the window."""
        done = 0
        while done < self.length:
            run, count = self._run(self.start + done)
            count = min(count or len(run), self.length - done)
            yield slice(done, done + count), clamped(run[:count])
            done += count

    def positions(self) -> np.ndarray:
        """For each position in the window, the position in the axis that it reads."""
        narrow = np.int32 if self.size < 2**31 else np.int64
        if self.length > self.period and not self._repeats_ends:
            period = self._replace(length=self.period).positions()
            return np.tile(period, -(-self.length // self.period))[: self.length]
        places = np.empty(self.length, narrow)
        for where, taken in self.pieces():
            places[where] = np.arange(*taken.indices(self.size), dtype=narrow)
        return places

    @property
    def _repeats_ends(self) -> bool:
        return self.mode == "edge" or self.size == 1

    @property
    def _mirror(self) -> int:
        return 2 * self.size - 1 - (self.mode == "reflect")

    @property
    def period(self) -> int:
        """The period of the extended axis. It has no meaning if only the ends are repeated."""
        return self.size if self.mode == "wrap" else self._mirror + (self.mode == "symmetric")

    def _run(self, place: int) -> tuple[range, int]:
        """The run of positions that is read from `place` on, and a repeat count.

        The count is 0 unless the run is a single end element that is repeated.
        """
        if 0 <= place < self.size:
            return range(place, self.size), 0
        if self._repeats_ends:
            return (range(1), -place) if place < 0 else (range(self.size)[-1:], self.length)
        place %= self.period
        rising = self.size if self.mode == "wrap" else self.period // 2
        if place < rising:
            return range(place, rising), 0
        return range(self._mirror - place, self._mirror - self.period, -1), 0
