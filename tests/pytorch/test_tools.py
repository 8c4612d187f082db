"""The profiler, anomaly mode, PyTorch's thread count, and standing in for torch_scatter."""

import pytest

import numba_tfops as tfo
from numba_tfops._backends.cpu.runtime import threads
from numba_tfops._backends.cpu.runtime.entry import Pool
from tests.pytorch.cases import torch
from tests.support import processes
from tests.support.backends import cpu

IDS = torch.tensor([0, 0])


def test_the_profiler_names_each_call_and_its_backward_pass():
    x = torch.ones(2, requires_grad=True)
    for _ in range(3):
        tfo.gather(x.detach(), IDS)
    with torch.profiler.profile() as profile:
        tfo.gather(x.detach(), IDS)
        tfo.segment_reduce(x, IDS).sum().backward()
    names = {event.name for event in profile.events()}
    assert {"numba_tfops.gather", "numba_tfops::segment_reduceBackward"} <= names


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_anomaly_mode_names_the_op():
    with torch.autograd.detect_anomaly(), pytest.raises(RuntimeError, match="numba_tfops::gather"):
        tfo.gather(torch.ones(2, requires_grad=True), IDS).backward(torch.ones(2) * torch.nan)


def test_pytorchs_thread_count_caps_calls_on_tensors_alone():
    if threads.cpu_quota() < 2:
        pytest.skip("this process is allowed only one CPU")
    x, before = torch.ones(1 << 22), torch.get_num_threads()

    def launches(array, count):
        torch.set_num_threads(count)
        with cpu(2):
            threads.update(launches=0)
            for _ in range(3):
                tfo.reverse(array, 0)
        return Pool(*threads.pool).launches > 0

    try:
        assert [launches(x, 2), launches(x, 1), launches(x.numpy(), 1)] == [True, False, True]
    finally:
        torch.set_num_threads(before)


def test_torch_scatter_is_provided_only_on_request(tmp_path):
    program = """
        import importlib.util, sys, types, pytest, torch
        import numba_tfops.torch as ours
        assert "torch_scatter" not in sys.modules
        sys.modules["torch_scatter"] = types.ModuleType("torch_scatter")
        with pytest.raises(RuntimeError, match="imported already"):
            ours.provide_torch_scatter()
        del sys.modules["torch_scatter"]
        ours.provide_torch_scatter(), ours.provide_torch_scatter()
        import torch_scatter
        from torch_scatter.composite import scatter_softmax
        from torch_scatter.scatter import scatter_add
        from torch_scatter.segment_coo import gather_coo
        from torch_scatter.segment_csr import segment_max_csr
        from torch_scatter.utils import broadcast
        for name in set(ours.__all__) - {"provide_torch_scatter"}:
            assert getattr(torch_scatter, name) is getattr(ours, name)
        assert importlib.util.find_spec("torch_scatter") and torch_scatter.__version__
        assert broadcast(torch.arange(3), torch.ones(2, 3, 1), -2).tolist() == [[[0], [1], [2]]] * 2
    """
    processes.counts(tmp_path, program)


@pytest.mark.parametrize(
    "odd", [torch.ones(0, 2), torch.ones(1, 2)._neg_view(), torch.ones(2, 3).T]
)
def test_a_long_list_of_tensors_may_hold_any_kind(odd):
    parts = [*torch.arange(200.0).reshape(100, 1, 2), odd]
    assert torch.equal(tfo.concat(parts), torch.cat(parts))


def test_tensors_that_an_iterable_makes_last_until_they_are_read():
    class Batches:
        def __iter__(self):
            return (torch.full((300_000,), float(number)) for number in range(70))

    assert torch.equal(tfo.stack(Batches())[:, -1], torch.arange(70.0))
