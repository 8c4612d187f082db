"""Every op equals the reference on generated calls, and writes nothing but its target."""

import pytest

from tests.support import calls
from tests.support.checks import check_call
from tests.support.compare import assert_fresh, assert_same
from tests.support.dtypes import CASTS, COMBINERS, NUMERIC, OPAQUE, REDUCTIONS, SEGMENT_CASES, pairs
from tests.support.samples import each_op
from tests.support.strategies import guarded_arrays, randoms

MOVERS = [
    "gather_nd",
    "gather",
    "take_along_axis",
    "put_along_axis",
    "strided_slice",
    "strided_slice_grad",
    "strided_slice_assign",
    "tensor_strided_slice_update",
    "copy",
    "copyto",
    "broadcast_to",
    "reverse",
    "concat",
    "stack",
    "pad",
    "tile",
    "roll",
]


@pytest.fixture
def agrees(tfo, for_all):
    def run(generate, dtypes, *details, share):
        def check(rnd):
            check_call(tfo, generate(rnd, rnd.choice(dtypes), *details), rnd)

        for_all(randoms(), check, share)

    return run


def named(name):
    return [dtype for dtype in NUMERIC if dtype.name == name]


@pytest.mark.sample(op="add update max", dtype="float32")
@pytest.mark.sample(tfo_backend="cpu-1", dtype="float32")
@pytest.mark.sample(tfo_backend="cpu-1 cpu-folded", op="add", dtype="float16")
@pytest.mark.sample(tfo_backend="cpu-1", op="div", dtype="int32")
@pytest.mark.on_every_path(dtype="float32")
@pytest.mark.on_every_path(op="add max", dtype="int32 float16 complex64")
@pytest.mark.checked(op="add update max", dtype="float32")
@pytest.mark.checked(op="add", dtype="float16")
@pytest.mark.checked(op="div", dtype="int8")
@pytest.mark.oldest(op="add", dtype="float32")
@pytest.mark.family("scatter")
@pytest.mark.parametrize(("op", "dtype"), pairs(COMBINERS))
def test_scatter_equals_a_serial_loop(agrees, op, dtype):
    agrees(calls.scatter, named(dtype), op, share=0.6 if dtype == "float32" else 0.12)


@pytest.mark.sample(reduce="add update max mean", dtype="float32")
@pytest.mark.sample(tfo_backend="cpu-1", dtype="float32")
@pytest.mark.sample(tfo_backend="cpu-1 cpu-folded", reduce="add", dtype="float16")
@pytest.mark.on_every_path(dtype="float32")
@pytest.mark.on_every_path(reduce="add max", dtype="int32 float16 complex64")
@pytest.mark.checked(reduce="add update max mean argmax", dtype="float32")
@pytest.mark.checked(reduce="add", dtype="float16")
@pytest.mark.checked(reduce="mean", dtype="bfloat16")
@pytest.mark.oldest(reduce="add", dtype="float32")
@pytest.mark.family("scatter")
@pytest.mark.parametrize(("reduce", "dtype"), pairs(REDUCTIONS))
def test_scatter_nd_folds_each_cells_updates_in_order(agrees, reduce, dtype):
    agrees(calls.scatter_nd, named(dtype), reduce, share=0.5 if dtype == "float32" else 0.08)


@pytest.mark.sample(reduce="add", dtype="float32", weighted="True")
@pytest.mark.sample(tfo_backend="cpu-1 cpu-folded", reduce="var first", dtype="float32")
@pytest.mark.on_every_path(dtype="float32")
@pytest.mark.checked(reduce="add first var count", dtype="float32")
@pytest.mark.oldest(reduce="add", dtype="float32")
@pytest.mark.family("scatter")
@pytest.mark.parametrize(("reduce", "dtype", "skipna", "weighted"), SEGMENT_CASES)
def test_segment_reduce_gathers_weighs_and_folds(agrees, reduce, dtype, skipna, weighted):
    agrees(calls.segment_reduce, named(dtype), reduce, skipna, weighted, share=0.2)


@pytest.mark.sample(reduce="add")
@pytest.mark.checked(reduce="add")
@pytest.mark.family("scatter")
@pytest.mark.parametrize(
    ("reduce", "dtype"), [("add", "float32"), ("max", "float16"), ("div", "int32")]
)
def test_put_along_axis_combines_in_order(agrees, reduce, dtype):
    agrees(calls.put_along_axis, named(dtype), reduce, share=0.4)


@pytest.mark.slow
@pytest.mark.family("scatter")
@pytest.mark.parametrize("reduce", ["count", "first", "var"])
def test_scatter_nd_takes_the_reductions_of_segment_reduce(agrees, reduce):
    agrees(calls.scatter_nd, named("float32"), reduce, share=0.2)


@pytest.mark.sample(dtype="float32")
@pytest.mark.sample(tfo_backend="cpu-1", dtype="float16")
@pytest.mark.checked(dtype="float32")
@pytest.mark.family("add_n")
@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_add_n_sums_left_to_right(agrees, dtype):
    agrees(calls.add_n, [dtype], share=0.25)


@pytest.mark.checked
@pytest.mark.oldest(tfo_backend="cpu-streamed")
@each_op(MOVERS)
def test_numbers_move_unchanged(agrees, name):
    agrees(getattr(calls, name), NUMERIC, share=1)


@pytest.mark.sample(source="uint8")
@pytest.mark.sample(source="int64", target="int32")
@pytest.mark.checked
@pytest.mark.family("copy")
@pytest.mark.parametrize(("source", "target", "scales"), CASTS)
def test_casts_are_numpys_in_any_layout(agrees, source, target, scales):
    agrees(calls.cast, named(source), *named(target), scales, share=0.4)


@pytest.mark.sample(tfo_backend="cpu-owners")
@pytest.mark.checked
@pytest.mark.oldest(tfo_backend="cpu-owners")
@pytest.mark.host
@each_op(MOVERS)
def test_strings_dates_and_records_move_unchanged(agrees, name):
    agrees(getattr(calls, name), OPAQUE, share=0.5)


@pytest.mark.slow
@pytest.mark.host
@pytest.mark.family("scatter")
def test_update_takes_strings_dates_and_records(agrees):
    agrees(calls.scatter, OPAQUE, "update", share=0.5)
    agrees(calls.scatter_nd, OPAQUE, "update", share=0.5)
    for reduce in ("first", "update", "count"):
        agrees(calls.segment_reduce, [*OPAQUE[:2], OPAQUE[-1]], reduce, share=0.2)


@pytest.mark.checked
@pytest.mark.family("copy")
def test_copy_makes_any_layout_contiguous(tfo, for_all):
    def check(example):
        arena, array = example
        result = tfo.copy(array)
        assert_same(result, array)
        assert_fresh(result, array)
        arena.assert_untouched()

    for_all(guarded_arrays(), check, share=2)
