"""The dtypes of the contract, in the groups that its rules speak of."""

import ml_dtypes
import numpy as np


def _dtypes(*specs):
    return [np.dtype(spec) for spec in specs]


BOOL, BFLOAT16 = _dtypes(bool, ml_dtypes.bfloat16)
SIGNED = _dtypes("i4", "i8", "i1", "i2")
INTEGERS = SIGNED + _dtypes("u1", "u2", "u4", "u8")
MIDDLE_WIDTHS = _dtypes("i2", "u2", "u4")
INDEX_DTYPES = list(INTEGERS)  # of random calls; a sample keeps the first two
HALVES = _dtypes("f2", BFLOAT16)
FLOATS = _dtypes("f4", "f8") + HALVES
COMPLEX = _dtypes("c8", "c16")
NUMERIC = [*FLOATS, *INTEGERS, *COMPLEX, BOOL]

# For ops that only move data. Item sizes of 3, 7 and 20 bytes match no machine word.
OPAQUE = _dtypes("S3", "U5", "M8[ms]", "m8[s]", [("id", "u1"), ("x", "f4"), ("tag", "S2")])

COMBINERS = ["update", "add", "sub", "mul", "div", "min", "max"]
REDUCTIONS = ["add", "mul", "min", "max", "mean", "update", "argmin", "argmax"]
# (reduce, dtype, skipna, weighted). Each costs several compilations, so other dtypes than float32
# come only where they are treated apart.
SEGMENT_CASES = [
    *((op, "float32", True, False) for op in ("add", "max", "update", "argmax", "first", "var")),
    *((op, "float32", False, False) for op in ("add", "min", "mean", "count", "first", "std")),
    *(("add", name, False, True) for name in ("float32", "float16", "complex64")),
    ("add", "float64", True, True),
    ("add", "bool", False, False),
    ("mul", "uint8", False, False),
    ("mean", "complex64", True, False),
    ("var", "int32", False, False),
    ("std", "float16", True, False),
    ("argmin", "uint64", False, False),
    ("count", "complex128", True, False),
]
# (source, target, scales): one of each kind of cast.
CASTS = [
    ("uint8", "float32", True),
    ("float32", "float32", True),
    ("int32", "float16", True),
    ("bfloat16", "float64", True),
    ("float64", "float32", False),
    ("int64", "int32", False),
    ("int8", "uint64", False),
    ("uint16", "bool", False),
    ("bool", "int8", False),
    ("uint64", "float32", False),
    ("float64", "float16", False),
    ("int64", "bfloat16", False),
    ("float16", "complex64", False),
    ("complex128", "complex64", False),
]


def native(dtype):
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def supports(op, dtype):
    """Whether a combiner or a reduction is defined on a numeric dtype."""
    if dtype.kind == "c":
        return op not in ("min", "max", "argmin", "argmax", "var", "std")
    return dtype.kind != "b" or op not in ("sub", "div")


def pairs(ops, dtypes=NUMERIC):
    """The defined (op, dtype name), for `pytest.mark.parametrize`.

    Integers of a middle width share their code with the narrowest and the widest, and each pair
    costs its own compilations, so they come with a sum and a maximum only.
    """
    return [
        (op, dtype.name)
        for op in ops
        for dtype in dtypes
        if supports(op, dtype) and (dtype not in MIDDLE_WIDTHS or op in ("add", "max"))
    ]
