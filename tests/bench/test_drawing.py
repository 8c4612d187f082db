"""Drawn calls, and their race."""

import math

import numpy as np
import pytest

from bench.__main__ import main
from bench.harness import drawing
from bench.harness.checking import expected
from bench.harness.data import generate
from bench.suites import draws, layouts

pytestmark = pytest.mark.slow


def test_a_seed_names_its_calls():
    first, again, other = ([drawing.describe(w) for w, _ in drawing.draw(40, s)] for s in (1, 1, 2))
    assert first == again
    assert not set(first) & set(other)


def test_calls_move_about_the_bytes_that_were_drawn():
    drawn = [(work, size) for work, size in drawing.draw(200, 0) if size < 1e6]
    assert {work.op for work, _ in drawn} == set(drawing.OPS)
    for work, size in drawn:
        items = work.count * math.prod(work.row) or expected(work, generate(work)).size
        moved = items * max(work.terms, 1) * np.dtype(work.dtype).itemsize
        assert 0.5 < moved / size < 2, drawing.describe(work)


def test_a_race_checks_and_times_the_loop_too(monkeypatch, capsys):
    monkeypatch.setattr(drawing, "MOST_BYTES", 2e5)
    assert (
        main(["draws", "--count", "8", "--seed", "5", "--peers", "numpy,loop", "--rounds", "1"])
        == 0
    )
    printed = capsys.readouterr().out
    assert "Seed 5, against NumPy, the loop" in printed
    assert all(f"`{op}`" in printed for op in drawing.OPS)


def test_the_report_lists_the_calls_that_were_lost():
    races = [draws.Draw(f"n{x}", "copy it", 1, 1, "numpy", x, x) for x in (0.5, 8.0)]
    summary, lost = draws.report(races).split("\n\n")
    assert summary.splitlines()[2].replace("\N{MULTIPLICATION SIGN}", "").split()[1::2][:3] == [
        "All",
        "2.00",
        "0.50",
    ]
    assert "n0.5" in lost
    assert "n8.0" not in lost


@pytest.mark.parametrize("name", layouts.CASES)
def test_awkward_layouts_give_numpys_values(name):
    ours, theirs = layouts.CASES[name]()
    np.testing.assert_array_equal(np.copy(ours()), theirs())
