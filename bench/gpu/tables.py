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
TURNS = 15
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

    def __init__(self, cupy, torch, wait, scale=1.0, budget=0.2):
        self.home, self.cupy, self.torch = torch or cupy, cupy, torch
        self.wait, self.scale, self.budget = wait, scale, budget
        self.failures = []

    def seconds(self, *calls):
        """For each, the median over bursts of it queued back to back, host time included.

        They take turns, since the host's speed drifts. None stands for a call that is missing.
        """

        def burst(call, count):
            self.wait()
            start = time.perf_counter()
            for _ in range(count):
                call()
            self.wait()
            return (time.perf_counter() - start) / count

        counts = {
            call: max(1, int(self.budget / TURNS / min(burst(call, 1), burst(call, 1))))
            for call in filter(None, calls)
        }
        turns = [{call: burst(call, counts[call]) for call in counts} for _ in range(TURNS)]
        return [call and statistics.median(turn[call] for turn in turns) for call in calls]

    def _checker(self, work):
        """`checked(peer)` gives a call whose result is right, or else None."""
        data = generate(work)
        wanted, sent = expected(work, data), {}

        def checked(peer, prepare=None, exact=False):
            if peer is None:
                return None
            try:
                if peer not in sent or work.op in IN_PLACE:
                    sent[peer] = peer.send_all(data)
                call = (prepare or peer.prepare)(work, sent[peer])
                check(work, peer.fetch(call()), wanted, ordered_sums=exact)
                return call
            except Exception as error:  # one failure must not cost the rest of a rare run
                is_ours = getattr(prepare, "func", prepare) is ours
                who = "numba_tfops" if is_ours else peer.title
                self.failures.append(f"{who} failed on {work.name}: {error!r}")
                return None

        return checked

    def _streaming_row(self, work):
        work = enlarged(work).scaled(self.scale)
        checked, unchecked = self._checker(work), partial(ours, bad_indices_policy="ignore")
        plain, mine, ignoring, *peers = self.seconds(
            partial(self.home.clone, self.home.send(np.zeros(traffic(work) // 16))),
            checked(self.home, ours, True),
            checked(self.home, unchecked, True) if work.count else None,
            *map(checked, (self.cupy, self.torch)),
        )
        share, times = ratio(plain, mine), (mine, ignoring, *peers)
        verdict = _verdict((share, BANDWIDTH_TARGET), *((ratio(x, mine), 1) for x in peers))
        percent = ABSENT if share is None else f"{share:.0%}"
        return work.name, show_size(traffic(work)), *map(show_time, times), percent, verdict

    def _scatter_row(self, work):
        checked = self._checker(work.scaled(self.scale))
        ordered, theirs, unordered, atomics, by_cupy = self.seconds(
            checked(self.home, ours, True),
            checked(self.torch, self.torch and self.torch.prepare_ordered),
            checked(self.home, partial(ours, deterministic=False)),
            *map(checked, (self.torch, self.cupy)),
        )
        lead = ratio(theirs, ordered)
        first = show_time(ordered), show_time(theirs), show_ratio(lead)
        second = map(show_time, (unordered, atomics, by_cupy))
        verdict = _verdict((ratio(atomics, unordered), 1)) if work.op in SUMS else ABSENT
        return work.name, *first, _verdict((lead, ORDERED_TARGET)), *second, verdict

    def _other_row(self, work):
        checked = self._checker(work.scaled(self.scale))
        times = self.seconds(
            checked(self.home, ours, True), checked(self.cupy), checked(self.torch)
        )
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
