"""Each row of docs/differences.md, as one or more calls whose two outcomes are pinned."""

import contextlib
import re

import numpy as np
import pytest

from tests.differential import original
from tests.support.calls import call
from tests.support.checks import map_arrays
from tests.support.compare import assert_same

nan = np.nan
REFUSED = Exception  # TensorFlow's side: whichever of its errors


def f4(*values):
    return np.array(values, "f4")


def zeros(*shape, dtype="f4"):
    return np.zeros(shape, dtype)


def at(*indices):
    return np.array(indices)[:, None]


def api(function):
    """A case that calls each library's public function directly."""
    return function, function


def filled(lib, size=2, **options):
    return lib.TensorArray("float32", size, **options).unstack(f4([1], [2]))


def after_a_read(lib):
    array = filled(lib, element_shape=(1,))
    array.read(0)
    return array.stack()


def after_a_failure(scatter, ref):
    with contextlib.suppress(Exception):
        scatter(ref, [[0], [5]], f4(1, 1))
    return ref


# topic -> [(call, or a pair of functions of TensorFlow and of the package; theirs; ours)]
DIFFERENCES = {
    "1-D scatter indices": [
        (call("scatter_nd", np.array([1, 2]), f4(1, 2), [3]), REFUSED, f4(0, 1, 2))
    ],
    "Repeated updates": [
        (call("tensor_scatter_nd_add", zeros(2), at(0, 1), np.float32(1)), REFUSED, f4(1, 1)),
        (call("tensor_scatter_nd_add", zeros(2), at(0, 1), f4(1)), REFUSED, f4(1, 1)),
    ],
    "Tuples of arrays": [
        (
            api(
                lambda lib: lib.gather_nd(f4([1, 2], [3, 4]), (np.array([0, 0]), np.array([1, 0])))
            ),
            f4(1, 3),
            f4(2, 1),
        )
    ],
    "Index dtypes": [(call("gather", f4(1, 2), np.array([1], "u1")), REFUSED, f4(2))],
    "Depth and rank": [
        (call("scatter_nd", zeros(2, 0, dtype="i4"), f4([1], [2]), [1]), REFUSED, f4(3)),
        (call("gather_nd", zeros(*[1] * 8), zeros(1, 8, dtype="i4")), REFUSED, f4(0)),
        (call("reverse", zeros(*[2] * 9), [0]), REFUSED, zeros(*[2] * 9)),
        (
            call("strided_slice", zeros(*[2] * 9), [1] * 9, [0] * 9, [-1] * 9),
            REFUSED,
            zeros(*[1] * 9),
        ),
        (call("broadcast_to", zeros(*[1, 2] * 3), [2] * 6), REFUSED, zeros(*[2] * 6)),
    ],
    "Empty rows": [
        (call("gather_nd", zeros(3, 0), at(1, 2)), REFUSED, zeros(2, 0)),
        (call("scatter_nd", at(1), zeros(1, 0), [3, 0]), REFUSED, zeros(3, 0)),
        (call("gather", zeros(3, 0), [7]), zeros(1, 0), IndexError),
    ],
    "A failed scatter": [
        (
            (
                lambda tf: after_a_failure(
                    lambda v, *args: v.scatter_nd_add(*args), tf.Variable(zeros(2))
                ),
                lambda tfo: after_a_failure(tfo.scatter_nd_add, zeros(2)),
            ),
            f4(1, 0),
            f4(0, 0),
        )
    ],
    "Index policies": [
        (call("gather_nd", f4(1, 2), at(3), bad_indices_policy="wrap"), REFUSED, f4(2)),
        (call("gather", f4(1, 2), [3], bad_indices_policy="ignore"), REFUSED, f4(0)),
    ],
    "Sums of halves": [
        (
            call("scatter_nd", at(*[0] * 3000), np.ones(3000, "f2"), [1]),
            np.float16([2048]),
            np.float16([3000]),
        ),
        (call("add_n", list(np.float16([2048, 1, 1, 1, 1]))), np.float16(2048), np.float16(2052)),
    ],
    "Long float32 sums": [
        (
            call("scatter_nd", at(*[0] * 2048), f4(2**24, *[1] * 2047), [2]),
            f4(2**24, 0),
            f4(2**24 + 1024, 0),
        )
    ],
    "Sums of many arrays": [(call("add_n", [f4(2**24)] + [f4(1)] * 9), f4(2**24 + 8), f4(2**24))],
    "NaN and zeros in `min` and `max`": [
        (call("tensor_scatter_nd_max", f4(1, -0.0), at(0, 1), f4(nan, 0)), f4(1, -0.0), f4(nan, 0))
    ],
    "Subnormal floats": [(call("scatter_nd", at(0), f4(1e-40), [1]), f4(0), f4(1e-40))],
    "Casts that lose data": [
        (
            api(
                lambda lib: lib.tensor_scatter_nd_add(zeros(1, dtype="i4"), at(0), np.array([0.5]))
            ),
            np.int32([0]),
            TypeError,
        ),
        (
            api(
                lambda lib: lib.tensor_scatter_nd_add(zeros(1, dtype="i1"), at(0), np.array([300]))
            ),
            np.int8([44]),
            ValueError,
        ),
    ],
    "Bools": [
        (call("add_n", [np.array([True]), np.array([False])]), REFUSED, np.array([True])),
        (
            call("tensor_scatter_nd_max", np.array([False]), at(0), np.array([True])),
            REFUSED,
            np.array([True]),
        ),
    ],
    "Axes of `reverse`": [
        (
            api(lambda lib: lib.reverse(f4([1, 2], [3, 4]), [True, False])),
            f4([4, 3], [2, 1]),
            f4([3, 4], [1, 2]),
        )
    ],
    "An integer as a shape or an axis": [
        (api(lambda lib: lib.reverse(f4(1, 2), 0)), REFUSED, f4(2, 1)),
        (api(lambda lib: lib.broadcast_to(f4(1), 2)), REFUSED, f4(1, 1)),
    ],
    "Assigning to an empty slice": [
        (call("tensor_strided_slice_update", f4(1), [0], [0], [1], f4(1, 2)), f4(1), ValueError)
    ],
    "Cleared slots": [(api(after_a_read), f4([0], [2]), ValueError)],
    "Negative slots": [(api(lambda lib: filled(lib).gather([-1])), f4([2]), IndexError)],
    "Too few values": [(api(lambda lib: filled(lib, 3).stack()), f4([1], [2]), f4([1], [2], [0]))],
    "Too many values": [
        (api(lambda lib: filled(lib).scatter([0], f4([3], [4])).stack()), f4([3], [2]), ValueError)
    ],
    "Uneven `split`": [
        (
            api(lambda lib: lib.TensorArray("float32", 2).split(f4(1, 2, 3), [1, 2]).concat()),
            f4(1, 2, 3),
            ValueError,
        )
    ],
    "Too few pieces": [
        (
            api(lambda lib: lib.TensorArray("float32", 3).split(f4(1, 2), [1, 1]).concat()),
            REFUSED,
            f4(1, 2, 0),
        )
    ],
    "An empty stack": [
        (
            api(lambda lib: lib.TensorArray("float32", 0, element_shape=(5, None)).stack()),
            zeros(0),
            zeros(0, 5, 0),
        )
    ],
    "Assigning another integer dtype": [
        (
            (
                lambda tf: tf.Variable([1, 2])[:1].assign(tf.constant([7], tf.int64)),
                lambda tfo: tfo.strided_slice_assign(
                    np.int32([1, 2]), [0], [1], None, np.int64([7])
                ),
            ),
            REFUSED,
            np.int32([7, 2]),
        )
    ],
}


def assert_outcome(function, expected, errors):
    if isinstance(expected, type):
        with pytest.raises(errors):
            function()
    else:
        assert_same(original.to_numpy(function()), expected)


@pytest.mark.parametrize(
    ("case", "theirs", "ours"),
    [pytest.param(*case, id=topic) for topic, cases in DIFFERENCES.items() for case in cases],
)
def test_a_difference_is_as_documented(tf, tfo, case, theirs, ours):
    if hasattr(case, "run"):
        fresh = case._replace(args=map_arrays(np.copy, case.args))
        case = (lambda tf: original.run(tf, fresh)), fresh.run
    assert_outcome(lambda: case[0](tf), theirs, (tf.errors.OpError, *original.OUR_ERRORS))
    assert_outcome(lambda: case[1](tfo), ours, ours)


def test_the_docs_list_exactly_these_differences(pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "differences.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| (.+?) \|", page, re.MULTILINE)[1:] == list(DIFFERENCES)
