"""What is refused at the call, and what is raised at compute time."""

import numpy as np
import pytest

import numba_tfops as tfo
from tests.backends.dask.chunking import computed, da


def ones(size=6):
    return da.ones(size, dtype="i4", chunks=2)


@pytest.mark.parametrize(
    "run",
    [
        lambda indices: tfo.scatter_nd(indices, 1, [6]),
        lambda indices: tfo.tensor_scatter_nd_add(ones(), indices, 1),
        lambda indices: tfo.gather_nd(ones(), indices),
    ],
)
def test_the_first_bad_index_in_c_order_is_reported(run):
    indices = np.zeros((4, 4, 1), int)
    indices[2, 3], indices[3, 0] = 7, 8  # the later one is in the earlier chunk
    lazy = run(da.from_array(indices, (2, 2, 1)))
    with pytest.raises(
        IndexError, match=r"^indices\[2, 3\] = \[7\] does not index into shape \(6,"
    ):
        lazy.compute()


def test_a_zero_divisor_is_reported_at_its_global_position():
    divisors = da.from_array(np.array([1, 0, 1, 1, 0, 0], "i4"), 2)
    lazy = tfo.tensor_scatter_nd_div(
        ones(), [0, 9, 0, 0, 5, 0], divisors, bad_indices_policy="ignore"
    )
    with pytest.raises(ZeroDivisionError, match=r"indices\[4\]"):
        lazy.compute()


def test_a_bad_index_is_reported_ahead_of_an_earlier_zero_divisor():
    divisors = da.zeros(40, dtype="i4", chunks=2)
    with pytest.raises(IndexError, match=r"indices\[39\] = 6"):
        tfo.tensor_scatter_nd_div(ones(), [0] * 39 + [6], divisors).compute()


def test_part_of_a_scatter_still_checks_every_index():
    with pytest.raises(IndexError, match=r"indices\[5\] = -1"):
        tfo.tensor_scatter_nd_add(ones(), [0, 0, 0, 0, 0, -1], ones())[:1].compute()


def test_dtypes_are_checked_at_the_call_and_values_at_compute_time():
    with pytest.raises(TypeError, match="updates of dtype float64 cannot be cast to int32"):
        tfo.tensor_scatter_nd_add(ones(), [0], da.ones(1))
    lazy = tfo.tensor_scatter_nd_add(ones(), [0], da.full(1, 2**40))
    with pytest.raises(ValueError, match=f"updates holds {2**40}"):
        lazy.compute()


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda: tfo.scatter_nd_add(ones(), [0], [1]), "ref is a Dask array"),
        (lambda: tfo.strided_slice_assign(ones(), [0], [1], [1], 1), "ref is a Dask array"),
        (lambda: tfo.copyto(ones(), 1), "destination is a Dask array"),
        (lambda: tfo.copyto(np.ones(6), ones()), "destination cannot be changed in place"),
        (lambda: tfo.scatter_nd_add(np.ones(6), ones(), 1), "ref cannot be changed in place"),
        (lambda: tfo.copy(ones(), out=np.ones(6, "i4")), "out cannot be combined with Dask"),
        (lambda: tfo.scatter_nd([0], [1], [6], out=ones()), "out cannot be combined with Dask"),
        (lambda: tfo.plan_indices(ones(), [6]), "indices must be in memory"),
        (lambda: tfo.scatter_nd(ones(), "a", [6]), "can only be added in memory"),
        (lambda: tfo.copy(da.ma.masked_equal(ones(), 1)), "view must have plain NumPy chunks"),
    ],
)
def test_refusals(run, message):
    with pytest.raises(TypeError, match=message):
        run()


def test_unknown_chunk_sizes_say_what_to_do():
    kept = ones()[ones() > 0]
    with pytest.raises(ValueError, match=r"call indices\.compute_chunk_sizes\(\)"):
        tfo.scatter_nd(kept, 1, [2])
    assert computed(tfo.scatter_nd(kept.compute_chunk_sizes(), 1, [2])).tolist() == [0, 6]


def test_a_chunk_that_is_not_as_declared_never_reaches_a_kernel():
    short = ones().map_blocks(lambda chunk: chunk[:1], dtype="i4")
    with pytest.raises(ValueError, match=r"updates declares a chunk of shape \(2,\)"):
        tfo.scatter_nd(ones(), short, [2]).compute()
    floats = ones().map_blocks(lambda chunk: chunk / 2, dtype="i4")
    with pytest.raises(TypeError, match="indices of dtype float64"):
        tfo.gather(ones(), floats).compute()


@pytest.mark.parametrize("shape", [[2**62, 4], [2**58]])
def test_a_shape_beyond_any_graph_is_refused_at_once(shape):
    with pytest.raises(ValueError, match="too large"):
        tfo.scatter_nd(ones()[:, None], 1, shape)
