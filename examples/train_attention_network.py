"""Train a graph attention network in PyTorch, with no array of edges by width.

Half of each node's neighbours are informants from its own hidden community, and the rest are noise.
A node's features tell whether it is an informant, so attention can learn whom to listen to. Run it
with `python examples/train_attention_network.py`.
"""

import torch

import numba_tfops as tfo
from numba_tfops.torch import scatter_softmax

NODES, EDGES, CLASSES, WIDTH, HEADS = 8_000, 120_000, 8, 32, 4
STEPS, RATE = 60, 0.02


def make_graph(nodes=NODES, edges=EDGES):
    """Features, each edge's sender and receiver, and labels."""
    labels, informs = torch.arange(nodes) % CLASSES, torch.arange(nodes) < nodes // 2
    features = torch.randn(nodes, WIDTH)
    features[:, 0] = informs * 2.0 - 1
    features[:, 1:] += 0.5 * torch.randn(CLASSES, WIDTH - 1)[labels]
    receivers = torch.randint(nodes, (edges,))
    informants = CLASSES * torch.randint(nodes // 2 // CLASSES, (edges,)) + labels[receivers]
    strangers = torch.randint(nodes // 2, nodes, (edges,))
    return features, informants.where(torch.rand(edges) < 0.5, strangers), receivers, labels


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.values, self.classify = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, CLASSES)
        self.speaks, self.listens = torch.nn.Linear(WIDTH, HEADS), torch.nn.Linear(WIDTH, HEADS)

    def forward(self, features, senders, receivers):
        nodes = features.shape[0]
        scores = tfo.gather(self.speaks(features), senders)
        scores = scores + tfo.gather(self.listens(features), receivers)
        scores = torch.nn.functional.leaky_relu(scores, 0.2)
        shares = scatter_softmax(scores, receivers, dim=0, dim_size=nodes)
        values = self.values(features).view(nodes, HEADS, -1)
        pooled = tfo.segment_reduce(
            values, receivers, nodes, indices=senders, weights=shares[..., None]
        )
        return self.classify(pooled.flatten(1).relu())


def train(graph, steps=STEPS):
    """The loss on the even blocks of nodes at each step, and then the accuracy on the others."""
    *inputs, labels = graph
    model, known = Attention(), torch.arange(len(labels)) // CLASSES % 2 == 0
    optimiser, losses = torch.optim.Adam(model.parameters(), RATE), []
    for _ in range(steps):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(*inputs)[known], labels[known])
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    with torch.no_grad():
        return losses, (model(*inputs).argmax(1) == labels)[~known].float().mean().item()


def main():
    torch.manual_seed(0)
    losses, accuracy = train(make_graph())
    print(f"loss: {losses[0]:.3f} at the first step, {losses[-1]:.3f} at step {len(losses)}")
    print(f"accuracy on unseen nodes: {accuracy:.1%}")


if __name__ == "__main__":
    main()
