"""A program of varied calls, to be run while recording.

It notes each call's kernels instead of launching them, and prints them with the call's records.
"""

import importlib.util
import json
import os
from pathlib import Path

import numpy as np

import numba_tfops as tfo
from numba_tfops._backends.cpu.runtime.jobs import Job
from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.caches import forget_plans


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


def at(*shape, dtype="i8"):
    return np.zeros(shape, dtype)


def packed_tensor_array():
    array = tfo.TensorArray("f4", dynamic_size=True).unstack(ones(300, 6)[:, ::2])
    array.write(400, ones(3)).stack()


def loose_tensor_array():
    tfo.TensorArray("u1", 2, infer_shape=False).write(0, ones(60, 50, dtype="u1").T).read(0)


def tensors():
    import torch

    tfo.gather(torch.ones(20, 300).T, torch.zeros(7, dtype=torch.int16), axis=torch.tensor(1))


x = ones(60, 70)
CALLS = {
    "lists": lambda: tfo.scatter_nd([[0], [2]], [1, 2], range(4, 5), dtype=np.dtype("f8")),
    "scalar update": lambda: tfo.scatter_nd_mul(ones(5, 600), at(3, 1), 2),
    "cast": lambda: tfo.scatter_nd_add(ones(9, 40), at(99), ones(40, 99, dtype="f8").T),
    "broadcast cast": lambda: tfo.copyto(ones(300, 9), np.broadcast_to(at(300, 1), (300, 9))),
    "identity fill": lambda: tfo.scatter_nd(at(3), ones(3), 900, reduce="max", fill_value=-np.inf),
    "other fill": lambda: tfo.scatter_nd(at(3), ones(3), 900, reduce="max", fill_value=x[0, 0]),
    "text fill": lambda: tfo.gather(
        ones(2, 999, dtype="U2"), [5], fill_value="no", bad_indices_policy="ignore"
    ),
    "halves": lambda: tfo.scatter_nd(at(50), ones(50, dtype="f2"), np.array([4]), reduce="mean"),
    "big-endian": lambda: tfo.scatter_nd_sub(ones(4, dtype=">i2"), at(2, dtype=">u4"), [1, 2]),
    "records": lambda: tfo.scatter_nd_update(at(4, dtype="i4,f8"), [1, 2], [(1, 2.0), (3, 4.0)]),
    "dates": lambda: tfo.reverse(at(3000, dtype="M8[s]"), np.array([True])),
    "no alias": lambda: tfo.reverse(x, 0, out=ones(60, 70)),
    "alias": lambda: tfo.reverse(x, 0, out=x),
    "shifted alias": lambda: tfo.copyto(x[1:, ::2], x[:-1, ::2]),
    "same view": lambda: tfo.copyto(x[:, ::2], x[:, ::2]),
    "sum in place": lambda: tfo.add_n((each for each in (x, x[::-1])), out=x),
    "tuple of arrays": lambda: tfo.gather_nd(x, (at(800, 1, dtype="i4"), [1, 2])),
    "plan alone": lambda: tfo.plan_indices(at(7, 3, dtype="u1"), (2, 2, 2), wrap_negative=True),
    "plan": lambda: tfo.scatter_nd_max(
        ones(9000, 64), tfo.plan_indices((at(5),), (9000, 64)), ones(5, 64)
    ),
    "slice": lambda: tfo.strided_slice(x, np.array([1, 0]), (60, 0), [2, -1], 0b10, end_mask=2),
    "threads": lambda: tfo.tensor_scatter_nd_div(ones(9, 64, dtype="i4"), at(90000), 1 + at(1, 1)),
    "segments": lambda: tfo.segment_reduce(x, at(90), indices=[0] * 90, reduce="var", skipna=True),
    "offsets": lambda: tfo.segment_reduce(x, offsets=at(9, dtype="i2"), reduce="std"),
    "along": lambda: tfo.put_along_axis(x.copy(), at(60, 9), 2, axis=1, reduce="sub"),
    "at": lambda: tfo.at(np.maximum, x.copy(), np.s_[::2, [1, 2]], 5),
    "planned segments": lambda: tfo.segment_reduce(x, tfo.plan_indices(at(70), 3), axis=-1),
    "scaled copy": lambda: tfo.copy(
        at(3, 999, dtype="u1").T, dtype="f2", scale=[1, 2, 3], offset=1
    ),
    "pad": lambda: tfo.pad(x, {1: (2, 0)}, constant_values=np.float32(3)),
    "stack": lambda: tfo.stack((each for each in (x, x)), -1),
    "packed TensorArray": packed_tensor_array,
    "loose TensorArray": loose_tensor_array,
    "gather gradient": lambda: tfo.gradients.gather_vjp(ones(60, 20), x, at(20), axis=1),
    "max gradient": lambda: tfo.gradients.scatter_nd_vjp(
        x, at(9), ones(9, 70), x.shape, reduce="max"
    ),
    "slice gradient": lambda: tfo.gradients.strided_slice_vjp(
        ones(1, 2999), ones(3, 2999), [0, 1, 0], [0, 0, 0], [1, 1, -1], 4, 4, 0, 1, 2
    ),
}
if importlib.util.find_spec("torch"):
    CALLS["tensors"] = tensors


def main():
    kernels, report, seen = set(), {}, 0

    def note(job, *arguments):
        kernels.update(kernel.name for kernel in job.kernels())
        return lambda count, buffers: NO_FAULT

    Job.step = note
    for name, call in CALLS.items():
        kernels.clear()
        forget_plans()
        call()
        lines = Path(os.environ["NUMBA_TFOPS_RECORD"]).read_text("utf-8").splitlines()
        report[name], seen = (sorted(kernels), lines[seen:]), len(lines)
    print(json.dumps(report))


if __name__ == "__main__":
    main()
