"""Axes that go on past their ends: what `pad`, `roll` and `tile` read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .slices import clamped


class Window(NamedTuple):
    """`length` places from `start` on, along an axis of `size` that a mode of `np.pad` extends."""

    size: int
    start: int
    length: int
    mode: str  # "wrap", "symmetric", "reflect" or "edge"

    @property
    def is_whole(self) -> bool:
        return not self.start and self.length == self.size

    def pieces(self) -> Iterator[tuple[slice, slice]]:
        """Ranges of the window, each with the range of the axis that is broadcast over it."""
        done = 0
        while done < self.length:
            run, count = self._run(self.start + done)
            count = min(count or len(run), self.length - done)
            yield slice(done, done + count), clamped(run[:count])
            done += count

    def positions(self) -> np.ndarray:
        """The place along the axis of each place in the window."""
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
        """After how many places it repeats, unless it only repeats its ends."""
        return self.size if self.mode == "wrap" else self._mirror + (self.mode == "symmetric")

    def _run(self, place: int) -> tuple[range, int]:
        """What is read from `place` on, and how often if that is one end again and again."""
        if 0 <= place < self.size:
            return range(place, self.size), 0
        if self._repeats_ends:
            return (range(1), -place) if place < 0 else (range(self.size)[-1:], self.length)
        place %= self.period
        rising = self.size if self.mode == "wrap" else self.period // 2
        if place < rising:
            return range(place, rising), 0
        return range(self._mirror - place, self._mirror - self.period, -1), 0
