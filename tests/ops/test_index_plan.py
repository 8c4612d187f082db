"""An index plan stands for its indices."""

import base64
import pickle

import hypothesis
import numpy as np
import pytest

import numba_tfops
from tests.support import calls
from tests.support.compare import assert_same
from tests.support.cpu_paths import PARALLEL, tuned
from tests.support.strategies import randoms

POLICY = ("bad_indices_policy", "wrap_negative")
DTYPES = [np.dtype(name) for name in ("float32", "float16", "int32")]


def outcome(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except (IndexError, ZeroDivisionError) as error:
        return error


def planned_call(rnd):
    """A call, where its indices are among the arguments, and its target's shape."""
    dtype, kind = rnd.choice(DTYPES), rnd.randrange(2)
    if kind:
        call = calls.scatter_nd(rnd, dtype, rnd.choice(["add", "max", "mean", "argmin", "update"]))
        return call, 0, call.args[2]
    call = calls.scatter(rnd, dtype, rnd.choice(["add", "div", "min", "update"]))
    return call._replace(name="tensor_" + call.name.removeprefix("tensor_")), 1, call.args[0].shape


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, PARALLEL | {"PLANNED_TARGET_BYTES": 0, "PLANNED_ROW_BYTES": 0}],
    ids=["plain", "sorted"],
)
def test_a_plan_gives_the_same_bits_and_errors(settings):
    @hypothesis.settings(max_examples=300)
    @hypothesis.given(randoms())
    def check(rnd):
        call, at, shape = planned_call(rnd)
        options = {key: value for key, value in call.kwargs.items() if key != "use_locking"}
        policy = {key: options.pop(key) for key in POLICY if key in options}
        function, arguments = getattr(numba_tfops, call.name), list(call.args)
        expected = outcome(function, *arguments, **options, **policy)
        actual = arguments[at] = outcome(numba_tfops.plan_indices, arguments[at], shape, **policy)
        if not isinstance(actual, Exception):
            arguments[at] = pickle.loads(pickle.dumps(actual))
            actual = outcome(function, *arguments, **options)
        if isinstance(expected, Exception):
            assert repr(actual) == repr(expected)
        else:
            assert_same(actual, expected)

    with tuned(settings):
        check()


def test_gathers_take_a_plan():
    table = np.arange(12).reshape(4, 3)
    cells = numba_tfops.plan_indices((np.array([3, 0]), np.array([1, 2])), table.shape)
    assert_same(numba_tfops.gather_nd(table, cells), table[[3, 0], [1, 2]])
    rows = numba_tfops.plan_indices([3, -1, 9], table.shape, bad_indices_policy="wrap")
    assert_same(numba_tfops.gather(table, rows), table[[3, 3, 1]])


def test_a_plan_keeps_its_own_copy():
    indices = np.array([0, 2])
    plan = numba_tfops.plan_indices(indices, 3)
    indices[:] = 99
    assert numba_tfops.scatter_nd(plan, [5, 6], 3).tolist() == [5, 0, 6]


def test_a_target_of_another_shape_is_refused():
    plan = numba_tfops.plan_indices([[0], [2]], (3, 2))
    with pytest.raises(ValueError, match=r"planned for shape \(3, 2\), not \(2, 2\)"):
        numba_tfops.scatter_nd_add(np.zeros((2, 2)), plan, 1.0)
    with pytest.raises(ValueError, match=r"planned for shape \(3, 2\), not \(4,\)"):
        numba_tfops.gather_nd(np.zeros(4), plan)


def test_a_conflicting_policy_is_refused():
    plan = numba_tfops.plan_indices([7], 3, bad_indices_policy="ignore")
    with pytest.raises(ValueError, match="planned with bad_indices_policy='ignore'"):
        numba_tfops.scatter_nd(plan, [1], 3, bad_indices_policy="wrap")


def test_a_stored_plan_still_loads():
    stored = (
        "gASV2AAAAAAAAACMC251bWJhX3Rmb3BzlIwJSW5kZXhQbGFulJOUKIwWbnVtcHkuX2NvcmUubXVsdGlhcnJheZSM"
        "DF9yZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5lJOUSwCFlEMBYpSHlFKUKEsBSwSFlGgGjAVkdHlwZZST"
        "lIwCaTiUiYiHlFKUKEsDjAE8lE5OTkr/////Sv////9LAHSUYolDIAIAAAAAAAAAAAAAAAAAAAD//////////wUA"
        "AAAAAAAAlHSUYksDhZSMBmlnbm9yZZSIdJRSlC4="
    )
    plan = pickle.loads(base64.b64decode(stored))
    assert numba_tfops.scatter_nd(plan, [1, 10, 100, 1000], 3).tolist() == [10, 0, 101]
