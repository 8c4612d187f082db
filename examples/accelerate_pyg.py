"""Train one stock PyTorch Geometric model twice: as it is, and after `accelerate`.

The graph is generated: most edges join nodes of one hidden community, and the task is to name it.
Run it with `python examples/accelerate_pyg.py`. It needs the `pyg` extra.
"""

import copy
import statistics
import time

import torch
from torch_geometric.nn import GCN

from numba_tfops.pyg import accelerate

NODES, EDGES, CLASSES, WIDTH, STEPS = 40_000, 400_000, 8, 64, 12


def make_graph(nodes=NODES, edges=EDGES):
    labels, targets = torch.arange(nodes) % CLASSES, torch.randint(nodes, (edges,))
    friends = CLASSES * torch.randint(nodes // CLASSES, (edges,)) + labels[targets]
    sources = friends.where(torch.rand(edges) < 0.7, torch.randint(nodes, (edges,)))
    features = torch.randn(nodes, WIDTH) + 0.2 * torch.randn(CLASSES, WIDTH)[labels]
    return features, torch.stack([sources, targets]), labels


def train(model, features, edge_index, labels):
    """The loss at each step, and the median seconds of a step."""
    optimiser, losses, seconds = torch.optim.Adam(model.parameters(), 0.01), [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(features, edge_index), labels)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    return losses, statistics.median(seconds)


def train_both_ways(graph):
    stock = GCN(WIDTH, WIDTH, num_layers=2, out_channels=CLASSES)
    models = {"stock": stock, "accelerated": accelerate(copy.deepcopy(stock))}
    return {name: train(model, *graph) for name, model in models.items()}


def main():
    torch.manual_seed(0)
    for name, (losses, seconds) in train_both_ways(make_graph()).items():
        print(
            f"{name:>11}: {seconds * 1000:4.0f} ms a step, loss {losses[0]:.4f} to {losses[-1]:.4f}"
        )


if __name__ == "__main__":
    main()
