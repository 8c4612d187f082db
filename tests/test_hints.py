"""What a user's type checker makes of the ops."""

import re
from pathlib import Path

import pytest

PROGRAM = """
import numpy as np
import numba_tfops as tfo

x, at = np.zeros((3, 2)), np.array([0])
reveal_type(tfo.reverse(x, 0))
reveal_type(tfo.gather(x, at))
reveal_type(tfo.scatter_nd_add(x, at, 1.0))
reveal_type(tfo.add_n([x, x]))
reveal_type(tfo.gradients.reverse_vjp(x, x, 0))
reveal_type(tfo.scatter_nd([0], [1.0], 3, reduce="max", bad_indices_policy="ignore"))
tfo.scatter_nd(at, x, 3, reduce="mode")
tfo.gather(x, at, bad_indices_policy="clip")
"""


def test_arrays_stay_arrays_and_misspelt_options_are_errors(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(Path(__file__).parent.parent)
    (tmp_path / "program.py").write_text(PROGRAM)
    report, _, _ = mypy.run(
        ["--cache-dir", str(tmp_path), "--follow-imports=silent", str(tmp_path / "program.py")]
    )
    revealed = re.findall(r'Revealed type is "([\w.]+)', report)
    assert revealed == [*["numpy.ndarray"] * 5, "Any"]
    assert re.findall(r'error: Argument "(\w+)"', report) == ["reduce", "bad_indices_policy"]
    assert report.count("error:") == 2
