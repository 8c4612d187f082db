"""Every kernel family compiles, and for an H100, to the instructions that it was tuned for."""

import re
import subprocess
import tempfile
from functools import cache, partial
from importlib.metadata import PackageNotFoundError, files
from pathlib import Path

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._api import tied_sum
from numba_tfops._backends import cuda
from numba_tfops._backends.cuda.plans.walks import Spec
from numba_tfops._backends.cuda.runtime import compiler
from numba_tfops._codegen import store
from tests.backends.cuda import rehearsed
from tests.backends.cuda.rehearsed import blank, kernels_of
from tests.support.dtypes import BFLOAT16, supports

pytest.importorskip("numba_cuda")
H100 = 9, 0
ROWS = np.zeros(5000, int)
DTYPE_CLASSES = [np.dtype(x) for x in ("?", "i1", "u8", "f2", BFLOAT16, "f4", "f8", "c8", "c16")]


@cache
def installed(package, name):
    try:
        return next(path.locate() for path in files(package) if path.name == name)
    except PackageNotFoundError:
        pytest.skip(f"needs {package}")


@cache
def ptx_of(spec, capability=H100):
    return compiler.compile_ptx(spec, capability)


@cache
def inspected(spec, tool, option, capability=H100):
    """What one of NVIDIA's tools says about the kernel's cubin."""
    program = installed(f"nvidia-cuda-{tool}", tool)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiler.assemble(ptx_of(spec, capability), capability))
        file.flush()
        text = subprocess.check_output([program, option, file.name], text=True)
    assert compiler.entry_name(spec) in text
    return text


def stays_in_registers(spec, capability=H100):
    report = inspected(spec, "cuobjdump", "-res-usage", capability)  # of its helpers too
    return set(re.findall(r"(?:STACK|LOCAL):(\d+)", report)) == {"0"}


def instructions(spec):
    text = inspected(spec, "nvdisasm", "-c")
    assert "sm_90" in text
    return set(re.findall(r"\*/\s+(?:@\S+\s+)?([A-Z][\w.]*)", text))


def scatter_kernels(op, dtype, **options):
    updates = blank((len(ROWS), 16), dtype)
    if op in ("mean", "argmax"):
        return kernels_of(tfo.scatter_nd, ROWS, updates, (300, 16), reduce=op)
    function = getattr(tfo, f"scatter_nd_{op}")
    return kernels_of(function, blank((300, 16), dtype), ROWS, updates, **options)


@pytest.mark.parametrize("dtype", DTYPE_CLASSES, ids=str)
def test_each_family_compiles_without_spills_or_index_division(dtype):
    grid = blank((300, 256), dtype)
    extra = {"b": "mul", "i": "div", "u": "argmax", "c": "div"}.get(dtype.kind, "mean")
    specs = [
        *kernels_of(tfo.reverse, grid, 1),
        *kernels_of(tfo.copy, grid.T),
        *kernels_of(tfo.gather_nd, grid, blank((99, 2), "i4"), bad_indices_policy="wrap"),
        *kernels_of(tfo.add_n, [grid] * (10 if dtype.kind in "if" else 2)),
        *kernels_of(tfo.copyto, blank(grid.shape, "c8" if dtype == "c16" else "c16"), grid),
        *(s for op in ("add", "max") if supports(op, dtype) for s in scatter_kernels(op, dtype)),
        *scatter_kernels("add", dtype, deterministic=False),
        *scatter_kernels(extra, dtype)[-1:],
        *scatter_kernels("update", dtype),
    ]
    for spec in dict.fromkeys(specs):
        assert stays_in_registers(spec), spec
        if "'div'" not in repr(spec):
            assert not re.search(r"\b(div|rem)\.[su]", ptx_of(spec)), spec


