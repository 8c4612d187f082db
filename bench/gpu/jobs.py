"""Whole jobs on PyTorch's tensors: message passing, group-bys, casts and joins."""

import copy
import warnings
from functools import partial
from importlib.util import find_spec

import numba_tfops as tfo
from bench.gpu.markdown import streamed
from bench.harness.measuring import show_ratio, show_time


def _messages(torch, scale, width):
    nodes, edges = (max(int(size * scale), 8) for size in (100_000, 1_000_000))
    ids, sources = torch.randint(nodes, (edges,)).sort()[0], torch.randint(nodes, (edges,))
    table, weights = torch.rand(nodes, width), torch.rand(edges)
    starts = torch.searchsorted(ids, torch.arange(nodes + 1))
    with warnings.catch_warnings(action="ignore"):
        matrix = torch.sparse_csr_tensor(starts, sources, weights, (nodes, nodes))
    plan, options = tfo.plan_indices(ids, nodes), {"indices": tfo.plan_indices(sources, nodes)}
    bag = partial(torch.nn.functional.embedding_bag, mode="sum", per_sample_weights=weights)
    return partial(tfo.segment_reduce, table, plan, weights=weights, **options), {
        "cuSPARSE": lambda: matrix @ table,
        "embedding_bag": partial(bag, sources, table, starts[:-1]),
    }


def _group_by(torch, scale, reduce):
    count, groups = (max(int(size * scale), 8) for size in (10_000_000, 1_000_000))
    values, ids = torch.rand(count), torch.randint(groups, (count,))
    zeros, name = values.new_zeros(groups), {"max": "amax"}.get(reduce, reduce)
    return partial(tfo.segment_reduce, values, ids, groups, reduce=reduce), {
        "scatter_reduce": partial(zeros.scatter_reduce, 0, ids, values, name, include_self=False)
    }


def _dense_group_by(torch, scale, reduce):
    count = max(int(250_000 * scale), 8)
    table, ids = torch.rand(40 * count).double(), torch.arange(40 * count) % 40
    whole = {"sum": partial(torch.sum, dim=0), "median": partial(torch.quantile, q=0.5, dim=0)}[
        reduce
    ]
    return partial(tfo.segment_reduce, table, ids, 40, reduce=reduce), {
        "of a table, with no ids": lambda: whole(table.view(count, 40))
    }


def _attention(torch, scale):
    from torch_geometric.nn import GATConv

    from numba_tfops.pyg import accelerate

    nodes, edges = (max(int(size * scale), 8) for size in (100_000, 1_000_000))
    x = torch.randn(nodes, 64)
    edge_index = torch.randint(nodes, (2, edges))
    stock = GATConv(64, 16, 4)

    def step(layer):
        (y := layer(x, edge_index)).backward(x)
        return y.detach()

    return partial(step, accelerate(copy.deepcopy(stock))), {"stock": partial(step, stock)}


def _frames(torch, scale):
    return torch.randint(256, (16, max(int(1080 * scale), 8), 1920, 3), dtype=torch.uint8)


def _normalising(torch, scale):
    planes = _frames(torch, scale).permute(0, 3, 1, 2)
    dense = {"memory_format": torch.contiguous_format}
    return partial(tfo.copy, planes, dtype="float32", scale=0.5), {
        "to, mul_": lambda: planes.to(torch.float32, **dense).mul_(0.5)
    }


def _moving(torch, scale, op):
    frames = _frames(torch, scale)
    ours, theirs = {
        "stack": ([list(frames)], partial(torch.stack, list(frames))),
        "roll": ([frames, 100, 2], partial(torch.roll, frames, 100, 2)),
        "tile": ([frames, (2, 1)], partial(torch.tile, frames, (2, 1))),
        "pad": (
            [frames, ((0, 0), (16, 16), (16, 16), (0, 0))],
            partial(torch.nn.functional.pad, frames, (0, 0, 16, 16, 16, 16)),
        ),
    }[op]
    return partial(getattr(tfo, op), *ours), {op: theirs}


JOBS = {
    **{f"weighted sum, rows of {n}": partial(_messages, width=n) for n in (32, 128)},
    **{f"group-by {x}": partial(_group_by, reduce=x) for x in ("mean", "max")},
    **{f"{x} into 40 groups": partial(_dense_group_by, reduce=x) for x in ("sum", "median")},
    **({"GAT, forward and backward": _attention} if find_spec("torch_geometric") else {}),
    "uint8 NHWC to scaled float32 NCHW": _normalising,
    **{f"{op} 16 frames": partial(_moving, op=op) for op in ("stack", "pad", "roll", "tile")},
}


def report(benchmark):
    if benchmark.torch is None:
        return ["This part needs PyTorch"]
    torch = benchmark.torch.module

    def row(name):
        with torch.device(benchmark.torch.device):
            ours, peers = JOBS[name](torch, benchmark.scale)
        if not all(torch.allclose(ours(), peer(), atol=1e-4) for peer in peers.values()):
            benchmark.failures.append(f"numba_tfops failed on {name}")
        mine, *times = benchmark.seconds(ours, *peers.values())
        theirs = ", ".join(
            f"{show_time(time)} {peer}" for peer, time in zip(peers, times, strict=True)
        )
        return name, show_time(mine), theirs, show_ratio(min(times) / mine)

    return streamed(("Job", "ours", "peers", "lead"), map(row, JOBS))
