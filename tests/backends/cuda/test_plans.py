"""Large calls get the tuned kernels. None of this needs numba-cuda."""

import pickle
import random

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cuda.plans.walks import divisor
from numba_tfops._core.view import View
from tests.backends.cuda.rehearsed import blank, kernels_of, names
from tests.support import calls, reference, values

IMAGES, PLANES = blank((2, 270, 480, 3), "u1"), blank((4, 3, 160, 160))
ROWS = np.zeros(5000, int)


@pytest.mark.parametrize(
    "view",
    [
        PLANES,
        PLANES[:, :, 1::2, ::2],
        PLANES[..., ::-1],
        PLANES[:, ::-1],
        IMAGES[..., ::-1],
        IMAGES[:, :, ::-1],
        IMAGES[:, ::2, ::2],
        IMAGES[:, 16:240, 16:240],
    ],
    ids=lambda view: f"{view.dtype}{view.strides}",
)
def test_slices_and_reversals_move_in_vectors(view):
    # A rehearsal takes a view to start at an aligned address, which a reversed one does not.
    forward = tuple(slice(None, None, -1 if step < 0 else 1) for step in view.strides)
    flipped = [axis for axis, step in enumerate(view.strides) if step < 0]
    (spec,) = kernels_of(tfo.reverse, view[forward], flipped)
    _, tile = spec.constants
    assert tile.store == max(width for _, width in tile.loads) == 16


@pytest.mark.parametrize(("source", "shape"), [((3,), (64, 512, 3)), ((512, 1), (512, 512))])
def test_broadcasts_store_vectors(source, shape):
    (spec,) = kernels_of(tfo.broadcast_to, blank(source), shape)
    assert spec.constants[1].store == 16


def test_a_transpose_goes_through_shared_memory():
    assert names(kernels_of(tfo.copy, PLANES.swapaxes(2, 3))) == ["transpose"]


def test_rows_are_gathered_in_vectors():
    (spec,) = kernels_of(tfo.gather, blank((100, 768)), ROWS, bad_indices_policy="ignore")
    assert spec.constants[-1] == 16


@pytest.mark.parametrize(("count", "name"), [(2, "sum_few"), (9, "sum_few"), (64, "sum_many")])
def test_add_n_is_one_vectorised_pass(count, name):
    specs = kernels_of(tfo.add_n, [PLANES] * count)
    assert [each for each in names(specs) if each != "store_words"] == [name]
    assert specs[-1].constants[-1] == 4


@pytest.mark.parametrize(
    ("op", "dtype", "deterministic", "sorts"),
    [
        ("add", "f4", True, True),
        ("add", "f4", False, False),
        ("sub", "c16", False, False),
        ("add", "f2", False, True),
        ("mul", "f4", False, True),
        ("add", "i4", True, False),
        ("sub", "u8", True, False),
        ("add", "?", True, False),
        ("max", "f2", True, False),
        ("min", "i1", True, False),
        ("update", "c16", True, False),
    ],
)
def test_only_ops_without_an_exact_atomic_are_sorted(op, dtype, deterministic, sorts):
    arguments = blank((300, 8), dtype), ROWS, blank((len(ROWS), 8), dtype)
    specs = kernels_of(getattr(tfo, f"scatter_nd_{op}"), *arguments, deterministic=deterministic)
    assert ("distribute" in names(specs)) == sorts


@pytest.mark.parametrize(("rows", "passes"), [(1, 0), (256, 1), (257, 2), (65_536, 2), (2**24, 3)])
def test_the_sort_takes_a_pass_for_each_byte_of_a_row_number(rows, passes):
    specs = kernels_of(tfo.scatter_nd, ROWS, blank(len(ROWS)), rows)
    assert names(specs).count("distribute") == passes


@pytest.mark.parametrize(("capability", "lanes"), [((8, 0), 1), ((9, 0), 4)])
def test_vector_atomics_are_used_only_where_they_exist(capability, lanes):
    arguments = blank((300, 8)), ROWS, blank((len(ROWS), 8))
    specs = kernels_of(tfo.scatter_nd_add, *arguments, deterministic=False, capability=capability)
    assert specs[-1].constants == ("add", "float32", lanes, 1)


def test_specs_can_be_sent_to_other_processes():
    specs = kernels_of(tfo.reverse, IMAGES, 3) + kernels_of(tfo.scatter_nd, ROWS, 1.0, 9)
    assert set(pickle.loads(pickle.dumps(specs))) == set(specs)


def test_reciprocals_divide_exactly_up_to_the_largest_int64():
    rnd = random.Random(0)
    sizes = [1, 2, 3, 7, 2**31 - 1, 2**32, 2**32 + 1, 2**62 + 1, 2**63 - 1]
    for size in sizes + [rnd.getrandbits(bits) + 1 for bits in range(1, 63)]:
        _, multiplier, shift = divisor(size)
        assert -(2**63) <= multiplier < 0
        top = (2**63 - 1) // size * size
        for number in (0, size - 1, size, top - 1, top, 2**63 - 1):
            assert 2 * number * (multiplier + 2**64) >> 64 + shift == number // size


def test_subscripts_give_numpys_views():
    for rnd in map(random.Random, range(300)):
        host = np.empty(values.shape(rnd, values.rank(rnd), 1000), "i2")
        *spec, masks = calls.slice_spec(rnd, host.shape)
        subscript = reference.subscript(*spec, **masks)
        array = View(host.ctypes.data, host.shape, host.strides, host.dtype, host)
        view, expected = array[subscript], host[subscript]
        assert view.shape == expected.shape
        if view.size:
            same = View(expected.ctypes.data, view.shape, expected.strides, host.dtype, host)
            assert view.is_same(same)
