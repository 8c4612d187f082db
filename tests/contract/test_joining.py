"""What is particular to casting copies, and to the ops that join and extend arrays."""

import numpy as np
import pytest

from tests.support.calls import call
from tests.support.checks import check_call
from tests.support.compare import assert_same
from tests.support.memory import Arena

pytestmark = pytest.mark.family("copy")

GRID = np.arange(6, dtype="f4").reshape(2, 3)


def image(*shape, dtype="u1"):
    return np.random.default_rng(0).integers(0, 256, shape).astype(dtype)


@pytest.mark.parametrize("size", [5, 70_001])
@pytest.mark.parametrize("bad", [-129, 128])
def test_a_narrowing_cast_checks_before_it_writes(tfo, size, bad):
    arena, values = Arena(), np.ones(size, "i8")
    values[-1] = bad
    target, source = (arena.place(np.full(size, x, "i1")) for x in (7, 8))
    with pytest.raises(ValueError, match=f"value holds {bad}, which does not fit in int8"):
        tfo.copyto(target, values)
    with pytest.raises(ValueError, match=f"value holds {bad}"):
        tfo.tensor_strided_slice_update(source, [1], [size], None, values[1:], out=target)
    for out in (None, target):
        with pytest.raises(ValueError, match=f"view holds {bad}"):
            tfo.copy(values, dtype="i1", out=out)
    arena.assert_untouched()


def test_a_scale_and_an_offset_round_apart(tfo):
    view, scale = np.full(99, 1 + 2.0**-12, "f4"), 1 + 2.0**-12
    assert_same(tfo.copy(view, scale=scale, offset=-1), np.full(99, 2.0**-11), "f4")


def test_a_scale_alone_keeps_the_sign_of_zero(tfo):
    assert_same(tfo.copy(np.array([-0.0, 0.0], "f4"), scale=2), [-0.0, 0.0], "f4")


def test_a_repeated_call_takes_its_own_scale(tfo):
    for view, scale in (1, 1), (2, 1), (2, 3):
        assert_same(tfo.copy(view, dtype="f4", scale=scale), view * scale, "f4")


def test_a_cast_may_overlap_its_target(tfo):
    whole = np.arange(10_000, dtype="i4")
    tfo.copyto(whole.view("f4")[1:], whole[:-1])
    assert_same(whole.view("f4")[1:], np.arange(9999), "f4")


@pytest.mark.parametrize("size", [6, 9000])
def test_out_may_be_an_input(tfo, size):
    array = np.arange(size, dtype="f4")
    expected = np.roll(array, 2)
    assert_same(tfo.roll(array, 2, 0, out=array), expected)
    assert_same(tfo.concat([array[2:], array[:2]], out=array), np.arange(size), "f4")


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "edge", "wrap"])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_padding_may_be_far_wider_than_the_axis(tfo, mode, size):
    for widths in (4, 7), (0, 900):
        assert_same(tfo.pad(GRID[0, :size], widths, mode), np.pad(GRID[0, :size], widths, mode))


@pytest.mark.arguments
@pytest.mark.parametrize(
    ("paddings", "pairs"),
    [(1, 1), ([2], 2), ([[1], [2]], [[1, 1], [2, 2]]), ({-1: (1, 2)}, [[0, 0], [1, 2]])],
)
def test_paddings_take_numpys_forms(tfo, paddings, pairs):
    assert_same(tfo.pad(GRID, paddings), np.pad(GRID, pairs))


@pytest.mark.sample(tfo_backend="cpu-2", count="3", dtype="u1")
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "c8"])
@pytest.mark.parametrize("count", [2, 3, 4, 17])
def test_planes_become_channels_and_back(tfo, dtype, count):
    planes = image(count, 37, 101, dtype=dtype)
    check_call(tfo, call("stack", list(planes), -1))
    pixels = tfo.copy(np.moveaxis(planes, 0, -1))
    assert_same(pixels, np.stack(planes, -1))
    for step in (1, -1):
        assert_same(tfo.copy(np.moveaxis(pixels, -1, 0)[::step]), planes[::step])


