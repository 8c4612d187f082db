"""The `numba-tfops` command, and `warmup` from Python."""

import json
import os
import re
import signal

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops.__main__ import main
from numba_tfops._warmup import selection
from tests.support.processes import NARROW, ROOT, command, counts, entries, finish, start

pytestmark = pytest.mark.slow


@pytest.mark.sample
def test_a_log_gets_a_plain_line_for_each_kernel(first_warmup):
    cache, output = first_warmup
    *steps, summary = output.splitlines()
    total = len(entries(cache))
    assert [step.split()[0] for step in steps] == [f"[{n + 1}/{total}]" for n in range(total)]
    assert summary == f"{total} kernels: 0 already cached, {total} compiled, in {cache}"


def test_a_terminal_gets_a_bar_and_only_missing_kernels_are_compiled(warm_cache):
    pty = pytest.importorskip("pty")
    removed, *kept = entries(warm_cache)
    removed.unlink()
    before = [path.stat().st_ino for path in kept]
    ours, theirs = pty.openpty()
    finish(start(warm_cache, "-m", "numba_tfops", "warmup", *NARROW, stdout=theirs))
    output = os.read(ours, 4096).decode()
    os.close(ours), os.close(theirs)
    assert re.match(r"\r\[#+\] 1/1 ", output)
    assert removed.exists()
    assert before == [path.stat().st_ino for path in kept]


def test_a_dry_run_lists_kernels_and_writes_nothing(first_warmup, tmp_path):
    *names, summary = command(tmp_path / "new", "warmup", *NARROW, "--dry-run").stdout.splitlines()
    assert len(names) == len(entries(first_warmup[0]))
    assert f"{len(names)} to compile" in summary
    assert not (tmp_path / "new").exists()


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_an_interrupted_warmup_resumes(warm_cache):
    total = len(entries(warm_cache))
    # A shell that runs the tests in the background has told its children to ignore the signal.
    program = "import signal, sys; from numba_tfops.__main__ import main\n"
    program += "signal.signal(signal.SIGINT, signal.default_int_handler); sys.exit(main())"
    process = start(warm_cache, "-c", program, "warmup", "--ops", "gather", "--jobs", 1)
    assert process.stdout.readline().startswith("[1/")
    process.send_signal(signal.SIGINT)
    assert finish(process, 130).stderr == "Interrupted. Run the same command again to resume.\n"
    assert len(entries(warm_cache)) > total
    *left, _ = command(warm_cache, "warmup", "--ops", "gather", "--dry-run").stdout.splitlines()
    assert left
    assert not {f"cpu-{path.stem}" for path in entries(warm_cache)} & set(left)


def test_a_cache_that_cannot_be_written_fails_the_warmup(tmp_path):
    (tmp_path / "file").touch()
    errors = command(tmp_path / "file", "warmup", *NARROW, "--jobs", 1, status=1).stderr
    assert f"cannot be kept in {tmp_path / 'file'}" in errors


def test_warmup_needs_no_main_guard_and_leaves_multiprocessing_alone(warm_cache, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import multiprocessing, numpy as np, numba_tfops as tfo\n"
        "print(*tfo.warmup(ops=['add_n'], dtypes=[np.float32, 'int32']))\n"
        "multiprocessing.set_start_method('spawn')\n"
        "assert tfo.add_n([np.ones(1 << 21, 'i4')] * 2)[-1] == 2\n"
        "assert tfo.cache_info().compiles == 0\n"
    )
    cached = len(entries(warm_cache))
    record = tmp_path / "calls.jsonl"
    output = finish(start(warm_cache, script, PYTHONPATH=ROOT, NUMBA_TFOPS_RECORD=record)).stdout
    total = len(entries(warm_cache))
    assert total > cached
    assert output == f"{total} {cached} {total - cached}\n"
    assert len(record.read_text("utf-8").splitlines()) == 1  # rehearsed calls are not recorded


@pytest.mark.sample
def test_importing_the_package_loads_no_machinery(tmp_path):
    check = """
        import sys
        loaded = [name for name in sys.modules if name.startswith("numba_tfops._warmup.")]
        assert not loaded, loaded
    """
    assert counts(tmp_path, check, NUMBA_TFOPS_RECORD="")["compiles"] == 0


