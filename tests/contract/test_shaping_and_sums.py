"""The rules of `reverse`, `broadcast_to`, `copyto`, `add_n` and of shape arguments."""

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import check_call
from tests.support.compare import assert_same
from tests.support.dtypes import BFLOAT16
from tests.support.samples import each_op, samples, with_argument

copies, sums = pytest.mark.family("copy"), pytest.mark.family("add_n")
GRID = np.arange(6).reshape(2, 3)
SHAPE_POSITIONS = {"scatter_nd": 2, "strided_slice_grad": 0, "broadcast_to": 1}


@copies
@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        (0, GRID[::-1]),
        (np.int8(-1), GRID[:, ::-1]),
        ([1, 0], GRID[::-1, ::-1]),
        (np.array([-2]), GRID[::-1]),
        ([], GRID),
        ([True, False], GRID[::-1]),
        (np.array([False, True]), GRID[:, ::-1]),
        ([False, False], GRID),
    ],
)
def test_reverse_takes_integers_or_one_bool_per_axis(tfo, axis, expected):
    assert_same(tfo.reverse(GRID, axis), expected)


@copies
@pytest.mark.parametrize("rank", range(11))
def test_reverse_and_broadcast_work_at_every_rank_when_no_axes_merge(tfo, rank):
    array = np.arange(2**rank, dtype="i2").reshape((2,) * rank)
    check_call(tfo, call("reverse", array, list(range(0, rank, 2))))
    thin = array[(*(slice(1 + axis % 2) for axis in range(rank)), ...)]
    check_call(tfo, call("broadcast_to", thin, array.shape))


@copies
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 8])
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4", "f8", "c16"])
def test_images_flip_and_transpose_whatever_their_pixel_size(tfo, channels, dtype):
    image = np.random.default_rng(0).integers(0, 256, (35, 67, channels)).astype(dtype)
    for axes in ([0], [1], [2], [1, 2], [0, 1, 2]):
        check_call(tfo, call("reverse", image, axes), out=True)
    for order in ((1, 0, 2), (2, 0, 1), (2, 1, 0)):
        assert_same(tfo.copy(image.transpose(order)), image.transpose(order))
    planes = image.transpose(2, 0, 1).copy()
    assert_same(tfo.copy(planes.transpose(1, 2, 0)), image)


@copies
def test_a_size_of_1_broadcasts_to_0(tfo):
    assert_same(tfo.broadcast_to([7.0], [0]), np.zeros(0))


@pytest.mark.arguments
@pytest.mark.parametrize(
    ("sample", "error", "match"),
    [
        (call("reverse", GRID, [0, 0]), ValueError, "axis"),
        (call("reverse", GRID, [1, -1]), ValueError, "axis"),
        (call("reverse", GRID, 2), ValueError, "axis.*2"),
        (call("reverse", GRID, [-3]), ValueError, "axis.*-3"),
        (call("reverse", GRID, [True]), ValueError, "axis"),
        (call("reverse", GRID, [0.0]), TypeError, "axis"),
        (call("broadcast_to", [1, 2], [0]), ValueError, "shape"),
        (call("broadcast_to", [1, 2], [1]), ValueError, "shape"),
        (call("broadcast_to", [1, 2], [2, 3]), ValueError, "shape"),
        (call("broadcast_to", [[1, 2]], [2]), ValueError, "shape"),
        (call("copyto", GRID.copy(), [1, 2]), ValueError, r"value.*\(2,\)"),
        (call("copyto", GRID.copy(), [GRID, GRID]), ValueError, "value"),
        (call("add_n", []), ValueError, "inputs"),
        (call("add_n", [GRID, GRID[:1]]), ValueError, r"inputs.*\(1, 3\)"),
        (call("add_n", [GRID, GRID.T]), ValueError, r"inputs.*\(3, 2\)"),
        (call("add_n", [GRID, GRID.astype("i4")]), TypeError, "inputs.*int32"),
    ],
)
def test_a_bad_argument_is_named(tfo, sample, error, match):
    with pytest.raises(error, match=match):
        sample.run(tfo)


@pytest.mark.arguments
@pytest.mark.parametrize("shape", [2, np.uint8(2), [2], (np.int64(2),), np.array([2], "i4")])
def test_a_shape_is_an_integer_or_a_sequence_of_them(tfo, shape):
    assert_same(tfo.broadcast_to(7, shape), [7, 7])
    assert_same(tfo.scatter_nd([1], [7], shape), [0, 7])
    assert_same(tfo.strided_slice_grad(shape, [1], [2], [1], [7]), [0, 7])


@pytest.mark.arguments
@each_op(SHAPE_POSITIONS)
@pytest.mark.parametrize(
    ("shape", "error", "match"),
    [
        ([-1, 4], ValueError, "shape.*-1"),
        ([3.0, 4], TypeError, "shape"),
        (None, TypeError, "shape"),
    ],
)
def test_other_shapes_are_refused(tfo, name, shape, error, match):
    with pytest.raises(error, match=match):
        with_argument(samples()[name], SHAPE_POSITIONS[name], shape).run(tfo)


@sums
@pytest.mark.parametrize("count", [*range(1, 19), 33, 65, 300])
def test_add_n_goes_left_to_right_however_many_inputs(tfo, count):
    ones = [np.ones(37, "f4")] * (count - 1)
    assert_same(tfo.add_n([np.full(37, 2**24, "f4"), *ones]), [2**24] * 37, "f4")
    check_call(tfo, call("add_n", [*ones, np.full(37, 2**24, "f4")]))


@sums
@pytest.mark.host
@pytest.mark.checked
@pytest.mark.on_every_path(dtype="f4")
@pytest.mark.parametrize("dtype", ["f4", "c8", ">i2"])
@pytest.mark.parametrize("width", [3, 32, 4200])
def test_add_n_reads_crops_steps_and_broadcast_rows(tfo, dtype, width):
    grid = np.random.default_rng(0).integers(0, 99, (3, 8, width + 2)).astype(dtype)
    out = grid[:, :4, :width].copy()
    terms = [out, grid[::-1, ::2, 2:], np.broadcast_to(grid[1, 0, 1:-1], out.shape)] * 3
    terms.append(grid[:, 4:, :1:-1])
    expected = sum(terms).astype(dtype)
    assert_same(tfo.add_n(terms, out=out), expected)


@sums
@pytest.mark.parametrize(("dtype", "top"), [("f2", 2048), (BFLOAT16, 256)], ids=str)
@pytest.mark.parametrize("ones", [4, 100])
def test_add_n_rounds_halves_once(tfo, dtype, top, ones):
    inputs = [np.full(37, value, dtype) for value in [top] + [1] * ones]
    assert_same(tfo.add_n(inputs), [top + ones] * 37, dtype)


@sums
@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_add_n_starts_from_its_first_input_not_from_zero(tfo, count):
    assert_same(tfo.add_n((np.array([-0.0]),) * count), [-0.0])
