"""Recording a program's calls, and warming up from them."""

import json
import re

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends import recording
from numba_tfops._core.view import View
from numba_tfops._warmup import records
from numba_tfops._warmup.rehearsal import rehearse
from tests.support.checks import recording_to
from tests.support.processes import (
    SMALL_SUM,
    command,
    counts,
    counts_of,
    entries,
    finish,
    start,
    start_program,
)
from tests.warmup import varied_calls

pytestmark = pytest.mark.slow


REPEATS = {"describe", "read_tensor"}  # the kernels that any call may need


def kernel_names(lines):
    needs = (rehearse(records.parse(line.encode()), (2,)) for line in lines)
    return {kernel.name for each in needs for _, kernel in each} - REPEATS


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("varied")
    program = "-W", "error::UserWarning", "-m", varied_calls.__name__
    return json.loads(finish(start(folder, *program, NUMBA_TFOPS_RECORD=folder / "calls")).stdout)


@pytest.mark.sample
@pytest.mark.parametrize("name", varied_calls.CALLS)
def test_a_record_replays_to_the_kernels_of_its_call(varied, name):
    kernels, lines = varied[name]
    assert lines
    assert kernels or name == "same view"
    # Stand-in calls, idle cores and a route that only other indices take can all add some.
    if "gradient" in name or "segments" in name or name in ("threads", "plan alone", "offsets"):
        assert kernel_names(lines) >= set(kernels)
    else:
        assert kernel_names(lines) == set(kernels)


def test_a_program_compiles_nothing_after_a_warmup_from_its_record(tmp_path, warm_cache):
    program = f"""
        {SMALL_SUM}
        for secret in (12345, 54321):
            table = np.full((60000, 3), secret, np.float32)
            assert tfo.gather(table, np.array([secret], np.int32)).tolist() == [[secret] * 3]
        assert tfo.gather.__name__ == "gather" and "axis" in tfo.gather.__doc__
    """
    record, cache = tmp_path / "calls.jsonl", tmp_path / "cache"
    first = counts(warm_cache, program, NUMBA_TFOPS_RECORD=record)
    text = record.read_text("utf-8")
    assert [json.loads(line)["op"] for line in text.splitlines()] == ["add_n", "gather"]
    assert "12345" not in text

    command(cache, "warmup", "--from", record, "--jobs", 1)
    assert len(entries(cache)) == first["compiles"] + first["disk_loads"] + 1  # for tensors
    assert counts(cache, program, NUMBA_TFOPS_RECORD=record)["compiles"] == 0
    assert record.read_text("utf-8") == text


def test_processes_append_whole_lines_to_one_file(tmp_path):
    record = tmp_path / "calls.jsonl"
    record.write_text('{"version": 1, "op": "copy", "device": "cpu", "arguments": {}}')
    program = "for size in range(200): tfo.copy(np.empty((size, {}, 0)))"
    running = [
        start_program(tmp_path, program.format(n), NUMBA_TFOPS_RECORD=record) for n in (1, 2)
    ]
    for process in running:
        counts_of(process)
    calls = [records.parse(line) for _, line in recording.numbered_lines(record.read_bytes())]
    assert len(calls) == 401


def test_njit_functions_can_call_recorded_ops(tmp_path):
    program = """
        import numba
        add = numba.njit(lambda ref, at, values: tfo.scatter_nd_add(ref, at, values))
        assert add(np.zeros(2), np.array([[1]]), np.array([5.0])).tolist() == [0, 5]
    """
    counts(tmp_path, program, NUMBA_TFOPS_RECORD=tmp_path / "calls.jsonl")


@pytest.mark.sample
def test_a_file_that_cannot_be_written_only_warns(tmp_path):
    warning = pytest.warns(UserWarning, match="a call was not recorded in .*absent")
    with recording_to(tmp_path / "absent" / "calls"), warning:
        assert tfo.copy([1, 2]).tolist() == [1, 2]


@pytest.mark.sample
def test_a_call_that_raises_is_not_recorded(tmp_path):
    with recording_to(tmp_path / "calls"), pytest.raises(ValueError, match="does not broadcast"):
        tfo.broadcast_to([1, 2], [3])
    assert not (tmp_path / "calls").exists()


@pytest.mark.sample
def test_endless_distinct_calls_stop_growing_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "MAX_CALLS_PER_OP", 2)
    warning = pytest.warns(UserWarning, match="copy already has 2 distinct calls")
    with recording_to(tmp_path / "calls"), warning:
        for size in range(5):
            tfo.copy(np.ones(size))
    assert len((tmp_path / "calls").read_text("utf-8").splitlines()) == 2


def line(op, device="cpu", **arguments):
    return json.dumps({"version": 1, "op": op, "device": device, "arguments": arguments})


def array(*shape, dtype="float32", **layout):
    return {"dtype": dtype, "shape": shape, **layout}


@pytest.mark.parametrize("dtype", ["object", "StringDType", "<U4", "V0"])
def test_dtypes_that_numpy_moves_need_no_kernel(dtype):
    data, indices = array(10**9, dtype=dtype), array(10**9, dtype="int64")
    cell = array(dtype=dtype)
    assert not kernel_names([line("copyto", destination=cell, value=cell)])
    reduce = "add" if dtype in ("StringDType", "<U4") else "update"
    joins = line("scatter_nd", indices=indices, updates=data, shape=9, reduce=reduce)
    moves = line("gather", params=data, indices=indices)
    writes = line("scatter_nd_update", ref=data, indices=indices, updates=data)
    assert bool(kernel_names([joins])) == (dtype == "V0")
    assert bool(kernel_names([moves])) == bool(kernel_names([writes])) == (dtype in ("<U4", "V0"))


