"""The attention example learns."""

from examples import train_attention_network as example
from tests.pytorch.cases import torch


def test_the_loss_falls_and_unseen_nodes_are_labelled():
    torch.manual_seed(0)
    losses, accuracy = example.train(example.make_graph(800, 12_000), steps=30)
    assert losses[-1] < losses[0] / 4
    assert accuracy > 0.8
