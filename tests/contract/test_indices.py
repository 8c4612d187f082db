"""The forms, dtypes and bounds of indices, for scatter and gather."""

import re

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import check_call
from tests.support.compare import assert_same
from tests.support.dtypes import INTEGERS
from tests.support.samples import INDEXED, each_op, samples, with_indices

scatter, gather = pytest.mark.family("scatter"), pytest.mark.family("gather")
arguments = pytest.mark.arguments
ND_OPS = ["scatter_nd_add", "tensor_scatter_nd_update", "scatter_nd", "gather_nd"]
GRID = np.arange(12, dtype="f4").reshape(3, 4)


def nd_call(name, target, indices, **policy):
    if name == "gather_nd":
        return call(name, target, indices, **policy)
    shape = indices.shape[:-1] + target.shape[indices.shape[-1] :]
    updates = np.arange(1, np.prod(shape) + 1, dtype=target.dtype).reshape(shape)
    if name == "scatter_nd":
        return call(name, indices, updates, target.shape, **policy)
    return call(name, target.copy(), indices, updates, **policy)


@each_op(ND_OPS)
@pytest.mark.parametrize("depth", range(11))
def test_every_depth_works(tfo, name, depth):
    shape = (2, 3, 2, 2, 3, 2, 2, 1, 2, 2)
    indices = np.random.default_rng(depth).integers(0, shape[:depth], (5, depth))
    for rank in {max(depth, 1), min(depth + 2, 10)}:
        target = np.arange(np.prod(shape[:rank]), dtype="f4").reshape(shape[:rank])
        check_call(tfo, nd_call(name, target, indices))
        check_call(tfo, nd_call(name, target, indices), layout="fortran")


@pytest.mark.sample(tfo_backend="cpu-1", dtype="int8")
@each_op(ND_OPS)
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_narrow_indices_act_as_int64(tfo, name, dtype):
    target = np.arange(120 * 600, dtype="f4").reshape(120, 600)  # offsets pass 2**16
    count = 70_000 if dtype.itemsize == 2 else 600
    indices = np.random.default_rng(0).integers(0, 120, (count, 2))
    expected = nd_call(name, target, indices).run(tfo)
    assert_same(nd_call(name, target, indices.astype(dtype)).run(tfo), expected)


@pytest.mark.slow
@each_op(ND_OPS)
@pytest.mark.parametrize("policy", [{"wrap_negative": True}, {"bad_indices_policy": "wrap"}])
def test_narrow_indices_wrap_around_a_dimension_beyond_their_range(tfo, name, policy):
    indices = np.array([[-1], [-128], [127]], "i1")
    check_call(tfo, nd_call(name, np.arange(300, dtype="f4"), indices, **policy))


@each_op(ND_OPS)
@pytest.mark.parametrize("bad", [[0, 4], [1, -1], [-1, 5], [3, 0], [2**32, 0], [2**62, 0]])
def test_each_component_has_its_own_bounds(tfo, name, bad):
    indices = np.array([[0, 0], bad, [9, 9]])
    message = f"indices[1] = {bad} does not index into shape (3, 4)"
    with pytest.raises(IndexError, match=re.escape(message)):
        nd_call(name, GRID, indices).run(tfo)
    check_call(tfo, nd_call(name, GRID, indices, bad_indices_policy="ignore"))
    check_call(tfo, nd_call(name, GRID, indices, bad_indices_policy="wrap"))


@each_op(ND_OPS)
def test_a_bad_position_is_given_in_the_shape_of_the_indices(tfo, name):
    indices = np.zeros((2, 3, 1), int)
    indices[1, 1:] = 7
    with pytest.raises(IndexError, match=r"indices\[1, 1\] = \[7\]"):
        nd_call(name, GRID, indices).run(tfo)


@pytest.mark.sample(tfo_backend="cpu-1 cpu-owners")
@each_op(INDEXED)
@pytest.mark.parametrize("policy", ["error", "ignore", "wrap"])
@pytest.mark.parametrize("wrap_negative", [False, True])
def test_policies_hold_at_the_edges_and_leave_the_indices_alone(tfo, name, policy, wrap_negative):
    options = {"bad_indices_policy": policy, "wrap_negative": wrap_negative}
    edges = {"i8": [-1, -3, -4, 3, -(2**63), 2**63 - 1], "u8": [2**63, 2**64 - 1], "u1": [255]}
    for dtype, indices in edges.items():
        for index in indices:
            check_call(tfo, with_indices(name, np.array([[1], [index]], dtype), **options))


