"""How updates combine, with each expected value written out. They also vouch for the reference."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import check_call
from tests.support.compare import assert_same
from tests.support.dtypes import BFLOAT16, COMPLEX, FLOATS, HALVES, INTEGERS, SIGNED, pairs

pytestmark = pytest.mark.family("scatter")
nan, inf = np.nan, np.inf


@pytest.fixture(params=[None, 37], ids=["cells", "rows"])
def expect(request, tfo):
    """Check a scatter into a vector: as given, or with each value spread across a row."""

    def spread(values, dtype):
        array = np.array(values, dtype)
        return array if request.param is None else np.repeat(array[:, None], request.param, 1)

    def check(op, dtype, start, indices, updates, expected):
        for name in (f"tensor_scatter_nd_{op}", f"scatter_nd_{op}"):
            sample = call(name, spread(start, dtype), indices, spread(updates, dtype))
            assert_same(sample.expected(), spread(expected, dtype))
            assert_same(sample.run(tfo), spread(expected, dtype))

    return check


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS + COMPLEX, ids=str)
def test_the_last_duplicate_wins(expect, dtype):
    expect("update", dtype, [0, 0, 0], [2, 0, 2, 2], [5, 6, 7, 8], [6, 0, 8])


@pytest.mark.parametrize(("dtype", "big"), [("f4", 1e8), ("f8", 1e17), ("c8", 1e8)])
def test_floats_add_in_index_order(expect, dtype, big):
    expect("add", dtype, [0, 0], [0, 1] * 3, [big, big, 1, -big, -big, 1], [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "top"), [("f2", 2048), (BFLOAT16, 256)], ids=str)
def test_halves_round_once_per_destination(expect, dtype, top):
    expect("add", dtype, [top, 1], [0] * 4, [1] * 4, [top + 4, 1])
    expect("sub", dtype, [-top], [0] * 4, [1] * 4, [-top - 4])
    expect("add", dtype, [0], [0] * 3000, [1] * 3000, [3000])


@pytest.mark.slow
def test_float16_products_may_leave_its_range_on_the_way(expect):
    expect("mul", "f2", [1024], [0, 0], [1024, 2.0**-10], [1024])
    expect("div", "f2", [1024], [0, 0], [2.0**-10, 1024], [1024])


@pytest.mark.sample(tfo_backend="cpu-1", op="add")
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("op", ["add", "mul"])
def test_every_half_converts_and_rounds_as_numpy_does(tfo, op, dtype):
    every = np.arange(2**16, dtype="u2").view(dtype)
    other = np.roll(every, 777)
    with np.errstate(all="ignore"):
        wide = {"add": np.add, "mul": np.multiply}[op](every.astype("f4"), other.astype("f4"))
        expected = wide.astype(dtype)
    scatter = getattr(tfo, f"tensor_scatter_nd_{op}")
    assert_same(scatter(every, np.arange(2**16), other), expected)
    assert_same(scatter(every[None], [0], other[None]), expected[None])


@pytest.mark.on_every_path(dtype="int32")
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_wrap(expect, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    expect("add", dtype, [high], [0], [1], [low])
    expect("sub", dtype, [low], [0], [1], [high])
    expect("mul", dtype, [high], [0], [high], [1])
    expect("max", dtype, [high - 1, low], [0, 1], [high, high], [high, high])


@pytest.mark.parametrize("dtype", SIGNED, ids=str)
def test_signed_division_truncates_toward_zero(expect, dtype):
    low = np.iinfo(dtype).min
    expect("div", dtype, [-7, 7, -7, low], [0, 1, 2, 3], [2, -2, -2, -1], [-3, -3, 3, low])


def test_division_is_exact_beyond_float64(expect):
    expect("div", "i8", [2**62 + 1], [0], [1], [2**62 + 1])
    expect("div", "u8", [2**64 - 1] * 2, [0, 1], [3, 2**64 - 1], [(2**64 - 1) // 3, 1])


def test_a_zero_divisor_counts_only_in_an_update_that_is_kept(tfo):
    ref, options = np.array([8, 8]), {"bad_indices_policy": "ignore"}
    assert_same(tfo.scatter_nd_div(ref, [0, 2], [2, 0], **options), [4, 8])
    assert_same(tfo.scatter_nd_div(ref, [2], 0, **options), [4, 8])
    assert_same(tfo.scatter_nd_div(ref, [], 0), [4, 8])
    with pytest.raises(ZeroDivisionError):
        tfo.scatter_nd_div(ref, [0, 2], [2, 0], bad_indices_policy="wrap")
    assert_same(ref, [4, 8])


@pytest.mark.sample(tfo_backend="cpu-1", dtype="float32")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_edges(expect, dtype):
    cells = [0, 1, 2]
    expect("div", dtype, [1, 1, 0], cells, [0.0, -0.0, 0.0], [inf, -inf, nan])
    expect("max", dtype, [nan, 1, 3], cells, [0, nan, 2], [nan, nan, 3])
    expect("min", dtype, [nan, 1, 3], cells, [0, nan, 2], [nan, nan, 2])
    expect("max", dtype, [0.0, -0.0, -0.0], cells, [-0.0, 0.0, -0.0], [0.0, 0.0, -0.0])
    expect("min", dtype, [0.0, -0.0, 0.0], cells, [-0.0, 0.0, 0.0], [-0.0, -0.0, 0.0])
    expect("add", dtype, [-0.0, -0.0, -0.0], [0, 1], [-0.0, 0.0], [-0.0, 0.0, -0.0])
    tiny = float(ml_dtypes.finfo(dtype).smallest_subnormal)
    expect("add", dtype, [tiny], [0], [tiny], [2 * tiny])


@pytest.mark.parametrize("dtype", COMPLEX, ids=str)
def test_complex_arithmetic(expect, dtype):
    expect("add", dtype, [1 + 2j], [0], [3 + 4j], [4 + 6j])
    expect("sub", dtype, [1 + 2j], [0], [3 + 5j], [-2 - 3j])
    expect("mul", dtype, [1 + 2j], [0], [3 + 4j], [-5 + 10j])
    expect("div", dtype, [10j, 10j], [0, 1], [2 + 1j, 1 + 2j], [2 + 4j, 4 + 2j])
    expect("div", dtype, [1 - 1j, 1], [0, 1], [0, 0], [complex(inf, -inf), complex(inf, nan)])
    huge = 2.0 ** (np.finfo(dtype).maxexp - 4)  # its square overflows, which Smith's avoids
    expect("div", dtype, [complex(huge, huge)], [0], [complex(huge, huge)], [1])
    x = 1 + 3 * float(np.finfo(dtype).eps)  # a fused x*x - x*x leaves the rounding error
    expect("mul", dtype, [complex(x, x)], [0], [complex(x, x)], [complex(0, 2 * x * x)])


@pytest.mark.parametrize(("op", "dtype"), pairs(["mul", "div"], COMPLEX))
def test_complex_specials_follow_the_formulas(tfo, op, dtype):
    parts = [0.0, -0.0, 1.5, -inf, nan]
    numbers = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    left, right = np.meshgrid(numbers, numbers)
    check_call(tfo, call(f"scatter_nd_{op}", left, np.arange(len(left)), right))


@pytest.mark.sample(tfo_backend="cpu-1", op="add")
@pytest.mark.parametrize(("op", "mixed"), [("add", 1), ("max", 1), ("mul", 0), ("min", 0)])
def test_bools_are_ored_and_anded(expect, op, mixed):
    expect(op, bool, [0, 0, 1, 1], [0, 1, 2, 3], [0, 1, 0, 1], [0, mixed, mixed, 1])
    expect(op, bool, [1], [0] * 255, [1] * 255, [1])


@pytest.mark.arguments
@pytest.mark.parametrize(
    ("op", "dtype"), [("min", "complex64"), ("max", "complex128"), ("sub", "bool"), ("div", "bool")]
)
@pytest.mark.parametrize("count", [0, 1])
def test_an_undefined_op_is_a_type_error(tfo, op, dtype, count):
    for name in (f"scatter_nd_{op}", f"tensor_scatter_nd_{op}"):
        with pytest.raises(TypeError, match=dtype):
            getattr(tfo, name)(np.ones(1, dtype), np.zeros(count, int), np.ones(count, dtype))
