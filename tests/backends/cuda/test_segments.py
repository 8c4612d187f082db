"""Work on whole segments has the CPU's bits, whichever team takes each."""

import gc
import random
import weakref

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops import _api
from numba_tfops._backends.cuda.tuning import THREAD_RUN, WARP_RUN
from numba_tfops._ops.indices import plan_on_their_gpu
from tests.backends.cuda.mirror import to_gpu, to_host
from tests.backends.cuda.rehearsed import blank, kernels_of, names
from tests.ops.test_numpy_forms import random_index
from tests.support.compare import assert_same

pytestmark = pytest.mark.usefixtures("emulator")
LENGTHS = [THREAD_RUN, THREAD_RUN + 1, 0, 1, WARP_RUN, WARP_RUN + 70]
SORTED = np.repeat(range(len(LENGTHS)), LENGTHS)
IDS = np.random.default_rng(0).permutation(SORTED)
LABELS = {
    "shuffled": {"segment_ids": IDS},
    "sorted": {"segment_ids": SORTED},
    "offsets": {"offsets": np.cumsum([2, *LENGTHS[:-1], LENGTHS[-1] - 5])},
}


def values(*shape, dtype="f4"):
    return np.random.default_rng(1).normal(0, 3, shape).astype(dtype)


def assert_as_on_the_cpu(function, *args, **kwargs):
    def uploaded(value):
        return to_gpu(value) if isinstance(value, np.ndarray) else value

    found = function(*map(uploaded, args), **{name: uploaded(x) for name, x in kwargs.items()})
    expected = function(*args, **kwargs)
    for own, wanted in (
        zip(found, expected, strict=True) if type(found) is tuple else [(found, expected)]
    ):
        assert_same(to_host(own), wanted)


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_folds_scans_and_softmaxes_by_every_team(labels, tune):
    tune(FOLDING_BLOCKS=1)
    data, dy = values(2, len(IDS), 3)
    assert_as_on_the_cpu(tfo.segment_reduce, data, reduce=("sum", "median", "max"), **labels)
    assert_as_on_the_cpu(tfo.segment_scan, data, reduce="mean", **labels)
    assert_as_on_the_cpu(tfo.segment_softmax, data, **labels)
    assert_as_on_the_cpu(tfo.gradients.segment_softmax_vjp, dy, data, **labels)


def test_the_ops_of_graph_layers_by_every_team():
    table = values(9, 2, 3).round()
    sources = np.arange(len(IDS)) % len(table)
    best = tfo.segment_reduce(table, IDS, indices=sources, reduce="max")
    for shares in values(*table.shape), values(1, 2, 3):
        assert_as_on_the_cpu(_api.tied_sum, best, table, shares, IDS, sources)
    assert_as_on_the_cpu(_api.edge_dot, best, table, IDS, sources)


@pytest.mark.parametrize("width", [3, 12])
def test_a_plan_on_the_gpu_is_checked_once_and_stays_there(emulator, width):
    table, best, sources = values(9, 2, width), values(6, 2, width), np.arange(len(IDS)) % 9
    with pytest.raises(IndexError, match=r"ids\[8\] = 8"):
        plan_on_their_gpu(to_gpu(sources), 8)
    rows, own, *ends = map(to_gpu, (table, best, IDS, sources))
    before = len(emulator.log) if emulator else 0
    targets, origins = plan_on_their_gpu(ends[0], 6), plan_on_their_gpu(ends[1], 9)
    sums = tfo.segment_reduce(rows, targets, indices=origins)
    dots = _api.edge_dot(own, rows, targets, origins)
    if emulator:
        moved = [x[::2] for x in emulator.log[before:] if x[0] in ("upload", "download")]
        assert moved == [("download", 24)]  # the lengths of the lists of runs
    assert_same(to_host(sums), tfo.segment_reduce(table, IDS, indices=sources))
    assert_same(to_host(dots), _api.edge_dot(best, table, IDS, sources))


