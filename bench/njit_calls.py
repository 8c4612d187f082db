"""Time `scatter_nd_add` inside a user's `@njit` loop, against the same loop written by hand."""

import numba
import numpy as np

import numba_tfops as tfo
from bench.measuring import machine, markdown, median_time, show_time

CALLS, TARGET_ROWS = 10_000, 64
SIZES = ((1, 1), (4, 8), (16, 8), (64, 16))  # rows in one call, and their width


@numba.njit
def through_the_package(target, indices, updates):
    for step in range(len(indices)):
        tfo.scatter_nd_add(target, indices[step], updates[step])


@numba.njit
def by_hand(target, indices, updates):
    for step in range(len(indices)):
        for position in range(indices.shape[1]):
            row = indices[step, position, 0]
            for column in range(target.shape[1]):
                target[row, column] += updates[step, position, column]


def seconds_per_call(count, width):
    """Our time and the hand-written loop's, once both have given the same bits."""
    rng = np.random.default_rng(0)
    indices = rng.integers(TARGET_ROWS, size=(CALLS, count, 1))
    updates = rng.standard_normal((CALLS, count, width), np.float32)
    ours, theirs = np.zeros((2, TARGET_ROWS, width), np.float32)
    through_the_package(ours, indices, updates)
    by_hand(theirs, indices, updates)
    np.testing.assert_array_equal(ours, theirs)
    return (
        median_time(lambda: through_the_package(ours, indices, updates)) / CALLS,
        median_time(lambda: by_hand(theirs, indices, updates)) / CALLS,
    )


def main():
    rows = []
    for count, width in SIZES:
        ours, theirs = seconds_per_call(count, width)
        overhead = f"{(ours - theirs) * 1e9:+.0f} ns"
        rows.append([f"{count} rows of {width}", show_time(ours), show_time(theirs), overhead])
    header = ["One call", "`scatter_nd_add`", "By hand, unchecked", "Overhead"]
    print(f"{markdown(header, rows)}\n\n{machine()}.")


if __name__ == "__main__":
    main()
