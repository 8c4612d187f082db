"""Updates, values and fills are cast to the target's dtype, or refused."""

import numpy as np
import pytest

from tests.support.compare import assert_same
from tests.support.dtypes import BFLOAT16
from tests.support.samples import each_op

pytestmark = pytest.mark.arguments

# Each stores one value, given as an array of shape (1,), in a target of shape (1,).
STORES = {
    "scatter_nd_update": lambda f, t, v: f(t, [[0]], v),
    "tensor_scatter_nd_update": lambda f, t, v: f(t.copy(), [[0]], v, out=t),
    "scatter_nd": lambda f, t, v: f([[0]], v, [1], reduce="update", dtype=t.dtype, out=t),
    "strided_slice_assign": lambda f, t, v: f(t, [0], [1], [1], v),
    "tensor_strided_slice_update": lambda f, t, v: f(t.copy(), [0], [1], [1], v, out=t),
    "copyto": lambda f, t, v: f(t, v),
    "gather": lambda f, t, v: f(t.copy(), [9], fill_value=v[0], out=t, **IGNORE),
    "gather_nd": lambda f, t, v: f(t.copy(), [[9]], fill_value=v[0], out=t, **IGNORE),
}
IGNORE = {"bad_indices_policy": "ignore"}
ARGUMENT = "updates|value"


def array(value, dtype):
    return np.array([value], dtype)


def host(*case):
    return pytest.param(*case, marks=pytest.mark.host)


def label(case):
    return repr(case).replace("array", "") if isinstance(case, np.ndarray | list) else None


@each_op(STORES)
@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (array(0.1, "f8"), array(0.1, "f4")),
        (array(0.1, "f8"), array(0.1, "f2")),
        ([0.1], array(0.1, BFLOAT16)),
        (array(1.5, BFLOAT16), array(1.5, "f2")),
        (array(1.5, "f2"), array(1.5, "c8")),
        (array(2**24 + 1, "i8"), array(2**24, "f4")),
        (array(0.1j, "c16"), array(0.1j, "c8")),
        (array(True, bool), array(1, "i1")),
        (array(-128, "i8"), array(-128, "i1")),
        (array(127, "u8"), array(127, "i1")),
        (array(1, "i8"), array(1, "u4")),
        (array(2**63 - 1, "u8"), array(2**63 - 1, "i8")),
        ([2**64 - 1], array(2**64 - 1, "u8")),
        ([2**62 + 1], array(2**62 + 1, "i8")),
        ([1], array(True, bool)),
        host(array("ab", "U9"), array("ab", "U2")),
        host([b"ab"], array(b"ab", "S3")),
        host(array("2020-01-02T00:00:00", "M8[s]"), array("2020-01-02", "M8[D]")),
        host(array("2020-01-02", "M8[D]"), array("2020-01-02", "M8[ns]")),
        host(array("NaT", "M8[s]"), array("NaT", "M8[D]")),
    ],
    ids=label,
)
def test_a_value_that_fits_is_cast(tfo, name, value, expected):
    target = np.zeros_like(expected)
    STORES[name](getattr(tfo, name), target, value)
    assert_same(target, expected)


@each_op(STORES)
@pytest.mark.parametrize(
    ("value", "dtype", "error"),
    [
        ([0.5], "i4", TypeError),
        (array(1, "f4"), "i8", TypeError),
        (array(1, BFLOAT16), "u1", TypeError),
        ([np.nan], "i4", TypeError),
        ([1.0], bool, TypeError),
        ([1j], "f8", TypeError),
        (array(1, "c8"), BFLOAT16, TypeError),
        (array(1, "c8"), "i4", TypeError),
        host(["1"], "f4", TypeError),
        host(array(1, "M8[s]"), "i8", TypeError),
        (array(300, "i8"), "i1", ValueError),
        (array(128, "u1"), "i1", ValueError),
        (array(-1, "i1"), "u8", ValueError),
        (array(2**63, "u8"), "i8", ValueError),
        ([-129], "i1", ValueError),
        ([2**64], "u8", ValueError),
        ([2], bool, (TypeError, ValueError)),
        host(["abc"], "U2", ValueError),
        host([b"abc"], "S2", ValueError),
        host(array("2020-01-02T03", "M8[h]"), "M8[D]", ValueError),
        host(array("3000-01-01", "M8[D]"), "M8[ns]", ValueError),
        host(array(1500, "m8[ms]"), "m8[s]", ValueError),
    ],
    ids=label,
)
def test_a_value_that_would_be_cut_is_refused(tfo, name, value, dtype, error):
    target = np.zeros(1, dtype)
    with pytest.raises(error, match=ARGUMENT):
        STORES[name](getattr(tfo, name), target, value)
    assert_same(target, np.zeros(1, dtype))


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "min", "max"])
def test_no_combiner_truncates_or_narrows(tfo, op):
    ref, scatter = np.full(2, 6, "i1"), getattr(tfo, f"scatter_nd_{op}")
    with pytest.raises(TypeError, match=r"updates.*float64"):
        scatter(ref, [0, 1], [2, 0.5])
    with pytest.raises(ValueError, match=r"updates.*300"):
        scatter(ref, [0, 1], np.array([2, 300]))
    assert_same(ref, [6, 6], "i1")


def test_updates_are_cast_before_they_are_combined(tfo):
    just_over_half_an_ulp = 2.0**-24 + 2.0**-50  # rounds to the tie, which then rounds down
    assert_same(tfo.scatter_nd_add(np.ones(1, "f4"), [0], [just_over_half_an_ulp]), [1], "f4")
    assert_same(tfo.scatter_nd_add(np.full(1, -2048, "f2"), [0], array(2049, "f4")), [0], "f2")


def test_scatter_nd_takes_dtype_then_outs_then_the_updates(tfo):
    arguments = [0, 0], np.array([100, 100], "i1"), 1
    assert_same(tfo.scatter_nd(*arguments), [-56], "i1")
    assert_same(tfo.scatter_nd(*arguments, out=np.ones(1, "i4")), [200], "i4")
    assert_same(tfo.scatter_nd(*arguments, dtype="f4"), [200], "f4")


@pytest.mark.parametrize(("fill", "error"), [(np.nan, TypeError), (300, ValueError)])
def test_scatter_nds_fill_must_fit(tfo, fill, error):
    with pytest.raises(error, match="fill_value"):
        tfo.scatter_nd([0], array(1, "i1"), 2, fill_value=fill)


def test_an_empty_list_of_updates_suits_integers(tfo):
    assert_same(tfo.scatter_nd_add(np.ones(2, "i4"), [], []), [1, 1], "i4")
