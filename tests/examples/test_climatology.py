"""The climatology example finds the seasons that it generates, and saves its plot."""

import pytest


def test_it_finds_the_seasons_and_saves_a_plot(tmp_path):
    pytest.importorskip("xarray")
    pytest.importorskip("matplotlib")
    from examples import climatology as example

    means, spread, degree_days = example.climatology(example.temperatures(years=2))
    assert (int(means.idxmin()), int(means.idxmax())) == (1, 7)
    assert ((spread[:, 0] < means) & (means < spread[:, 2])).all()
    assert degree_days[364] > 1000 > degree_days[365]
    example.plot(means, spread, degree_days, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
