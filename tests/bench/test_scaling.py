"""`python -m bench scaling`."""

import pytest

from bench.__main__ import main
from bench.suites import scaling

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("cores", "counts"), [(1, [1]), (6, [1, 2, 4, 6]), (8, [1, 2, 4, 8])])
def test_threads_double_up_to_all_cores(cores, counts):
    assert scaling.thread_counts(cores) == counts


def test_it_times_us_beside_a_peer_and_saves_what_it_prints(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(scaling, "core_count", lambda: 1)
    saved = tmp_path / "scaling.md"
    chosen = ["--only", "tiny_gather", "--peers", "numpy", "--budget", "0.001"]
    assert main(["scaling", *chosen, "--output", str(saved)]) == 0
    printed = capsys.readouterr().out
    assert "\N{MULTIPLICATION SIGN} NumPy |" in printed
    assert saved.read_text(encoding="utf-8") == printed


def test_a_result_that_depends_on_the_thread_count_fails(monkeypatch, tmp_path, capsys):
    def measured(function, contender, threads, *rest, **environment):
        return {"mirror": (1 / threads, threads)}

    monkeypatch.setattr(scaling, "core_count", lambda: 4)
    monkeypatch.setattr(scaling, "in_new_process", measured)
    assert main(["scaling", "--only", "mirror", "--peers", "--output", str(tmp_path / "out")]) == 1
    printed = capsys.readouterr().out
    assert "4.00\N{MULTIPLICATION SIGN} |" in printed and "FAILED: mirror differs" in printed
