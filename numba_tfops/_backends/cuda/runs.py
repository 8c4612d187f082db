"""Launch the kernels that group positions by their rows. `kernels.runs` describes the result."""

from collections.abc import Callable, Hashable
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from numba_tfops._backends.indices import Indices
from numba_tfops._core.dtypes import INT64
from numba_tfops._core.indexing import IGNORE
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View

from . import tuning
from .indices import checked_offsets, gate_for, locate_rows
from .plans.walks import Slots, Spec, blocks_for, divisor
from .queue import Queue
from .tuning import BLOCK, DIGIT_BITS, SHUFFLED, SORT_GROUP, STAGE, TEAMS

_COUNT = Spec("sorting.count_digits")
_ROW_BYTES = BLOCK * INT64.itemsize  # a count for each digit


class Runs(NamedTuple):
    """They follow from the indices alone, so an index plan keeps them."""

    entries: View  # `row << shift | position`, sorted. They are read only if they were shuffled.
    shift: int
    totals: View  # starts with each list's length, and then whether the entries were shuffled
    by_thread: View
    by_warp: View
    by_block: View
    has_every_row: bool  # or else the empty ones are not listed
    key: Hashable  # under which an index plan keeps them; False without one

    def for_each_list(self, queue: Queue, launch: Callable[[int, int, Slots], None]) -> None:
        """`launch(team, room, slots)` for each list that may hold any, longest runs first.

        Without a plan, its true length stays on the GPU.
        """
        parts: dict[int, Callable[[], None]] = {}
        for at, runs in reversed(list(enumerate((self.by_thread, self.by_warp, self.by_block)))):
            if runs.size:
                slots = self.entries.address, self.shift, self.totals.address, runs.address
                parts[at] = partial(launch, TEAMS[at], runs.shape[0], slots)
        if self.key and len(parts) > 1:
            queue.unless_zero((self.key, "lengths"), self.totals[: len(TEAMS)], parts)
        else:
            for part in parts.values():
                part()


def blocks_for_teams(team: int, jobs: int) -> int:
    """Warps and blocks loop over the jobs, of which there are usually far fewer than the most."""
    return blocks_for(jobs) if team == 1 else min(blocks_for(jobs * team), tuning.FOLDING_BLOCKS)


def runs_of(queue: Queue, indices: Indices[View], dims: Shape, team: int | None = None) -> Runs:
    """Each run goes to the team that suits its length, unless one `team` is given for all."""
    count, rows = indices.count, prod(dims)
    limits = (tuning.THREAD_RUN, tuning.WARP_RUN) if team is None else (0, count * (team < BLOCK))
    from_offsets, is_planned = indices.form == "offsets", indices.memo is not None
    key = "runs", dims, limits
    method = "offsets" if from_offsets else "rows" if rows <= count else "entries"
    has_every_row = method != "entries" and team is None

    def derive() -> Runs:
        if from_offsets:
            gate = queue.new_gate()
            given = entries = checked_offsets(queue, indices.arrays[0], count, gate=gate)
            shift, totals = 0, queue.full((SHUFFLED + 1,), INT64, None)
        else:
            # Only "ignore" leaves entries that name the row past the last.
            bits = (rows - (indices.policy.mode != "ignore")).bit_length()
            gate = gate_for(queue, indices, dims)
            given, shift = locate_rows(queue, indices, dims, gate)
            entries = queue.empty(given.shape, INT64) if bits else given
            entries, _, totals = sort(queue, given, entries, range(shift, shift + bits, DIGIT_BITS))
        spans = zip((0, *limits), (*limits, count), strict=True)
        rooms = [min(count // (low + 1), rows) * (high > low) for low, high in spans]
        rooms[0] = rows if has_every_row else rooms[0]
        lists = [queue.empty((room, 3), INT64) for room in rooms]
        shortest = 0 if has_every_row else 1
        slots: Slots = given.address, entries.address, count, shift, rows, shortest
        slots += *limits, totals.address, *(each.address for each in lists), *gate
        blocks = blocks_for(count) if method == "entries" else -(-rows // (BLOCK - 1))
        queue.launch(Spec("runs.find_runs", (method,)), blocks, *slots)
        by_thread, by_warp, by_block = lists
        return Runs(
            entries, shift, totals, by_thread, by_warp, by_block, has_every_row, is_planned and key
        )

    return queue.once(key, derive, is_planned)


def nonzero(queue: Queue, mask: View, result: View) -> None:
    """A stable sort leaves the true positions last."""
    entries, shift = locate_rows(queue, Indices.of(mask[..., None], IGNORE, (2,)), (2,))
    spare, count = queue.empty(entries.shape, INT64), result.shape[1]
    trues = sort(queue, entries, spare, range(shift, shift + 1), may_skip=False)[0][-count:]
    for axis, size in enumerate(mask.shape):
        slots = result[axis].address, count, trues.address, shift
        divisors = *divisor(prod(mask.shape[axis + 1 :])), *divisor(size)
        queue.launch(Spec("indexing.unravel"), blocks_for(count), *slots, *divisors)


def sort(
    queue: Queue, entries: View, spare: View, shifts: range, may_skip: bool = True
) -> tuple[View, View, View]:
    """Sort stably on the digits at `shifts`. Gives the result, the other buffer, and new totals.

    If it `may_skip`, entries that are in order stay where they are, and the totals tell so.
    """
    count = entries.size
    chunk = -(-count // (STAGE * tuning.SORTING_BLOCKS)) * STAGE
    blocks = -(-count // chunk)
    groups = -(-blocks // SORT_GROUP)
    # One allocation and one fill: the totals, each pass's groups, then the blocks' counts.
    zeroed = 1 + len(shifts) * groups
    table = queue.empty((zeroed + blocks, BLOCK), INT64)
    queue.fill(table[:zeroed], None)
    counts, shuffled = table.address + zeroed * _ROW_BYTES, table[0, SHUFFLED : SHUFFLED + 1]
    distribute = Spec("sorting.distribute", (tuning.sort_resident(queue.capability),))
    if not may_skip:
        queue.fill(shuffled, np.ones((), INT64))
    for turn, shift in enumerate(shifts):
        sums = table.address + (1 + turn * groups) * _ROW_BYTES
        slots = entries.address, count, shift, chunk, counts, sums, shuffled.address
        queue.launch(_COUNT, blocks, *slots, may_skip and not turn)
        queue.launch(distribute, blocks, *slots, spare.address)
        entries, spare = spare, entries
    return entries, spare, table[0]
