"""Launch a scatter. Its indices are checked before anything is written.

`Keys` and `Runs` follow from the indices alone, so an index plan keeps them.
"""

from dataclasses import replace
from functools import partial
from math import prod
from operator import invert
from typing import NamedTuple

import numpy as np

from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Scatter, indexed_first
from numba_tfops._core.dtypes import INT32, INT64, element_of, native
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View
from numba_tfops._reductions import ADD
from numba_tfops._reductions.record import ONE_WEIGHT

from . import tuning
from .indices import locate, readable, resolving
from .plans.scatter import (
    Fused,
    Geometry,
    method_of,
    plan_fold,
    plan_spread,
)
from .plans.walks import (
    Layout,
    Spec,
    alignment,
    blocks_for,
    layout_of,
    pattern,
)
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


class Scattering:
    """Some updates, into a non-empty target."""

    def __init__(self, queue: Queue, request: Scatter[View]) -> None:
        if request.reduction.name == "count" and not (request.skipna or request.sources):
            ones = queue.full((), INT64, np.ones((), INT64))
            request = replace(request, reduction=ADD, updates=ones, widened=None)
        self.given, request = request, request.from_first_axis()
        self.queue, self.request, self.op = queue, request, request.reduction.name
        self.outer, self.dims = request.indices.outer, request.dims
        self.count, self.rows = prod(self.outer), prod(self.dims)
        self.element = element_of(request.updates.dtype) or ""

    def into(self, target: View) -> None:
        """Apply the updates, or if the request has no base, reduce them over its fill."""
        queue, request, given = self.queue, self.request, self.given
        if request.sources:
            queue.check(request.sources, request.source_dims)
        whole, target = target, indexed_first(target, given.axis, given.indices.depth)
        grouping = self._group(target)
        fresh = request.base is None
        if fresh:
            queue.fill(whole, request.fill)
        staged, updates = queue.computable(target), queue.computable(request.updates)
        if isinstance(grouping, Runs):
            self._fold(staged, updates, grouping)
        else:
            if fresh and self.op != "update":
                self._seed(staged, grouping, request.fill)
            self._spread(self.op, layout_of(staged), staged.address, updates, grouping)
        if staged is not target:
            queue.copy(target, staged)

    def find_zero_divisor(self) -> None:
        shape, updates = self.request.shape, self.queue.computable(self.request.updates)
        keys = keys_of(self.queue, self.request.indices, self.dims, claimed=False)
        nowhere = Layout(shape, (0,) * len(shape), updates.dtype)
        self.queue.find_fault(
            partial(self._spread, "div", nowhere, 0, updates, keys), report=invert
        )

    def _group(self, target: View) -> Keys | Runs:
        queue, request = self.queue, self.request
        whole_words = queue.can_compute_on(target) and alignment(*target.span()) >= 4
        sizes = self.count, self.rows
        method = method_of(self.op, self.element, request.deterministic, *sizes, whole_words)
        if method == "sort" or not request.is_plain:
            return runs_of(queue, request.indices, self.dims)
        return keys_of(queue, request.indices, self.dims, claimed=method == "claim")

    def _geometry(self, target: Layout, address: int, updates: View) -> Geometry:
        aligned = alignment(address, updates.address)
        return Geometry(target, layout_of(updates), self.outer, len(self.dims), aligned)

    def _seed(self, target: View, keys: Keys, fill: np.ndarray | None) -> None:
        """Start the rows that updates reach from the op's identity, unless that is the fill."""
        start = self.request.reduction.start(target.dtype)
        filled = bytes(start.nbytes) if fill is None else fill.astype(native(fill.dtype)).tobytes()
        if start.tobytes() != filled:
            self._spread(
                "update",
                layout_of(target),
                target.address,
                self.queue.full((), start.dtype, start),
                keys,
            )

    def _spread(
        self, op: str, target: Layout, address: int, updates: View, keys: Keys, fault: int = 0
    ) -> None:
        geometry = self._geometry(target, address, updates)
        spec, columns, slots = plan_spread(op, self.element, geometry, self.queue.capability)
        claims = (1, keys.claims.address) if keys.claims else (0, 0)
        slots += keys.rows.address, self.count, self.rows, *claims, fault
        self.queue.launch(spec, blocks_for(self.count * columns), address, updates.address, *slots)

    def _fold(self, target: View, updates: View, runs: Runs) -> None:
        """The lists' lengths stay on the GPU, so each launch allows for the longest possible."""
        queue, request, sources = self.queue, self.request, updates
        weights = (
            queue.computable(request.weights) if request.weights else updates.restrided((), ())
        )
        fused = Fused(weights.broadcast(request.slices).strides)
        if request.sources:
            sources, table = readable(queue, request.sources.arrays[0]), request.source_dims
            stride = updates.strides[0] * (table[0] > 1)
            (_, element, wraps), bounds = resolving(
                sources.dtype, 0, table, (stride,), request.sources.policy
            )
            fused = Fused(fused.weights, element, wraps, bounds, sources.strides[0])
            # Its stride counts towards the alignment, whatever the number of positions.
            geometry = self._geometry(
                layout_of(target), alignment(target.address, stride), updates[:1]
            )
        else:
            geometry = self._geometry(layout_of(target), target.address, updates)
        short, long = plan_fold(request.recipe(ONE_WEIGHT * bool(request.weights)), geometry, fused)
        fill = None if request.fill is None else request.fill.astype(target.dtype)
        for (spec, _, (cut, *slots)), listed, blocks in (
            (long, runs.long, min(runs.long.shape[0] * long.columns, tuning.FOLDING_BLOCKS)),
            (short, runs.short, blocks_for(runs.short.shape[0] * short.columns)),
        ):
            if blocks:
                slots.insert(cut, sources.address)
                slots += runs.entries.address, runs.shift, runs.totals.address, listed.address
                arrays = target.address, updates.address, weights.address
                queue.launch(spec, blocks, *arrays, *slots, *pattern(fill), request.ddof)
