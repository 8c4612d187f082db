"""Train a graph network with nothing but NumPy and numba_tfops.

Nodes belong to hidden communities and mostly link within them. Their own features are too noisy
to tell which, so the network has to pool its neighbours'. Run it with
`python examples/train_graph_network.py`; the digest of the weights is the same at any thread count.
"""

import hashlib
from typing import NamedTuple

import numpy as np

import numba_tfops as tfo
from numba_tfops import gradients

NODES, EDGES, CLASSES, WIDTH = 8_000, 80_000, 8, 32
POOLING = ("mean", "max")  # a layer for each
STEPS, RATE = 30, 0.5


class Graph(NamedTuple):
    features: np.ndarray
    senders: tfo.IndexPlan
    receivers: tfo.IndexPlan
    labels: np.ndarray
    known: np.ndarray  # the nodes whose labels training may see


def make_graph(rng, nodes=NODES, edges=EDGES):
    labels = np.arange(nodes) % CLASSES
    receivers = rng.integers(nodes, size=edges)
    peers = CLASSES * rng.integers(nodes // CLASSES, size=edges) + labels[receivers]
    senders = np.where(rng.random(edges) < 0.8, peers, rng.integers(nodes, size=edges))
    signal = 0.2 * rng.standard_normal((CLASSES, WIDTH), np.float32)
    features = tfo.gather(signal, labels) + rng.standard_normal((nodes, WIDTH), np.float32)
    # The edges never change, so they are checked and grouped once.
    senders, receivers = (tfo.plan_indices(ends, nodes) for ends in (senders, receivers))
    return Graph(features, senders, receivers, labels, rng.permutation(nodes)[: nodes // 2])


def make_weights(rng):
    shapes = [(WIDTH, WIDTH)] * len(POOLING) + [(WIDTH, CLASSES)]
    return [rng.standard_normal(shape, np.float32) / WIDTH**0.5 for shape in shapes]


def times(left, right):
    # Not `@`: BLAS may sum in an order that depends on its thread count.
    return np.einsum("ij,jk->ik", left, right)


def forward(graph, weights):
    """Each node's class scores, and tapes of what `backward` needs."""
    states, pools = (tfo.TensorArray(graph.features.dtype, dynamic_size=True) for _ in range(2))
    state = graph.features
    for layer, reduce in enumerate(POOLING):
        pooled = tfo.segment_reduce(state, graph.receivers, indices=graph.senders, reduce=reduce)
        states.write(layer, state)
        pools.write(layer, pooled)
        state = np.tanh(times(pooled, weights[layer]))
    states.write(len(POOLING), state)
    return times(state, weights[-1]), (states, pools)


def backward(graph, weights, tapes, d_scores):
    """The gradient of each of `weights`."""
    states, pools = tapes
    state = states.read(len(POOLING))
    d_weights = [times(state.T, d_scores)]
    d_state = times(d_scores, weights[-1].T)
    for layer, reduce in reversed(list(enumerate(POOLING))):
        d_linear = d_state * (1 - state * state)
        d_weights.insert(0, times(pools.read(layer).T, d_linear))
        if layer:  # the features are not trained
            state = states.read(layer)
            d_pooled = times(d_linear, weights[layer].T)
            d_state = gradients.segment_reduce_vjp(
                d_pooled, state, graph.receivers, indices=graph.senders, reduce=reduce
            )
    return d_weights


def cross_entropy(graph, scores):
    """The mean loss over the known nodes, and its gradient by `scores`."""
    known = tfo.gather(scores, graph.known)
    chances = np.exp(known - known.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    truth = np.arange(len(known)), graph.labels[graph.known]
    loss = -np.log(tfo.gather_nd(chances, truth)).mean()
    d_known = tfo.tensor_scatter_nd_sub(chances, truth, 1) / len(known)
    return float(loss), gradients.gather_vjp(d_known, scores, graph.known)


def train(graph, weights, steps=STEPS):
    """Improve `weights` in place by gradient descent, and return the loss at each step."""
    losses = []
    for _ in range(steps):
        scores, tapes = forward(graph, weights)
        loss, d_scores = cross_entropy(graph, scores)
        for weight, gradient in zip(
            weights, backward(graph, weights, tapes, d_scores), strict=True
        ):
            weight -= RATE * gradient
        losses.append(loss)
    return losses


def accuracy(graph, weights):
    """The share of right answers among the nodes that training never saw."""
    scores, _ = forward(graph, weights)
    return np.delete(scores.argmax(axis=1) == graph.labels, graph.known).mean()


def main():
    rng = np.random.default_rng(0)
    graph, weights = make_graph(rng), make_weights(rng)
    losses = train(graph, weights)
    print(f"loss: {losses[0]:.3f} at the first step, {losses[-1]:.3f} at step {len(losses)}")
    print(f"accuracy on unseen nodes: {accuracy(graph, weights):.1%}")
    print(f"weights: {hashlib.sha256(b''.join(w.tobytes() for w in weights)).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
