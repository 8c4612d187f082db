"""Run every op on another library's arrays, against the same call on NumPy's."""

import random
from functools import partial

import numpy as np

import numba_tfops as tfo
from tests.support import calls
from tests.support.checks import map_arrays
from tests.support.compare import assert_same

GENERATORS = {
    "scatter": partial(calls.scatter, op="add"),
    "argmax": partial(calls.scatter_nd, reduce="argmax"),
    **{name: getattr(calls, name) for name in tfo.__all__ if hasattr(calls, name)},
}


def good_calls(name, dtype, count):
    """`count` seeded (rnd, call, result) of the op `name` that do not raise."""
    rnd = random.Random(name)
    while count:
        call = GENERATORS[name](rnd, np.dtype(dtype))
        try:
            expected = call.converted(np.copy).run(tfo)
        except IndexError:
            continue
        count -= 1
        yield rnd, call, expected


def check_read(name, dtype, convert):
    """With its inputs converted, the op gives the same NumPy array."""
    for _, call, expected in good_calls(name, dtype, 4):
        target, inputs = call.args[: call.in_place], call.args[call.in_place :]
        result = call._replace(args=target + map_arrays(convert, inputs)).run(tfo)
        assert type(result) is np.ndarray
        assert_same(result, expected)
