"""When a target shares memory with an input, the input counts as read first."""

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import map_arrays
from tests.support.compare import assert_same

SIZES = [6, 70, pytest.param(900, marks=pytest.mark.large)]


def backwards(x):
    return np.arange(len(x))[::-1].copy()


def rows(x):
    return backwards(x)[:, None]


def column_as_rows(x):
    """Turns the first column of `x` into indices of its rows, and returns that view."""
    x[:, 0] = backwards(x)
    return x[:, :1]


def halves(x):
    """Two views of `x` that overlap by half an element."""
    flat = x.reshape(-1)
    return flat[:-1], flat.view("u1")[2:-2].view(x.dtype)


# Each maps a square int32 array to (call, out), both made of its views.
CASES = {
    "copy": {
        "shift up": lambda x: (call("copyto", x[1:], x[:-1]), None),
        "shift down": lambda x: (call("copyto", x[:-1], x[1:]), None),
        "shift columns": lambda x: (call("copyto", x[:, 1:], x[:, :-1]), None),
        "shift by bytes": lambda x: (call("copyto", *halves(x)[::-1]), None),
        "interleaved": lambda x: (call("copyto", x[:, ::2], x[::-1, 1::2]), None),
        "onto itself": lambda x: (call("copyto", x, x), None),
        "other byte order": lambda x: (call("copyto", x, x.view(x.dtype.newbyteorder())), None),
        "own column": lambda x: (call("copyto", x, x[:, 1]), None),
        "transpose": lambda x: (call("copy", x.T), x),
        "reverse rows": lambda x: (call("reverse", x, 0), x),
        "reverse both": lambda x: (call("reverse", x, [0, 1]), x),
        "broadcast": lambda x: (call("broadcast_to", x[:, 2], x.shape), x),
        "slice": lambda x: (call("strided_slice", x, [0], [-1]), x[1:]),
        "assign": lambda x: (call("strided_slice_assign", x, [1], [len(x)], [1], x[:-1]), None),
        "grad": lambda x: (call("strided_slice_grad", x.shape, [1], [len(x)], [1], x[:-1]), x),
        "update in place": lambda x: (
            call("tensor_strided_slice_update", x, [1], [len(x)], [1], x[:-1]),
            x,
        ),
        "update flipped": lambda x: (
            call("tensor_strided_slice_update", x[::-1], [0], [2], [1], x[:2]),
            x,
        ),
    },
    "add_n": {
        "out is first": lambda x: (call("add_n", [x, x + 1, x + 2]), x),
        "out is last": lambda x: (call("add_n", [x + 1, x + 2, x]), x),
        "out is last of many": lambda x: (call("add_n", [x + 1] * 20 + [x]), x),
        "out is all": lambda x: (call("add_n", [x] * 11), x),
        "out is transposed": lambda x: (call("add_n", [x, x.T]), x),
        "out is shifted": lambda x: (call("add_n", [x[:-1], x[:-1]]), x[1:]),
    },
    "gather": {
        "rows": lambda x: (call("gather", x, backwards(x)), x),
        "columns": lambda x: (call("gather", x, backwards(x), axis=1), x),
        "nd": lambda x: (call("gather_nd", x, rows(x)), x),
        "out holds the indices": lambda x: (call("gather_nd", x + 1, column_as_rows(x)[::-1]), x),
    },
    "scatter": {
        "update from itself": lambda x: (call("scatter_nd_update", x, rows(x), x), None),
        "add to itself": lambda x: (call("scatter_nd_add", x, rows(x), x), None),
        "own scalar": lambda x: (call("scatter_nd_add", x, rows(x), x[-1, 1, ...]), None),
        "own indices": lambda x: (call("scatter_nd_add", x, column_as_rows(x), x + 1), None),
        "own index tuple": lambda x: (
            call("scatter_nd_add", x, (column_as_rows(x)[:, 0],), x + 1),
            None,
        ),
        "out is tensor": lambda x: (call("tensor_scatter_nd_sub", x, rows(x), x + 1), x),
        "out is updates": lambda x: (call("tensor_scatter_nd_sub", x + 1, rows(x), x), x),
        "out is flipped": lambda x: (call("tensor_scatter_nd_max", x[::-1], [[0]], x[:1]), x),
        "fresh over updates": lambda x: (call("scatter_nd", rows(x), x, x.shape), x),
        "fresh over indices": lambda x: (call("scatter_nd", column_as_rows(x), x + 1, x.shape), x),
    },
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    "build",
    [
        pytest.param(build, id=f"{family}: {label}", marks=pytest.mark.family(family))
        for family, cases in CASES.items()
        for label, build in cases.items()
    ],
)
def test_the_result_is_as_if_inputs_were_copied_first(tfo, build, size):
    sample, out = build(np.arange(size * size, dtype="i4").reshape(size, size))
    separate = sample._replace(args=map_arrays(np.copy, sample.args))
    # The reference is too slow for the largest size; other tests cover the separate call.
    expected = separate.expected() if size < 100 else separate.run(tfo)
    assert_same(sample.run(tfo) if out is None else sample.run(tfo, out=out), expected)


@pytest.mark.family("scatter")
@pytest.mark.parametrize("size", [5, pytest.param(500_000, marks=pytest.mark.large)])
@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_ref_can_be_its_own_indices_and_updates(tfo, size, dtype):
    ref = np.roll(np.arange(size, dtype=dtype), -1)
    expected = ref + np.arange(size, dtype=dtype)
    assert_same(tfo.scatter_nd_add(ref, ref, ref), expected)