@pytest.mark.sample(tfo_backend="cpu-2")
@pytest.mark.large
def test_large_frames(tfo):
    frame, scale = image(1080, 1920, 3), np.array([0.1, 0.2, 0.3], "f4")[:, None, None]
    planes = frame[..., ::-1].transpose(2, 0, 1)
    scaled = tfo.copy(planes, dtype="f4", scale=scale, offset=-1)
    assert_same(scaled, planes.astype("f4") * scale - 1)
    assert_same(tfo.stack(list(scaled), -1), np.stack(scaled, -1))
    assert_same(
        tfo.concat([scaled, scaled[:, :99]], 1), np.concatenate([scaled, scaled[:, :99]], 1)
    )
    for array in frame, scaled:
        assert_same(
            tfo.pad(array, [[1, 2], [2, 1], [0, 1]]), np.pad(array, [[1, 2], [2, 1], [0, 1]])
        )
        assert_same(tfo.roll(array, [5, 7], [0, 1]), np.roll(array, [5, 7], [0, 1]))


@pytest.mark.host
@pytest.mark.arguments
def test_many_small_arrays_keep_every_rule(tfo):
    many = [GRID.T[: at % 4] for at in range(200)]
    for out in (False, True):
        check_call(tfo, call("concat", many), layout="fortran", out=out)
    with pytest.raises(TypeError, match=r"values\[200\] has dtype float16"):
        tfo.concat([*many, GRID.T.astype("f2")])
    with pytest.raises(ValueError, match=r"values\[200\] has shape \(2, 3\)"):
        tfo.concat([*many, GRID])


@pytest.mark.host
@pytest.mark.arguments
def test_objects_and_text(tfo):
    objects = np.array([None, "a"], object)
    assert tfo.concat([objects, objects]).tolist() == [None, "a"] * 2
    assert tfo.pad(objects, 1, constant_values="z").tolist() == ["z", None, "a", "z"]
    assert tfo.tile(objects, 2).tolist() == tfo.pad(objects, (0, 2), "wrap").tolist()
    assert tfo.pad(["a"], 1).tolist() == ["", "a", ""]
    assert_same(tfo.copy(np.array([b"abc"]), dtype="U"), ["abc"])


@pytest.mark.arguments
@pytest.mark.parametrize(
    ("sample", "error", "message"),
    [
        (
            call("copy", GRID, dtype="i4"),
            TypeError,
            "view of dtype float32 cannot be cast to int32",
        ),
        (call("copy", image(2), scale=2), TypeError, "need a float result, got dtype uint8"),
        (call("copy", GRID, offset=GRID.T), ValueError, r"offset of shape \(3, 2\).*\(2, 3\)"),
        (call("concat", []), ValueError, "values must hold at least one array"),
        (call("concat", [GRID, GRID.T]), ValueError, r"values\[1\] has shape \(3, 2\)"),
        (call("concat", [GRID, image(2, 3)]), TypeError, r"values\[1\] has dtype uint8"),
        (call("concat", [GRID[0, 0, ...]]), ValueError, "rank 1 or more.*use stack"),
        (call("stack", [GRID, GRID[:1]]), ValueError, r"values\[1\] has shape \(1, 3\)"),
        (call("stack", [GRID], 3), ValueError, "axis 3 is out of range"),
        (call("pad", GRID, [1, -1]), ValueError, r"paddings must not be negative, got \[1, -1\]"),
        (call("pad", GRID, 1.5), TypeError, "paddings must be integers.*1.5"),
        (call("pad", GRID, [1, 2, 3]), ValueError, r"each of 2 axes, got \[1, 2, 3\]"),
        (call("pad", GRID, 2**62), ValueError, "too large"),
        (call("pad", GRID, 1, "mean"), ValueError, "mode must be one of.*'mean'"),
        (call("pad", GRID[:0], 1, "edge"), ValueError, "cannot extend the empty axis 0"),
        (call("pad", image(2), 1, "constant", 300), ValueError, "constant_values holds 300"),
        (call("tile", GRID, [1, -2]), ValueError, r"multiples must not.*\[1, -2\]"),
        (call("roll", GRID, [1, 2, 3], [0, 1]), ValueError, "shift.*and axis.*one length"),
        (call("roll", GRID, 1, None), TypeError, "axis must be an integer, got None"),
    ],
)
def test_bad_arguments_are_named(tfo, sample, error, message):
    with pytest.raises(error, match=message):
        sample.run(tfo)
