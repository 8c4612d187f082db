"""The arithmetic from timings to leads."""

import pytest

from bench.harness.measuring import show_time
from bench.harness.report import report, standing, summary
from bench.harness.results import Results

TIMES = {
    "crop": {"tfo": 1, "tfo_nopool": 4, "numpy": 10, "torch": 8, "limit": 0.5},
    "mirror": {"tfo": 4, "numpy": 40, "jax": 3, "opencv": 2},
}


def results_of(times, **details):
    results = Results("a machine", **details)
    for name, row in times.items():
        for contender, seconds in row.items():
            results.record(name, contender, "idiom", seconds)
            results.versions[contender] = "1.0"
    return results


def test_the_lead_is_over_the_fastest_peer():
    results = results_of(TIMES)
    assert standing(results, "crop") == ("crop", "torch", 8, 2, 10, 0.5)
    assert standing(results, "mirror") == ("mirror", "opencv", 0.5, None, 10, None)


def test_the_summary_is_the_geometric_mean_and_the_worst():
    results = results_of(TIMES)
    rows = [standing(results, name) for name in TIMES]
    assert summary(rows, "lead") == (pytest.approx(2), 0.5, "mirror")
    text = report(results, list(TIMES)).replace("\N{MULTIPLICATION SIGN}", "x")
    assert "- Lead: geometric mean 2.00x, worst 0.50x (mirror)" in text


def test_the_best_round_of_the_fastest_idiom_counts():
    results = Results("a machine")
    for idiom, seconds in [("slow", 5), ("fast", 3), ("fast", 2), ("fast", 4)]:
        results.record("crop", "numpy", idiom, seconds)
    assert results.best("crop", "numpy") == 2


def test_a_later_piece_replaces_only_what_it_ran(tmp_path):
    earlier = results_of(TIMES, missing=["tensorflow"], failed=["mirror-torch-idiom"])
    earlier.save(tmp_path / "earlier.json")
    later = results_of({"crop": {"tfo": 2}, "mirror": {"tensorflow": 1, "torch": 9}})
    joined = Results.load(tmp_path / "earlier.json").updated(later)
    assert [standing(joined, name).lead for name in TIMES] == [4, 0.25]
    assert joined.missing == joined.failed == []


def test_pieces_of_different_scales_are_refused():
    with pytest.raises(ValueError, match=r"scale 0\.5"):
        results_of(TIMES).updated(results_of(TIMES, scale=0.5))


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(4.2e-7, "420 ns"), (0.0009996, "1 ms"), (0.01234, "12.3 ms"), (75, "75 s")],
)
def test_times_have_three_digits(seconds, text):
    assert show_time(seconds) == text