# As version 1 wrote them. Later releases must go on reading these very bytes.
VERSION_1 = (
    b'\xef\xbb\xbf{"version": 1, "op": "add_n", "device": "cpu", "arguments": {"inputs": '
    b'[{"dtype": "float32", "shape": [25000000000], "memory": 0, "offset": 0}], '
    b'"out": {"dtype": "float32", "shape": [25000000000], "memory": 0, "offset": 0}}}\r\n'
    b"\r\n  \n"
    b'{"version": 1, "op": "scatter_nd", "device": "cpu", "arguments": {"fill_value": "-inf", '
    b'"indices": {"plan": {"indices": [{"dtype": "int32", "shape": [4000000000]}], '
    b'"shape": [900000000, 8], "bad_indices_policy": "wrap", "wrap_negative": false}}, '
    b'"reduce": "max", "shape": [900000000, 8], '
    b'"updates": {"dtype": ">f8", "shape": [4000000000, 8], "strides": [8, 32000000000]}}}'
)


def test_a_version_1_file_of_huge_calls_is_read_and_filtered(tmp_path, warm_cache, monkeypatch):
    monkeypatch.setenv("NUMBA_TFOPS_CACHE_DIR", str(warm_cache))
    (tmp_path / "calls").write_bytes(VERSION_1)
    sums = tfo.warmup(from_file=tmp_path / "calls", ops="add_n")
    assert sums.needed == sums.cached > 0
    assert tfo.warmup(from_file=tmp_path / "calls", dry_run=True).needed > sums.needed


GOOD = line("copy", view=array(900, strides=[8]))
BAD = {
    GOOD[:-9]: "not JSON",
    "[1]": "expected a JSON object",
    GOOD.replace('"version": 1', '"version": 2'): "reads records of version 1, got 2",
    line("warmup"): "op must name an op",
    line("copy", "tpu"): "device must be one of cpu, cuda",
    line("copy"): "missing 1 required",
    line("copy", view=array(9), colour=1): "unexpected keyword argument 'colour'",
    line("copy", view=[1, 2]): "view must give each array's dtype and shape",
    line("copy", view=array(9, dtype="__import__('os')")): "dtype must be a name",
    line("copy", view=array(9, dtype="O8")): "dtype must be a name",
    line("copy", view=array(9, dtype="S99999999")): "dtype must be a name",
    line("copy", view=array(-1)): "must not hold a negative size",
    line("copy", view=array(2**62, 2**62)): "too large",
    line("copy", view=array(9, strides=[2**62])): "would span",
    line("copy", view=array(9, strides=[4, 4])): "do not match",
    line("copy", view=array(9, memory=0, offset=-(2**55))): "offset of view is out of range",
    line("copy", view=array(9), out=array(8)): "out must have shape",
    line("add_n", inputs=array(10**12)): "inputs must give each array's",
    line("gather", params=array(9), indices={"plan": 1}): "expected arguments by name",
    line("gather", params=array(9), indices=array(1, dtype="i4"), fill_value=[1]): "fill_value",
    line("reverse", tensor=array(9), axis=array(1)): "axis must be",
    line("broadcast_to", input=array(), shape=[2**60]): "would span",
    "[" * 100_000: "not JSON",
}


@pytest.mark.parametrize("first", range(0, len(BAD), 8))
def test_bad_lines_are_reported_by_number_and_nothing_is_compiled(tmp_path, first):
    cases = list(BAD.items())[first : first + 8]
    lines = [GOOD, "", *(text for text, _ in cases)]
    (tmp_path / "calls").write_bytes("\n".join(lines).encode() + b"\n\xff")
    errors = command(tmp_path / "cache", "warmup", "--from", tmp_path / "calls", status=2).stderr
    reported = dict(re.findall(r"calls, line (\d+): (.*)", errors))
    assert list(reported) == [str(number) for number in range(3, len(lines) + 2)]
    for (_, expected), message in zip(cases, reported.values(), strict=False):
        assert expected in message
    assert not (tmp_path / "cache").exists()


def test_gpu_records_are_rehearsed_with_their_alignment():
    def specs(**layout):
        call = line("copy", "cuda", view=array(900, 64, strides=[512, 4], **layout))
        return rehearse(records.parse(call.encode()), (1,))

    assert {kernel.name for device, kernel in specs() if device == "cpu"} == REPEATS
    assert specs(memory=0, offset=16) == specs() != specs(memory=0, offset=4)


def test_a_gpu_arrays_alignment_is_recorded_but_not_its_address():
    def described(address):
        view = View(address, (8,), (8,), np.dtype("f4"), None)
        return recording._described("gather", {"params": view, "indices": np.arange(6)[::2]})

    assert described(1 << 20) == described(1 << 30)
    assert described((1 << 20) + 4) == (
        "gather",
        {
            "indices": {"dtype": "int64", "shape": [3]},  # uploading packs them
            "params": {"dtype": "float32", "shape": [8], "strides": [8], "memory": 0, "offset": 4},
        },
        "cuda",
    )


def test_gpu_records_are_skipped_without_a_gpu(tmp_path):
    (tmp_path / "calls").write_text(GOOD + "\n" + GOOD.replace("cpu", "cuda"))
    arguments = "warmup", "--from", tmp_path / "calls", "--dry-run"
    note, *names, _ = command(tmp_path, *arguments, CUDA_VISIBLE_DEVICES="").stdout.splitlines()
    assert note.startswith("Skipping the calls that were made on a GPU")
    assert set(names) == {f"cpu-{name}" for name in kernel_names([GOOD]) | REPEATS}
