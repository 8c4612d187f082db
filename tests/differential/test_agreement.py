"""Seeded calls give TensorFlow's values, bit for bit, or are refused by both.

NUMBA_TFOPS_DIFFERENTIAL_CASES sets how many are compared in all.
"""

import numpy as np
import pytest

from tests.differential import common_ground, original
from tests.support import values
from tests.support.dtypes import COMBINERS
from tests.support.values import chance

SCATTERS = [f"{prefix}scatter_nd_{op}" for prefix in ("", "tensor_") for op in COMBINERS]
SLICES = ["strided_slice" + suffix for suffix in ("", "_grad", "_assign")]
GENERATORS = {
    **dict.fromkeys(["scatter_nd", *SCATTERS], common_ground.scatter),
    **dict.fromkeys(["gather_nd", "gather"], common_ground.gather),
    **dict.fromkeys([*SLICES, "tensor_strided_slice_update"], common_ground.slicing),
    "reverse": common_ground.reverse,
    "broadcast_to": common_ground.broadcast_to,
    **dict.fromkeys(["concat", "stack"], common_ground.joining),
    **{name: getattr(common_ground, name) for name in ("pad", "tile", "roll")},
    "add_n": common_ground.add_n,
}
SHARE = 1 / (len(GENERATORS) + 1)  # one more for TensorArray


@pytest.mark.parametrize("name", GENERATORS)
def test_an_op_agrees_with_tensorflow(tf, tfo, compare_cases, name):
    def compare(rnd):
        call = GENERATORS[name](rnd, name)
        if call is None:
            return None
        return original.assert_agree(tf, lambda: call.run(tfo), lambda: original.run(tf, call))

    compare_cases(compare, SHARE)


def _next_step(rnd, size, new_elements, cleared):
    """(method, arguments), steering clear of the differences that the docs list."""
    method = rnd.choice(["write"] * 3 + ["read", "read", "stack", "concat", "gather", "scatter"])
    slot = rnd.choice([-1, size, size + 2]) if chance(rnd, 8) else rnd.randrange(size)
    slots = rnd.sample(range(size), rnd.randint(1, size))
    if chance(rnd, 12) and not cleared:
        elements = new_elements(size)
        lengths = [elements.shape[1]] * size
        return rnd.choice([("unstack", [elements]), ("split", [np.concatenate(elements), lengths])])
    if method == "write":
        element = new_elements(1)[0]
        return method, [slot, element[None] if chance(rnd, 4) else element]
    if method == "scatter":
        return method, [slots, new_elements(len(slots))]
    if method == "read" or cleared:
        return "read", [slot]
    return method, [slots] if method == "gather" else []


def _value_or_size(array, method, arguments):
    result = getattr(array, method)(*arguments)
    if method in ("read", "stack", "concat", "gather"):
        return result
    return int(result.size())


def test_tensor_array_agrees_with_tensorflow(tf, tfo, compare_cases):
    def compare(rnd):
        dtype = rnd.choice(["float32", "float64", "int32", "int64", "bool", "complex64"])
        shape = tuple(rnd.randint(1, 4) for _ in range(rnd.randint(1, 3)))
        settings = rnd.randint(1, 5), chance(rnd, 50), chance(rnd, 50)
        known = rnd.choice([None, shape, (None, *shape[1:])])
        ours, theirs = (lib.TensorArray(dtype, *settings, element_shape=known) for lib in (tfo, tf))
        cleared = set()

        def new_elements(count):
            return values.array(rnd, (count, *shape), dtype)

        def step(method, arguments):
            return original.assert_agree(
                tf,
                lambda: _value_or_size(ours, method, arguments),
                lambda: _value_or_size(theirs, method, arguments),
            )

        if chance(rnd, 15):
            step("read", [0])  # of an unwritten slot, perhaps of unknown shape
        step("write", [0, new_elements(1)[0]])
        for _ in range(rnd.randint(1, 8)):
            method, arguments = _next_step(rnd, len(ours), new_elements, cleared)
            if step(method, arguments) == "refused":
                return "refused"  # TensorFlow's array may be half changed by now
            if method == "read" and settings[2]:
                cleared.add(arguments[0])
        return "agreed"

    compare_cases(compare, SHARE)