@pytest.mark.parametrize(
    ("reduce", "dtype"), [("argmin", "f4"), ("first", "i1"), ("count", "f4"), ("any", "f4")]
)
def test_a_dense_call_is_shared_by_blocks(reduce, dtype):
    data = values(9000, 2).round().astype(dtype)
    if dtype == "f4":
        data[:5000] = np.nan
    ids, options = (
        np.arange(len(data)) // 2 % 3 * (data[:, 1] != 1),
        {"reduce": reduce, "skipna": True},
    )
    assert "merge_blocks" in names(kernels_of(tfo.segment_reduce, data, ids, 4, **options))
    assert_as_on_the_cpu(tfo.segment_reduce, data, ids, 4, **options)


def test_quantiles_drop_what_the_policy_does_and_keep_infinities_apart_from_nan():
    table = np.array([np.inf, -np.nan, np.nan, -np.inf, -0.0, 0.0, 2, -1], "f4")
    ids, sources = np.random.default_rng(0).integers(-1, [[20], [9]], (2, 70))
    for skipna in (False, True):
        options = {"reduce": "quantile", "q": 0.7, "skipna": skipna, "bad_indices_policy": "ignore"}
        assert_as_on_the_cpu(tfo.segment_reduce, table, ids, 19, indices=sources, **options)


def test_offsets_need_no_sort_and_several_results_share_one():
    def sorts(*args, **options):
        return names(kernels_of(tfo.segment_reduce, blank(len(IDS)), *args, **options)).count(
            "distribute"
        )

    assert sorts(**LABELS["offsets"]) == 0
    assert sorts(IDS, 6, reduce=("sum", "var", "argmax")) == sorts(IDS, 6) == 1
    assert sorts(IDS, 6, reduce="quantile", q=[0.1, 0.9]) == sorts(IDS, 6, reduce="median")


@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("covered", [(), (7,), (7, 50)], ids=str)
def test_at_downloads_no_more_of_a_mask_than_its_count(emulator, covered, share):
    grid, mask = values(7, 50, 2), np.random.default_rng(0).random(covered) < share
    added, on_gpu = values(*grid[mask].shape), to_gpu(grid)
    tfo.at(np.add, on_gpu, to_gpu(mask), to_gpu(added))
    if emulator:
        assert [size for verb, _, size in emulator.log if verb == "download"] == [8]
    np.add.at(grid, mask, added)
    assert_same(to_host(on_gpu), grid)


def test_at_takes_every_index():
    compared = 0
    for seed in range(100):
        rnd, rng = random.Random(seed), np.random.default_rng(seed)
        grid = values(*(rnd.randint(1, 5) for _ in range(rnd.randint(1, 3))))
        index, on_gpu = random_index(rnd, rng, grid.shape), to_gpu(grid)
        try:
            added = values(*np.shape(grid[index]))
        except IndexError:
            continue
        items = index if isinstance(index, tuple) else (index,)
        uploaded = tuple(to_gpu(x) if isinstance(x, np.ndarray) else x for x in items)
        tfo.at(np.add, on_gpu, uploaded, to_gpu(added))
        np.add.at(grid, index, added)
        assert_same(to_host(on_gpu), grid)
        compared += bool(added.size)
    assert compared > 40


def test_an_upload_is_kept_until_its_stream_has_read_it(emulator):
    if emulator is None:
        pytest.skip("a real GPU may be done at any time")
    data, ids = to_gpu(values(3)), np.array([2, 0])
    result = tfo.gather(data, ids, bad_indices_policy="ignore")
    gpu = tfo._backends.cuda.select_gpu([data]).gpu
    (kept,) = (weakref.ref(host) for _, host in gpu._uploads.values())
    ids[:] = 1
    gc.collect()
    assert kept() is not None
    assert_same(to_host(result), values(3)[[2, 0]])
    assert kept() is None
