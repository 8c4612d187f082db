"""The kernels that only large inputs take, forced on small ones, give the same results."""

import numpy as np
import pytest

from numba_tfops import concat, segment_reduce, tensor_scatter_nd_max
from numba_tfops._backends.cuda.tuning import (
    BLOCK,
    SORT_GROUP,
    STAGE,
    TABLE_PIECE,
    THREAD_RUN,
    WARP_RUN,
)
from tests.backends.cuda.rehearsed import kernels_of, names
from tests.contract.test_large import near_one, random_rows, serial
from tests.support.calls import call
from tests.support.checks import check_call
from tests.support.compare import assert_same
from tests.support.dtypes import BFLOAT16
from tests.support.memory import Arena

s_ = np.s_


@pytest.fixture(autouse=True)
def nothing_is_small(tune):
    tune(SMALL_BYTES=0)


def noise(shape, dtype):
    return np.random.default_rng(0).integers(0, 120, shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "subscript"),
    [
        ((1003,), "u1", s_[:]),
        ((1003,), "u1", s_[3:]),
        ((1003,), "f4", s_[::-1]),
        ((5, 37, 3), "u1", s_[..., ::-1]),
        ((5, 32, 3), "u1", s_[:, ::-1]),
        ((6, 64, 3), "u1", s_[::2, ::2]),
        ((7, 35, 4), "u1", s_[..., :3]),
        ((6, 48), "f4", s_[1::2, ::2]),
        ((6, 52), "i2", s_[:, ::-2]),
        ((6, 27), "f8", s_[:, 1:]),
    ],
    ids=str,
)
def test_tiles_rearrange_small_items_and_stay_inside_both_arrays(mirror, shape, dtype, subscript):
    view = noise(shape, dtype)[subscript]  # the emulator refuses a load past its buffer
    assert_same(mirror.copy(view), view)
    check_call(mirror, call("copyto", np.zeros_like(view), view), layout="reversed")


@pytest.mark.parametrize(("source", "shape"), [((3,), (7, 9, 3)), ((9, 1), (9, 24)), ((), (77,))])
def test_tiles_repeat_small_items(mirror, source, shape):
    array = noise(source, "f4")
    assert_same(mirror.broadcast_to(array, shape), np.broadcast_to(array, shape))


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
def test_transposes_cover_partial_squares(mirror, dtype):
    array, arena = noise((2, 45, 70), dtype), Arena()
    for view in (array.swapaxes(1, 2), array[..., ::-1].swapaxes(1, 2)):
        out = arena.place(np.zeros_like(view))
        assert_same(mirror.copy(view, out=out), view)
    arena = Arena()
    out = arena.place(np.zeros_like(array), "fortran")
    assert_same(mirror.copy(array, out=out), array)
    arena.assert_untouched(but=out)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1"])