@scatter
def test_ignore_drops_and_wrap_takes_the_modulus(tfo):
    def added(**policy):
        return tfo.scatter_nd_add(np.zeros(3), [-1, 0, 3], [10, 20, 30], **policy).tolist()

    assert added(bad_indices_policy="ignore") == [20, 0, 0]
    assert added(bad_indices_policy="ignore", wrap_negative=True) == [20, 0, 10]
    assert added(bad_indices_policy="wrap") == [50, 0, 10]


@arguments
@each_op(INDEXED)
def test_tensorflows_policy_spellings_work_and_others_do_not(tfo, name):
    indices = np.array([[1], [3]])
    for spelling in ("ERROR", "DEFAULT", "", "IGNORE"):
        check_call(tfo, with_indices(name, indices, bad_indices_policy=spelling))
    with pytest.raises(ValueError, match=r"bad_indices_policy.*clip"):
        samples()[name].run(tfo, bad_indices_policy="clip")


@arguments
@each_op(INDEXED)
@pytest.mark.parametrize("dtype", ["float32", "bool", "complex64"])
def test_only_integers_index(tfo, name, dtype):
    with pytest.raises(TypeError, match=f"(indices|segment_ids).*{dtype}"):
        with_indices(name, np.array([[1], [0]], dtype)).run(tfo)


@arguments
def test_an_empty_list_is_no_indices(tfo):
    assert_same(tfo.gather(GRID, []), GRID[:0])
    assert_same(tfo.scatter_nd([], GRID[:0], (3, 4)), np.zeros_like(GRID))
    assert_same(tfo.scatter_nd_update(GRID.copy(), [], GRID[:0]), GRID)


@each_op(ND_OPS)
@pytest.mark.parametrize("policy", ["error", "ignore", "wrap"])
def test_indices_are_checked_even_when_nothing_moves(tfo, name, policy):
    for indices in ([[0], [2]], [[0], [3]], [[0, 0]]):
        sample = nd_call(name, np.ones((3, 0, 2), "f4"), np.array(indices))
        check_call(tfo, sample._replace(kwargs={"bad_indices_policy": policy}))


@gather
@pytest.mark.parametrize(("shape", "axis"), [((3, 0, 2), 0), ((0, 3), 1)])
def test_gather_checks_indices_even_when_nothing_moves(tfo, shape, axis):
    check_call(tfo, call("gather", np.ones(shape), [0, 2], axis=axis))
    with pytest.raises(IndexError, match="indices"):
        tfo.gather(np.ones(shape), [0, 3], axis=axis)


@arguments
def test_1_d_indices_are_rows_to_scatter_and_one_cell_to_gather_nd(tfo):
    rows = tfo.gather(GRID, [2, 0, 1])
    assert_same(tfo.scatter_nd([2, 0, 1], rows, (3, 4)), GRID)
    assert_same(tfo.scatter_nd_update(np.zeros(3), [2, 1], 5), [0.0, 5, 5])
    assert_same(tfo.gather_nd(GRID, [2, 1]), GRID[2, 1])


@arguments
def test_1_d_indices_with_a_scalar_are_ambiguous_and_the_error_shows_both_spellings(tfo):
    with pytest.raises(ValueError, match="indices") as caught:
        tfo.scatter_nd_update(GRID.copy(), [2, 1], 5)
    message = str(caught.value)
    assert "[[2, 1]]" in message or "[None]" in message or "[None, :]" in message
    assert "[[2], [1]]" in message or "[:, None]" in message


@arguments
def test_a_tuple_of_arrays_has_one_entry_per_axis(tfo):
    mask = (GRID == 1) | (GRID == 11)
    assert_same(tfo.gather_nd(GRID, np.nonzero(mask)), GRID[mask])
    assert_same(tfo.scatter_nd(np.nonzero(mask), GRID[mask], (3, 4)), GRID * mask)
    assert_same(tfo.scatter_nd_update(GRID.copy(), np.nonzero(mask), 0), GRID * ~mask)


@arguments
@pytest.mark.parametrize(
    "indices",
    [
        (np.array([[2], [0]]), np.array([1, 3, 0])),
        (1, np.array([3, 0])),
        ([2, 0], np.array([3, 0], "u1")),
        (np.array([2, 0], "i8"), np.array([3, 0], "u8")),
        (np.array([2, 0]),),
    ],
)
def test_tuple_entries_broadcast_as_in_numpy(tfo, indices):
    assert_same(tfo.gather_nd(GRID, indices), GRID[indices])
    expected = GRID.copy()
    expected[indices] = -1
    assert_same(tfo.tensor_scatter_nd_update(GRID, indices, -1), expected)


