"""Any chunking gives the bits, or the error, of the call in memory."""

import random

import hypothesis
import numpy as np
import pytest

import numba_tfops as tfo
from tests.backends.dask.chunking import check_against_memory, computed, da
from tests.support import calls
from tests.support.compare import assert_same
from tests.support.dtypes import CASTS, COMBINERS, OPAQUE, REDUCTIONS, pairs
from tests.support.samples import long_and_short_cells, times_with_nat

DTYPES = [np.dtype(name) for name in ("float32", "bfloat16", "int32")]
# Each pair costs compilations, so other dtypes come only with the ops that treat them apart.
OTHERS = [("add", "bfloat16"), ("mul", "float16"), ("min", "int32"), ("update", "U5")]
MEANS = [("mean", name) for name in ("bfloat16", "int32", "complex64")]
SEGMENTS = [
    *((op, "float32", True, False) for op in ("mul", "max", "mean", "std", "count", "argmin")),
    *((op, "float32", False, False) for op in ("add", "first", "update")),
    *(("add", name, False, True) for name in ("float32", "float16", "int8")),
]
MOVING = [
    calls.strided_slice,
    calls.strided_slice_grad,
    calls.tensor_strided_slice_update,
    calls.copy,
    calls.broadcast_to,
    calls.reverse,
    calls.concat,
    calls.stack,
    calls.pad,
    calls.tile,
    calls.roll,
]


@pytest.fixture
def check_random(request):
    """Check a share of the profile's number of examples, seeded by the test's name."""

    def run(generate, share):
        for number in range(round(hypothesis.settings().max_examples * share)):
            rnd = random.Random(f"{request.node.name} {number}")
            call = generate(rnd)
            try:
                check_against_memory(rnd, call)
            except BaseException as error:
                error.add_note(f"in example {number}: {call}")
                raise

    return run


@pytest.mark.parametrize(
    ("op", "dtype"), [*pairs(COMBINERS, DTYPES[:1]), *OTHERS, ("div", "int32")]
)
def test_tensor_scatter(check_random, op, dtype):
    def generate(rnd):
        call = calls.scatter(rnd, np.dtype(dtype), op)
        call.kwargs.pop("use_locking", None)
        return call._replace(name=f"tensor_scatter_nd_{op}")

    check_random(generate, 0.08)


@pytest.mark.parametrize(
    ("reduce", "dtype"), [*pairs(REDUCTIONS, DTYPES[:1]), *OTHERS, *MEANS, ("argmax", "bfloat16")]
)
def test_scatter_nd(check_random, reduce, dtype):
    check_random(lambda rnd: calls.scatter_nd(rnd, np.dtype(dtype), reduce), 0.08)


@pytest.mark.parametrize(("reduce", "dtype", "skipna", "weighted"), SEGMENTS)
def test_segment_reduce(check_random, reduce, dtype, skipna, weighted):
    check_random(
        lambda rnd: calls.segment_reduce(rnd, np.dtype(dtype), reduce, skipna, weighted), 0.08
    )


@pytest.mark.parametrize("generate", [calls.gather_nd, calls.gather])
def test_gather(check_random, generate):
    check_random(lambda rnd: generate(rnd, rnd.choice(DTYPES + OPAQUE[-2:])), 0.6)


@pytest.mark.parametrize("generate", MOVING)
def test_moving_ops(check_random, generate):
    check_random(lambda rnd: generate(rnd, rnd.choice(DTYPES)), 0.25)


@pytest.mark.parametrize(("source", "target", "scales"), CASTS[:6])
def test_casts(check_random, source, target, scales):
    def generate(rnd):
        call = calls.cast(rnd, np.dtype(source), np.dtype(target), scales)
        return calls.call("copy", call.args[-1], **call.kwargs | {"dtype": target})

    check_random(generate, 0.1)


def test_add_n(check_random):
    def generate(rnd):
        call = calls.add_n(rnd, rnd.choice(DTYPES))
        return call._replace(args=(call.args[0][:5],))

    check_random(generate, 0.2)


def test_halves_round_once_across_chunks():
    ones = da.ones(16, dtype="f2", chunks=1)
    result = tfo.tensor_scatter_nd_add(np.array([2048], "f2"), np.zeros(16, int), ones)
    assert_same(computed(result), [2064], "f2")


@pytest.mark.parametrize(("dtype", "row"), [(">f4", ()), ("c8", (2,)), ("bfloat16", ())], ids=str)
def test_long_means_go_on_in_float64_across_chunks(dtype, row):
    indices, updates = long_and_short_cells(dtype, row)
    options = {"shape": (9, *row), "reduce": "mean", "fill_value": 9}
    lazy = tfo.scatter_nd(da.from_array(indices, 700), da.from_array(updates, 700), **options)
    assert_same(computed(lazy), tfo.scatter_nd(indices, updates, **options))


@pytest.mark.parametrize("reduce", ["update", "argmax"])
def test_duplicates_keep_c_order_when_chunks_interleave(reduce):
    indices = np.array([[0, 1], [1, 0]])[..., None]
    updates = np.array([[1, 5], [5, 1]], "i4")
    by_column = da.from_array(indices, (2, 1, 1)), da.from_array(updates, (2, 1))
    expected = tfo.scatter_nd(indices, updates, [2], reduce=reduce)
    assert_same(computed(tfo.scatter_nd(*by_column, [2], reduce=reduce)), expected)


@pytest.mark.parametrize("dtype", ["M8[s]", ">m8[ms]"])
@pytest.mark.parametrize("reduce", ["min", "max", "argmin", "argmax"])
def test_times_are_ordered_across_chunks(reduce, dtype):
    indices, updates = times_with_nat(dtype, 30, (2,))
    samples = [calls.call("scatter_nd", indices, updates, (12, 2), reduce=reduce)]
    if reduce in COMBINERS:
        samples.append(calls.call(f"tensor_scatter_nd_{reduce}", updates[-12:], indices, updates))
    for seed, sample in enumerate(samples * 4):
        check_against_memory(random.Random(seed), sample)


def test_objects_are_moved():
    params = np.array([None, "a", 3, 1.5], object)
    lazy = da.from_array(params, 2)
    assert computed(tfo.gather(lazy, [3, 0, 1])).tolist() == [1.5, None, "a"]
    assert computed(tfo.tensor_scatter_nd_update(lazy, [2], ["b"])).tolist() == [
        None,
        "a",
        "b",
        1.5,
    ]
    assert computed(tfo.strided_slice(lazy, [1], [2], shrink_axis_mask=1)).tolist() == "a"