@pytest.mark.parametrize("count", [3, 18])
def test_vectorised_sums_include_the_tail(mirror, dtype, count):
    inputs = [row.copy() for row in (near_one((count, 301)) * 9 % 2 // 0.7).astype(dtype)]
    assert_same(mirror.add_n(inputs), call("add_n", inputs).expected())


@pytest.mark.parametrize(
    ("op", "dtype"),
    [("add", "f4"), ("mul", "f2"), ("max", "f4"), ("min", "u1"), ("update", "f2"), ("div", "c8")],
    ids=str,
)
def test_rows_are_scattered_in_vectors(mirror, op, dtype):
    start, updates = (4 * near_one(shape) % 0.03 * 999 + 1 for shape in ((9, 24), (40, 24)))
    sample = call(
        f"tensor_scatter_nd_{op}", start.astype(dtype), random_rows(9, 40), updates.astype(dtype)
    )
    assert_same(sample.run(mirror), sample.expected())


def test_a_long_gather_gives_its_rows_or_its_error(mirror, tune):
    tune(LONG_GATHER=0)
    params = noise((9, 64), "f4")
    assert_same(mirror.gather(params, [8, 0, 8]), params[[8, 0, 8]])
    with pytest.raises(IndexError, match=r"indices\[1\] = 9 does not"):
        mirror.gather(params, [8, 9, -1])


@pytest.mark.parametrize("blocks", [2, 512])
def test_the_sort_is_stable_across_stages_blocks_and_groups(mirror, tune, blocks):
    tune(SORTING_BLOCKS=blocks)
    count, rows = (SORT_GROUP + 2) * STAGE + 77, 70_000
    indices, updates = random_rows(rows // 10, count) * 11 - 5, near_one(count)
    kept = (indices >= 0) & (indices < rows)
    expected = serial("add", np.zeros(rows, "f4"), indices[kept], updates[kept])
    assert_same(mirror.scatter_nd(indices, updates, rows, bad_indices_policy="ignore"), expected)


@pytest.mark.parametrize("width", [1, 3, 11])
@pytest.mark.parametrize(("reduce", "dtype"), [("add", "f4"), ("mean", "f8"), ("argmax", "f4")])
def test_long_runs_are_folded_in_order(mirror, tune, reduce, dtype, width):
    tune(FOLDING_BLOCKS=3)
    lengths = [THREAD_RUN, THREAD_RUN + 1, 0, 5, STAGE + 9, WARP_RUN, WARP_RUN + 1]
    indices = np.random.default_rng(0).permutation(np.repeat(range(len(lengths)), lengths))
    updates = near_one((len(indices), width), dtype)
    check_call(mirror, call("scatter_nd", indices, updates, (7, width), reduce=reduce))
    if reduce == "add":
        check_call(mirror, call("scatter_nd_add", near_one((7, width)), indices, updates))


def test_update_is_sorted_when_a_table_of_rows_would_be_too_large(mirror, tune):
    tune(CLAIM_ROWS=0, CLAIM_ROWS_PER_UPDATE=0)
    every_half = np.arange(2**16, dtype="u2")[::-97].copy()  # with NaNs, whose bits must survive
    indices = random_rows(300, len(every_half), hot=0.5)
    result = mirror.scatter_nd(indices, every_half.view("f2"), 300, reduce="update")
    assert_same(result.view("u2"), serial("update", np.zeros(300, "u4"), indices, every_half), "u2")


@pytest.mark.parametrize(("dtype", "width"), [("f4", 1), ("f4", 8), ("f8", 2), ("c8", 4)])
def test_unordered_sums_lose_no_update(mirror, dtype, width):
    indices, updates = random_rows(5, 700), noise((700, width), dtype)  # exact in any order
    totals = serial("add", np.zeros((6, width), dtype), indices, updates)
    start = np.ones_like(totals)
    assert_same(mirror.scatter_nd_sub(start, indices, updates, deterministic=False), 1 - totals)
    totals[5] = 7
    result = mirror.scatter_nd(indices, updates, totals.shape, fill_value=7, deterministic=False)
    assert_same(result, totals)


@pytest.mark.parametrize("dtype", ["i1", "f2", "f8"])
def test_threads_that_race_for_a_cell_or_its_word_all_count(mirror, dtype):
    indices, updates = random_rows(8, 900), noise(900, dtype)
    sample = call("tensor_scatter_nd_max", np.zeros(8, dtype), indices, updates)
    assert names(kernels_of(tensor_scatter_nd_max, *sample.args))[-1] == "spread"
    assert_same(sample.run(mirror), sample.expected())


@pytest.mark.parametrize(("op", "dtype"), [("max", "i1"), ("min", "f2"), ("add", "?")])
def test_the_last_narrow_cell_is_changed_without_touching_what_follows(mirror, op, dtype):
    sample = call(
        f"scatter_nd_{op}", np.array([5, 5, 0], dtype), [[2], [2]], np.array([-1, 1], dtype)
    )
    expected = sample.expected()
    assert_same(sample.run(mirror), expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_regions_of_any_size_share_a_launch(mirror, axis):
    sizes = [4, 0, 3000, 8, 4, 5, *[12] * 30]
    parts = [np.moveaxis(noise((size, 4), "f4") + size, 0, axis).copy() for size in sizes]
    launched = names(kernels_of(concat, parts, axis))
    assert "copy_many" in launched and len(launched) < 10
    assert_same(mirror.concat(parts, axis), np.concatenate(parts, axis))


@pytest.mark.parametrize("shape", [(1,), (7,), (1003,), (3, 5, 2), (9, 33), (16, 3, 7)], ids=str)
def test_the_turns_of_a_cast_cover_any_shape(mirror, shape):
    view, scale = noise(shape, "u1").T, noise(shape[:1], "f4")
    assert_same(mirror.copy(view, dtype="f4", scale=scale), view * scale)


@pytest.mark.parametrize("width", [1, 2, 3, 4, 9, 32, 100])
def test_a_group_of_threads_finds_its_runs_updates_together(mirror, width):
    rng, lengths = np.random.default_rng(0), [0, 1, 7, 8, 9, 0, 0, 17, 40, 0]
    ids = rng.permutation(np.repeat(range(len(lengths)), lengths))
    table, sources = near_one((11, width)), rng.integers(-1, 12, len(ids))
    options = {"indices": sources, "bad_indices_policy": "ignore", "fill_value": -3}
    for more in {"weights": near_one(len(ids))}, {"reduce": "argmax"}:
        arguments = table, ids, len(lengths)
        expected = segment_reduce(*arguments, **options, **more)
        assert_same(mirror.segment_reduce(*arguments, **options, **more), expected)


@pytest.mark.parametrize("rows", [BLOCK - 2, BLOCK - 1, BLOCK, 2 * BLOCK - 1, 700])
def test_runs_are_found_across_blocks_by_rows_and_by_entries(mirror, rows):
    ids = np.append(random_rows(rows, 600), [0, rows - 1])
    check_call(mirror, call("scatter_nd", ids, near_one(len(ids)), rows, fill_value=5))


def test_many_inputs_are_listed_in_pieces(mirror):
    inputs = [row.copy() for row in near_one((2 * TABLE_PIECE + 1, 5))]
    assert_same(mirror.add_n(inputs), call("add_n", inputs).expected())


@pytest.mark.parametrize(
    "sample",
    [
        call("copy", noise((7, 32, 32), "f4").swapaxes(1, 2)),
        call("reverse", noise(7 * 2048, "f4"), [0]),
        call("gather", noise(9, "f4"), random_rows(9, 7 * 1024)),
        call("stack", [noise(9, "f4") + at for at in range(7)]),
        call("add_n", [noise(7 * 1024, "f4")] * 2),
        call("scatter_nd", random_rows(900, 1700, hot=0.2), near_one((1700, 4)), (1700, 4)),
        call("tensor_scatter_nd_update", near_one(9), random_rows(9, 1700), near_one(1700)),
    ],
    ids=lambda sample: sample.name,
)
def test_grids_of_several_rows_give_the_same_results(mirror, tune, sample):
    tune(GRID_WIDTH=4)  # 7 blocks then take 2 rows of 4
    assert_same(sample.run(mirror), sample.expected())


CAST_SOURCES = [np.dtype(x) for x in ("?", "i1", "i4", "i8", "u8", "f2", BFLOAT16, "f8", "c16")]
EDGES = [0, -0.0, 1, 2.5, -3, 65_519.99, 65_520, 2049.0000001, 1 + 2**-8 + 2**-40, 6e-8, 1e300]
EDGES += [2**-25 + 2**-70, 1e-50, np.inf, np.nan]


@pytest.mark.parametrize("source", CAST_SOURCES, ids=str)
@np.errstate(all="ignore")
def test_casts_round_as_numpys_do(mirror, source):
    if source.kind in "iu":
        limits = np.iinfo(source)
        tie = (limits.max // 2 + 1) * 257 // 256  # between two bfloat16
        numbers = [0, 1, limits.min, limits.max, tie - 1, tie, tie + 1]
        array = np.array(numbers + [-x for x in numbers[3:] if limits.min], source)
    else:
        array = (np.array(EDGES) * (1 - 2j if source.kind == "c" else 1)).astype(source)
    for dtype in ["c8"] if source.kind == "c" else ["f2", BFLOAT16, "c8"]:
        assert_same(mirror.copyto(np.zeros(len(array), dtype), array), array.astype(dtype))


def test_a_misfit_is_named_as_on_the_cpu(mirror):
    for given, named in ([5, 300, 301], 301), ([300, -200, -129], -200):
        with pytest.raises(ValueError, match=f"value holds {named}, which does not fit in int8"):
            mirror.copyto(np.zeros(3, "i1"), np.array(given))
