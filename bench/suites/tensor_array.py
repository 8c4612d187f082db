"""Time `TensorArray` writes and a `stack`, beside eager TensorFlow and a list of copies."""

import numpy as np

from bench.harness.measuring import (
    in_new_process,
    markdown,
    median_time,
    show_ratio,
    show_time,
)
from bench.peers import CONTENDERS

WRITES, WIDTH = 10_000, 256
GROWTH_WRITES = (10_000, 100_000, 1_000_000)
GROWTH_WIDTH = 16  # so that a million elements fit in any machine's memory
BUDGET = 1.0


def _written(array, rows):
    for position, row in enumerate(rows):
        array = array.write(position, row)
    return array


def _stacking_seconds(job, to_native=np.asarray):
    whole = np.random.default_rng(0).random((WRITES, WIDTH), np.float32)
    rows = [to_native(row) for row in whole]
    np.testing.assert_array_equal(job(rows), whole)
    return median_time(lambda: job(rows), BUDGET)


def time_ours():
    import numba_tfops as tfo

    return _stacking_seconds(
        lambda rows: _written(tfo.TensorArray("float32", WRITES), rows).stack()
    )


def time_tensorflow():
    import tensorflow as tf

    def job(rows):
        return _written(tf.TensorArray(tf.float32, WRITES), rows).stack()

    return _stacking_seconds(job, tf.constant)


def time_list():
    return _stacking_seconds(lambda rows: np.stack([row.copy() for row in rows]))


def time_per_write(writes):
    import numba_tfops as tfo

    rows = [np.ones(GROWTH_WIDTH, np.float32)] * writes
    seconds = median_time(lambda: _written(tfo.TensorArray("float32", dynamic_size=True), rows))
    return seconds / writes


def run(options):
    ours = in_new_process(time_ours)
    times = {"`tfo.TensorArray`": ours, "List of copies, `np.stack`": in_new_process(time_list)}
    if CONTENDERS["tensorflow"].installed():
        times["`tf.TensorArray`, eager"] = in_new_process(time_tensorflow)
    else:
        print("**Not installed, so not compared: TensorFlow.**\n")
    rows = [[name, show_time(time), show_ratio(time / ours)] for name, time in times.items()]
    print(
        markdown([f"{WRITES:,} writes of {WIDTH} floats, and a stack", "Time", "Over ours"], rows)
    )
    rows = [[f"{writes:,}", show_time(time_per_write(writes))] for writes in GROWTH_WRITES]
    print(f"\n{markdown(['Writes to a growing array', 'Time per write'], rows)}")
