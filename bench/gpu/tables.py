"""Time each workload beside the peers, check every result, and set the times against targets."""

import math
import statistics
import time
from functools import partial

import numpy as np

import numba_tfops as tfo
from bench.gpu.markdown import streamed
from bench.harness.checking import check, expected
from bench.harness.data import generate
from bench.harness.measuring import ABSENT, ratio, show_ratio, show_size, show_time
from bench.harness.workloads import GROUPS, IN_PLACE
from bench.peers import with_tfo

# Bytes read and written by a job that is held to a copy's bandwidth: 256 MB each way.
TRAFFIC = 2 * 256 * 2**20
BANDWIDTH_TARGET, ORDERED_TARGET = 0.85, 2
SUMS = ("scatter_nd", "scatter_nd_add")


def traffic(work):
    """The bytes that a job must read and write, indices and gaps aside."""
    result = {"gather_nd": (work.count, *work.row), "strided_slice": work.sliced_shape}
    passes = {"add_n": work.terms + 1, "broadcast_to": 1}.get(work.op, 2)
    return passes * math.prod(result.get(work.op, work.shape)) * np.dtype(work.dtype).itemsize


def enlarged(work):
    return work.scaled(math.ceil(TRAFFIC / traffic(work)))


def is_streaming(work):
    moves = work.op in ("strided_slice", "reverse", "broadcast_to", "add_n")
    return moves or (work.op == "gather_nd" and bool(work.row))


def ours(work, data, **options):
    if not options:
        return with_tfo.idioms.suiting(work)[0](work, data)
    arguments = {
        "scatter_nd": (data.indices, data.values, work.shape),
        "gather_nd": (data.array, data.indices),
    }.get(work.op, (data.array, data.indices, data.values))
    return partial(getattr(tfo, work.op), *arguments, **options)


def _verdict(*conditions):
    """Each is (a ratio, or None if unmeasured, and the least that it may be)."""
    if any(value is not None and value < least for value, least in conditions):
        return "missed"
    return ABSENT if any(value is None for value, _ in conditions) else "met"


class Benchmark:
    """The package runs on the arrays of `home`: PyTorch, or else CuPy. `wait` drains the GPU."""

    def __init__(self, cupy, torch, wait, scale=1.0, budget=0.1):
        self.home, self.cupy, self.torch = torch or cupy, cupy, torch
        self.wait, self.scale, self.budget = wait, scale, budget
        self.failures = []

    def seconds(self, call):
        """The median over five bursts of calls queued back to back, host time included."""

        def burst(calls):
            self.wait()
            start = time.perf_counter()
            for _ in range(calls):
                call()
            self.wait()
            return (time.perf_counter() - start) / calls

        calls = max(1, int(self.budget / 5 / min(burst(1), burst(1))))
        return statistics.median(burst(calls) for _ in range(5))

    def _timer(self, work):
        data = generate(work)
        wanted, sent = expected(work, data), {}

        def measure(peer, prepare=None, exact=False):
            if peer is None:
                return None
            try:
                if peer not in sent or work.op in IN_PLACE:
                    sent[peer] = peer.send_all(data)
                call = (prepare or peer.prepare)(work, sent[peer])
                check(work, peer.fetch(call()), wanted, ordered_sums=exact)
                return self.seconds(call)
            except Exception as error:  # one failure must not cost the rest of a rare run
                is_ours = getattr(prepare, "func", prepare) is ours
                who = "numba_tfops" if is_ours else peer.title
                self.failures.append(f"{who} failed on {work.name}: {error!r}")
                return None

        return measure

    def _streaming_row(self, work):
        work = enlarged(work).scaled(self.scale)
        measure = self._timer(work)
        mine, peers = measure(self.home, ours, True), [measure(self.cupy), measure(self.torch)]
        source = self.home.send(np.zeros(traffic(work) // 16))
        share = ratio(self.seconds(partial(self.home.clone, source)), mine)
        verdict = _verdict((share, BANDWIDTH_TARGET), *((ratio(x, mine), 1) for x in peers))
        unchecked = partial(ours, bad_indices_policy="ignore")
        times = mine, measure(self.home, unchecked, True) if work.count else None, *peers
        percent = ABSENT if share is None else f"{share:.0%}"
        return work.name, show_size(traffic(work)), *map(show_time, times), percent, verdict

    def _scatter_row(self, work):
        measure = self._timer(work.scaled(self.scale))
        ordered = measure(self.home, ours, True)
        theirs = measure(self.torch, self.torch and self.torch.prepare_ordered)
        unordered = measure(self.home, partial(ours, deterministic=False))
        atomics, lead = measure(self.torch), ratio(theirs, ordered)
        first = show_time(ordered), show_time(theirs), show_ratio(lead)
        second = map(show_time, (unordered, atomics, measure(self.cupy)))
        verdict = _verdict((ratio(atomics, unordered), 1)) if work.op in SUMS else ABSENT
        return work.name, *first, _verdict((lead, ORDERED_TARGET)), *second, verdict

    def _other_row(self, work):
        measure = self._timer(work.scaled(self.scale))
        times = measure(self.home, ours, True), measure(self.cupy), measure(self.torch)
        return work.name, *map(show_time, times)

    def report(self, workloads=GROUPS["large"]):
        """The lines of three tables, each measured when it is asked for."""
        streaming = [work for work in workloads if is_streaming(work)]
        scatters = [work for work in workloads if work.op.startswith("scatter")]
        others = [work for work in workloads if work not in streaming + scatters]
        peers = "CuPy", "PyTorch"
        ordered = "ordered", "PyTorch, deterministic", "lead", "target"
        header = "Workload", "traffic", "ours", '"ignore"', *peers, "of a copy", "target"
        yield from streamed(header, map(self._streaming_row, streaming))
        yield ""
        header = "Workload", *ordered, "unordered", *peers[::-1], "target"
        yield from streamed(header, map(self._scatter_row, scatters))
        yield ""
        yield from streamed(("Workload", "ours", *peers), map(self._other_row, others))
