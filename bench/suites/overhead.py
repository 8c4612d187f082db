"""Time calls on tiny arrays, in units of NumPy's `x[rows, cols]` on 16 pairs."""

import statistics
from importlib.util import find_spec
from time import perf_counter
from timeit import Timer

import numpy as np

import numba_tfops as tfo
from bench.harness.measuring import markdown, show_time

UNIT, BATCH = "x[rows, cols]", 200
# Each call, by its target.
CALLS = {
    2: (
        "tfo.gather_nd(x, pairs)",
        "tfo.gather(x, rows)",
        "tfo.gather(x, cols, axis=1)",
        "tfo.scatter_nd(pairs, values, (8, 8))",
        "tfo.copy(view)",
        "tfo.reverse(x, 1)",
        "tfo.broadcast_to(values, (4, 16))",
    ),
    2.5: (
        "tfo.scatter_nd_add(y, pairs, values)",
        "tfo.scatter_nd_add(y, pairs, 1.0)",
        "tfo.scatter_nd(pairs, values, (8, 8), reduce='max')",
        "tfo.scatter_nd(pairs, values, (8, 8), reduce='mean')",
        "tfo.gather_nd(x, pairs, out=spare)",
        "tfo.gather_nd(x, (rows, cols))",
        "tfo.strided_slice(x, [1, 0], [7, 8], [2, 1])",
        "tfo.add_n([x, y])",
        "tfo.scatter_nd(plan, values, (8, 8))",
        "tfo.segment_reduce(values, rows)",
        "tfo.at(np.add, y, (rows, cols), values)",
    ),
    8: ("tfo.gather_nd(tx, tpairs)", "tfo.scatter_nd_add(ty, tpairs, tvalues)"),
    "-": ("tfo.gather(x, [2, 0, 2])", "tfo.scatter_nd_add(y, [[2, 1], [0, 3]], 1.0)"),
}
NEW_COUNT_TARGET = 10


def variables():
    rng = np.random.default_rng(0)
    (x, y), (values, spare) = rng.random((2, 8, 8), np.float32), rng.random((2, 16), np.float32)
    pairs = rng.integers(0, 8, (16, 2))
    names = {"x": x, "y": y, "values": values, "spare": spare, "pairs": pairs}
    if find_spec("torch"):
        import torch

        names |= {f"t{name}": torch.from_numpy(array) for name, array in names.items()}
    rows, cols = pairs.T.copy()
    names |= {"np": np, "plan": tfo.plan_indices(pairs, (8, 8))}
    return names | {"tfo": tfo, "view": x[::2, ::-1], "rows": rows, "cols": cols}


def paired(statement, names, rounds):
    """The median seconds of a statement, and of the unit in batches between its own."""
    timers = Timer(statement, globals=names), Timer(UNIT, globals=names)
    samples = [[timer.timeit(BATCH) / BATCH for timer in timers] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def new_count_seconds(call):
    """The mean time by which the first call with a number of indices exceeds the second."""
    batches = [(np.zeros(count, int), np.ones(count, "f4")) for count in range(20, 1020)]
    call(np.zeros(3, int), np.ones(3, "f4"))  # loads the kernels
    call(np.zeros(2000, int), np.ones(2000, "f4"))
    times = []
    for _ in range(2):
        started = perf_counter()
        for batch in batches:
            call(*batch)
        times.append(perf_counter() - started)
    return (times[0] - times[1]) / len(batches)


def add_arguments(parser):
    parser.add_argument("--rounds", type=int, default=100, help="batches per median")


def run(options):
    rounds, names, rows = options.rounds, variables(), []
    for target, statements in CALLS.items():
        for statement in statements if "tx" in names or target != 8 else ():
            ours, unit = paired(statement, names, rounds)
            label = f"`{statement.removeprefix('tfo.')}`"
            rows.append([label, show_time(ours), f"{ours / unit:.1f}", target])
    line = names["values"]
    for label, call in {
        "gather": lambda at, values: tfo.gather(line, at),
        "scatter_nd_add": lambda at, values: tfo.scatter_nd_add(line, at, values),
    }.items():
        extra = new_count_seconds(call)
        label = f"Extra for a new number of indices, `{label}`"
        rows.append([label, show_time(extra), f"{extra / unit:.1f}", NEW_COUNT_TARGET])
    print(markdown(["Call", "Time", "Units", "Target"], rows))
    print(f"\nOne unit is {show_time(unit)}.")
