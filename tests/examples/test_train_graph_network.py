"""The training example learns, and does so reproducibly."""

import numpy as np
import pytest

from examples import train_graph_network as example
from numba_tfops._backends.cpu.runtime import threads
from numba_tfops._backends.cpu.runtime.entry import Pool
from tests.support.backends import cpu
from tests.support.compare import assert_same


def start(**sizes):
    rng = np.random.default_rng(0)
    return example.make_graph(rng, **sizes), example.make_weights(rng)


def test_the_loss_falls_and_unseen_nodes_are_labelled():
    graph, weights = start(nodes=1600, edges=16_000)
    losses = example.train(graph, weights)
    assert losses[-1] < losses[0] / 2
    assert example.accuracy(graph, weights) > 0.7


def test_the_weights_are_bit_identical_at_one_and_two_threads():
    if threads.cpu_quota() < 2:
        pytest.skip("this process is allowed only one CPU")
    trained = []
    for count in (1, 2):
        with cpu(count):
            graph, weights = start()
            threads.update(launches=0)
            example.train(graph, weights, steps=3)
        launches = Pool(*threads.pool).launches
        assert bool(launches) == (count > 1), "parallel kernels must run, at two threads only"
        trained.append(weights)
    for initial, serial, parallel in zip(start()[1], *trained, strict=True):
        assert (serial != initial).any()
        assert_same(parallel, serial)


@pytest.mark.parametrize("layer", range(3))
def test_the_backward_pass_matches_finite_differences(layer):
    graph, weights = start(nodes=40, edges=200)
    graph = graph._replace(features=graph.features.astype("f8"))
    weights = [weight.astype("f8") for weight in weights]
    direction = np.random.default_rng(1).standard_normal(weights[layer].shape)

    def loss_after(step):
        moved = [*weights[:layer], weights[layer] + step * direction, *weights[layer + 1 :]]
        return example.cross_entropy(graph, example.forward(graph, moved)[0])[0]

    scores, tapes = example.forward(graph, weights)
    gradient = example.backward(graph, weights, tapes, example.cross_entropy(graph, scores)[1])
    slope = (loss_after(1e-7) - loss_after(-1e-7)) / 2e-7
    assert np.sum(gradient[layer] * direction) == pytest.approx(slope, rel=1e-5)
