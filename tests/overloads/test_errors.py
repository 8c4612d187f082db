"""Bad values raise the plain ops' errors, and what is unsupported does not compile."""

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from numpy.lib.stride_tricks import as_strided

import numba_tfops as tfo
from tests.overloads.compiled import agree, compiled, outcome, plain
from tests.support.calls import call

pytestmark = pytest.mark.slow

ONES, GRID, ROWS = np.ones(2), np.ones((3, 4)), np.array([[0], [2]])
PAIR = np.array([0, 1])

BAD_VALUES = {
    "component": call("scatter_nd_add", GRID, np.array([[0, 1], [0, 4]]), ONES),
    "negative": call("scatter_nd_add", GRID, np.array([[0, 1], [1, -1]]), ONES),
    "too deep": call("scatter_nd_add", GRID, np.zeros((2, 3), int), ONES),
    "too shallow": call("scatter_nd_add", GRID, ROWS, ONES),
    "count": call("scatter_nd_add", GRID, np.zeros((3, 2), int), ONES),
    "rank": call("scatter_nd_add", ONES, PAIR, GRID),
    "count of positions": call("scatter_nd_add", ONES, np.arange(3), ONES),
    "positions of rank 2": call("scatter_nd_add", ONES, GRID.astype(int), GRID),
    "position": call("scatter_nd_add", ONES, np.array([0, 2]), ONES),
    "ambiguous": call("scatter_nd_add", GRID, PAIR, 1.0),
    "per axis": call("scatter_nd_add", GRID, (PAIR, np.array([0, 9])), ONES),
    "no broadcast": call("scatter_nd_add", GRID, (PAIR, np.arange(3)), ONES),
    "beyond int64": call("gather_nd", GRID, (PAIR, np.uint64([0, 2**63]))),
    "too high": call("scatter_nd_add", np.int8([0, 0]), PAIR, np.array([1, 300])),
    "too low": call("scatter_nd_add", np.int8([0, 0]), PAIR, np.array([300, -129])),
    "signed": call("scatter_nd_add", np.uint64([0, 0]), PAIR, -1),
    "unsigned": call("scatter_nd_add", PAIR, PAIR, np.uint64(2**64 - 1)),
    "not a bool": call("scatter_nd_add", PAIR > 0, PAIR, 2),
    "zero divisor": call("scatter_nd_div", GRID.astype(int), ROWS, np.array([[2], [0]])),
    "negative size": call("scatter_nd", ROWS, 1.0, (3, -1)),
    "negative count": call("scatter_nd", PAIR, 1.0, -1),
    "size beyond int64": call("scatter_nd", PAIR, 1.0, np.uint64(2**63)),
    "huge shape": call("scatter_nd", ROWS, 1.0, (3, 2**62)),
    "scatter out": call("scatter_nd", ROWS, 1.0, (3, 5), out=GRID),
    "index with out": call("scatter_nd", ROWS + 1, 1.0, (3, 4), out=GRID),
    "fill": call("scatter_nd", PAIR, np.int8(1), 3, fill_value=128),
    "gather": call("gather_nd", GRID, ROWS[None] + 1, depth=1),
    "depth": call("gather_nd", GRID, np.zeros((1, 1, 2), int), depth=1),
    "one tuple": call("gather_nd", GRID, np.array([3, 0]), depth=2),
    "empty rows": call("gather_nd", np.ones((3, 0)), ROWS[None] + 1, depth=1),
    "batch": call("gather_nd", GRID, ROWS, batch_dims=1, depth=1),
    "gather with out": call("gather_nd", GRID, ROWS + 1, out=np.zeros((2, 4))),
    "gather out": call("gather_nd", GRID, ROWS, out=np.zeros((2, 5))),
}


@pytest.mark.parametrize("case", BAD_VALUES)
def test_same_error_and_nothing_written(case):
    name, args, kwargs = BAD_VALUES[case]
    assert isinstance(agree(name, *args, **kwargs), Exception)


def test_endless_tuples_of_depth_0_are_refused():
    arguments = "scatter_nd_add", GRID.copy(), np.zeros((10**12, 0), int), 1.0
    refusal = outcome(compiled, *arguments)
    assert isinstance(refusal, ValueError)
    assert repr(refusal) == repr(outcome(plain, *arguments))


def test_a_dropped_zero_is_no_divisor():
    args = np.array([-7, 9]), np.array([0, 5]), np.array([2, 0])
    assert agree("scatter_nd_div", *args, bad_indices_policy="ignore").tolist() == [-3, 9]


