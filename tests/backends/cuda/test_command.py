"""`python -m bench.gpu`, with NumPy and CPU PyTorch standing in for the libraries on a GPU."""

from dataclasses import replace

import numpy as np
import pytest

from bench.gpu import tables
from bench.gpu.__main__ import main
from bench.gpu.peers import CuPy, Torch
from bench.workloads import GROUPS, WORKLOADS
from numba_tfops._backends import cuda

# One of each op.
NAMES = "embedding_grad gnn_max histogram2d kv_cache embedding_lookup point_lookup focus_slice"
NAMES += " slice_grad slice_assign time_reverse mask_broadcast grad_sum_many"


def small(name):
    work = WORKLOADS[name]
    shape = tuple(min(size, 6) for size in work.shape)
    source = tuple(min(size, 6) for size in work.source)
    return replace(
        work, shape=shape, source=source, count=min(work.count, 9), terms=min(work.terms, 3)
    )


@pytest.fixture
def benchmark_on_host(monkeypatch):
    monkeypatch.setattr(tables, "TRAFFIC", 1)
    cupy, torch = CuPy(np), Torch(pytest.importorskip("torch"), "cpu")
    return tables.Benchmark(cupy, cupy, torch, lambda: None, budget=0)


def test_every_idiom_gives_the_right_result_and_gets_a_row(benchmark_on_host):
    report = benchmark_on_host.report([small(name) for name in NAMES.split()])
    assert benchmark_on_host.failures == []
    assert all(f"| {name} " in report for name in NAMES.split())


def test_a_wrong_result_is_reported_and_not_timed(benchmark_on_host, monkeypatch):
    monkeypatch.setattr(tables.tfo, "reverse", lambda array, axis: array.copy())
    report = benchmark_on_host.report([small("time_reverse")])
    assert "numba_tfops failed on time_reverse" in report and "met" not in report


def test_streaming_jobs_are_scaled_to_256_mb_each_way():
    for work in filter(tables.is_streaming, GROUPS["large"]):
        assert tables.traffic(tables.enlarged(work)) >= 2 * 256 * 2**20


def test_without_a_gpu_it_says_so(monkeypatch, capsys):
    monkeypatch.setattr(cuda, "describe", lambda: {"error": "no driver", "gpus": []})
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "This needs a GPU: no driver" in capsys.readouterr().err
