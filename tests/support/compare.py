"""Bit-exact comparison of arrays."""

import numpy as np

from tests.support.dtypes import COMPLEX, FLOATS, native


def _flat(array):
    return np.array(array, dtype=native(array.dtype), order="C").reshape(-1)


def _differs(actual, expected):
    dtype = expected.dtype
    if dtype in COMPLEX:
        return _differs(actual.real, expected.real) | _differs(actual.imag, expected.imag)
    if dtype in FLOATS:
        bits = f"u{dtype.itemsize}"
        with np.errstate(invalid="ignore"):
            both_nan = np.isnan(actual) & np.isnan(expected)
        return (actual.view(bits) != expected.view(bits)) & ~both_nan
    if dtype.names:
        return np.any([_differs(actual[name], expected[name]) for name in dtype.names], axis=0)
    if dtype.kind in "mM":
        return actual.view("i8") != expected.view("i8")
    if dtype.kind == "b":
        return actual.view("u1") != expected.view("u1")  # a True stored as 2 is a fault
    return actual != expected


def assert_same(actual, expected, dtype=None):
    """Equal shape, dtype (byte order aside) and bits; all NaNs are alike, and -0 is not +0."""
    __tracebackhide__ = True
    expected = np.asarray(expected, dtype=dtype)
    assert isinstance(actual, np.ndarray), f"got a {type(actual).__name__}, not an array"
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    got, want = _flat(actual), _flat(expected)
    assert got.dtype == want.dtype, f"dtype {actual.dtype}, expected {expected.dtype}"
    wrong = np.flatnonzero(_differs(got, want))
    assert not wrong.size, (
        f"{wrong.size} of {got.size} elements differ in shape {actual.shape}, "
        f"first at flat positions {wrong[:5]}: {got[wrong[:5]]!r}, expected {want[wrong[:5]]!r}"
    )


def assert_fresh(result, *inputs):
    """The contract's promise about a new result."""
    assert type(result) is np.ndarray, type(result)
    assert result.flags.c_contiguous, f"strides {result.strides} for shape {result.shape}"
    assert result.flags.writeable, "the result is read-only"
    assert not any(np.may_share_memory(result, array) for array in inputs), "aliases an input"
