"""What a program sees and compiles while the cache is cold."""

import io
import logging

import pytest

from numba_tfops._codegen import notice
from tests.support.processes import entries, finish, start_program


class Terminal(io.StringIO):
    def isatty(self):
        return True


Notebook = type("OutStream", (io.StringIO,), {"__module__": "ipykernel.iostream"})


@pytest.mark.parametrize(("stream", "lines"), [(Terminal, 1), (Notebook, 1), (io.StringIO, 0)])
def test_a_long_wait_is_explained_once_and_only_to_a_person(monkeypatch, caplog, stream, lines):
    clock = iter([0, 1.5, 10, 11, 20, 25])
    monkeypatch.setattr(notice, "monotonic", lambda: next(clock))
    monkeypatch.setattr(notice._Waited, "seconds", 0.0)
    monkeypatch.setattr(notice._Waited, "is_told", False)
    monkeypatch.setattr("sys.stderr", shown := stream())
    logged = []
    with caplog.at_level(logging.INFO, "numba_tfops"):
        for _ in range(3):
            with notice.compiling():
                pass
            logged.append(len(caplog.records))
    assert logged == [0, 1, 1]
    assert "python -m numba_tfops warmup" in caplog.text
    assert shown.getvalue().count("\n") == lines


@pytest.mark.slow
def test_threads_and_repeats_are_compiled_only_once_they_pay_and_change_no_bit(tmp_path):
    program = """
        import gc, threading
        from numba_tfops._backends.cpu.runtime import describe, entry, threads

        def compiled():
            return describe.describe().is_cached(), entry.worker().is_cached()

        rng = np.random.default_rng(0)
        ids, values = np.sort(rng.integers(0, 9, 200_000)), rng.random(200_000, np.float32)
        first = tfo.segment_reduce(values, ids, 9)
        assert compiled() == (False, False)
        assert gc.isenabled() and threading.active_count() == 1
        for _ in range(40):
            assert (tfo.segment_reduce(values, ids, 9) == first).all()
        assert compiled() == (True, threads.cpu_quota() > 1)
    """
    assert finish(start_program(tmp_path, program)).stderr == ""
    assert entries(tmp_path)
