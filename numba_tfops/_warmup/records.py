"""The format of a recording: one JSON object per call. `docs/warmup.md` specifies it.

Users keep recordings in their repositories, so whatever version 1 accepts must stay accepted.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from numba_tfops._core.arguments import show
from numba_tfops._core.dtypes import NUMBERS, dtype_of, element_of
from numba_tfops._ops.table import OPS

VERSION = 1
DEVICES = ("cpu", "cuda")

_MAX_ITEMSIZE = 1 << 24  # a rehearsal does allocate single items, for fills
_TYPE_CODE = re.compile(r"[<>|]?[biufcSUVMm]\d{1,8}(\[\w{1,20}\])?")
_REFERENCES: dict[str, Any] = {"object": np.dtype(object), "StringDType": np.dtypes.StringDType()}


class Call(NamedTuple):
    """A call of a public op, with its arguments by name and as JSON values."""

    op: str
    arguments: dict[str, Any]
    device: str = "cpu"


def as_line(call: Call) -> bytes:
    fields = {"version": VERSION, "op": call.op, "device": call.device, "arguments": call.arguments}
    return json.dumps(fields, allow_nan=False).encode()


def numbered_lines(text: bytes) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank. Joining files can leave a byte order mark on any of them."""
    for number, line in enumerate(text.split(b"\n"), 1):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            yield number, line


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


def dtype_name(dtype: np.dtype) -> str:
    """What matters of `dtype` to a kernel. A record's fields do not."""
    if dtype.hasobject:
        return "StringDType" if dtype.kind == "T" else "object"
    element = element_of(dtype)
    if element and (dtype.isnative or element == "bfloat16"):
        return element
    return dtype.str if element or dtype.kind in "SUMm" else f"V{dtype.itemsize}"


def named_dtype(name: Any) -> np.dtype:
    if isinstance(name, str):
        if name in _REFERENCES:
            return _REFERENCES[name]
        if name in NUMBERS or _TYPE_CODE.fullmatch(name):
            dtype = dtype_of(name)
            if dtype.itemsize <= _MAX_ITEMSIZE:
                return dtype
    raise ValueError(f"dtype must be a name like 'float32' or a code like '<U8', got {show(name)}")
