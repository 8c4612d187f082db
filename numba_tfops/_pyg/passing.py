"""Message passing that makes no array of edges by width, with its gradients."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.autograd.function import FunctionCtx
from torch.nn.functional import leaky_relu

from numba_tfops._api import edge_dot, gather, scatter_nd_add, segment_reduce, tied_sum
from numba_tfops._autograd.transforms import pullback, transformed
from numba_tfops._backends.cpu.runtime.describe import most_tuples
from numba_tfops._backends.repeats import Kwargs
from numba_tfops._core.tensors import is_transformed

from .edges import Edges, as_tensor

# Of messages at a time: so that they stay in cache, and on a GPU, so that its launches are few.
SLAB_BYTES, GPU_SLAB_BYTES = 1 << 19, 1 << 26


def _reduced(x: Tensor, weights: Tensor | None, edges: Edges, reduce: str) -> Tensor:
    """Small batches have new numbers of nodes at each step, and preparing a call for those would
    take longer than its work. So both are rounded up."""
    options: Kwargs = {"indices": edges.sources, "weights": weights, "reduce": reduce}
    if edges.are_many:
        return segment_reduce(x, edges.targets, edges.target_count, **options)
    padded = x.new_empty((most_tuples(len(x)), *x.shape[1:]))
    padded[: len(x)] = x
    result = segment_reduce(padded, edges.targets, most_tuples(edges.target_count), **options)
    return torch.from_numpy(result.numpy()[: edges.target_count])  # which is no view to autograd


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: FunctionCtx, x: Tensor, weights: Tensor | None, edges: Edges) -> Tensor:
        context.edges = edges
        context.save_for_backward(
            x if context.needs_input_grad[1] else None, weights, *_watched(edges)
        )
        return _reduced(x, weights, edges, "sum")

    @staticmethod
    def backward(context: FunctionCtx, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, weights, *_), edges = context.saved_tensors, context.edges
        if is_transformed(dy):
            d_x = segment_reduce(
                dy, edges.sources, edges.source_count, indices=edges.targets, weights=weights
            )
        else:
            d_x = (
                summed(dy.contiguous(), weights, edges.turned())
                if context.needs_input_grad[0]
                else None
            )
        d_weights = None if x is None else edge_dot(dy, x, edges.targets, edges.sources)
        return d_x, d_weights, None


def _watched(edges: Edges) -> list[Tensor]:
    """What autograd must see unchanged. A plan has its own copy."""
    return [ids for ids in edges[:2] if isinstance(ids, Tensor)]


def summed(x: Tensor, weights: Tensor | None, edges: Edges) -> Tensor:
    """Each target's sum of its sources' rows. `weights` have `x`'s rank, and a last axis of 1."""
    return _Sum.apply(x, weights, edges)


class _Extreme(torch.autograd.Function):
    """As in `Tensor.scatter_reduce`, ties share equally, and a best of 0 has one more."""

    @staticmethod
    def forward(context: FunctionCtx, x: Tensor, edges: Edges, reduce: str) -> Tensor:
        context.edges, best = edges, _reduced(x, None, edges, reduce)
        context.save_for_backward(x, best, *_watched(edges))
        return best

    @staticmethod
    def backward(context: FunctionCtx, dy: Tensor) -> tuple[Tensor | None, ...]:
        (x, best, *_), edges = context.saved_tensors, context.edges
        x, best = x.detach(), best.detach()
        ties = tied_sum(best, x, torch.ones_like(x[:1]), edges.targets, edges.sources)
        ties.add_(best == 0).clamp_(min=1)
        if not (torch.is_grad_enabled() or is_transformed(dy)):
            shares = torch.div(dy, ties, out=ties)
            return tied_sum(x, best, shares, edges.sources, edges.targets), None, None
        wins = gather(x, edges.sources) == gather(best, edges.targets)
        terms = gather(dy / ties, edges.targets) * wins
        return segment_reduce(terms, edges.sources, len(x)), None, None


def aggregated(x: Tensor, weights: Tensor | None, edges: Edges, reduce: str) -> Tensor:
    """An extreme takes no weights."""
    if reduce in ("min", "max"):
        return _Extreme.apply(x, edges, reduce)
    sums = summed(x, weights, edges)
    if reduce == "sum":
        return sums
    counts = torch.bincount(as_tensor(edges.targets), minlength=edges.target_count).clamp_(min=1)
    return sums / counts.view(-1, *(1,) * (x.ndim - 1))


def _slabs(x: Tensor, edges: Edges) -> Iterator[tuple[slice, Tensor, Tensor]]:
    targets, sources = as_tensor(edges.targets), as_tensor(edges.sources)
    step = max((SLAB_BYTES if x.is_cpu else GPU_SLAB_BYTES) // x[0].nbytes, 1)
    for first in range(0, len(targets), step):
        part = slice(first, first + step)
        yield part, targets[part], sources[part]


def _bent_scores(
    own: Tensor, other: Tensor, attention: Tensor, slope: float, targets: Tensor, sources: Tensor
) -> Tensor:
    return (leaky_relu(gather(own, targets) + gather(other, sources), slope) * attention).sum(-1)


class _BentScores(torch.autograd.Function):
    """A few edges at a time. The backward pass makes their messages again."""

    @staticmethod
    def forward(
        context: FunctionCtx,
        own: Tensor,
        other: Tensor,
        attention: Tensor,
        slope: float,
        edges: Edges,
    ) -> Tensor:
        context.slope, context.edges = slope, edges
        context.save_for_backward(own, other, attention, *_watched(edges))
        return torch.cat(
            [_bent_scores(own, other, attention, slope, *ends) for _, *ends in _slabs(own, edges)]
        )

    @staticmethod
    def backward(context: FunctionCtx, dy: Tensor) -> tuple[Tensor | None, ...]:
        own, other, attention, *_ = context.saved_tensors
        slope = context.slope
        edges = context.edges
        if torch.is_grad_enabled() or is_transformed(dy):

            def whole(own: Tensor, other: Tensor, attention: Tensor) -> tuple[Tensor]:
                return (_bent_scores(own, other, attention, slope, edges.targets, edges.sources),)

            return *transformed(partial(pullback, whole, 3), own, other, attention, dy), None, None
        d_own, d_other, d_attention = map(torch.zeros_like, (own, other, attention))
        for part, targets, sources in _slabs(own, edges):
            sums, upstream = gather(own, targets).add_(gather(other, sources)), dy[part, :, None]
            d_sums = torch.ops.aten.leaky_relu_backward(upstream * attention, sums, slope, False)
            d_attention += leaky_relu(sums, slope, inplace=True).mul_(upstream).sum(0)
            scatter_nd_add(d_own, targets, d_sums)
            scatter_nd_add(d_other, sources, d_sums)
        return d_own, d_other, d_attention, None, None


def bent_scores(
    own: Tensor, other: Tensor, attention: Tensor, slope: float, edges: Edges
) -> Tensor:
    """GATv2's: for each edge and head, `attention` times the leaky ReLU of its two ends' sum."""
    return _BentScores.apply(own, other, attention, slope, edges)
