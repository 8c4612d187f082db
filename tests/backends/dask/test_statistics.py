"""Reductions into few rows merge in a tree, and whole segments go a few columns at a time."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.core import get_dependencies

import numba_tfops as tfo
from tests.support.compare import assert_same

RNG = np.random.default_rng(0)
IDS, DATA = RNG.integers(0, 3, 6400), RNG.normal(50, 9, (6400, 3)).astype("f4")
GAPPY = np.where(RNG.random(DATA.shape) < 0.1, np.nan, DATA)


def depth(array):
    graph, depths = dict(array.dask), {}
    for key in dask.core.toposort(graph):
        depths[key] = 1 + max((depths[x] for x in get_dependencies(graph, key)), default=0)
    return max(depths.values())


@pytest.mark.parametrize("reduce", ["sum", "mean", "std"])
def test_a_dense_call_is_a_shallow_tree(reduce):
    options = {"reduce": reduce, "skipna": True}
    lazy = tfo.segment_reduce(da.from_array(GAPPY, (64, 2)), IDS, 4, **options)
    assert depth(lazy) < 12
    found = lazy.compute()
    np.testing.assert_allclose(found, tfo.segment_reduce(GAPPY, IDS, 4, **options), 2e-7)
    assert_same(lazy.compute(scheduler="synchronous"), found)


@pytest.mark.parametrize("reduce", ["max", "argmin", "first", "last", "count", "all"])
def test_an_exact_merge_is_a_tree_with_the_same_bits(reduce):
    lazy = tfo.segment_reduce(
        da.from_array(DATA.T.round(), (2, 200)), IDS, 20, axis=1, reduce=reduce
    )
    assert depth(lazy) < 14
    assert_same(lazy.compute(), tfo.segment_reduce(DATA.T.round(), IDS, 20, axis=1, reduce=reduce))


def test_a_tree_reports_the_first_bad_index():
    ids = IDS.copy()
    ids[[777, 6000]] = 8, 9
    with pytest.raises(IndexError, match=r"segment_ids\[777\] = 8"):
        tfo.segment_reduce(da.from_array(DATA, (64, 3)), ids, 3).compute()


@pytest.mark.parametrize(
    "options",
    [
        {"reduce": "median", "skipna": True},
        {"reduce": "quantile", "q": [0.1, 0.7], "indices": np.arange(6400) % 99},
        {"reduce": "mean", "weights": DATA[:, 0], "skipna": True},
        {"reduce": "logsumexp", "skipna": True},
        {"reduce": ("sum", "median", "count"), "skipna": True},
    ],
    ids=lambda options: str(options["reduce"]),
)
def test_statistics_have_the_same_bits(options):
    for size in (7, 50):  # with and without cells of over 1,024 values
        ids = IDS if size == 7 else np.arange(len(IDS)) % size
        lazy = tfo.segment_reduce(
            da.from_array(GAPPY, (900, 2)), da.from_array(ids, 1000), size, **options
        )
        assert_same(
            np.array(dask.compute(lazy)[0]),
            np.array(tfo.segment_reduce(GAPPY, ids, size, **options)),
        )


def test_whole_segments_come_in_chunks_no_larger_than_the_datas():
    cube = da.ones((1000, 50, 40), chunks=(10, 50, 40))
    with dask.config.set({"array.chunk-size": "100 kB"}):
        medians = tfo.segment_reduce(cube, np.arange(1000) % 12, 12, reduce="median")
    assert 1000 * np.prod(medians.chunksize[1:]) <= np.prod(cube.chunksize)


def test_scans_softmaxes_and_durations_have_the_same_bits():
    for labels in ({"segment_ids": IDS, "num_segments": 3}, {"offsets": np.array([5, 900, 6000])}):
        lazy = tfo.segment_scan(da.from_array(GAPPY.T, (2, 900)), axis=1, skipna=True, **labels)
        assert_same(lazy.compute(), tfo.segment_scan(GAPPY.T, axis=1, skipna=True, **labels))
        lazy = tfo.segment_softmax(da.from_array(DATA, (900, 1)), **labels)
        assert_same(lazy.compute(), tfo.segment_softmax(DATA, **labels))
    durations = DATA.astype(int).astype("m8[s]")
    for size in (3, 3000):
        lazy = tfo.segment_reduce(da.from_array(durations, (900, 2)), IDS, size, reduce="mean")
        assert_same(lazy.compute(), tfo.segment_reduce(durations, IDS, size, reduce="mean"))
