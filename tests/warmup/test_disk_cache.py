"""The disk cache, as real processes meet it."""

import json
import os
import shutil
import stat
import tempfile
from pathlib import Path

import llvmlite
import numba
import numpy as np
import pytest

from numba_tfops._backends.cpu.runtime import linker
from numba_tfops._codegen import store
from tests.support.processes import (
    ROOT,
    SMALL_SUM,
    counts,
    counts_of,
    entries,
    finish,
    start_program,
)

pytestmark = pytest.mark.slow

posix = pytest.mark.skipif(not hasattr(os, "getuid"), reason="needs POSIX permissions")
SAVE = "tfo._codegen.store.save('chip', 'one', b'code')"
FOUND = "tfo._codegen.store.contains('chip', 'one')"
LARGE_SUM = "assert (tfo.add_n([np.ones(1 << 21, 'f4')] * 3) == 3).all()"


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_serial_and_parallel_kernels_load_side_by_side(warm_cache, layer):
    found = counts(
        warm_cache, f"{SMALL_SUM}\n{LARGE_SUM}\n{SMALL_SUM}", NUMBA_THREADING_LAYER=layer
    )
    assert found["compiles"] == 0
    assert found["disk_loads"] > 2
    assert found["hits"] > 0  # both sizes use one sum
    assert found["folder"] == str(warm_cache)


def test_only_editing_a_source_of_the_kernels_retires_the_entries(tmp_path):
    package = shutil.copytree(ROOT / "numba_tfops", tmp_path / "numba_tfops")
    (package / "_codegen/.#editor_lock.py").symlink_to("nowhere")
    cache = tmp_path / "cache"
    counts(cache, SAVE, cwd=tmp_path)
    for source, is_kept in ("_ops/gather.py", True), ("_codegen/arithmetic.py", False):
        with open(package / source, "ab") as file:
            file.write(b"EDITED = True\n")
        counts(cache, f"assert {FOUND} == {is_kept}", cwd=tmp_path)


@pytest.mark.sample
@pytest.mark.parametrize("library", [numba, llvmlite, np])
def test_an_upgrade_retires_the_entries(saved, library, monkeypatch):
    monkeypatch.setattr(library, "__version__", library.__version__ + ".1")
    assert not store.contains("chip", "one")


def test_another_cpu_compiles_afresh(warm_cache):
    kept = {path: path.read_bytes() for path in entries(warm_cache)}
    assert counts(warm_cache, SMALL_SUM, NUMBA_CPU_NAME="generic")["disk_loads"] == 0
    assert kept == {path: path.read_bytes() for path in kept}


@posix
def test_eight_processes_fill_one_cache_at_once(tmp_path):
    # They are held until all have started, so that their writes meet.
    wait = "print(flush=True); open({!r}).read()\n"
    gates = [str(tmp_path / f"gate{number}") for number in range(8)]
    sums = [
        f"assert tfo.add_n([np.arange(4, dtype='{dtype}')] * 3).tolist() == [0, 3, 6, 9]"
        for dtype in ("f4", "i4")
    ]
    cache = tmp_path / "new" / "cache"
    for gate in gates:
        os.mkfifo(gate)
    running = [
        start_program(cache, wait.format(gate) + sums[at % 2]) for at, gate in enumerate(gates)
    ]
    assert all(process.stdout.readline() for process in running)
    for gate in gates:
        Path(gate).write_text("go")
    for process in running:
        counts_of(process)
    assert counts(cache, "\n".join(sums))["compiles"] == 0
    assert not list(cache.glob("*/*.partial"))


