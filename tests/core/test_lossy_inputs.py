"""Reading an argument loses no mask, no digit and no part of its dtype."""

from collections import deque

import numpy as np
import pytest

import numba_tfops as tfo

MASKED = np.ma.array([1.0, 2.0], mask=[False, True])


@pytest.mark.parametrize(
    "data", [[[MASKED], [MASKED]], ([(MASKED,)],), [deque([MASKED])], [[1.0, np.ma.masked]]]
)
def test_a_masked_array_is_refused_at_any_depth(data):
    with pytest.raises(TypeError, match="data holds a masked array"):
        tfo.segment_reduce(data, [0] * len(data))
    with pytest.raises(TypeError, match="value holds a masked array"):
        tfo.copyto(np.zeros((2, 1, 2), object), data)


@pytest.mark.parametrize("values", [[2**60 + 1, None, 2], [2**52 + 1, None, 2**52 + 2]])
@pytest.mark.parametrize("kind", ["series", "array", "frame", "category"])
def test_integers_that_pandas_would_round_are_refused(kind, values):
    pd = pytest.importorskip("pandas")
    series = pd.Series(values, dtype="Int64")
    data = {
        "series": series,
        "array": series.array,
        "frame": pd.DataFrame({"id": series.fillna(0).astype("int64"), "price": 0.5}),
        "category": pd.Series(pd.Categorical.from_codes([0, -1, 1], values[::2])),
    }[kind]
    with pytest.raises(TypeError, match=r"data holds integers.*data\.fillna\(0\)"):
        tfo.segment_reduce(data, [0, 0, 0], skipna=True)
    assert tfo.segment_reduce(series.fillna(0), [0, 0, 0]).tolist() == [values[0] + values[2]]


def test_integers_with_gaps_that_floats_hold_exactly_are_read_as_floats():
    series = pytest.importorskip("pandas").Series([1, None, 2], dtype="Int64")
    assert tfo.segment_reduce(series, [0, 0, 0], skipna=True).tolist() == [3]


FIELDS = [("a", "i8"), ("b", "i8")]


@pytest.mark.parametrize(
    "dtypes",
    [
        [np.dtype("i8", metadata={"unit": "m"}), np.dtype("i8"), np.dtype("i8", metadata={1: 2})],
        [np.dtype(np.longlong), np.dtype(np.int64)],
        [np.dtype(FIELDS, align=True), np.dtype(FIELDS), np.dtype((np.record, FIELDS))],
    ],
)
@pytest.mark.parametrize(
    "op",
    [
        lambda x: tfo.gather(x, np.arange(3)),
        lambda x: tfo.reverse(x, 0),
        lambda x: tfo.tensor_scatter_nd_update(x, np.arange(2), np.zeros(2, x.dtype)),
    ],
)
def test_a_result_has_its_own_inputs_dtype_and_not_an_equal_one(op, dtypes):
    for dtype in dtypes * 2:
        found = op(np.zeros(5000, dtype)).dtype
        assert (found.metadata, found.type) == (dtype.metadata, dtype.type)
        assert found.isalignedstruct == dtype.isalignedstruct
