"""Race two stock PyTorch Geometric layers, forward and backward, with and without `accelerate`."""

import copy
import itertools
import subprocess
import sys
import warnings
from functools import partial

import torch
from torch_geometric import nn, utils

import numba_tfops.torch as torch_scatter
from bench.harness import racing
from bench.harness.measuring import markdown
from numba_tfops.pyg import accelerate

NODES, EDGES, WIDTH = 60_000, 500_000, 64
MOLECULES, BATCHES = 64, 24  # in a batch; and of different sizes
MODELS = {
    "GCN": nn.GCN,
    "GIN": nn.GIN,
    "SAGE with max": partial(nn.GraphSAGE, aggr="max"),
    "GAT": partial(nn.GAT, heads=4),
}
OTHER_MODELS = {
    "SAGE": nn.GraphSAGE,
    "GATv2": partial(nn.GAT, v2=True, heads=4),
    "Transformer": lambda width, *_: nn.Sequential(
        "x, edges", [(nn.TransformerConv(width, width // 4, 4), "x, edges -> x") for _ in range(2)]
    ),
    "SAGE with four aggregators": partial(nn.GraphSAGE, aggr=["mean", "min", "max", "std"]),
    "EdgeCNN, which is not fused": nn.EdgeCNN,
}
warnings.filterwarnings("ignore", "Sparse")


def step(model, x, edges):
    """Gives the output, since ties and kinks can send rounding's gradients different ways."""
    model.zero_grad()
    (y := model(x, edges)).backward(x)  # which has the output's shape
    return y.detach()


def large(name):
    torch.manual_seed(0)
    x, edges = torch.randn(NODES, WIDTH), torch.randint(NODES, (2, EDGES))
    edges = utils.remove_self_loops(utils.coalesce(edges))[0]
    edges = edges[:, torch.randperm(edges.shape[1])]
    stock = (MODELS | OTHER_MODELS)[name](WIDTH, WIDTH, 2)
    peers = {"stock": partial(step, stock, x, edges)}
    if name in (*MODELS, "SAGE"):
        matrix = utils.to_torch_csr_tensor(edges.flip(0), size=NODES)
        peers["stock with CSR"] = partial(step, stock, x, matrix)
    return partial(step, accelerate(copy.deepcopy(stock)), x, edges), peers


def against(name, peer):
    ours, peers = large(name)
    return ours, {peer: peers[peer]}


def molecule_batch():
    """Chains of 10 to 40 atoms, with a ring now and then, and each bond both ways."""
    sizes = torch.randint(10, 41, (MOLECULES,))
    owners = torch.arange(MOLECULES).repeat_interleave(sizes)
    atoms = torch.arange(len(owners))
    bonds = torch.cat([torch.stack([atoms[:-gap], atoms[gap:]])[:, ::gap] for gap in (1, 5)], 1)
    bonds = bonds[:, owners[bonds[0]] == owners[bonds[1]]]
    return torch.randn(len(atoms), WIDTH), utils.to_undirected(bonds)


def molecules(name):
    torch.manual_seed(0)
    batches, stock = [molecule_batch() for _ in range(BATCHES)], MODELS[name](WIDTH, WIDTH, 2)

    def epoch(model):
        return torch.cat([step(model, *batch) for batch in batches])

    return partial(epoch, accelerate(copy.deepcopy(stock))), {"stock": partial(epoch, stock)}


def best_forward(rows, width):
    src, index = torch.rand(rows, width), torch.randint(rows // 10, (rows,))
    cells, size = index[:, None].expand_as(src), rows // 10

    def plain():
        return torch.zeros(size, width).scatter_reduce_(0, cells, src, "amax", include_self=False)

    return lambda: torch_scatter.scatter_max(src, index, 0, None, size)[0], {
        "scatter_reduce_": plain
    }


def extra_memory(name, which):
    """The megabytes by which three steps raise the peak of a process of their own."""
    program = f"""
import gc
from bench.harness.memory import extra_memory
from bench.suites.pyg import large
def made():
    ours, peers = large({name!r})
    return ({{"ours": ours}} | peers).get({which!r})
if call := made():
    call()  # so that compiling is left out
    call = made()
    gc.collect()
    print(extra_memory(lambda: (call().shape, call().shape, call())[-1]) >> 20)
"""
    return subprocess.check_output([sys.executable, "-c", program], text=True).strip()


GROUPS = {
    "A large graph": {name: partial(against, name, "stock") for name in MODELS},
    "A large graph, against CSR": {x: partial(against, x, "stock with CSR") for x in MODELS},
    "Other layers": {name: partial(large, name) for name in OTHER_MODELS},
    f"{BATCHES} batches of molecules": {name: partial(molecules, name) for name in MODELS},
    "scatter_max, forward": {
        f"{rows:,} rows of {width}": partial(best_forward, rows, width)
        for rows, width in itertools.product((12_000, 120_000), (16, 64))
    },
}


def add_arguments(parser):
    racing.add_arguments(parser)
    parser.add_argument("--memory", action="store_true", help="measure peak memory instead")


def run(options):
    if not options.memory:
        return racing.race_cases(GROUPS, options, tolerance=1e-3)
    ways = "ours", "stock", "stock with CSR"
    names = [name for name in (*MODELS, "GATv2", "Transformer") if options.k in name]
    rows = [[name, *(extra_memory(name, way) for way in ways)] for name in names]
    print(markdown(["Added to the peak, MB", *map(str.capitalize, ways[:2]), "With CSR"], rows))
