"""A call loses nothing that another thread, or another map of a file, holds."""

import mmap

import numpy as np
import pytest

import numba_tfops as tfo
from tests.backends.cpu.scenarios import in_threads
from tests.support.compare import assert_same

SIZE = 100_000


@pytest.mark.parametrize(("dtype", "count"), [(">f8", 1000), (">f2", 1000), (">i4", 50_000)])
def test_threads_add_into_their_own_halves_of_a_big_endian_array(dtype, count):
    target = np.zeros(2000, dtype)

    def add(half):
        rows = np.arange(count) % 1000 + 1000 * half
        for _ in range(300):
            tfo.scatter_nd_add(target, rows, np.ones(count, dtype))

    in_threads(add, 2)
    assert (target == 300 * count // 1000).all()


def named(path, mode):
    return np.memmap(path, "i8", mode)


def unnamed(path, mode):
    with open(path, "r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), "i8")


MAPS = [named, lambda path, mode: np.asarray(named(path, mode)), unnamed]
CALLS = {
    "reverse": lambda source, out: tfo.reverse(source, 0, out=out),
    "shift": lambda source, out: tfo.copyto(out[1:], source[:-1]),
    "gather": lambda source, out: tfo.gather(source, np.arange(SIZE)[::-1].copy(), out=out),
    "scatter": lambda source, out: tfo.scatter_nd_add(out, np.arange(SIZE)[::-1].copy(), source),
    "plan": lambda source, out: tfo.scatter_nd(
        tfo.plan_indices(source[::-1], SIZE), source, SIZE, out=out
    ),
}


@pytest.mark.parametrize("open_map", MAPS, ids=["memmap", "ndarray", "mmap"])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_two_maps_of_one_file_overlap(tmp_path, call, open_map):
    path, expected = tmp_path / "numbers", np.arange(SIZE)
    expected.tofile(path)
    source, out = open_map(path, "r"), open_map(path, "r+")
    apart = np.arange(SIZE)
    apart.flags.writeable = source.flags.writeable
    call(apart, expected)  # which also offers the next call a quick route
    call(source, out)
    assert_same(np.fromfile(path, "i8"), expected)


def test_maps_that_share_no_bytes_are_not_copied(tmp_path):
    from numba_tfops._backends.cpu.mapped_files import apart_from

    for name in "ab":
        np.arange(SIZE).tofile(tmp_path / name)
    first, again, other = (named(tmp_path / name, "r+") for name in "aab")
    if (tmp_path / "a").samefile(tmp_path / "b"):
        pytest.skip("this file system gives its files no identity")
    assert apart_from(first, [other]) is None
    assert apart_from(first[:10], [again[10:]]) is None
    assert apart_from(first[:11], [again[10:]]) is not None
