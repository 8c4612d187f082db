"""Which dtypes an op takes, and how its kernels see them."""

import sys
from functools import lru_cache
from typing import Any

import numpy as np

from .arguments import PLAN_CACHE_SIZE, show

# The elements that kernels compute with, and the kind of each in NumPy's letters.
KINDS = {
    "bool": "b",
    **{f"int{bits}": "i" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": "u" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("float16", "bfloat16", "float32", "float64"), "f"),
    **dict.fromkeys(("complex64", "complex128"), "c"),
}
HALVES = ("float16", "bfloat16")
STRING_KINDS = "SUT"
ARG_FORMS = ("argmin", "argmax")

# The kinds that each combining op takes. "update" only moves data, and takes any.
_OP_KINDS = {
    **dict.fromkeys(("add", "mul", "mean"), "biufc"),
    **dict.fromkeys(("sub", "div"), "iufc"),
    **dict.fromkeys(("min", "max", *ARG_FORMS), "biuf"),
}


@lru_cache(PLAN_CACHE_SIZE)
def element_of(dtype: np.dtype) -> str | None:
    """The key in `KINDS` for `dtype`, in either byte order; None if kernels only move it."""
    return dtype.name if dtype.name in KINDS else None


def kind_of(dtype: np.dtype) -> str:
    """`dtype.kind`, except that bfloat16 is a float."""
    return KINDS.get(element_of(dtype) or "", dtype.kind)


def itemsize_of(element: str) -> int:
    return 2 if element in HALVES else np.dtype(element).itemsize


def native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


@lru_cache(PLAN_CACHE_SIZE)
def check_combinable(op: str, dtype: np.dtype, name: str) -> None:
    """Check that `op` is defined for the dtype of the argument `name`."""
    if op != "update" and KINDS.get(element_of(dtype) or "", "?") not in _OP_KINDS[op]:
        raise TypeError(f"{op} is not defined for {name} of dtype {dtype}")


def dtype_of(value: Any, name: str = "dtype") -> np.dtype:
    """A NumPy dtype from one of NumPy's, TensorFlow's or PyTorch's ways to name it."""
    try:
        if value is None:
            raise TypeError
        if type(value).__module__ == "torch":
            return _named(str(value).removeprefix("torch."))
        if hasattr(value, "as_numpy_dtype"):  # TensorFlow's
            return np.dtype(value.as_numpy_dtype)
        return _named(value) if isinstance(value, str) else np.dtype(value)
    except (TypeError, ValueError, SyntaxError):
        raise TypeError(f"{name} must name a dtype, got {show(value)}") from None


def _named(name: str) -> np.dtype:
    if name == "bfloat16" and "ml_dtypes" not in sys.modules:
        try:
            import ml_dtypes  # noqa: F401  (teaches NumPy the name)
        except ImportError as error:
            raise ImportError("bfloat16 needs ml_dtypes: pip install ml_dtypes") from error
    return np.dtype(name)
