"""The subsets of the tests that `--subset` runs, and the markers that put a test in them.

A subset's marker may name parameters, each with the values to keep, separated by spaces:

    @pytest.mark.sample(tfo_backend="cpu-1 cpu-folded", reduce="add")

A case is kept if it fits any one of its test's markers for that subset.
"""

import zlib

import numpy as np
import pytest

from tests.support import dtypes

MARKERS = [
    "sample(**values): of this test, `make test` runs these cases",
    "slow: `make test` leaves this out, unless a `sample` marker brings it back",
    "checked(**values): `make test-checked` runs these cases",
    "oldest(**values): `make test-oldest` runs these cases",
    "on_every_path(**values): the test's other cases each get one CPU back end, and the GPUs",
]
NAMES = ("sample", "checked", "oldest")
SAMPLE_EXAMPLES = 0.3  # a factor on the number of Hypothesis examples

# Each dtype costs its own compilations, so the sample has one of each kind.
_SAMPLED = ("float32", "float16", "int32", "complex64", "bool")
_UNSAMPLED = {
    spelling
    for dtype in dtypes.NUMERIC
    if dtype.name not in _SAMPLED
    for spelling in (dtype.name, dtype.str[1:])
}


def _spelled(value):
    return value.name if isinstance(value, np.dtype) else str(value)


def includes(subset, test):
    if isinstance(test, pytest.DoctestItem):  # which can have no marker
        return subset != "checked"
    given = test.callspec.params if hasattr(test, "callspec") else {}
    markers = list(test.iter_markers(subset))
    if subset == "sample" and not markers:
        is_rare = _spelled(given.get("dtype")) in _UNSAMPLED
        return not is_rare and not test.get_closest_marker("slow")
    return _fits(given, markers)


def is_its_turn(test, cpu_backends):
    """Every dtype runs on a few paths, and every path on a few dtypes."""
    markers = list(test.iter_markers("on_every_path"))
    if not markers or _fits(test.callspec.params, markers):
        return True
    case = dict(test.callspec.params)
    backend, turn = case.pop("tfo_backend"), zlib.crc32(repr((test.originalname, case)).encode())
    return backend not in cpu_backends or backend == cpu_backends[turn % len(cpu_backends)]


def _fits(given, markers):
    return any(
        all(_spelled(given[name]) in kept.split() for name, kept in marker.kwargs.items())
        for marker in markers
    )
