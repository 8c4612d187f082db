"""Race forward and backward passes in PyTorch: graph layers, and torch_scatter's `scatter`."""

import subprocess
import sys
import warnings
from functools import partial

import torch

import numba_tfops as tfo
import numba_tfops.torch as torch_scatter
from bench.harness import racing

NODES, EDGES, HEADS = 100_000, 1_000_000, 4
torch.manual_seed(0)
warnings.filterwarnings("ignore", "Sparse")


def step(forward, inputs, dy):
    """A call that gives the gradient of the first input."""
    return lambda: torch.autograd.grad(forward(*inputs), inputs, dy)[0]


class CachedProduct(torch.autograd.Function):
    @staticmethod
    def forward(context, x, matrix, transpose):
        context.transpose = transpose
        return matrix @ x

    @staticmethod
    def backward(context, dy):
        return context.transpose @ dy, None, None


def convolution(width):
    """Edges come sorted by receiver, as a sparse matrix has them."""
    matrix = torch.sparse_coo_tensor(torch.randint(NODES, (2, EDGES)), torch.rand(EDGES)).coalesce()
    x, dy = torch.rand(NODES, width, requires_grad=True), torch.rand(NODES, width)
    receivers, senders = (tfo.plan_indices(ends, NODES) for ends in matrix.indices())
    ours = partial(
        tfo.segment_reduce, segment_ids=receivers, indices=senders, weights=matrix.values()
    )
    both = matrix.to_sparse_csr(), matrix.t().to_sparse_csr()
    return step(ours, [x], dy), {"CSR": step(lambda x: CachedProduct.apply(x, *both), [x], dy)}


def attention(width):
    senders, receivers = torch.randint(NODES, (2, EDGES))
    shapes = (NODES, HEADS, width), (NODES, HEADS), (NODES, HEADS)
    inputs = [torch.rand(shape, requires_grad=True) for shape in shapes]
    plans = [tfo.plan_indices(ends, NODES) for ends in (senders, receivers)]
    leaky, dy = torch.nn.functional.leaky_relu, torch.rand(shapes[0])

    def ours(x, speaks, listens):
        scores = leaky(tfo.gather(speaks, senders) + tfo.gather(listens, receivers))
        shares = torch_scatter.scatter_softmax(scores, receivers, 0, NODES)
        return tfo.segment_reduce(x, plans[1], indices=plans[0], weights=shares[..., None])

    def plain(x, speaks, listens):
        scores = leaky(speaks.index_select(0, senders) + listens.index_select(0, receivers))
        cells = receivers[:, None].expand_as(scores)
        peaks = torch.zeros(shapes[1]).scatter_reduce_(0, cells, scores.detach(), "amax")
        powers = (scores - peaks.index_select(0, receivers)).exp()
        sums = torch.zeros(shapes[1]).index_add_(0, receivers, powers)
        shares = powers / sums.index_select(0, receivers)
        messages = x.index_select(0, senders) * shares[..., None]
        return torch.zeros_like(x).index_add_(0, receivers, messages)

    return step(ours, inputs, dy), {"PyTorch": step(plain, inputs, dy)}


def scattering(reduce, rows, width=32):
    src = torch.rand(rows, width) + 0.5
    size = rows // 10
    index, dy = torch.randint(size, (rows,)), torch.rand(size, width)
    if reduce in ("min", "max"):  # no ties, where the gradients differ
        src = (1 + torch.randperm(rows)).float()[:, None] * (torch.rand(width) - 0.5).sign()
    name = {"mul": "prod", "min": "amin", "max": "amax"}.get(reduce, reduce)
    cells, inputs = index[:, None].expand_as(src), [src.requires_grad_()]

    def reducing(x):
        return torch.zeros_like(dy).scatter_reduce_(0, cells, x, name, include_self=False)

    peers = {"scatter_reduce_": step(reducing, inputs, dy)}
    if reduce == "sum":
        peers["index_add_"] = step(
            lambda x: torch.zeros_like(dy).index_add_(0, index, x), inputs, dy
        )
    ours = partial(torch_scatter.scatter, index=index, dim=0, dim_size=size, reduce=reduce)
    return step(ours, inputs, dy), peers


def extra_memory(which):
    """The megabytes by which steps of attention raise the peak of a process of their own."""
    program = f"""
from resource import RUSAGE_SELF, getrusage
from bench.suites.training import attention
ours, peers = attention(16)
before = getrusage(RUSAGE_SELF).ru_maxrss
for _ in range(3):
    [ours, peers["PyTorch"]][{which}]()
print((getrusage(RUSAGE_SELF).ru_maxrss - before) // 1024)
"""
    return int(subprocess.check_output([sys.executable, "-c", program]))


GROUPS = {
    "Graph convolution": {f"rows of {n}": partial(convolution, n) for n in (32, 64, 128, 256)},
    "Graph attention": {f"{HEADS} heads of {n}": partial(attention, n) for n in (8, 16, 32)},
    "scatter": {
        f"{reduce}, {rows:,} rows": partial(scattering, reduce, rows)
        for reduce in ("sum", "mean", "mul", "min", "max")
        for rows in (1000, 10_000, 100_000, 1_000_000)
    },
}

add_arguments = racing.add_arguments


def run(options):
    # Before the races, since a new process inherits its parent's peak.
    if not options.k:
        print(f"Attention adds {extra_memory(0)} MB to the peak; PyTorch, {extra_memory(1)} MB.\n")
    racing.race_cases(GROUPS, options, tolerance=1e-3)
