"""A call that repeats an earlier one's layouts skips the general route, but none of its rules."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cuda.device import CudaDevice
from numba_tfops._backends.cuda.runtime.gpu import Gpu
from numba_tfops._core.caches import forget_plans
from numba_tfops._ops.table import Op
from tests.backends.cuda.mirror import to_host
from tests.support.checks import map_arrays
from tests.support.samples import ALL, samples

GRID, ROWS = np.arange(1, 13, dtype="f4").reshape(3, 4), np.array([2, 0, 2])
pytestmark = pytest.mark.parametrize("library_name", ["cupy", "torch"])


@pytest.fixture
def is_general(monkeypatch):
    """`is_general(op, *arguments)` gives the result, and whether the op read its arguments."""
    requests, perform = [], Op._perform
    monkeypatch.setattr(Op, "_perform", lambda *args: requests.append(1) or perform(*args))
    forget_plans()

    def call(op, *args, **kwargs):
        requests.clear()
        return op(*args, **kwargs), bool(requests)

    return call


def part(array, start, stop):
    return tfo.strided_slice(array, [start], [stop], copy=False)


@pytest.mark.parametrize("name", ALL)
def test_a_repeat_skips_the_general_route(library, is_general, name):
    for turn in range(3):
        sample = samples(GRID * (turn + 1))[name]
        result, general = is_general(getattr(tfo, name), *map_arrays(library.put, sample.args))
        library.check(result, sample.expected())
        assert general == (turn == 0)


def test_plans_weights_scalars_and_out_are_repeated(library, is_general):
    ids, sources = (tfo.plan_indices(rows, 3) for rows in (ROWS, ROWS // 2))
    for turn in range(3):
        grid, out = GRID + turn, library.put(0 * GRID)
        options = {"indices": sources, "weights": library.put(grid[:, 0]), "out": out}
        result, general = is_general(tfo.segment_reduce, library.put(grid), ids, **options)
        assert result is out and general == (turn == 0)
        library.check(out, tfo.segment_reduce(grid, ids, indices=sources, weights=grid[:, 0]))
        result, general = is_general(tfo.copy, library.put(grid), scale=0.5, dtype=np.float64)
        assert general == (turn == 0)
        library.check(result, grid.astype("f8") / 2)


def test_another_plan_is_another_call(library):
    grid = library.put(GRID)
    for rows in ROWS, ROWS, 2 - ROWS:
        plan = tfo.plan_indices(rows, 3)
        for _ in range(2):
            library.check(tfo.scatter_nd(plan, grid, (3, 4)), tfo.scatter_nd(rows, GRID, (3, 4)))


def test_options_that_are_equal_but_differ_are_told_apart(library):
    grid, rows = library.put(GRID), library.put(ROWS)
    for fill in 0.0, -0.0, 0.0:
        found = to_host(tfo.scatter_nd(rows, grid, (3, 4), fill_value=fill))
        assert np.signbit(found[1, 0]) == np.signbit(fill)
    library.check(tfo.reverse(grid, [1, 0]), GRID[::-1, ::-1])
    library.check(tfo.reverse(grid, [True, False]), GRID[::-1])


def test_an_array_given_twice_does_not_stand_for_two(library):
    grid = library.put(GRID)
    library.check(tfo.add_n([grid, grid]), 2 * GRID)
    library.check(tfo.add_n([grid, library.put(2 * GRID)]), 3 * GRID)


def test_what_follows_from_values_is_found_again(library):
    for last in 2, 2, 4:
        ids, fill = np.array([0, 0, last]), np.array(last, "f4")
        arrays = library.put(GRID), library.put(ids)
        library.check(tfo.segment_reduce(*arrays), tfo.segment_reduce(GRID, ids))
        filled = tfo.segment_reduce(*arrays, 5, fill_value=library.put(fill))
        library.check(filled, tfo.segment_reduce(GRID, ids, 5, fill_value=fill))


def test_indices_are_checked_each_time(library):
    target, updates = library.put(0 * GRID), library.put(0 * GRID)
    for _ in range(3):
        tfo.scatter_nd_add(target, library.put(ROWS), updates)
    with pytest.raises(IndexError, match=r"indices\[2\] = 3"):
        tfo.scatter_nd_add(target, library.put(np.array([2, 0, 3])), library.put(GRID))
    library.check(target, 0 * GRID)


def test_overlap_and_alignment_are_judged_each_time(library, tune):
    tune(SMALL_BYTES=0)
    size = 2048
    for shift in size, 0, 4, 4, size - 4, size - 1, 1, size:
        memory = library.put(np.arange(2 * size, dtype="f4"))
        out = tfo.reverse(part(memory, 0, size), 0, out=part(memory, shift, shift + size))
        library.check(out, np.arange(size, dtype="f4")[::-1])


def test_a_repeat_goes_on_the_current_stream(library, monkeypatch):
    streams, launch, grid = [], Gpu.launch, library.put(GRID)
    for _ in range(3):
        to_host(tfo.reverse(grid, 0))
    monkeypatch.setattr(Gpu, "launch", lambda *args: streams.append(args[1]) or launch(*args))
    with library.side_stream(grid) as stream:
        library.check(tfo.reverse(grid, 0), GRID[::-1])
    assert streams == [stream]


def test_autograd_sees_a_repeat(library, library_name):
    if library_name != "torch":
        pytest.skip("only tensors have gradients")
    torch, grid, plain = pytest.importorskip("torch"), library.put(GRID), library.put(GRID)
    for _ in range(3):
        before = grid._version
        assert not tfo.reverse(tfo.copyto(grid, plain), 0).requires_grad
        assert grid._version > before
    assert tfo.reverse(grid.requires_grad_(), 0).requires_grad
    with torch.inference_mode():
        frozen = library.put(GRID)
    with pytest.raises(ValueError, match="destination is an inference tensor"):
        tfo.copyto(frozen, plain)


def test_tensors_are_read_natively_and_told_apart(library, library_name, monkeypatch):
    if library_name != "torch" or not hasattr(library.kind, "__dlpack_c_exchange_api__"):
        pytest.skip("needs a recent PyTorch")
    wide, plan = np.arange(1 << 15, dtype="f4"), tfo.plan_indices(ROWS, 3)
    grid, rows, memory = library.put(GRID), library.put(ROWS), library.put(wide)
    calls = [  # the slices differ only in their alignment
        *((partial(tfo.copy, memory[at : at + 20_000]), wide[at : at + 20_000]) for at in (0, 1)),
        *((partial(tfo.gather, grid, rows[:count]), GRID[ROWS[:count]]) for count in (2, 3)),
        (partial(tfo.scatter_nd, plan, grid, (3, 4)), tfo.scatter_nd(ROWS, GRID, (3, 4))),
    ]
    for turn in range(3):
        if turn == 2:
            monkeypatch.setattr(CudaDevice, "stand_in", lambda *_, **__: pytest.fail("not native"))
        for call, expected in calls:
            library.check(call(), expected)


def test_a_repeat_still_casts_and_measures_its_arrays(library):
    for last in 2, 2, 2, 4:
        ids, narrow = np.array([0, 0, last]), (GRID * last).astype("f2")
        result = tfo.segment_reduce(library.put(GRID), library.put(ids))
        library.check(result, tfo.segment_reduce(GRID, ids))
        result = tfo.scatter_nd_add(library.put(GRID), library.put(ROWS), library.put(narrow))
        library.check(result, tfo.tensor_scatter_nd_add(GRID, ROWS, narrow))


def test_no_array_or_plan_is_kept_alive(library):
    given = [library.put(GRID), tfo.plan_indices(ROWS, 3), library.put(GRID)]
    references = list(map(weakref.ref, given))
    for _ in range(4):
        to_host(tfo.scatter_nd_add(*given))
    del given
    gc.collect()
    assert [reference() for reference in references] == [None] * 3
