"""Write what users can keep from the installed release: `python -m tests.released.pin FOLDER`.

The tests beside this file open each folder with today's code.
"""

import argparse
import inspect
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

import numba_tfops as tfo
from numba_tfops.__main__ import _parser

ROWS = np.arange(24, dtype="f4").reshape(4, 2, 3)
SHAPE = (4, 3, 2)
# For each plan: its indices and its policy.
PLANS = {
    "tuples": (np.array([[3, 1], [0, 2], [3, 1]], "i4"), {}),
    "positions": (np.array([2, -1, 9, 2]), {"bad_indices_policy": "ignore", "wrap_negative": True}),
    "per_axis": ((np.array([[1], [7]], "u1"), np.array([0, 2])), {"bad_indices_policy": "wrap"}),
}


def tensor_arrays():
    """Both stores, with slots that are written, unwritten and cleared; and the other states."""
    packed = tfo.TensorArray("f4", 6, dynamic_size=True).scatter([3, 0, 1, 2], ROWS)
    packed.read(1)
    loose = tfo.TensorArray("i8", 3, clear_after_read=False, infer_shape=False)
    loose.split(np.arange(6), [1, 0, 5])
    closed = tfo.TensorArray("f8", 2)
    closed.close()
    unwritten = tfo.TensorArray("U3", 2, element_shape=(None, 2))
    return {"packed": packed, "loose": loose, "unwritten": unwritten, "closed": closed}


def recorded_program():
    """Every op, and every kind of value that a record can hold."""
    target, (pairs, _) = np.zeros(SHAPE, "f4"), PLANS["tuples"]
    rows, image = np.ones((3, 2), "f4"), np.zeros((64, 64, 3), "u1")
    for op in ("update", "add", "sub", "mul", "div", "min", "max"):
        getattr(tfo, f"scatter_nd_{op}")(target, pairs, rows)
        getattr(tfo, f"tensor_scatter_nd_{op}")(target, tuple(pairs.T), 2.0, out=target)
    tfo.scatter_nd(tfo.plan_indices(pairs, SHAPE), rows, SHAPE, reduce="mean", fill_value=np.nan)
    tfo.scatter_nd([0, 0], ["a", "b"], 2)
    tfo.scatter_nd([0, 5], [1, 2], 2, reduce="argmax", dtype="f4", bad_indices_policy="ignore")
    tfo.gather_nd(target.astype(">f8"), pairs, bad_indices_policy="ignore", fill_value=-1)
    tfo.gather(np.zeros((2, 3), "M8[s]"), [2, 0], axis=1)
    tfo.gather(np.array([None, 1]), [1])
    tfo.strided_slice(image, [0, 0], [64, 64], [1, -1], end_mask=2, begin_mask=2)
    tfo.strided_slice_grad((64, 128, 3), [0, 0], [64, 128], [1, 2], image)
    tfo.strided_slice_assign(image, [1], [64], None, image[:-1])
    tfo.tensor_strided_slice_update(image, [0], [9], None, 7)
    tfo.copy(image.T)
    tfo.copyto(image, [1, 2, 3])
    tfo.broadcast_to(rows, (999, 3, 2))
    tfo.reverse(image, [False, True, False])
    tfo.add_n([rows, rows, rows])
    tfo.gradients.gather_vjp(np.ones((4, 2, 2), "f4"), target, [0, 1], axis=1)
    tensor_arrays()
    ids, plan = np.array([1, 0, 1]), tfo.plan_indices([2, 0, 2], 3)
    tfo.segment_reduce(rows, ids, reduce="var", skipna=True, ddof=1, fill_value=np.inf)
    tfo.segment_reduce(rows.T, plan, axis=1, reduce="first", dtype="f8")
    tfo.segment_reduce(rows, ids, 2, indices=plan, weights=rows[:, 0])
    tfo.scatter_nd(ids, np.zeros(3, "M8[D]"), 2, reduce="min")
    tfo.copy(image, dtype="f4", scale=[1, 2, 3], offset=-1)
    tfo.concat([image, image], axis=1)
    tfo.stack([image, image], axis=-1)
    tfo.pad(image, {0: (1, 2)}, constant_values=9)
    tfo.pad(image, 2, "reflect")
    tfo.tile(image, [2, 1, 1])
    tfo.roll(image, [1, -2], [0, 1])


def _parameters(function):
    return [
        [p.name, p.kind.name, *([] if p.default is p.empty else [repr(p.default)])]
        for p in inspect.signature(function).parameters.values()
    ]


def signatures():
    """Each public callable's parameters: name, kind and any default. A property has None."""
    found = {}
    names = {name: getattr(tfo, name) for name in tfo.__all__ if name != "gradients"}
    names |= {f"gradients.{name}": getattr(tfo.gradients, name) for name in tfo.gradients.__all__}
    for name, value in names.items():
        found[name] = _parameters(value)
        for member in dir(value) if inspect.isclass(value) else ():
            if not member.startswith("_"):
                method = getattr(value, member)
                found[f"{name}.{member}"] = _parameters(method) if callable(method) else None
    return found


def torch_signatures():
    """The same for `numba_tfops.torch`, which needs PyTorch."""
    import numba_tfops.torch as functions

    return {name: _parameters(getattr(functions, name)) for name in functions.__all__}


def flags(parser=None, command=()):
    """Each command and flag of the command line, as it would be typed, and the values it takes."""
    found = {}
    for action in (parser or _parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, below in action.choices.items():
                found |= flags(below, (*command, name))
        found |= {" ".join((*command, flag)): action.nargs for flag in action.option_strings}
    return found


def _write_json(path, entries):
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def pin(folder):
    plans = {name: tfo.plan_indices(x, SHAPE, **policy) for name, (x, policy) in PLANS.items()}
    (folder / "index_plans.pickle").write_bytes(pickle.dumps(plans))
    (folder / "tensor_arrays.pickle").write_bytes(pickle.dumps(tensor_arrays()))
    _write_json(folder / "signatures.json", signatures())
    _write_json(folder / "torch_signatures.json", torch_signatures())
    _write_json(folder / "flags.json", flags())
    program = "from tests.released.pin import recorded_program; recorded_program()"
    recording = {"NUMBA_TFOPS_RECORD": str(folder / "calls.jsonl")}
    subprocess.run([sys.executable, "-c", program], env=os.environ | recording, check=True)


if __name__ == "__main__":
    pin(Path(sys.argv[1]))
