"""Launch a scatter. Its indices are checked before anything is written."""

from math import prod

import numpy as np

from numba_tfops._backends.device import Scatter
from numba_tfops._backends.strided import NO_FAULT
from numba_tfops._core.combiners import COMBINERS
from numba_tfops._core.dtypes import element_of, native
from numba_tfops._core.types import Shape

from . import tuning
from .array import GpuArray
from .grouping import Keys, Runs, keys_of, runs_of
from .indices import View, find_bad_index, view_of
from .plans.scatter import Geometry, method_of, plan_fold, plan_spread
from .plans.walks import alignment, blocks_for
from .queue import Queue


class Scattering:
    """One scatter into an array of `shape`."""

    def __init__(self, queue: Queue, shape: Shape, scatter: Scatter) -> None:
        self.queue, self.shape, self.scatter = queue, shape, scatter
        self.outer, self.dims = scatter.indices.shape[:-1], shape[: scatter.indices.shape[-1]]
        self.count, self.rows = prod(self.outer), prod(self.dims)
        self.element = element_of(scatter.updates.dtype) or ""

    def into(self, target: GpuArray, fresh: bool = False, fill: np.ndarray | None = None) -> int:
        """Apply the updates, or with `fresh` reduce them over `fill`; or return a bad position."""
        queue, scatter = self.queue, self.scatter
        grouping = self._group(target)
        if isinstance(grouping, int) and grouping != NO_FAULT:
            return grouping
        if fresh:
            queue.fill(target, fill)
        if isinstance(grouping, int):
            return NO_FAULT
        staged, updates = queue.computable(target), queue.computable(scatter.updates)
        if isinstance(grouping, Runs):
            self._fold(staged, updates, grouping, fresh)
        else:
            if fresh and scatter.op != "update":
                self._seed(staged, grouping, fill)
            self._spread(scatter.op, view_of(staged), staged.address, updates, grouping)
        if staged is not target:
            queue.copy(target, staged)
        return NO_FAULT

    def find_zero_divisor(self) -> int:
        """For indices that have been checked."""
        if not self.count or 0 in self.shape:
            return NO_FAULT
        queue, updates = self.queue, self.queue.computable(self.scatter.updates)
        keys = keys_of(queue, self.scatter, self.dims, claimed=False)
        if isinstance(keys, int):
            return NO_FAULT  # they have changed since, which the scatter will find
        nowhere = View(self.shape, (0,) * len(self.shape), updates.dtype)
        return queue.find_fault(lambda fault: self._spread("div", nowhere, 0, updates, keys, fault))

    def _group(self, target: GpuArray) -> Keys | Runs | int:
        """An int is a bad position, or NO_FAULT where there is nothing to apply."""
        queue, scatter = self.queue, self.scatter
        if not self.count or 0 in self.shape:
            return find_bad_index(queue, scatter.indices, self.dims, scatter.policy)
        low, high = (target.address + end for end in target.layout()[:2])
        whole_words = queue.can_compute_on(target) and alignment(low, high) >= 4
        sizes = self.count, self.rows
        method = method_of(scatter.op, self.element, scatter.deterministic, *sizes, whole_words)
        if method == "sort":
            return runs_of(queue, scatter, self.dims)
        return keys_of(queue, scatter, self.dims, claimed=method == "claim")

    def _geometry(self, target: View, address: int, updates: GpuArray) -> Geometry:
        aligned = alignment(address, updates.address)
        return Geometry(target, view_of(updates), self.outer, len(self.dims), aligned)

    def _seed(self, target: GpuArray, keys: Keys, fill: np.ndarray | None) -> None:
        """Start the rows that updates reach from the op's identity, unless that is the fill."""
        start = COMBINERS[self.scatter.op].start(target.dtype)
        filled = bytes(start.nbytes) if fill is None else fill.astype(native(fill.dtype)).tobytes()
        if start.tobytes() != filled:
            self._spread("update", view_of(target), target.address, self.queue.upload(start), keys)

    def _spread(
        self, op: str, target: View, address: int, updates: GpuArray, keys: Keys, fault: int = 0
    ) -> None:
        geometry = self._geometry(target, address, updates)
        spec, columns, slots = plan_spread(op, self.element, geometry, self.queue.gpu.capability)
        claims = (1, keys.claims.address) if keys.claims else (0, 0)
        slots += keys.rows.address, self.count, self.rows, *claims, fault
        self.queue.launch(spec, blocks_for(self.count * columns), address, updates.address, *slots)

    def _fold(self, target: GpuArray, updates: GpuArray, runs: Runs, fresh: bool) -> None:
        """The lists' lengths stay on the GPU, so each launch allows for the longest possible."""
        geometry = self._geometry(view_of(target), target.address, updates)
        short, long = plan_fold(self.scatter.op, self.element, geometry)
        for (spec, _, slots), listed, blocks in (
            (long, runs.long, min(runs.long.shape[0] * long.columns, tuning.FOLDING_BLOCKS)),
            (short, runs.short, blocks_for(runs.short.shape[0] * short.columns)),
        ):
            if blocks:
                slots += (
                    runs.entries.address,
                    runs.shift,
                    runs.totals.address,
                    listed.address,
                    fresh,
                )
                self.queue.launch(spec, blocks, target.address, updates.address, *slots)
