"""`python -m bench gpu`, with NumPy and CPU PyTorch standing in for the libraries on a GPU."""

import os
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from bench.__main__ import main
from bench.gpu import jobs, overhead, tables
from bench.gpu.peers import CuPy, Torch
from bench.gpu.testing import run_tests, sanitize
from bench.harness.workloads import GROUPS, WORKLOADS
from bench.suites import gpu as command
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
    return tables.Benchmark(cupy, torch, lambda: None, budget=0)


def test_every_idiom_gives_the_right_result_and_gets_a_row(benchmark_on_host):
    report = "\n".join(benchmark_on_host.report([small(name) for name in NAMES.split()]))
    assert benchmark_on_host.failures == []
    assert all(f"| {name} " in report for name in NAMES.split())


def test_a_wrong_result_is_reported_and_not_timed(benchmark_on_host, monkeypatch):
    monkeypatch.setattr(tables.tfo, "reverse", lambda array, axis: array.copy())
    report = "\n".join(benchmark_on_host.report([small("time_reverse")]))
    assert benchmark_on_host.failures[0].startswith("numba_tfops failed on time_reverse")
    assert "| met |" not in report


def test_every_call_gets_its_overhead_on_each_peers_arrays(benchmark_on_host):
    header, _, *rows = overhead.report(benchmark_on_host)
    assert "on CuPy's arrays" in header and "on PyTorch's arrays" in header
    assert [row.split(" | ")[0] for row in rows] == [f"| {name}" for name in overhead.TARGETS]


def test_every_job_is_checked_against_its_peers(benchmark_on_host, monkeypatch):
    benchmark_on_host.scale = 0.001
    monkeypatch.setattr(jobs.tfo, "roll", lambda array, *_: array.clone())
    assert len(list(jobs.report(benchmark_on_host))) == 2 + len(jobs.JOBS)
    assert benchmark_on_host.failures == ["numba_tfops failed on roll 16 frames"]


def test_results_are_saved_as_they_come_and_stop_at_the_time_limit(machine, monkeypatch, tmp_path):
    saved = tmp_path / "results.md"

    def endless(benchmark):
        yield "first"
        assert saved.read_text("utf-8").endswith("first\n")
        monkeypatch.setattr(command, "time", SimpleNamespace(monotonic=lambda: 1e18))
        yield "second"
        yield "third"

    monkeypatch.setattr(command, "_peer", lambda *_: CuPy(np))
    monkeypatch.setattr(command, "REPORTS", {endless: 1})
    assert main(["gpu", "--only", "timings", "--output", str(saved)]) == 0
    assert "first\nsecond\n\nStopped at the time limit" in saved.read_text("utf-8")


@pytest.mark.parametrize("passes", [True, False])
def test_a_folders_tests_decide_the_verdict(tmp_path, passes):
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--backend')"
    )
    (tmp_path / "test_it.py").write_text(
        f"def test_chosen(): assert {passes}\ndef test_other(): 1 / 0"
    )
    lines = []
    assert run_tests([tmp_path], "chosen", time.monotonic() + 600, lines.append) == passes
    assert ("1 passed" if passes else "1 failed") in lines[-1]


@pytest.mark.skipif(os.name != "posix", reason="its stand-in is a shell script")
def test_the_sanitizer_runs_each_tool_and_any_fault_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    lines, arguments = [], (["tests"], "cuda-gpu", time.monotonic() + 600)
    assert not sanitize(*arguments, lines.append) and "not on the PATH" in lines.pop()
    (program := tmp_path / "compute-sanitizer").write_text(
        "#!/bin/sh\necho $2; [ $2 != synccheck ]"
    )
    program.chmod(0o700)
    assert not sanitize(*arguments, lines.append)
    assert [line.strip() for line in lines[1::2]] == ["memcheck", "synccheck", "racecheck"]


def test_streaming_jobs_are_scaled_to_256_mb_each_way():
    for work in filter(tables.is_streaming, GROUPS["large"]):
        assert tables.traffic(tables.enlarged(work)) >= 2 * 256 * 2**20


def test_without_a_gpu_it_says_so(monkeypatch, capsys):
    monkeypatch.setattr(cuda, "describe", lambda: {"error": "no driver", "gpus": []})
    with pytest.raises(SystemExit, match="2"):
        main(
            [
                "gpu",
            ]
        )
    assert "This needs a GPU: no driver" in capsys.readouterr().err