@pytest.mark.sample
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--ops gather,scater", "ops got 'scater'; choose from add_n, broadcast_to"),
        ("--ops ,", "ops got []; choose from"),
        ("--dtypes float32 U4", "dtypes got 'U4'; choose from bool, int8"),
        ("--depths two", "depths got 'two'; choose from 0, 1, 2"),
        ("--ranks -1", "ranks got '-1'; choose from 0, 1, 2"),
        ("--device tpu", "device got 'tpu'; choose from cpu, cuda"),
        ("--jobs 0", "jobs must be a whole number from 1 up, got 0"),
        ("--from no-such-file", "no-such-file"),
        ("--from calls --all --ranks 2", "cannot be combined with ranks or all"),
    ],
)
def test_a_bad_value_lists_the_good_ones_and_exits_2(arguments, message, capsys):
    assert main(["warmup", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.sample
@pytest.mark.parametrize("arguments", [[], ["cache"], ["warmup", "--jobs", "x"], ["cache", "x"]])
def test_bad_usage_exits_2(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: numba-tfops" in capsys.readouterr().err


def test_filters_take_one_value_or_several_in_any_spelling():
    chosen = selection.select(
        "copy", [np.float32, "f4", np.dtype("u1")], 2, range(2), None, 0, None
    )
    assert chosen[:2] == (("copy",), ("float32", "uint8"))
    assert (chosen.depths, chosen.ranks) == ((2,), (0, 1))
    with pytest.raises(ValueError, match=r"depths got 1\.5"):
        tfo.warmup(depths=1.5)


def test_cuda_without_a_gpu_is_a_clear_error(tmp_path):
    errors = command(
        tmp_path, "warmup", "--device", "cuda", status=1, CUDA_VISIBLE_DEVICES=""
    ).stderr
    assert errors.startswith("numba-tfops: error: cannot warm up for CUDA: ")


def add_stale_folder(cache):
    stale = cache / f"kernels-{'0' * 16}-{'0' * 16}"
    stale.mkdir()
    (stale / "old.kernel").write_bytes(b"12345")
    (stale / "old.1234.partial").write_bytes(b"12")
    return stale


def test_info_reports_versions_hardware_and_the_cache(warm_cache):
    current = entries(warm_cache)
    add_stale_folder(warm_cache)
    run = command(warm_cache, "info", "--json", NUMBA_THREADING_LAYER="workqueue")
    facts = json.loads(run.stdout)
    assert run.stderr == ""
    assert facts["versions"]["numpy"] == np.__version__
    assert facts["threading"]["layer"] == "workqueue"
    assert facts["cache"]["cpu"]["kernels"] == len(current)
    assert facts["cache"]["stale"] == {"kernels": 1, "bytes": 7}
    text = command(warm_cache, "info").stdout
    assert facts["cpu"]["name"] in text
    assert re.search(r"^GPU ", text, re.MULTILINE)
    assert re.search(r"for other versions +1 kernels", text)


@pytest.mark.sample
def test_clear_removes_only_the_packages_own_files(warm_cache, tmp_path, monkeypatch, capsys):
    own = len(entries(warm_cache)) + 2
    stale = add_stale_folder(warm_cache)
    (warm_cache / "kernels-mine").mkdir()
    (tmp_path / "elsewhere").mkdir()
    link = warm_cache / f"kernels-{'1' * 16}-{'1' * 16}"
    if os.name == "posix":
        link.symlink_to(tmp_path / "elsewhere")
    else:  # where a link needs a privilege
        (link := warm_cache / "elsewhere").mkdir()
    others = [stale / "notes.txt", warm_cache / "a.kernel", warm_cache / "kernels-mine/b.kernel"]
    others.append(link / "c.kernel")
    for path in others:
        path.touch()
    monkeypatch.setenv("NUMBA_TFOPS_CACHE_DIR", str(warm_cache))
    assert main(["cache", "clear"]) == 0
    assert f"Removed {own} files" in capsys.readouterr().out
    assert all(path.exists() for path in others)
    assert len(list(warm_cache.iterdir())) == 4
    monkeypatch.setenv("NUMBA_TFOPS_CACHE_DIR", str(tmp_path / "absent"))
    assert main(["cache", "clear"]) == 0
