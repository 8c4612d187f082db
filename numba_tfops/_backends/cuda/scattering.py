"""Launch a scatter, or a scan. Its indices are checked before anything is written."""

from dataclasses import replace
from functools import partial
from math import prod
from operator import invert
from typing import NamedTuple

import numpy as np

from numba_tfops._backends.blocks import block_count
from numba_tfops._backends.indices import Indices
from numba_tfops._backends.requests import Scatter, indexed_first
from numba_tfops._core.dtypes import INT32, INT64, element_of, native
from numba_tfops._core.types import Shape
from numba_tfops._core.view import View
from numba_tfops._reductions import ADD
from numba_tfops._reductions.record import ONE_WEIGHT, Recipe

from . import tuning
from .indices import gate_for, locate, readable, resolving
from .plans.scatter import (
    Fused,
    Geometry,
    method_of,
    plan_fold,
    plan_merge,
    plan_spread,
)
from .plans.walks import (
    Layout,
    Slots,
    Spec,
    alignment,
    blocks_for,
    layout_of,
    pattern,
    state_bytes,
)
from .queue import Gate, Queue
from .runs import Runs, blocks_for_teams, runs_of
from .tuning import BLOCK, WARP

_CLAIM = Spec("scattering.claim")


class Keys(NamedTuple):
    """For the unordered kernels. They follow from the indices, so an index plan keeps them."""

    rows: View  # each position's row, as an int32
    claims: View | None  # each row's last position
    gate: Gate  # which a bad index closes


def keys_of(queue: Queue, indices: Indices[View], dims: Shape, claimed: bool) -> Keys:
    def derive() -> Keys:
        count, rows = indices.count, prod(dims)
        keys, gate = queue.empty((count,), INT32), gate_for(queue, indices, dims)
        checks = indices.needs_check(dims)
        locate(queue, indices.arrays[0], dims, indices.policy, checks, keys, gate=gate)
        if not claimed:
            return Keys(keys, None, gate)
        claims = queue.full((rows,), INT32, None, 0)
        queue.launch(_CLAIM, blocks_for(count), keys.address, count, rows, claims.address)
        return Keys(keys, claims, gate)

    return queue.once(("keys", dims, claimed), derive, is_planned=indices.memo is not None)


def _in_blocks(request: Scatter[View]) -> Scatter[View]:
    """A dense call is cut as on the CPU. So is one whose states merge exactly, in any order."""
    if request.base is not None or not request.recipe().merges:
        return request.with_blocks()
    blocks = block_count(request.indices.count, prod(request.dims), prod(request.row))
    return replace(request, blocks=blocks)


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
        if (sources := request.sources) and sources.needs_check(table := request.source_dims):
            # Such a call has a new target, and its fold reads nothing through a bad source.
            locate(queue, sources.arrays[0], table, sources.policy, True, gate=queue.new_gate())
        whole, target = target, indexed_first(target, given.axis, given.indices.depth)
        self.request = request = _in_blocks(request)
        grouping = self._group(target)
        fresh = request.base is None
        if fresh and not (isinstance(grouping, Runs) and grouping.has_every_row):
            queue.fill(whole, request.fill)
        staged, updates = queue.computable(target), queue.computable(request.updates)
        if isinstance(grouping, Runs):
            self._fold(
                request.recipe(ONE_WEIGHT * bool(request.weights)), staged, updates, grouping
            )
        else:
            if fresh and self.op != "update":
                self._seed(staged, grouping, request.fill)
            self._spread(self.op, layout_of(staged), staged.address, updates, grouping)
        if staged is not target:
            queue.copy(target, staged)

    def scan(self) -> None:
        """Write each slice's result so far, in the request's `weights`."""
        queue, request = self.queue, self.request
        runs = runs_of(queue, request.indices, self.dims)
        unused = View.dense(0, request.shape, native(request.dtype))
        self._fold(
            request.recipe()._replace(scans=True), unused, queue.computable(request.updates), runs
        )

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
        if method != "sort" and request.is_plain and request.indices.form != "offsets":
            return keys_of(queue, request.indices, self.dims, claimed=method == "claim")
        if request.blocks < 2:
            return runs_of(queue, request.indices, self.dims)
        jobs = request.blocks * self.rows
        are_many = jobs >= tuning.DENSE_WARPS and request.indices.form != "offsets"
        suits_warp = are_many or self.count <= tuning.WARP_RUN * jobs
        return runs_of(queue, request.indices, self.dims, WARP if suits_warp else BLOCK)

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
        slots += keys.rows.address, self.count, self.rows, *claims, fault, *keys.gate
        self.queue.launch(spec, blocks_for(self.count * columns), address, updates.address, *slots)

    def _fold(self, recipe: Recipe, target: View, updates: View, runs: Runs) -> None:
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
        fill = None if request.fill is None else request.fill.astype(target.dtype)
        ending, blocks = (*pattern(fill), request.ddof), max(request.blocks, 1)
        cut = 0, self.count, blocks.bit_length() - 1
        if recipe.in_blocks:
            states = queue.empty((blocks * target.size * state_bytes(recipe) // 8,), INT64)
            cut = states.address, *cut[1:]

        def launch(team: int, room: int, grouping: Slots) -> None:
            spec, columns, (at, *slots) = plan_fold(recipe, geometry, fused, team, queue.capability)
            slots.insert(at, sources.address)
            slots += *grouping, *ending, *(cut if team > 1 else ())
            arrays = target.address, updates.address, weights.address
            queue.launch(spec, blocks_for_teams(team, room * blocks * columns), *arrays, *slots)
            if recipe.in_blocks:
                spec, columns, steps = plan_merge(spec.constants[0], geometry)
                slots = [target.address, *steps, *grouping, *ending, *cut]
                queue.launch(spec, blocks_for(room * columns), *slots)

        runs.for_each_list(queue, launch)