@pytest.mark.parametrize("capability", [(7, 5), H100, (12, 0)], ids=str)
def test_every_kernel_compiles_without_spills_for_old_and_new_gpus(capability):
    grid, column = blank((300, 256)), blank((len(ROWS), 4))
    kernels_of = partial(rehearsed.kernels_of, capability=capability)
    specs = [
        *kernels_of(tfo.reverse, grid, 1),
        *kernels_of(tfo.copy, grid.T),
        *kernels_of(tfo.copy, grid, dtype="f8"),
        *kernels_of(tfo.gather, grid, ROWS),
        *kernels_of(tfo.stack, [grid] * 10),
        *kernels_of(tfo.add_n, [grid] * 2),
        *kernels_of(tfo.add_n, [grid] * 10),
        *kernels_of(tfo.segment_reduce, grid, offsets=ROWS),
        *kernels_of(tfo.segment_reduce, grid, ROWS, 300, indices=ROWS, weights=column[:, 0]),
        *kernels_of(tfo.take_along_axis, grid, blank((300, 9), "i8")),
        *kernels_of(tfo.segment_reduce, column, ROWS, 2, reduce="var"),
        *kernels_of(tfo.segment_reduce, column, ROWS, 300, reduce="median"),
        *kernels_of(tfo.segment_scan, column, ROWS, 300),
        *kernels_of(tfo.segment_softmax, column, ROWS, 300),
        *kernels_of(tied_sum, grid, grid, grid, ROWS, ROWS),
        *kernels_of(tfo.scatter_nd_add, grid, ROWS, blank((len(ROWS), 256))),
        *kernels_of(tfo.scatter_nd_update, grid, ROWS, blank((len(ROWS), 256))),
        Spec("indexing.unravel"),
        Spec("teams.softmax", ("float64", False, True, 32)),
        Spec("summing.dot", ("float32", 4)),
        Spec("summing.dot", ("float64", 1)),
    ]
    folder = Path(cuda.__file__).with_name("kernels")
    written = {
        f"{path.stem}.{name}"
        for path in folder.glob("*.py")
        for name in re.findall(
            r"^def ([a-z]\w*)\([^)]*\) -> Kernel:", path.read_text("utf-8"), re.MULTILINE
        )
    }
    assert {spec.factory for spec in specs} == written
    for spec in dict.fromkeys(specs):
        assert stays_in_registers(spec, capability), spec


@pytest.mark.parametrize(
    "launch",
    [
        lambda: kernels_of(tfo.strided_slice, blank((400, 400)), [0, 8], [400, 392], [2, 1]),
        lambda: kernels_of(tfo.reverse, blank((90, 480, 3), "u1"), 2),
        lambda: kernels_of(tfo.broadcast_to, blank(512), (99, 512)),
        lambda: kernels_of(tfo.gather, blank((300, 64)), ROWS),
        lambda: kernels_of(tfo.add_n, [blank(99_000, "f2")] * 9),
        lambda: kernels_of(tfo.add_n, [blank(99_000)] * 10),
        lambda: scatter_kernels("add", "f4"),
        lambda: scatter_kernels("update", "f4"),
    ],
    ids=["slice", "reverse", "broadcast", "gather", "add_n", "add_many", "scatter_add", "update"],
)
def test_loads_and_stores_are_128_bits_wide(launch):
    assert {"LDG.E.128", "STG.E.128"} <= instructions(launch()[-1])


@pytest.mark.parametrize(("dtype", "letter"), [("c8", "F"), ("c16", "D")])
def test_complex_products_are_not_fused(dtype, letter):
    for spec in scatter_kernels("mul", dtype)[-2:]:
        found = {name.partition(".")[0] for name in instructions(spec)}
        assert {f"{letter}MUL", f"{letter}ADD"} <= found and f"{letter}FMA" not in found


def test_float_maxima_avoid_the_instruction_that_drops_nan():
    found = instructions(scatter_kernels("max", "f4")[-1])
    assert "FSEL" in found and not any(name.startswith("FMNMX") for name in found)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_quotients_round_each_step(dtype):
    # A correctly rounded division is made of fused steps, so this reads the PTX.
    ptx = ptx_of(scatter_kernels("div", dtype)[-1])
    assert "div.rn.f" in ptx and "mul.rn.f" in ptx
    assert not re.search(r"\bfma\.|\bmul\.f|\.ftz|\.approx", ptx)


def test_a_compiled_kernel_is_kept_on_disk_for_its_gpu_alone(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_TFOPS_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(store, "COUNTS", store.Counts())
    spec = Spec("moving.fill")
    assert not cuda.is_cached(spec, H100)
    cuda.compile_spec(spec, H100)
    assert cuda.is_cached(spec, H100) and not cuda.is_cached(spec, (8, 0))
    assert compiler.cubin(spec, H100).startswith(b"\x7fELF")
    assert store.Counts(compiles=1, disk_loads=1) == store.COUNTS


def test_ptx_from_a_newer_nvvm_than_the_linker_is_assembled():
    ptx, changes = re.subn(r"\.version 9\.\d+", ".version 9.99", ptx_of(Spec("moving.fill")))
    assert changes == 1
    assert compiler.assemble(ptx, H100).startswith(b"\x7fELF")
