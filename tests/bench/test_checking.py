"""The benchmark times only right answers."""

import numpy as np
import pytest

from bench.harness.checking import check, expected
from bench.harness.data import generate
from bench.harness.workloads import WORKLOADS, Workload
from bench.peers import CONTENDERS
from bench.peers.limit import bytes_to_copy

pytestmark = pytest.mark.slow

SCALE = 0.004


@pytest.mark.parametrize("contender", ["tfo", "numpy"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_every_idiom_gives_the_expected_result(name, contender):
    work = WORKLOADS[name].scaled(SCALE)
    data, idioms = generate(work), CONTENDERS[contender].load()
    assert idioms.suiting(work)
    # Computed once, and first: an idiom that changed the shared data would fail the next one.
    wanted = expected(work, data).copy()
    for idiom in idioms.suiting(work):
        check(work, idioms.prepare(idiom, work, data)(), wanted, ordered_sums=idioms.ordered_sums)


def right_answer(name):
    work = WORKLOADS[name]
    return work, expected(work, generate(work))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda right: right + np.eye(8, dtype=right.dtype), "off by 1"),
        (lambda right: np.where(np.eye(8), np.nan, right), "off by nan"),
        (lambda right: right.astype(np.float64), "got float64"),
        (lambda right: right[None], r"\(1, 8, 8\)"),
        (np.asfortranarray, "not contiguous"),
    ],
)
def test_a_wrong_result_is_caught(spoil, message):
    work, right = right_answer("tiny_scatter")
    with pytest.raises(AssertionError, match=message):
        check(work, spoil(right), right, ordered_sums=False)


def test_only_a_peers_sum_may_round_differently():
    work, right = right_answer("tiny_scatter")
    check(work, np.nextafter(right, 9), right, ordered_sums=False)
    with pytest.raises(AssertionError, match="off by"):
        check(work, np.nextafter(right, 9), right, ordered_sums=True)
    work, right = right_answer("tiny_gather")
    with pytest.raises(AssertionError, match="off by"):
        check(work, np.nextafter(right, 9), right, ordered_sums=False)


@pytest.mark.parametrize(
    ("op", "details", "lines"),
    [
        ("strided_slice", {"subscript": np.s_[:, ::2]}, 16 + 8),
        ("strided_slice", {"subscript": np.s_[::2, :]}, 8 + 8),
        ("strided_slice_assign", {"subscript": np.s_[::2, ::2]}, 4 + 8),
        ("strided_slice_grad", {"subscript": np.s_[::2, ::2]}, 4 + 16),
        ("broadcast_to", {"source": (32,)}, 2 + 16),
        ("add_n", {"terms": 3}, 3 * 16 + 16),
        ("reverse", {}, 16 + 16),
    ],
)
def test_the_limit_counts_whole_cache_lines(op, details, lines):
    eight_rows_of_two_lines = Workload("case", op, (8, 32), "float32", **details)
    assert 2 * bytes_to_copy(eight_rows_of_two_lines) == 64 * lines
