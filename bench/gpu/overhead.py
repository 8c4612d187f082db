"""The host's time for a repeated call on arrays so small that the GPU is never the limit."""

from functools import partial

import numpy as np

import numba_tfops as tfo
from bench.gpu.markdown import streamed
from bench.harness.measuring import show_time

SHAPE, ROWS = (64, 16), np.arange(64) // 2
# Each call, and its target in microseconds. One that checks its indices also waits for the GPU.
TARGETS = {
    "copy": 25,
    "add_n of 4": 25,
    "gather": 25,
    "gather, checked": None,
    "sorted scatter": 60,
    "sorted scatter, checked": None,
    "sorted scatter, planned": None,
    "unordered scatter": None,
}


def arrays(send):
    return send(np.ones(SHAPE, "f4")), send(ROWS)


def target(name):
    return show_time(TARGETS[name] and TARGETS[name] * 1e-6)


def ours(data, rows):
    plan, unchecked = tfo.plan_indices(ROWS, SHAPE), {"bad_indices_policy": "ignore"}
    terms = [tfo.copy(data) for _ in range(4)]
    scatter = partial(tfo.scatter_nd, rows, data, SHAPE)
    calls = (
        partial(tfo.copy, data),
        partial(tfo.add_n, terms),
        partial(tfo.gather, data, rows, **unchecked),
        partial(tfo.gather, data, rows),
        partial(scatter, **unchecked),
        scatter,
        partial(tfo.scatter_nd, plan, data, SHAPE),
        partial(scatter, deterministic=False, **unchecked),
    )
    return dict(zip(TARGETS, calls, strict=True))


def _theirs(peer, data, rows):
    return {
        "copy": partial(peer.clone, data),
        "add_n of 4": lambda: data + data + data + data,
        "gather": partial(peer.take, data, rows),
        "unordered scatter": lambda: peer.scatter("add", peer.zeros(SHAPE, data), rows, data),
    }


def report(benchmark):
    header, columns = ["Call"], []
    for peer in filter(None, (benchmark.cupy, benchmark.torch)):
        sent = arrays(peer.send)
        header += [f"on {peer.title}'s arrays", f"{peer.title}'s own"]
        columns += [ours(*sent), _theirs(peer, *sent)]

    def row(name):
        times = benchmark.seconds(*(calls.get(name) for calls in columns))
        return name, *map(show_time, times), target(name)

    return streamed((*header, "target"), map(row, TARGETS))
