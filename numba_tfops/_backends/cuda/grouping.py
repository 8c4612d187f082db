"""What a scatter derives from its indices alone, and an index plan therefore keeps."""

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

from numba_tfops._backends.device import Scatter
from numba_tfops._backends.strided import NO_FAULT
from numba_tfops._core.types import Shape

from . import tuning
from .array import GpuArray
from .indices import can_fail, locate
from .plans.walks import Spec, blocks_for
from .queue import INT32, INT64, Queue
from .tuning import BLOCK, DIGIT_BITS, LONG_RUN, SORT_GROUP, STAGE

_COUNT, _DISTRIBUTE = Spec("sorting.count_digits"), Spec("sorting.distribute")
_FIND_RUNS, _CLAIM = Spec("sorting.find_runs"), Spec("scattering.claim")
_ROW_BYTES = BLOCK * INT64.itemsize  # a count for each digit


class Keys(NamedTuple):
    rows: GpuArray  # each position's row, as an int32
    claims: GpuArray | None  # each row's last position


class Runs(NamedTuple):
    entries: GpuArray  # `row << shift | position`, sorted
    shift: int
    totals: GpuArray  # starts with the number of short runs and of long ones
    short: GpuArray  # a (start, end) in `entries` for each
    long: GpuArray


def keys_of(queue: Queue, scatter: Scatter, dims: Shape, claimed: bool) -> Keys | int:
    """For the unordered kernels; or else the first bad position."""

    def derive() -> Keys | int:
        count, rows = prod(scatter.indices.shape[:-1]), prod(dims)
        keys = queue.empty((count,), INT32)
        if (fault := _locate(queue, scatter, dims, keys, 0)) != NO_FAULT:
            return fault
        if not claimed:
            return Keys(keys, None)
        claims = queue.full((rows,), INT32, None, 0)
        queue.launch(_CLAIM, blocks_for(count), keys.address, count, rows, claims.address)
        return Keys(keys, claims)

    return remembered(queue, scatter.memo, ("keys", dims, claimed), derive)


def runs_of(queue: Queue, scatter: Scatter, dims: Shape) -> Runs | int:
    """For the ordered kernels; or else the first bad position."""

    def derive() -> Runs | int:
        count, rows = prod(scatter.indices.shape[:-1]), prod(dims)
        # Only "ignore" leaves entries that name the row past the last.
        bits = (rows - (scatter.policy.mode != "ignore")).bit_length()
        shift = (count - 1).bit_length()
        if bits + shift > 63:
            raise ValueError(f"indices name {count} of {rows} rows, too many to sort on a GPU")
        entries = queue.empty((count,), INT64)
        if (fault := _locate(queue, scatter, dims, entries, shift)) != NO_FAULT:
            return fault
        entries, totals = _sort(queue, entries, range(shift, shift + bits, DIGIT_BITS))
        short = queue.empty((min(count, rows), 2), INT64)
        long = queue.empty((min(count // (LONG_RUN + 1), rows), 2), INT64)
        lists = totals.address, short.address, long.address
        queue.launch(_FIND_RUNS, blocks_for(count), entries.address, count, shift, rows, *lists)
        return Runs(entries, shift, totals, short, long)

    return remembered(queue, scatter.memo, ("runs", dims), derive)


def remembered(queue: Queue, memo: dict[Any, Any] | None, key: Any, make: Callable[[], Any]) -> Any:
    """Each stream keeps its own, so that none reads what another has yet to write.

    What is made under graph capture is written only when the graph runs, so it is not kept.
    """
    if memo is None:
        return make()
    key = queue.library, queue.gpu, queue.gpu.identity_of(queue.stream), key
    if key in memo:
        return memo[key]
    return make() if queue.gpu.is_capturing(queue.stream) else memo.setdefault(key, make())


def _locate(queue: Queue, scatter: Scatter, dims: Shape, into: GpuArray, shift: int) -> int:
    checks = scatter.memo is None and can_fail(dims, scatter.policy)
    return locate(queue, scatter.indices, dims, scatter.policy, checks, into, shift)


def _sort(queue: Queue, entries: GpuArray, shifts: range) -> tuple[GpuArray, GpuArray]:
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