@pytest.mark.parametrize("strides", [(0, 8), (16, 16), (16, 8), (24, 16), (8, 32), (48, 16)])
def test_a_target_must_not_overlap_itself(strides):
    ours, theirs = (
        outcome(run, "scatter_nd_add", as_strided(np.zeros(30), (3, 3), strides), ROWS, 1.0)
        for run in (compiled, plain)
    )
    assert repr(ours) == repr(theirs)


def test_a_depth_that_contradicts_out_is_reported():
    with pytest.raises(ValueError, match=r"out must have shape \(2,\), got rank 2"):
        compiled("gather_nd", GRID, np.zeros((2, 2), int), out=np.zeros((2, 4)))


def test_failed_allocation_is_a_memory_error():
    with pytest.raises(MemoryError, match="not enough memory"):
        compiled("scatter_nd", ROWS, 1.0, (3, 2**57))


@pytest.mark.sample
@pytest.mark.oldest
def test_compiled_code_can_catch_an_error():
    @numba.njit
    def succeeds(ref, index):
        try:
            tfo.scatter_nd_add(ref, (index,), 1)
        except Exception:
            return False
        return True

    ref = np.zeros(2)
    assert [succeeds(ref, index) for index in (1, 2, 1)] == [True, False, True]
    assert ref.tolist() == [0, 2]


UNSUPPORTED = {
    "use_locking=True is not": call("scatter_nd_add", ONES, PAIR, 1, use_locking=True),
    "ref must be a writable array": call("scatter_nd_add", np.broadcast_to(1, 2), PAIR, 1),
    "ref must have rank 1": call("scatter_nd_add", np.ones(()), PAIR, 1),
    "float64 cannot be cast to int64": call("scatter_nd_add", PAIR, PAIR, 0.5),
    "min is not defined": call("scatter_nd_min", ONES + 1j, PAIR, 1),
    "indices must be integers": call("scatter_nd_add", ONES, ONES, 1),
    "indices must be of rank 1": call("scatter_nd_add", ONES, 0, 1),
    "updates must be an array": call("scatter_nd_add", ONES, PAIR, [1, 2]),
    "regular, non-empty tuple": call("scatter_nd_add", ONES, ((0,), (0, 1)), 1),
    "must be 'error', 'ignore'": call("scatter_nd_add", ONES, PAIR, 1, bad_indices_policy="clip"),
    "wrap_negative must be True": call("scatter_nd_add", ONES, PAIR, 1, wrap_negative=0.5),
    "must have dtype <U1 exactly": call(
        "scatter_nd_update", np.array(["a"]), PAIR, np.array(["ab"])
    ),
    "cannot be concatenated": call("scatter_nd", PAIR, np.array(["a", "b"]), 2),
    "reduce must be one of": call("scatter_nd", PAIR, 1, 2, reduce="mode"),
    "too many positional": call("scatter_nd", PAIR, 1, 2, "add"),
    "shape must be an integer or a tuple": call("scatter_nd", PAIR, 1, PAIR),
    "fill_value must be a scalar": call("scatter_nd", PAIR, 1, 2, fill_value=PAIR),
    "out must have dtype float64": call("gather_nd", ONES, ROWS, out=PAIR),
    "out must be of rank 1": call("gather_nd", ONES, ROWS, depth=1, out=GRID),
    "such as depth=2": call("gather_nd", GRID, ROWS),
    "depth gives a depth of 3": call("gather_nd", GRID, ROWS, depth=3),
    "batch_dims must be at least 0": call("gather_nd", GRID, ROWS, batch_dims=2, depth=0),
    "batch_dims must be a literal": call("gather_nd", GRID, ROWS, 0, depth=1),
}


@pytest.mark.sample
@pytest.mark.parametrize("message", UNSUPPORTED)
def test_typing_errors_say_why(message):
    name, args, kwargs = UNSUPPORTED[message]
    with pytest.raises(TypingError, match=message):
        compiled(name, *args, **kwargs)


def test_halves_are_refused():
    with pytest.raises(TypingError, match="float16, which compiled code cannot hold"):
        numba.njit(lambda: tfo.scatter_nd((0,), 1, 2, dtype="float16"))()


def test_plain_python_checks_a_stated_depth():
    with pytest.raises(ValueError, match=r"depth = 2, but indices of shape \(2, 1\) hold 1"):
        tfo.gather_nd(GRID, ROWS, depth=2)
