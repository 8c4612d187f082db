"""The stock layers whose maths is known. Each function gives None for a call that it cannot do."""

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import dropout, leaky_relu
from torch_geometric import EdgeIndex, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, remove_self_loops

from numba_tfops._api import edge_dot, gather, segment_softmax
from numba_tfops._backends.cpu.runtime.describe import most_tuples
from numba_tfops._core.types import ArrayLike

from .aggregations import are_few, is_plain, is_stock, reduction_of
from .edges import Edges, Ids, Plans, is_large
from .passing import aggregated, bent_scores, summed

Size = tuple[int | None, int | None] | None
_FLOATS = (torch.float32, torch.float64)
_HOOKED = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = [f"_{name}_forward{when}_hooks" for name in _HOOKED for when in ("_pre", "")]


def _is_unwatched(layer: MessagePassing) -> bool:
    """Whether nothing wants to see its messages, or to change how they are combined."""
    own = vars(layer)
    if layer.explain or layer.decomposed_layers != 1 or any(map(own.get, _HOOKS)):
        return False
    return all(is_stock(layer, name, MessagePassing) for name in ("aggregate", "update"))


def _by_flow(layer: MessagePassing, rows: ArrayLike) -> ArrayLike:
    """Given something for each row of `edge_index`: the sources', and then the targets'."""
    return rows if layer.flow == "source_to_target" else rows[::-1]


def _pair(layer: MessagePassing, features: ArrayLike) -> tuple[ArrayLike, ArrayLike]:
    """The sources' features and the targets', or two Nones if it is unclear which is which.

    Against the flow, PyTorch Geometric's generated and plain methods read a pair differently.
    """
    first, second = features if isinstance(features, tuple | list) else (features, features)
    return (first, second) if first is second or layer.flow == "source_to_target" else (None, None)


def _edges(
    layer: MessagePassing,
    plans: Plans,
    edge_index: ArrayLike,
    size: Size,
    nodes: Sequence[ArrayLike],
) -> Edges | None:
    """None for anything unusual or wrong, which the stock layer will then explain."""
    if type(edge_index) is EdgeIndex:
        edge_index, size = edge_index.as_tensor(), edge_index.sparse_size()
    (of_sources, of_targets), stated = nodes, _by_flow(layer, size or (None, None))
    given = [x for x in (of_sources, of_targets) if x is not None]
    if of_sources is None or not (is_plain(edge_index, *given) and _is_unwatched(layer)):
        return None
    is_list = (
        edge_index.ndim == 2
        and len(edge_index) == 2
        and edge_index.dtype in (torch.int32, torch.int64)
    )
    if not (is_list and edge_index.numel() and of_sources.dtype in _FLOATS and of_sources.numel()):
        return None
    if of_sources.ndim < 2 or any(not x.ndim or layer.node_dim % x.ndim for x in given):
        return None
    counts = [
        len(of_sources),
        len(of_targets) if of_targets is not None else stated[1] or len(of_sources),
    ]
    if any(wanted not in (None, count) for wanted, count in zip(stated, counts, strict=True)):
        return None
    if not plans.would_pay(edge_index, *counts):
        return None
    if not is_large(edge_index):  # the ops will be given larger sizes than these
        highest = _by_flow(layer, edge_index.numpy().astype(np.uint64).max(1).tolist())
        if any(map(int.__ge__, highest, counts)):
            return None
    try:
        sources, targets = map(partial(plans.of_row, edge_index), _by_flow(layer, (0, 1)), counts)
        return Edges(targets, sources, *counts[::-1])
    except IndexError:
        return None


def _pass_rows(
    layer: MessagePassing,
    plans: Plans,
    edge_index: ArrayLike,
    size: Size = None,
    *,
    x: ArrayLike,
    edge_weight: Tensor | None = None,
    alpha: Tensor | None = None,
) -> Tensor | None:
    """Each message is its source's row, times any weight of its edge or of each head."""
    reduce, weights = reduction_of(layer.aggr_module), edge_weight if alpha is None else alpha
    if reduce in ("var", "std") or (reduce in ("min", "max") and weights is not None):
        return None
    if (
        weights is not None
        and ("edge_weight" if alpha is None else "alpha") not in layer._user_args
    ):
        return None  # its `message` does not take them
    rows, _ = nodes = _pair(layer, x)
    is_cheap = weights is None and reduce in ("sum", "mean") and type(edge_index) is Tensor
    if (
        is_cheap
        and rows is not None
        and are_few(edge_index.shape[-1] * rows.shape[1:].numel(), edge_index)
    ):
        return None
    if reduce is None or (edges := _edges(layer, plans, edge_index, size, nodes)) is None:
        return None
    if weights is not None:
        shape = (edge_index.shape[1], *rows.shape[1:-1], 1)
        if (
            not is_plain(weights, rows)
            or weights.dtype != rows.dtype
            or weights.shape not in (shape, shape[:-1])
        ):
            return None
        weights = weights.reshape(shape)
    return aggregated(rows, weights, edges, reduce)


def _attention(scores: Tensor, edges: Edges) -> Tensor:
    size = edges.target_count if edges.are_many else most_tuples(edges.target_count)
    return segment_softmax(scores, edges.targets, size)


def _gat_weights(
    layer: nn.GATConv,
    plans: Plans,
    edge_index: ArrayLike,
    size: Size = None,
    *,
    alpha: ArrayLike,
    edge_attr: Tensor | None = None,
) -> Tensor | None:
    speaks, listens = nodes = _pair(layer, alpha)
    if (edges := _edges(layer, plans, edge_index, size, nodes)) is None:
        return None
    scores = _of_edges(speaks, edges.sources)
    scores = scores if listens is None else scores + _of_edges(listens, edges.targets)
    if edge_attr is not None and layer.lin_edge is not None:
        features = layer.lin_edge(edge_attr.view(len(edge_attr), -1))
        scores = scores + (features.view(-1, *layer.att_edge.shape[1:]) * layer.att_edge).sum(-1)
    weights = _attention(leaky_relu(scores, layer.negative_slope), edges)
    return dropout(weights, layer.dropout, layer.training)


