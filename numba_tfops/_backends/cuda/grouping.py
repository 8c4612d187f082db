"""What a scatter derives from its indices alone, and an index plan therefore keeps."""

from math import prod
from typing import NamedTuple

from numba_tfops._backends.indices import Indices
from numba_tfops._core.dtypes import INT32, INT64
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View

from . import tuning
from .indices import locate
from .plans.walks import Spec, blocks_for
from .queue import Queue
from .tuning import BLOCK, DIGIT_BITS, LONG_RUN, SORT_GROUP, STAGE

_COUNT, _DISTRIBUTE = Spec("sorting.count_digits"), Spec("sorting.distribute")
_FIND_RUNS, _CLAIM = Spec("sorting.find_runs"), Spec("scattering.claim")
_ROW_BYTES = BLOCK * INT64.itemsize  # a count for each digit


class Keys(NamedTuple):
    rows: View  # each position's row, as an int32
    claims: View | None  # each row's last position


class Runs(NamedTuple):
    entries: View  # `row << shift | position`, sorted
    shift: int
    totals: View  # starts with the number of short runs and of long ones
    short: View  # a (start, end) in `entries` for each
    long: View


def keys_of(queue: Queue, indices: Indices[View], dims: Shape, claimed: bool) -> Keys:
    """For the unordered kernels."""

    def derive() -> Keys:
        count, rows = indices.count, prod(dims)
        keys = queue.empty((count,), INT32)
        _locate(queue, indices, dims, keys, 0)
        if not claimed:
            return Keys(keys, None)
        claims = queue.full((rows,), INT32, None, 0)
        queue.launch(_CLAIM, blocks_for(count), keys.address, count, rows, claims.address)
        return Keys(keys, claims)

    return (
        derive() if indices.memo is None else queue.once_for_a_plan(("keys", dims, claimed), derive)
    )


def runs_of(queue: Queue, indices: Indices[View], dims: Shape) -> Runs:
    """For the ordered kernels."""

    def derive() -> Runs:
        count, rows = indices.count, prod(dims)
        # Only "ignore" leaves entries that name the row past the last.
        bits = (rows - (indices.policy.mode != "ignore")).bit_length()
        shift = (count - 1).bit_length()
        if bits + shift > 63:
            raise ValueError(f"indices name {count} of {rows} rows, too many to sort on a GPU")
        entries = queue.empty((count,), INT64)
        _locate(queue, indices, dims, entries, shift)
        entries, totals = _sort(queue, entries, range(shift, shift + bits, DIGIT_BITS))
        short = queue.empty((min(count, rows), 2), INT64)
        long = queue.empty((min(count // (LONG_RUN + 1), rows), 2), INT64)
        lists = totals.address, short.address, long.address
        queue.launch(_FIND_RUNS, blocks_for(count), entries.address, count, shift, rows, *lists)
        return Runs(entries, shift, totals, short, long)

    return derive() if indices.memo is None else queue.once_for_a_plan(("runs", dims), derive)


def _locate(queue: Queue, indices: Indices[View], dims: Shape, into: View, shift: int) -> None:
    checks = indices.memo is None and indices.policy.can_refuse(dims)
    locate(queue, indices.arrays[0], dims, indices.policy, checks, into, shift)


def _sort(queue: Queue, entries: View, shifts: range) -> tuple[View, View]:
    """`entries`, stably sorted on the digits at `shifts`, and a row of zeros for the next step."""
    count = entries.size
    chunk = -(-count // (STAGE * tuning.SORTING_BLOCKS)) * STAGE
    blocks = -(-count // chunk)
    groups = -(-blocks // SORT_GROUP)
    # One allocation and one fill: the spare row, each pass's groups, then the blocks' counts.
    zeroed = 1 + len(shifts) * groups
    table = queue.empty((zeroed + blocks, BLOCK), INT64)
    queue.fill(table[:zeroed], None)
    counts = table.address + zeroed * _ROW_BYTES
    other = queue.empty(entries.shape, INT64) if shifts else entries
    for turn, shift in enumerate(shifts):
        sums = table.address + (1 + turn * groups) * _ROW_BYTES
        slots = entries.address, count, shift, chunk, counts, sums
        queue.launch(_COUNT, blocks, *slots)
        queue.launch(_DISTRIBUTE, blocks, *slots, other.address)
        entries, other = other, entries
    return entries, table
