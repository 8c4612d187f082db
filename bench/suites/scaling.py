"""Time the package and its installed peers on 1 thread, then on twice as many, up to all cores.

Each library and thread count has a process, which on Linux may use only that many cores. Our
results must have the same bits at every count. The file is rewritten after each process.
"""

import os
import sys
import time
import zlib
from collections import defaultdict
from pathlib import Path

from bench.harness.data import generate
from bench.harness.measuring import (
    ABSENT,
    core_count,
    in_new_process,
    machine,
    markdown,
    median_time,
    ratio,
    show_ratio,
    show_time,
)
from bench.harness.workloads import WORKLOADS
from bench.peers import CONTENDERS, PEERS, prepared_calls

NAMES = """embedding_grad gnn_sum gnn_max histogram2d voxel_deposit embedding_lookup point_lookup
focus_slice bgr_to_rgb grad_sum mid_scatter_50k mid_gather_30k mid_reverse""".split()  # noqa: SIM905
THREAD_VARIABLES = "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"


def thread_counts(cores):
    return sorted({*(2**power for power in range(cores.bit_length())), cores})


def measure(contender, threads, names, scale, budget, deadline):
    """By workload, the time of the contender's best idiom, and a checksum of our result."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    found = {}
    for work in (WORKLOADS[name].scaled(scale) for name in names):
        if time.time() > deadline:
            break
        if CONTENDERS[contender].load().suiting(work):
            calls = prepared_calls(contender, work, generate(work))
            checksum = zlib.crc32(calls[0]()) if contender == "tfo" else None
            found[work.name] = min(median_time(call, budget) for call in calls), checksum
    return found


def report(times, names, counts):
    """`times` maps (workload, thread count) to each contender's seconds."""

    def own_row(name):
        ours = [times[name, count].get("tfo") for count in counts]
        return name, *map(show_time, ours), show_ratio(ratio(ours[0], ours[-1]))

    def lead(name, count):
        # A peer is free to use fewer threads.
        peers = [
            (seconds, CONTENDERS[peer].title)
            for fewer in counts[: counts.index(count) + 1]
            for peer, seconds in times[name, fewer].items()
            if peer != "tfo"
        ]
        if not peers or "tfo" not in times[name, count]:
            return ABSENT
        seconds, title = min(peers)
        return f"{show_ratio(seconds / times[name, count]['tfo'])} {title}"

    leads = ((name, *(lead(name, count) for count in counts)) for name in names)
    return "\n\n".join(
        [
            markdown(("Our time, by threads", *counts, "gain"), map(own_row, names)),
            markdown(("Lead over the best peer", *counts), leads),
            f"{machine()}.\n",
        ]
    )


def add_arguments(parser):
    add = parser.add_argument
    add("--only", nargs="+", choices=WORKLOADS, default=NAMES, metavar="NAME", help="workloads")
    add("--peers", nargs="*", choices=PEERS, default=PEERS, help="(default: all)")
    add("--minutes", type=float, default=8, help="the time limit (default: 8)")
    add("--output", type=Path, default=Path("build/scaling.md"), help="(default: %(default)s)")
    add("--budget", type=float, default=0.15, help="seconds per timing (default: 0.15)")
    add("--scale", type=float, default=1.0, help="multiplies each workload's size")


def run(options):
    counts, deadline = thread_counts(core_count()), time.time() + 57 * options.minutes
    peers = [peer for peer in options.peers if CONTENDERS[peer].installed()]
    # The most telling first: our own curve, then the peers on all cores. NumPy has one thread.
    turns = [("tfo", count) for count in counts]
    turns += [("numpy", 1)] * ("numpy" in peers)
    turns += [(peer, count) for count in counts[::-1] for peer in peers if peer != "numpy"]
    options.output.parent.mkdir(parents=True, exist_ok=True)
    times, checksums = defaultdict(dict), defaultdict(set)
    for contender, count in turns:
        if time.time() > deadline:
            break
        print(f"{CONTENDERS[contender].title} on {count}", file=sys.stderr)
        job = contender, count, options.only, options.scale, options.budget, deadline
        found = in_new_process(measure, *job, **dict.fromkeys(THREAD_VARIABLES, str(count)))
        for name, (seconds, checksum) in found.items():
            times[name, count][contender] = seconds
            checksums[name] |= {checksum} - {None}
        options.output.write_text(report(times, options.only, counts), encoding="utf-8")
    text = report(times, options.only, counts)
    if time.time() > deadline:
        text += "Stopped at the time limit, so some peers are missing at some counts.\n"
    varying = [name for name, sums in checksums.items() if len(sums) > 1]
    text += "".join(f"FAILED: {name} differs between thread counts.\n" for name in varying)
    options.output.write_text(text, encoding="utf-8")
    print(text, end="")
    return 1 if varying else 0
