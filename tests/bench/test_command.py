"""`python -m bench workloads` from end to end, at a small scale."""

import dataclasses

import pytest

from bench.__main__ import SUITES, main
from bench.harness.measuring import ROOT
from bench.harness.results import Results
from bench.peers import CONTENDERS
from bench.suites import sums

pytestmark = pytest.mark.slow

QUICK = ["--scale", "0.01", "--budget", "0.001"]


def test_it_times_every_contender_and_names_a_missing_one(monkeypatch, tmp_path, capsys):
    absent = dataclasses.replace(CONTENDERS["torch"], requires="a_library_that_nobody_has")
    monkeypatch.setitem(CONTENDERS, "torch", absent)
    saved = str(tmp_path / "results.json")
    chosen = ["--only", "gnn_sum,tiny_slice", "--contenders", "tfo,numpy,torch"]
    assert main(["workloads", *QUICK, *chosen, "--rounds", "2", "--save", saved]) == 0

    printed = capsys.readouterr().out
    assert "Not installed, so not compared: PyTorch." in printed
    timed = {name: set(row) for name, row in Results.load(saved).times.items()}
    assert timed == {"gnn_sum": {"tfo", "numpy"}, "tiny_slice": {"tfo", "numpy"}}
    assert main(["workloads", "--load", saved, "--rounds", "0"]) == 0
    assert capsys.readouterr().out == printed


def test_a_wrong_result_is_named_and_not_timed(monkeypatch, tmp_path, capsys):
    (tmp_path / "saboteur.py").write_text(
        "from bench.peers.with_numpy import idioms\n"
        "@idioms.of('gather_nd')\n"
        "def wrong(work, data):\n"
        "    return lambda: data.array.ravel()[:16].copy()\n"
    )
    environment = {"PYTHONPATH": str(tmp_path), "PYTEST_PLUGINS": "saboteur"}
    sabotaged = dataclasses.replace(CONTENDERS["numpy"], environment=environment)
    monkeypatch.setitem(CONTENDERS, "numpy", sabotaged)
    saved = str(tmp_path / "results.json")
    chosen = ["--only", "tiny_gather", "--contenders", "numpy"]
    assert main(["workloads", *chosen, "--budget", "0.001", "--rounds", "1", "--save", saved]) == 1

    assert "wrong result: tiny_gather-numpy-wrong." in capsys.readouterr().out
    assert set(Results.load(saved).times["tiny_gather"]["numpy"]) == {"take", "subscript"}


def test_it_draws_a_chart(tmp_path):
    pytest.importorskip("matplotlib")
    results = Results("a machine")
    for contender, seconds in {"tfo": 1, "tfo_nopool": 2, "opencv": 3}.items():
        results.record("mirror", contender, "idiom", seconds)
    saved, chart = tmp_path / "results.json", tmp_path / "leads.svg"
    results.save(saved)
    assert main(["workloads", "--load", str(saved), "--rounds", "0", "--chart", str(chart)]) == 0
    assert "3.00\N{MULTIPLICATION SIGN}  OpenCV" in chart.read_text(encoding="utf-8")


def test_an_unknown_workload_lists_the_known_ones(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["workloads", "--only", "gnn"])
    assert "'gnn' is not one of embedding_grad, gnn_sum" in capsys.readouterr().err


def test_every_suite_is_a_subcommand():
    folder = ROOT / "bench" / "suites"
    assert {path.stem for path in folder.glob("[!_]*.py")} == set(SUITES)


def test_a_table_of_cases_checks_before_it_times(monkeypatch, capsys):
    monkeypatch.setattr(sums, "BYTES", 1 << 20)
    assert main(["sums", "-k", "skewed: rows of 32", "--rounds", "1"]) == 0
    assert "| rows of 32 |" in capsys.readouterr().out
    monkeypatch.setitem(sums.GROUPS, "skewed", {"wrong": lambda: (lambda: 1, {"peer": lambda: 2})})
    with pytest.raises(AssertionError, match="peer"):
        main(["sums", "-k", "wrong"])
