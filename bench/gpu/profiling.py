"""The GPU's own time for each workload, kernel by kernel, from PyTorch's profiler."""

from functools import partial

from bench.gpu.markdown import streamed
from bench.gpu.tables import SUMS, enlarged, is_streaming, ours
from bench.harness.data import generate
from bench.harness.measuring import show_time
from bench.harness.workloads import GROUPS

CALLS = 5


def kernel_times(torch, call):
    """The seconds that one call spends in each kernel, by name."""
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALLS):
            call()
        torch.cuda.synchronize()
    events = (event for event in profile.key_averages() if event.self_device_time_total)
    return {event.key: event.self_device_time_total / CALLS * 1e-6 for event in events}


def _rows(peer, scale):
    for work in GROUPS["large"]:
        work = (enlarged(work) if is_streaming(work) else work).scaled(scale)
        data, pairs = peer.send_all(generate(work)), {work.name: (ours, peer.prepare)}
        if work.op in SUMS:
            pairs = {
                work.name: (ours, peer.prepare_ordered),
                f"{work.name}, unordered": (partial(ours, deterministic=False), peer.prepare),
            }
        for name, pair in pairs.items():
            mine, theirs = (kernel_times(peer.module, prepare(work, data)) for prepare in pair)
            parts = (f"{key.removeprefix('tfo_')} {show_time(time)}" for key, time in mine.items())
            yield name, *(show_time(sum(x.values())) for x in (mine, theirs)), ", ".join(parts)


def report(benchmark):
    if benchmark.torch is None:
        return ["This part needs PyTorch"]
    header = "Workload", "ours", "PyTorch", "our kernels"
    return streamed(header, _rows(benchmark.torch, benchmark.scale))