def _of_edges(nodes: Tensor, ids: Ids) -> Tensor:
    return nodes.index_select(0, ids) if isinstance(ids, Tensor) else gather(nodes, ids)


def _gatv2_weights(
    layer: nn.GATv2Conv,
    plans: Plans,
    edge_index: ArrayLike,
    size: Size = None,
    *,
    x: ArrayLike,
    edge_attr: Tensor | None = None,
) -> Tensor | None:
    other, own = nodes = _pair(layer, x)
    edges = _edges(layer, plans, edge_index, size, nodes) if edge_attr is None else None
    if edges is None or own is None or layer.att.dtype != own.dtype:
        return None
    weights = _attention(bent_scores(own, other, layer.att, layer.negative_slope, edges), edges)
    return dropout(weights, layer.dropout, layer.training)


def _transform(
    layer: nn.TransformerConv,
    plans: Plans,
    edge_index: ArrayLike,
    size: Size = None,
    *,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    edge_attr: Tensor | None = None,
) -> Tensor | None:
    if (
        edge_attr is not None
        or layer.lin_edge is not None
        or reduction_of(layer.aggr_module) != "sum"
    ):
        return None
    if (edges := _edges(layer, plans, edge_index, size, (key, query))) is None:
        return None
    scores = edge_dot(query, key, edges.targets, edges.sources)[..., 0] / sqrt(layer.out_channels)
    layer._alpha = weights = _attention(scores, edges)  # which its `forward` may return
    return summed(value, dropout(weights, layer.dropout, layer.training)[..., None], edges)


def _may_derive(layer: MessagePassing, x: ArrayLike, edge_index: ArrayLike) -> bool:
    """Whether what the layer makes of its edges is worth keeping, and would stay private."""
    is_worthy = is_plain(x, edge_index) and is_large(edge_index)
    return is_worthy and not torch.is_inference_mode_enabled() and _is_unwatched(layer)


def attend(
    layer: nn.GATConv | nn.GATv2Conv,
    plans: Plans,
    x: ArrayLike,
    edge_index: ArrayLike,
    edge_attr: Tensor | None = None,
    *options: object,
) -> Tensor | None:
    """GAT's `forward`, which adds a large graph's self-loops only when that changes.

    The stock method does the rest, on a shallow copy of the layer that is told not to add them.
    """
    if type(layer) not in (nn.GATConv, nn.GATv2Conv) or not layer.add_self_loops or options:
        return None
    if edge_attr is not None or not _may_derive(layer, x, edge_index) or x.ndim != 2:
        return None
    looped, _ = plans.derived(
        edge_index,
        ("self-loops", len(x)),
        lambda own: add_self_loops(remove_self_loops(own)[0], num_nodes=len(x)),
    )
    twin = object.__new__(type(layer))  # `copy.copy` would run the layer's `__setstate__`
    vars(twin).update(vars(layer), add_self_loops=False)
    return type(layer).forward(twin, x, looped)


def convolve(
    layer: nn.GCNConv,
    plans: Plans,
    x: ArrayLike,
    edge_index: ArrayLike,
    edge_weight: Tensor | None = None,
) -> Tensor | None:
    """GCN's `forward`, which normalises a large graph only when that changes."""
    if not layer.normalize or layer.cached or edge_weight is not None:
        return None
    if not _may_derive(layer, x, edge_index):
        return None
    options = x.size(layer.node_dim), layer.improved, layer.add_self_loops, layer.flow, x.dtype
    edge_index, edge_weight = plans.derived(
        edge_index, options, lambda own: gcn_norm(own, None, *options)
    )
    result = layer.propagate(edge_index, x=layer.lin(x), edge_weight=edge_weight)
    if layer.bias is None:
        return result
    is_spare = reduction_of(layer.aggr_module) == "sum" and result.dtype == layer.bias.dtype
    return result.add_(layer.bias) if is_spare else result + layer.bias


def add_neighbours(
    layer: nn.GINConv, plans: Plans, x: ArrayLike, edge_index: ArrayLike, size: Size = None
) -> Tensor | None:
    """GIN's `forward`, which adds each node's own row to a large graph's sums in place."""
    is_spare = reduction_of(layer.aggr_module) == "sum" and _is_unwatched(layer)
    if not (is_spare and is_plain(x, edge_index) and is_large(edge_index) and x.dtype in _FLOATS):
        return None
    return layer.nn(layer.propagate(edge_index, x=(x, x), size=size).addcmul_(x, 1 + layer.eps))


Fused = Callable[..., Tensor | None]
_PASSING_ROWS = (
    MessagePassing,
    nn.GCNConv,
    nn.SAGEConv,
    nn.GINConv,
    nn.GraphConv,
    nn.APPNP,
    nn.SGConv,
    nn.LGConv,
    nn.GATConv,
    nn.GATv2Conv,
)
# For each method that may be replaced: the stock method that it runs, and what stands for each.
FUSED: dict[str, tuple[str, dict[type, Fused]]] = {
    "propagate": (
        "message",
        dict.fromkeys(_PASSING_ROWS, _pass_rows) | {nn.TransformerConv: _transform},
    ),
    "edge_updater": ("edge_update", {nn.GATConv: _gat_weights, nn.GATv2Conv: _gatv2_weights}),
}
