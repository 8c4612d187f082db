"""A graph's edges as the ops take them: planned once, if there are many."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from numba_tfops._api import plan_indices
from numba_tfops._autograd import calls
from numba_tfops._ops.indices import IndexPlan, plan_on_their_gpu

PLANNED_EDGES = 30_000  # fewer stay in cache, where no order is faster than another
# The fewest for which a GPU saves more time than our calls take: with known sizes, and with new.
# On an H100, layers of width 64 broke even at 150,000 to 200,000, and at about a million.
GPU_EDGES, GPU_NEW_EDGES = 300_000, 2_000_000
KEPT_PLANS = 4  # by each method: both ends of a graph for training, and of one for testing

Ids: TypeAlias = Tensor | IndexPlan
_shared: "WeakValueDictionary[object, IndexPlan]" = WeakValueDictionary()
Pair = tuple[Tensor, Tensor | None]  # an `edge_index`, and any weights


@dataclass
class _Derived:
    edge_index: Tensor
    result: Pair
    # Plans for the derived edges, by row and size. No user can change those edges.
    ends: dict[tuple[int, int], Ids] = field(default_factory=dict)


_shared_derived: "WeakValueDictionary[object, _Derived]" = WeakValueDictionary()
_by_result: "WeakValueDictionary[int, _Derived]" = WeakValueDictionary()  # by its edges' `id`


def is_large(edges: Tensor) -> bool:
    return edges.ndim > 0 and edges.shape[-1] >= PLANNED_EDGES


def _planned(ids: Tensor, size: int) -> IndexPlan:
    if ids.is_cpu:
        return plan_indices(ids, size)
    with torch.inference_mode(False):  # the plan may serve training later
        return plan_on_their_gpu(ids.clone(), size)


class Plans:
    """Keeps the plans that one method used last. Layers on the same graph find each other's.

    A plan is reused only if all its indices are still the same. A tensor's identity and version
    would miss a write through NumPy, and the equal tensor that adding self-loops makes each time.
    """

    def __init__(self) -> None:
        self._latest: deque[IndexPlan] = deque(maxlen=KEPT_PLANS)
        self._derived: _Derived | None = None
        self._sizes: deque[object] = deque(maxlen=KEPT_PLANS)

    def would_pay(self, edges: Tensor, *counts: int) -> bool:
        """On a GPU, a call is prepared for exact sizes. The first few are expected to come back."""
        if edges.is_cpu:
            return True
        sizes = edges.shape[-1], *counts
        is_known = sizes in self._sizes
        is_steady = is_known or len(self._sizes) < KEPT_PLANS
        if not is_known:
            self._sizes.append(sizes)
        return sizes[0] >= (GPU_EDGES if is_steady else GPU_NEW_EDGES)

    def derived(self, edge_index: Tensor, options: object, make: Callable[[Tensor], Pair]) -> Pair:
        """What `make(edge_index)` gave for the same edges and options, if that is still kept."""
        key = edge_index.shape, edge_index.dtype, edge_index.device, options
        known = _shared_derived.get(key)
        if known is None or not torch.equal(known.edge_index, edge_index):
            own = edge_index.clone()  # which the result may hold too
            known = _shared_derived[key] = _Derived(own, make(own))
            _by_result[id(known.result[0])] = known
        self._derived = known
        return known.result

    def of_row(self, edge_index: Tensor, row: int, size: int) -> Ids:
        """`of(edge_index[row], size)`, with no comparison if `derived` made these edges."""
        ends = known.ends if (known := _by_result.get(id(edge_index))) else {}
        if (row, size) not in ends:
            ends[row, size] = self.of(edge_index[row], size)
        return ends[row, size]

    def of(self, ids: Tensor, size: int) -> Ids:
        ids = ids.long()
        if not is_large(ids):
            return ids
        # Something that tells a graph's two ends apart. A sample would have to wait for a GPU.
        hint = ids[:: len(ids) // 16].tolist() if ids.is_cpu else [ids.storage_offset()]
        key = len(ids), size, ids.device, *hint
        plan = _shared.get(key)
        if plan is None or not torch.equal(as_tensor(plan), ids):
            plan = _shared[key] = _planned(ids, size)
        if plan not in self._latest:
            self._latest.append(plan)
        return plan


class Edges(NamedTuple):
    """Messages go from `sources` to `targets`. The counts are of the nodes at each end."""

    targets: Ids
    sources: Ids
    target_count: int
    source_count: int

    @property
    def are_many(self) -> bool:
        return isinstance(self.targets, IndexPlan)

    def turned(self) -> "Edges":
        return Edges(self.sources, self.targets, self.source_count, self.target_count)


def as_tensor(ids: Ids) -> Tensor:
    return calls.as_tensor(ids._indices) if isinstance(ids, IndexPlan) else ids
