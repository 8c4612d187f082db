"""Sizes that overflow 32-bit counters and offsets. Run with `-m huge --backend cpu-2`."""

import os

import numpy as np
import pytest

from tests.support.compare import assert_same

pytestmark = [pytest.mark.huge, pytest.mark.large, pytest.mark.host]
BYTES = 2**32 + 2**20
MARKS = np.array([0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, BYTES - 1])
LABELS = np.arange(1, len(MARKS) + 1, dtype="u1")
COUNT = 2**31 + 1000


def marked():
    array = np.zeros(BYTES, "u1")
    array[MARKS] = LABELS
    return array


def assert_marked(array, marks=MARKS, labels=LABELS):
    assert_same(array.reshape(-1)[marks], labels)
    assert np.count_nonzero(array) == len(marks)


@pytest.mark.family("copy")
def test_copies_pass_4_gib(tfo):
    source = marked()
    out = tfo.copy(source)
    assert_marked(out)
    assert_marked(tfo.reverse(source, 0, out=out), BYTES - 1 - MARKS)
    assert_marked(
        tfo.strided_slice_grad(BYTES, [2**32], [2**32 + 1], [1], LABELS[:1], out=out),
        [2**32],
        LABELS[:1],
    )
    rows, columns = np.divmod(MARKS, 2**16)
    tfo.copy(source.reshape(-1, 2**16).T, out=out.reshape(2**16, -1))
    assert_marked(out, columns * (BYTES // 2**16) + rows)
    assert tfo.broadcast_to(LABELS[0], BYTES, out=out).min() == 1


@pytest.mark.family("add_n")
def test_sums_pass_4_gib(tfo):
    assert_marked(tfo.add_n([marked()] * 2), labels=2 * LABELS)


@pytest.mark.family("scatter", "gather")
def test_indices_reach_past_4_gib(tfo):
    result = tfo.scatter_nd(MARKS, LABELS, BYTES)
    assert_marked(result)
    assert_same(tfo.gather(result, MARKS), LABELS)
    cells = np.stack(np.divmod(MARKS, 2**16), axis=-1).astype("i4")
    assert_same(tfo.gather_nd(result.reshape(-1, 2**16), cells), LABELS)


def many_indices():
    indices = np.zeros(COUNT, "i1")
    indices[-1] = 1
    return indices


@pytest.mark.family("scatter")
def test_scatter_takes_more_than_2_to_the_31_indices(tfo):
    indices = many_indices()
    assert_same(tfo.scatter_nd_add(np.zeros(2, "i8"), indices, 1), [COUNT - 1, 1])
    with pytest.raises(IndexError, match=rf"indices\[{COUNT - 1}\]"):
        tfo.scatter_nd_add(np.zeros(1, "i8"), indices, 1)


@pytest.mark.family("scatter")
def test_an_arg_form_takes_more_than_2_to_the_31_indices(tfo):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 40 * COUNT:
        pytest.skip("sorting that many indices needs about 80 GB")
    indices = many_indices()
    assert_same(tfo.scatter_nd(indices, indices, 2, reduce="argmax"), [0, COUNT - 1])


@pytest.mark.family("gather")
def test_gather_takes_more_than_2_to_the_31_indices(tfo):
    assert_marked(tfo.gather(np.array([0, 1], "u1"), many_indices()), [COUNT - 1], LABELS[:1])
