"""Six everyday jobs, each checked against NumPy and timed beside it.

Run it with `python examples/demo.py`. It exits with status 1 if any result differs in any bit.
"""

import sys
import timeit

import numpy as np

import numba_tfops as tfo

REPEATS = 3


def message_passing(rng):
    """Pass messages along 500,000 weighted edges"""
    nodes, edges, width = 80_000, 500_000, 64
    senders, receivers = rng.integers(nodes, size=(2, edges))
    features, weights = rng.random((nodes, width), np.float32), rng.random(edges, np.float32)

    def with_numpy():
        messages = features.take(senders, axis=0)
        messages *= weights[:, None]
        # `np.add.at` is at its fastest on one dimension.
        totals = np.zeros(nodes * width, np.float32)
        np.add.at(totals, (receivers[:, None] * width + np.arange(width)).ravel(), messages.ravel())
        return totals.reshape(nodes, width)

    def fused():
        return tfo.segment_reduce(features, receivers, nodes, indices=senders, weights=weights)

    return fused, with_numpy


def particle_deposit(rng):
    """Deposit 4 million particles on a grid"""
    grid = (256, 256, 256)
    cells = rng.integers(256, size=(4_000_000, 3), dtype=np.int32)
    masses = rng.random(len(cells), np.float32)

    def with_numpy():
        density = np.zeros(grid, np.float32)
        np.add.at(density.ravel(), np.ravel_multi_index(cells.T, grid), masses)
        return density

    return lambda: tfo.scatter_nd(cells, masses, grid), with_numpy


def field_lookup(rng):
    """Read a 3-D field at 4 million points"""
    field = rng.random((256, 256, 256), np.float32)
    points = rng.integers(256, size=(4_000_000, 3), dtype=np.int32)
    return (
        lambda: tfo.gather_nd(field, points),
        lambda: field.take(np.ravel_multi_index(points.T, field.shape)),
    )


def downsample(rng):
    """Halve the resolution of 16 HD frames"""
    frames = rng.integers(256, size=(16, 1080, 1920, 3), dtype=np.uint8)
    return (
        lambda: tfo.strided_slice(frames, [0, 0, 0], [16, 1080, 1920], [1, 2, 2]),
        lambda: frames[:, ::2, ::2].copy(),
    )


def bgr_to_rgb(rng):
    """Turn 8 HD frames from BGR to RGB"""
    frames = rng.integers(256, size=(8, 1080, 1920, 3), dtype=np.uint8)
    return lambda: tfo.reverse(frames, axis=3), lambda: frames[..., ::-1].copy()


def gradient_sum(rng):
    """Add the gradients of 8 workers"""
    gradients = [rng.random(6_000_000, np.float32) for _ in range(8)]

    def with_numpy():
        total = gradients[0] + gradients[1]
        for gradient in gradients[2:]:
            total += gradient
        return total

    return lambda: tfo.add_n(gradients), with_numpy


JOBS = (message_passing, particle_deposit, field_lookup, downsample, bgr_to_rgb, gradient_sum)


def identical(ours, theirs):
    return (ours.shape, ours.dtype) == (
        theirs.shape,
        theirs.dtype,
    ) and ours.tobytes() == theirs.tobytes()


def milliseconds(call):
    return 1000 * min(timeit.repeat(call, number=1, repeat=REPEATS))


def main():
    print(f"The best of {REPEATS} calls, after a first one that compiles and is checked.\n")
    print(f"{'Job':<44}{'numba_tfops':>12}{'NumPy':>12}{'Speed-up':>10}  Result")
    mismatches = 0
    for job in JOBS:
        with_tfo, with_numpy = job(np.random.default_rng(0))
        same = identical(with_tfo(), with_numpy())
        mismatches += not same
        ours, theirs = milliseconds(with_tfo), milliseconds(with_numpy)
        verdict = "identical" if same else "DIFFERENT"
        times = f"{ours:>9.1f} ms{theirs:>9.1f} ms{theirs / ours:>9.1f}x"
        print(f"{job.__doc__:<44}{times}  {verdict}", flush=True)
    return 1 if mismatches else 0


if __name__ == "__main__":
    sys.exit(main())
