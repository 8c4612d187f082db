"""Read a recording: one JSON object per call. `docs/warmup.md` specifies the format.

Users keep recordings in their repositories, so whatever version 1 accepts must stay accepted.
"""

import json
import re

import numpy as np

from numba_tfops._backends.recording import VERSION, Call
from numba_tfops._core.arguments import show
from numba_tfops._core.dtypes import NUMBERS, dtype_of
from numba_tfops._ops.table import OPS

DEVICES = ("cpu", "cuda")

_MAX_ITEMSIZE = 1 << 24  # a rehearsal does allocate single items, for fills
_TYPE_CODE = re.compile(r"[<>|]?[biufcSUVMm]\d{1,8}(\[\w{1,20}\])?")
_REFERENCES: dict[str, np.dtype] = {
    "object": np.dtype(object),
    "StringDType": np.dtypes.StringDType(),
}


def parse(line: bytes) -> Call:
    """The call on a line. Its arguments are checked as it is rehearsed."""
    try:
        fields = json.loads(line.decode())
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg} (column {error.colno})") from None
    except (UnicodeError, RecursionError):
        raise ValueError("not JSON in UTF-8") from None
    if not isinstance(fields, dict):
        raise ValueError(f"expected a JSON object, got {show(fields)}")
    version, op, device, arguments = map(fields.get, ("version", "op", "device", "arguments"))
    if type(version) is not int or version != VERSION:
        raise ValueError(f"this release reads records of version {VERSION}, got {show(version)}")
    if not isinstance(op, str) or op not in OPS:
        raise ValueError(f"op must name an op of numba_tfops, got {show(op)}")
    if device not in DEVICES:
        raise ValueError(f"device must be one of {', '.join(DEVICES)}, got {show(device)}")
    if not isinstance(arguments, dict):
        raise ValueError(f"arguments must be a JSON object, got {show(arguments)}")
    return Call(op, arguments, device)


def named_dtype(name: object) -> np.dtype:
    if isinstance(name, str):
        if name in _REFERENCES:
            return _REFERENCES[name]
        if name in NUMBERS or _TYPE_CODE.fullmatch(name):
            dtype = dtype_of(name)
            if dtype.itemsize <= _MAX_ITEMSIZE:
                return dtype
    raise ValueError(f"dtype must be a name like 'float32' or a code like '<U8', got {show(name)}")
