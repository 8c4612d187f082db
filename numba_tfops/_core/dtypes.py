"""Which dtypes an op takes, and how its kernels see them."""

import sys
from typing import NamedTuple

import numpy as np

from .arguments import show
from .caches import cached_plan
from .types import DTypeLike


class Element(NamedTuple):
    """A scalar type that kernels can compute with."""

    name: str
    kind: str  # in NumPy's letters; "t" for times, which are int64 with NaT as their NaN
    size: int  # in bytes
    # The rest are names of elements. Where one does not apply, it is this element's own name.
    accumulator: str  # the type that sums and products are accumulated in
    part: str  # the type of a complex number's real and imaginary parts
    signed: str  # the signed twin of an unsigned type: its sums and products have the same bits


def _element(
    name: str, kind: str, size: int, *, accumulator: str = "", part: str = "", signed: str = ""
) -> Element:
    return Element(
        name, kind, size, accumulator=accumulator or name, part=part or name, signed=signed or name
    )


TIME = "time"
_ROWS = (
    _element("bool", "b", 1),
    *(_element(f"int{8 * size}", "i", size) for size in (1, 2, 4, 8)),
    *(_element(f"uint{8 * size}", "u", size, signed=f"int{8 * size}") for size in (1, 2, 4, 8)),
    _element("float16", "f", 2, accumulator="float32"),
    _element("bfloat16", "f", 2, accumulator="float32"),
    _element("float32", "f", 4),
    _element("float64", "f", 8),
    _element("complex64", "c", 8, part="float32"),
    _element("complex128", "c", 16, part="float64"),
    _element(TIME, "t", 8),
)
ELEMENTS = {element.name: element for element in _ROWS}
NUMBERS = tuple(name for name in ELEMENTS if name != TIME)  # each is also a dtype's name
HALVES = tuple(name for name in ELEMENTS if ELEMENTS[name].accumulator != name)
STRING_KINDS = "SUT"
INT32, INT64, FLOAT64 = map(np.dtype, (np.int32, np.int64, np.float64))


@cached_plan
def element_of(dtype: np.dtype) -> str | None:
    """The element of a dtype of bools or numbers, in either byte order; None for any other."""
    return dtype.name if dtype.name in NUMBERS else None


def kind_of(dtype: np.dtype) -> str:
    """`dtype.kind`, except that bfloat16 is a float."""
    element = element_of(dtype)
    return ELEMENTS[element].kind if element else dtype.kind


def itemsize_of(element: str) -> int:
    return ELEMENTS[element].size


def accumulator_of(element: str) -> str:
    return ELEMENTS[element].accumulator


def native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def widened(dtype: np.dtype) -> np.dtype:
    """The dtype that sums and products of `dtype` are carried in."""
    element = element_of(dtype)
    return np.dtype(accumulator_of(element)) if element else native(dtype)


@cached_plan
def field_runs(dtype: np.dtype) -> tuple[tuple[int, int], ...]:
    """The (offset, size) of each run of bytes in an element that is not padding.

    Padding must not be written: in a view of some of a record's fields, it holds the other fields.
    """
    if dtype.subdtype and dtype.base.names:
        starts = range(0, dtype.itemsize, dtype.base.itemsize or 1)
        parts = [(dtype.base, start) for start in starts]
    elif dtype.fields is not None:
        parts = [field[:2] for field in dtype.fields.values()]
    else:
        return ((0, dtype.itemsize),) if dtype.itemsize else ()
    runs: list[tuple[int, int]] = []
    for start, size in sorted((at + x, n) for part, at in parts for x, n in field_runs(part)):
        if runs and start <= sum(runs[-1]):
            first, length = runs.pop()
            start, size = first, max(length, start + size - first)
        runs.append((start, size))
    return tuple(runs)


def integer_range(dtype: np.dtype) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return limits.min, limits.max


def dtype_of(value: DTypeLike, name: str = "dtype") -> np.dtype:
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
    if name == "bfloat16" and not sys.modules.get("ml_dtypes"):
        try:
            import ml_dtypes  # noqa: F401  (teaches NumPy the name)
        except ImportError as error:
            raise ImportError("bfloat16 needs ml_dtypes: pip install ml_dtypes") from error
    return np.dtype(name)


def variant_of(dtype: np.dtype) -> int:
    """A number that tells apart dtypes that compare equal.

    They may differ in metadata or alignment, or as `long` and `long long` do. The number may be
    the dtype's `id`, so a cache key that holds it must also hold the dtype, to keep that alive.
    """
    return dtype.num if dtype.metadata is None and dtype.names is None else id(dtype)