@arguments
def test_a_tuple_without_arrays_is_a_list(tfo):
    assert_same(tfo.gather_nd(GRID, ((0, 3), (1, 2), (2, 2))), [3, 6, 10], "f4")


@arguments
@pytest.mark.parametrize(
    ("indices", "error"),
    [
        ((np.zeros(2, int), np.zeros(3, int)), ValueError),
        ((np.zeros(2, int), np.zeros(2)), TypeError),
        ((np.zeros(2, int), np.zeros(2, bool)), TypeError),
        ((np.zeros(2, int),) * 3, ValueError),
        (np.zeros((2, 3), int), ValueError),
        (np.array(1), ValueError),
    ],
)
def test_malformed_indices_are_refused(tfo, indices, error):
    with pytest.raises(error, match="indices"):
        tfo.gather_nd(GRID, indices)
    with pytest.raises(error, match="indices"):
        tfo.scatter_nd_add(GRID.copy(), indices, 1)


@arguments
@pytest.mark.parametrize("shape", [(4,), (2,), (1,), (8,), (3, 4), (2, 3), (4, 2), (1, 2, 4)])
def test_updates_of_another_rank_or_shape_are_refused(tfo, shape):
    with pytest.raises(ValueError, match="updates.*" + re.escape(str(shape))):
        tfo.scatter_nd_add(GRID.copy(), [[0], [1]], np.ones(shape, "f4"))


@scatter
@pytest.mark.parametrize("shape", [(), (1, 1), (1, 4), (3, 1)])
def test_updates_repeat_where_they_have_size_1(tfo, shape):
    updates = GRID.ravel()[1 : np.prod(shape, dtype=int) + 1].reshape(shape)
    check_call(tfo, call("scatter_nd_add", GRID, np.array([[2], [0], [2]]), updates))


@arguments
def test_a_scatter_target_has_rank_1_or_more(tfo):
    with pytest.raises(ValueError, match="ref"):
        tfo.scatter_nd_add(np.array(1.0), np.zeros((1, 0), int), [1.0])
    with pytest.raises(ValueError, match="shape"):
        tfo.scatter_nd(np.zeros((1, 0), int), [1.0], ())


@gather
def test_batches_each_use_their_own_indices(tfo):
    assert_same(tfo.gather(GRID, [3, 0, 1], batch_dims=1), [3, 4, 9], "f4")
    assert_same(tfo.gather_nd(GRID, [[3], [0], [1]], 1), [3, 4, 9], "f4")
    with pytest.raises(IndexError, match=r"indices\[0\]"):  # in range for the whole array
        tfo.gather(GRID, [4, 0, 1], batch_dims=1)


@gather
def test_ignored_indices_gather_the_fill(tfo):
    options = {"bad_indices_policy": "ignore"}
    assert_same(tfo.gather(GRID[1], [4, 1], **options), [0, 5], "f4")
    assert_same(tfo.gather_nd(GRID, [[3]], fill_value=np.nan, **options), [[np.nan] * 4], "f4")


@arguments
@pytest.mark.parametrize(
    ("sample", "match"),
    [
        (call("gather", GRID, [0], axis=2), "axis.*2"),
        (call("gather", GRID, [0], axis=-3), "axis.*-3"),
        (call("gather", GRID, [0, 0, 0], axis=0, batch_dims=1), "axis|batch_dims"),
        (call("gather", GRID, [0, 0], batch_dims=1), "batch"),
        (call("gather", GRID, 0, batch_dims=1), "batch_dims"),
        (call("gather", GRID[0, 0], 0), "params|axis"),
        (call("gather_nd", GRID, [[0], [0]], 1), "batch"),
        (call("gather_nd", GRID, [0, 0, 0], 1), "batch_dims"),
        (call("gather_nd", GRID, [[0, 0]] * 3, 1), "indices"),
        (call("gather_nd", GRID, [[0]], -1), "batch_dims.*-1"),
    ],
)
def test_gather_refuses_axes_and_batches_that_do_not_fit(tfo, sample, match):
    with pytest.raises(ValueError, match=match):
        sample.run(tfo)
