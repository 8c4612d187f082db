"""Ways to write a call that come from TensorFlow or NumPy: each works, or says what would."""

import numpy as np
import pytest

import numba_tfops as tfo
from tests.support.compare import assert_same
from tests.support.samples import ALL, each_op, samples

TABLE = np.arange(6).reshape(2, 3)


@each_op([name for name in ALL if name not in ("copy", "copyto")])
def test_name_is_accepted_and_ignored(name):
    plain, named, op = samples()[name], samples()[name], getattr(tfo, name)
    assert_same(op(*named.args, **named.kwargs, name="op"), op(*plain.args, **plain.kwargs))


def test_gather_takes_tensorflows_order():
    assert tfo.gather(TABLE, [2, 0], None, 1).tolist() == [[2, 0], [5, 3]]
    assert tfo.gather(TABLE, [2, 0], True, 1, 1).tolist() == [2, 3]
    assert tfo.gather(TABLE, [1], batch_dims=None).tolist() == [[3, 4, 5]]
    assert tfo.gather_nd(TABLE, [[1]], batch_dims=None).tolist() == [[3, 4, 5]]
    with pytest.raises(TypeError, match="for an axis, write axis=1"):
        tfo.gather(TABLE, [0], 1)


def test_a_tuple_of_lists_is_refused_if_numpy_would_read_it_otherwise():
    spellings = r"\[\[0, 1\], \[2, 0\]\] for index tuples.*np.array\(\[0, 1\]\), np.array"
    target = np.zeros((3, 3))
    for call in (
        lambda x, at: tfo.scatter_nd_add(x, at, 1),
        lambda x, at: tfo.plan_indices(at, x.shape),
        tfo.gather_nd,
    ):
        with pytest.raises(ValueError, match=spellings):
            call(target, ([0, 1], [2, 0]))
    assert not target.any()


def test_the_hints_for_bools_work():
    mask = np.array([True, False, True])
    with pytest.raises(TypeError, match=r"segment_ids\.astype\(int\)"):
        tfo.segment_reduce([1, 2, 4], mask)
    assert tfo.segment_reduce([1, 2, 4], mask.astype(int)).tolist() == [2, 5]
    with pytest.raises(TypeError, match=r"np\.nonzero\(mask\)\[0\]"):
        tfo.segment_reduce([1, 2, 4], [0, 0], indices=mask)
    assert tfo.segment_reduce([1, 2, 4], [0, 0], indices=np.nonzero(mask)[0]).tolist() == [5]


@pytest.mark.parametrize("outer", [(10**12,), (10**6, 10**6)])
def test_index_tuples_that_take_no_memory_have_a_limit(outer):
    indices = np.broadcast_to(np.zeros(0, int), (*outer, 0))
    with pytest.raises(ValueError, match="1000000000000 index tuples of depth 0; the limit is"):
        tfo.scatter_nd(indices, 1.0, 3)


@pytest.mark.parametrize("indices", [([0, 1], [1, 0]), ([0, 2], [0, 0]), ([0, 0], [1, 1], [0, 1])])
def test_a_tuple_of_lists_is_taken_if_numpy_agrees_or_refuses(indices):
    found = tfo.gather_nd(TABLE, indices)
    assert found.tolist() == [TABLE[tuple(index)] for index in indices]


@pytest.mark.parametrize(
    ("indices", "updates", "error", "message"),
    [
        (np.arange(6), np.ones(5), ValueError, r"for indices of shape \(6,\) and"),
        (np.zeros((4, 3), int), np.ones((4, 3)), ValueError, r"pass the tuple \(indices,\)"),
        ((np.arange(2), slice(None)), 1, TypeError, r"holds slice\(None, None, None\), but"),
        (np.ones(9, bool), 1, TypeError, r"np.nonzero\(mask\)"),
    ],
)
def test_errors_name_the_likely_cure(indices, updates, error, message):
    with pytest.raises(error, match=message):
        tfo.scatter_nd_add(np.zeros(9), indices, updates)


def test_objects_join_if_all_are_bytes_or_all_are_text():
    assert tfo.scatter_nd([[0], [0]], np.array([b"a", b"b"], object), [2]).tolist() == [b"ab", b""]
    assert tfo.scatter_nd([1, 1], np.array(["a", "b"], object), 2).tolist() == ["", "ab"]
    with pytest.raises(TypeError, match="but they hold 1"):
        tfo.scatter_nd([0, 0], np.array(["a", 1], object), 2)


def test_objects_are_gathered_and_scattered_at_the_highest_rank():
    shape = (2, *(1,) * 62, 3)
    objects = TABLE.astype(object).reshape(shape)
    assert tfo.gather(objects, [2, 0], axis=-1).ravel().tolist() == [2, 0, 5, 3]
    assert tfo.gather_nd(objects, [[1, *[0] * 62, 2]]).tolist() == [5]
    assert tfo.scatter_nd_update(objects, [1], objects[:1]).ravel().tolist() == [0, 1, 2] * 2
