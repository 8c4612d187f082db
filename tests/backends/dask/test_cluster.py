"""The graphs on two worker processes, where every task and result is serialised."""

import numpy as np
import pytest

import numba_tfops as tfo
from tests.backends.dask.chunking import da
from tests.support.compare import assert_same
from tests.support.dtypes import BFLOAT16

distributed = pytest.importorskip("distributed")

RNG = np.random.default_rng(0)
INDICES = RNG.integers(0, 40, 600)
UPDATES = RNG.normal(size=(600, 6)).astype("f4")
TENSOR = RNG.normal(size=(40, 6)).astype("f4")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "run",
    [
        lambda t, i, u: tfo.tensor_scatter_nd_add(t, i, u),
        lambda t, i, u: tfo.scatter_nd(i, u.astype(BFLOAT16), t.shape, reduce="mean", fill_value=9),
        lambda t, i, u: tfo.scatter_nd(i, u, t.shape, reduce="argmax"),
        lambda t, i, u: tfo.gather(t, i),
        lambda t, i, u: tfo.add_n([u, tfo.reverse(u, 0), u]),
        lambda t, i, u: tfo.tensor_strided_slice_update(u, [0], [600], [15], t),
    ],
    ids=["add", "mean", "argmax", "gather", "add_n", "slice_update"],
)
def test_workers_give_the_bits_of_the_call_in_memory(client, run):
    arrays = (
        da.from_array(TENSOR, (15, 4)),
        da.from_array(INDICES, 250),
        da.from_array(UPDATES, 100),
    )
    assert_same(client.compute(run(*arrays)).result(), run(TENSOR, INDICES, UPDATES))


def test_a_bad_index_reaches_the_client_with_its_global_position(client):
    indices = INDICES.copy()
    indices[[345, 599]] = 40
    lazy = tfo.tensor_scatter_nd_add(TENSOR, indices, da.from_array(UPDATES, 100))
    with pytest.raises(
        IndexError, match=r"indices\[345\] = 40 does not index into shape \(40, 6\)"
    ):
        client.compute(lazy).result()