def test_damaged_entries_cost_one_recompile(warm_cache):
    for number, path in enumerate(entries(warm_cache)):
        entry = path.read_bytes()
        path.write_bytes(entry[: len(entry) // 2] if number % 2 else entry[:-64] + b"\xcc" * 64)
    assert counts(warm_cache, SMALL_SUM)["disk_loads"] == 0
    assert counts(warm_cache, SMALL_SUM)["compiles"] == 0


def test_a_writer_that_dies_midway_leaves_no_entry(tmp_path):
    dying = "import os; os.replace = lambda *paths: os._exit(9)\n"
    finish(start_program(tmp_path, dying + SAVE), status=9)
    assert list(tmp_path.glob("*/*.partial"))
    assert not entries(tmp_path)
    counts(tmp_path, f"{SAVE}; assert {FOUND}")


def test_everything_works_without_a_writable_folder(tmp_path):
    (tmp_path / "file").touch()
    assert counts(tmp_path / "file" / "cache", SMALL_SUM)["compiles"] > 0


@posix
def test_a_read_only_cache_serves_another_user(first_warmup):
    with tempfile.TemporaryDirectory() as public:  # pytest's own folders are private
        cache = shutil.copytree(first_warmup[0], Path(public, "cache"))
        for path in (Path(public), cache, *cache.rglob("*")):
            path.chmod(0o555 if path.is_dir() else 0o444)
        # Permissions do not bind root, which becomes "nobody" once it has imported the package.
        as_nobody = "import os; os.getuid() or os.setuid(65534)\n"
        found = counts(cache, as_nobody + SMALL_SUM)
    assert found["compiles"] == 0 < found["disk_loads"]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """The file of an entry "one" for the target "chip"."""
    monkeypatch.setenv("NUMBA_TFOPS_CACHE_DIR", str(tmp_path / "cache"))
    store.save("chip", "one", b"code")
    assert store.load("chip", "one") == b"code"
    return entries(tmp_path / "cache")[0]


@pytest.mark.sample
@posix
def test_the_folder_is_created_private(saved):
    assert stat.S_IMODE(store.root().stat().st_mode) == 0o700


@pytest.mark.sample
def test_an_entry_loads_only_under_its_own_name_and_target(saved):
    shutil.copy(saved, saved.with_stem("two"))
    shutil.copytree(saved.parent, store.folder("other chip"))
    assert store.load("chip", "two") is None
    assert store.load("other chip", "one") is None


@pytest.mark.sample
def test_no_truncation_or_changed_byte_goes_unnoticed(saved):
    entry = saved.read_bytes()
    for at in range(len(entry)):
        for damaged in (entry[:at], entry[:at] + bytes([entry[at] ^ 1]) + entry[at + 1 :]):
            saved.write_bytes(damaged)
            assert not store.contains("chip", "one")


@pytest.mark.sample
@posix
@pytest.mark.parametrize("others", [0o020, 0o002])
@pytest.mark.parametrize("part", ["entry", "folder"])
def test_what_other_users_could_have_written_is_not_run(saved, part, others):
    path = saved if part == "entry" else saved.parent
    path.chmod(path.stat().st_mode | others)
    assert store.contains("chip", "one")  # the outer folder is still private
    store.root().chmod(0o755)
    assert not store.contains("chip", "one")


@pytest.mark.sample
@posix
@pytest.mark.parametrize("depth", range(3))
def test_what_another_user_owns_is_not_run(saved, monkeypatch, depth):
    store.root().chmod(0o755)
    assert store.contains("chip", "one")
    if os.getuid() == 0:
        os.chown([saved, *saved.parents][depth], 1234, -1)
    else:
        monkeypatch.setattr(os, "getuid", lambda: 4321)
    assert not store.contains("chip", "one")


def test_a_zipped_install_finds_its_own_entries(tmp_path):
    archive = shutil.make_archive(tmp_path / "app", "zip", ROOT, "numba_tfops")
    for step in (SAVE, f"assert {FOUND}"):
        program = f"assert '.zip' in tfo.__file__\n{step}"
        counts(tmp_path / "cache", program, cwd=tmp_path, PYTHONPATH=archive)
    assert len(list((tmp_path / "cache").iterdir())) == 1


def test_kernels_run_without_the_disk_if_numba_hides_its_machine_code(tmp_path):
    hidden = (
        "from numba.core.codegen import CPUCodeLibrary\n"
        "del CPUCodeLibrary.serialize_using_object_code\n"
    )
    large = "x = np.arange(1 << 20, dtype='f4'); assert (tfo.add_n([x, x]) == 2 * x).all()"
    assert counts(tmp_path, f"{hidden}{SMALL_SUM}\n{large}")["compiles"] > 0
    assert not entries(tmp_path)


@pytest.mark.sample
@posix
def test_a_pipe_in_place_of_an_entry_is_a_miss(saved):
    saved.unlink()
    os.mkfifo(saved)
    assert store.load("chip", "one") is None


def test_a_symbol_that_llvm_adds_late_is_among_an_entrys_needs():
    @numba.extending.intrinsic
    def remainder(context, x, y):
        return x(x, y), lambda context, builder, signature, values: builder.frem(*values)

    compiled = numba.njit("f8(f8, f8)")(lambda x, y: remainder(x, y))
    line, _, code = linker.export(compiled)[1].partition(b"\n")
    header = json.loads(line)
    assert "fmod" in header["needs"]
    header["needs"].append("a_symbol_that_no_process_has")
    assert linker.link(json.dumps(header).encode() + b"\n" + code) is None
