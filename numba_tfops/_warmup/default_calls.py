"""The built-in set: calls of enough widths, strides and sizes to reach every kernel of an op.

Nothing here knows of kernels. Index depth is varied apart from row width and dtype, because
locating a row and moving it are compiled apart.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from .._dtypes import ARG_FORMS, check_combinable
from .._plan.views import dense_strides
from .._types import Shape, Strides
from .records import COPIES, SCATTERS, Call, named_dtype
from .selection import Filters

Arguments = dict[str, Any]

# Rows in the target, and index tuples: few and many of each, so both sparse and dense.
_SIZES = ((8, 16), (1 << 10, 8), (1 << 20, 1 << 10), (1 << 20, 1 << 22))
_NARROW_BYTES = 40  # every row width up to here is tried
_WIDE_ROWS = (64, 1024)  # in elements
_STEPS = (-1, 0, *range(1, 10), 12, 16, 24, 32, 48, 64, 256)  # between a view's elements
_POLICIES: tuple[Arguments, ...] = (
    {},
    {"wrap_negative": True},
    {"bad_indices_policy": "ignore"},
    {"bad_indices_policy": "wrap"},
)
_REDUCTIONS = ("add", "mul", "min", "max", "mean", "update", *ARG_FORMS)
_WHOLE = {"begin": [], "end": [], "strides": None}
# A TensorArray needs what these do.
_TENSOR_ARRAY = ("copyto", "gather", "scatter_nd_update")


def default_calls(filters: Filters) -> Iterator[Call]:
    ops = (part for op in filters.ops for part in (_TENSOR_ARRAY if op == "TensorArray" else [op]))
    for op in dict.fromkeys(ops):
        for arguments in _arguments(op, filters):
            yield Call(op, arguments, filters.device)


def _arguments(op: str, filters: Filters) -> Iterator[Arguments]:
    if op in COPIES:
        for dtype in filters.moved:
            for view in _views(dtype, max(filters.ranks)):
                yield _copying(op, view)
    elif op == "add_n":
        for dtype, (size, _), terms in product(filters.dtypes, _SIZES, (1, 2, 20)):
            yield {"inputs": [_array(dtype, (size,))] * terms}
    elif op == "plan_indices":
        for case in _index_cases(filters, (1,)):
            yield case.plan()
    elif op.startswith("gather"):
        yield from _gathers(op, filters)
    else:
        for combiner in _REDUCTIONS if op == "scatter_nd" else SCATTERS:
            if op == "scatter_nd" or op.endswith(f"_{combiner}"):
                yield from _scatters(op, combiner, filters)


def _array(dtype: str, shape: Shape, steps: Strides | None = None) -> Arguments:
    """`steps` are strides in elements."""
    layout: Arguments = {"dtype": dtype, "shape": shape}
    if steps is not None:
        layout["strides"] = [step * named_dtype(dtype).itemsize for step in steps]
    return layout


def _widths(dtype: str) -> tuple[int, ...]:
    return (*range(1, max(_NARROW_BYTES // named_dtype(dtype).itemsize, 8) + 1), *_WIDE_ROWS)


def _views(dtype: str, rank: int) -> Iterator[Arguments]:
    """Views of up to `rank` axes. Lower ranks are among them, since axes merge."""
    if rank < 1:
        yield _array(dtype, ())
        return
    for size, step in product((1 << 10, 1 << 25), _STEPS):
        yield _array(dtype, (size,), (step,))
    for axes, last in product(range(2, rank + 1), (1, 2)):
        shape = (*(3,) * (axes - 1), 200)
        padded = dense_strides(tuple(2 * size + 1 for size in shape), 1)
        yield _array(dtype, shape, (*padded[:-1], last))
    if rank > 1:
        for width in _widths(dtype):
            for step in (width + 1, -width, width + 256):
                yield _array(dtype, (1 << 10, width), (step, 1))
            yield _array(dtype, (1 << 10, width), (width, -1))
        for rows, columns in product((3, 256), repeat=2):
            yield _array(dtype, (rows, columns), (1, rows))


def _copying(op: str, view: Arguments) -> Arguments:
    """A call of `op` that copies all of `view`."""
    shape, dense = view["shape"], _array(view["dtype"], view["shape"])
    others: dict[str, Arguments] = {
        "strided_slice": _WHOLE,
        "strided_slice_grad": {"shape": shape, **_WHOLE},
        "strided_slice_assign": {"ref": dense, **_WHOLE},
        "tensor_strided_slice_update": {"input": dense, **_WHOLE},
        "copy": {},
        "copyto": {"destination": dense},
        "broadcast_to": {"shape": shape},
        "reverse": {"axis": []},
    }
    return {COPIES[op]: view, **others[op]}


class _Case:
    """`count` index tuples into about `rows` rows of `row` elements."""

    def __init__(
        self, size: tuple[int, int], depth: int, row: Shape, index_dtype: str, policy: Arguments
    ) -> None:
        rows, count = size
        self.shape = (rows, *(2,) * (depth - 1), *row) if depth else row
        self.indices = _array(index_dtype, (count, depth))
        self.updates = (count, *row)
        self.policy = policy

    def plan(self) -> Arguments:
        return {"indices": self.indices, "shape": self.shape, **self.policy}


def _index_cases(filters: Filters, row: Shape) -> Iterator[_Case]:
    sizes = _SIZES[0], _SIZES[-1]
    for size, depth, *rest in product(sizes, filters.depths, filters.index_dtypes, _POLICIES):
        yield _Case(size, depth, row, *rest)


def _cases(filters: Filters, dtypes: tuple[str, ...]) -> Iterator[tuple[str, _Case]]:
    """Each kind of index for one dtype, then each dtype and row width for one kind of index."""
    depth, index_dtype = max(filters.depths), filters.index_dtypes[-1]
    # A GPU's kernel does both jobs, so there the kinds of index go with every dtype.
    for dtype in dtypes if filters.device == "cuda" else dtypes[:1]:
        for case in _index_cases(filters, _WIDE_ROWS[:1]):
            yield dtype, case
    for dtype in dtypes:
        for width in _widths(dtype):
            varied = width == 1 or width in _WIDE_ROWS
            for size in _SIZES if varied else _SIZES[:1]:
                yield dtype, _Case(size, depth, (width,), index_dtype, {})
        yield dtype, _Case(_SIZES[2], depth, _WIDE_ROWS[-1:], index_dtype, _POLICIES[2])


def _gathers(op: str, filters: Filters) -> Iterator[Arguments]:
    if op == "gather":
        filters = filters._replace(depths=(1,))
    for dtype, case in _cases(filters, filters.moved):
        indices = case.indices
        if op == "gather":
            indices = _array(indices["dtype"], case.updates[:1])
        arguments = {"params": _array(dtype, case.shape), "indices": indices, **case.policy}
        yield arguments
        yield {**arguments, "out": _array(dtype, case.updates), "fill_value": {}}


def _scatters(op: str, combiner: str, filters: Filters) -> Iterator[Arguments]:
    dtypes = filters.moved if combiner == "update" else filters.dtypes
    for dtype, case in _cases(filters, tuple(name for name in dtypes if _takes(combiner, name))):
        arguments = {"indices": case.indices, "updates": _array(dtype, case.updates), **case.policy}
        variants: list[Arguments] = []
        if op == "scatter_nd":
            arguments |= {"shape": case.shape, "reduce": combiner}
            variants.append({"fill_value": {}})
        else:
            arguments["tensor" if op.startswith("tensor") else "ref"] = _array(dtype, case.shape)
        if case.updates[-1] in (1, *_WIDE_ROWS) and not case.policy:
            variants += [{"indices": {"plan": case.plan()}}, {"updates": _array(dtype, ())}]
            variants += [{"deterministic": False}] * (filters.device == "cuda")
            if op.startswith("tensor") or (op == "scatter_nd" and combiner == "update"):
                variants.append({"out": _array(dtype, case.shape)})
        yield arguments
        yield from ({**arguments, **variant} for variant in variants)


def _takes(combiner: str, dtype: str) -> bool:
    try:
        check_combinable(combiner, named_dtype(dtype), "dtype")
    except TypeError:
        return False
    return True
