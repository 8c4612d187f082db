"""Calls meant to overflow, exhaust or crash. As a program, it reports how each one ends.

`test_hostile.py` runs it in a child process, where a crash or a runaway allocation is contained.
"""

import faulthandler
import json
import sys

import numpy as np

from tests.support.calls import call
from tests.support.samples import samples, with_argument

HEADROOM_BYTES = 2 * 2**30  # address space allowed beyond what the imports and warm-up took
SECONDS_PER_CALL = 60  # only a hang gets near this, even with a kernel to compile

TOO_BIG = (ValueError, MemoryError)
MALFORMED = (TypeError, ValueError)
NO_INDEX = (IndexError, TypeError, ValueError)
ROW = np.arange(4.0)
OPTIONAL_SIZE = "segment_reduce", 2


def endless(shape, dtype="f8"):
    return np.broadcast_to(np.zeros((), dtype), shape)


def _oversized():
    shapes = [(2**32, 2**32), (2**62, 4), (2**61,), (2**63,), (2**64 + 1,), (2**40,), (3,) * 60]
    for shape in [*shapes, (1,) * 65, (2**62, 2**62, 0)]:
        label = f"{shape[:3]} of rank {len(shape)}"
        yield f"broadcast_to {label}", call("broadcast_to", 1.0, shape)
        yield f"scatter_nd {label}", call("scatter_nd", [[0]], 1.0, shape)
        yield f"strided_slice_grad {label}", call("strided_slice_grad", shape, [0], [1], [1], [1.0])
    vast = endless((2**20, 2**20))
    yield "copy of a vast view", call("copy", vast)
    yield "reverse of a vast view", call("reverse", vast, 0)
    yield "add_n of vast views", call("add_n", [vast, vast])
    yield "scatter into a vast view", call("tensor_scatter_nd_add", vast, [[0, 0]], 1.0)
    yield "a vast segment id", call("segment_reduce", ROW, [0, 1, 2, 2**62])
    yield "gather of vast rows", call("gather", vast, np.zeros(2**20, "i1"))
    yield "gather by vast indices", call("gather", ROW, endless(2**40, "i8"))
    yield "gather_nd by vast indices", call("gather_nd", ROW, endless((2**40, 1), "i8"))
    yield "gather_nd at depth 0", call("gather_nd", ROW, np.zeros((2**40, 0), "i8"))
    outer = np.zeros((2**20, 1), "i8"), np.zeros(2**20, "i8")
    yield "gather_nd by an outer product", call("gather_nd", vast, outer)
    yield (
        "too many new axes",
        call("strided_slice", ROW, [0] * 99, [0] * 99, new_axis_mask=2**99 - 1),
    )


def _junk_arguments():
    cycle = []
    cycle.append(cycle)
    for name, sample in samples().items():
        for position, argument in enumerate(sample.args):
            junk = {"ragged": [[[0, 1], [2]]], "a cycle": cycle}
            # NumPy reads None as an object, which is fair data to move; strides may be omitted.
            is_data = isinstance(argument, np.ndarray) and argument.dtype.kind == "f"
            optional = ("slice" in name and position == 3) or (name, position) == OPTIONAL_SIZE
            if not optional and (not is_data or "scatter" in name or sample.in_place):
                junk["None"] = None
            for label, value in junk.items():
                yield f"{name} with {label} at {position}", with_argument(sample, position, value)


def _far_indices():
    for index in (np.uint64(2**63), np.uint64(2**64 - 1), 2**64, -(2**63), -(2**64)):
        options = {"wrap_negative": True}
        yield f"gather at {index}", call("gather", ROW, [index], **options)
        yield f"gather_nd at {index}", call("gather_nd", ROW, [[index]], **options)
        yield f"scatter at {index}", call("scatter_nd_add", ROW.copy(), [[index]], 1.0, **options)
        yield f"shrink at {index}", call("strided_slice", ROW, [index], [0], shrink_axis_mask=1)
        yield f"reverse axis {index}", call("reverse", ROW, [index])
        yield f"gather axis {index}", call("gather", ROW, [0], axis=index)
        yield f"batch_dims {index}", call("gather_nd", ROW, [[0]], index)


def _extreme_but_meaningful():
    for stride in (2**63 - 1, 2**63, -(2**63), 2**200, np.uint64(2**63)):
        both_open = [0], [0], [stride], 1, 1
        yield f"stride {stride}", call("strided_slice", ROW, *both_open)
        assign = call("tensor_strided_slice_update", ROW, *both_open[:3], 9.0, 1, 1)
        yield f"assignment at stride {stride}", assign
    yield "bounds beyond int64", call("strided_slice", ROW, [-(2**200)], [2**200])
    yield "huge masks", call("strided_slice", ROW, [1], [3], [1], *[1 << 10**6] * 5)
    yield "a negative mask", call("strided_slice", ROW, [1], [3], [1], -1)
    yield "a vast empty copy", call("copy", np.zeros((2**40, 0)))
    yield "a vast empty broadcast", call("broadcast_to", 1.0, (2**40, 0))
    yield "a corner of a vast view", call("gather_nd", endless((2**20, 2**20)), [[5, 5]])


# label -> (call, the errors allowed). Those in ANSWERABLE may instead give the right answer.
ANSWERABLE = {label: (sample, (ValueError,)) for label, sample in _extreme_but_meaningful()}
CASES = {
    **{label: (sample, TOO_BIG) for label, sample in _oversized()},
    **{label: (sample, MALFORMED) for label, sample in _junk_arguments()},
    **{label: (sample, NO_INDEX) for label, sample in _far_indices()},
    **ANSWERABLE,
}


def _fault(tfo, label):
    sample, allowed = CASES[label]
    try:
        result = sample.run(tfo)
    except allowed as error:
        return None if 0 < len(str(error)) < 2000 else f"unreadable {type(error).__name__}"
    except Exception as error:
        return f"raised {type(error).__name__}: {str(error)[:200]}"
    if label not in ANSWERABLE:
        return f"returned an array of shape {result.shape} and dtype {result.dtype}"
    expected = np.zeros(1) if "corner" in label else sample.expected()
    return None if np.array_equal(result, expected) else f"returned {result}, not {expected}"


def main():
    import resource  # not on Windows, where this module is only collected

    import numba_tfops as tfo

    tfo.scatter_nd([0], [1.0], 1)  # loads the compiler before the cap applies
    with open("/proc/self/statm") as statm:
        cap = int(statm.read().split()[0]) * resource.getpagesize() + HEADROOM_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for label in CASES:
        print("starting:", label, file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(SECONDS_PER_CALL, exit=True)
        print(json.dumps([label, _fault(tfo, label)]), flush=True)


if __name__ == "__main__":
    main()
