"""The built-in set: calls of enough widths, strides and sizes to reach every kernel of an op.

Nothing here knows of kernels. Index depth is varied apart from row width and dtype, because
locating a row and moving it are compiled apart.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Literal, NamedTuple

from numba_tfops._backends.recording import Call, Json
from numba_tfops._backends.requests import Copy, Gather, Scatter, Sort, Sum
from numba_tfops._core.casting import check_castable
from numba_tfops._core.dtypes import kind_of
from numba_tfops._core.strides import dense_strides
from numba_tfops._core.types import Shape, Strides
from numba_tfops._ops.table import OPS
from numba_tfops._reductions.record import REDUCTIONS, Reduction, offered_reductions

from .records import named_dtype
from .selection import Filters

Arguments = dict[str, Json]

_CROWDED = (8, 1 << 20), (1 << 21, 1 << 25), (1 << 12, 1 << 20), (8, 1 << 14)
# Rows in the target, and index tuples: few and many of each, so both sparse and dense.
_SIZES = ((8, 1 << 10), (1 << 24, 1 << 10), (8, 16), (1 << 10, 8), *_CROWDED, (1 << 20, 1 << 22))
_GROUPED_SIZES = (12, 1 << 10), (12, 1 << 13), (12, 1 << 20), (1 << 16, 1 << 20)
# These get only the calls of `_grouped`, on floats.
_SELDOM_USED = ("median", "quantile", "any", "all", "logsumexp")
_NARROW_BYTES = 40  # every row width up to here is tried
_WIDE_ROWS = (64, 1024)  # in elements
_STEPS = (-1, 0, *range(1, 10), 12, 16, 24, 32, 48, 64, 256)  # between a view's elements
_POLICIES: tuple[Arguments, ...] = (
    {},
    {"wrap_negative": True},
    {"bad_indices_policy": "ignore"},
    {"bad_indices_policy": "wrap"},
)
_IN_PLACE = tuple(name for name, op in OPS.items() if op.reduction and op.target)
# What needs no other kernels than some ops do.
_SAME_KERNELS = {
    "TensorArray": ("copyto", "gather", "scatter_nd_update"),
    "at": _IN_PLACE,
    "put_along_axis": _IN_PLACE,
    "take_along_axis": ("gather", "gather_nd"),
}


def default_calls(filters: Filters) -> Iterator[Call]:
    ops = (part for op in filters.ops for part in _SAME_KERNELS.get(op, [op]))
    # Every op that copies needs the same kernels.
    for op in dict.fromkeys("copyto" if OPS[op].family is Copy else op for op in ops):
        if op == "copyto":
            yield from (Call(*call, filters.device) for call in _compound_copies(filters))
        for arguments in _FAMILIES[OPS[op].family](op, filters):
            yield Call(op, arguments, filters.device)
            if op == "copyto":  # and zeros around the same copy
                spec = {"begin": [], "end": [], "strides": None, "dy": arguments["value"]}
                yield Call(
                    "strided_slice_grad", {**spec, "shape": spec["dy"]["shape"]}, filters.device
                )


def _copies(op: str, filters: Filters) -> Iterator[Arguments]:
    yield from _shifts(filters)
    for dtype in filters.moved:
        for view in _views(dtype, max(filters.ranks)):
            yield {"destination": _array(dtype, view["shape"]), "value": view}
        for view in _padded_rows(dtype, max(filters.ranks)):
            yield {"destination": view, "value": _array(dtype, view["shape"])}
            yield {"destination": view, "value": _array(dtype, ())}


def _compound_copies(filters: Filters) -> Iterator[tuple[str, Arguments]]:
    """Casts, which go box by box, and mosaics."""
    for source, target in product(dict.fromkeys((*filters.dtypes, "uint8")), filters.dtypes):
        with suppress(TypeError):
            check_castable(named_dtype(source), named_dtype(target), "view")
            arguments = {"view": _array(source, (1 << 20,)), "dtype": target}
            yield "copy", arguments
            if kind_of(named_dtype(target)) == "f" and source in (target, "uint8"):
                yield "copy", {**arguments, "scale": _array(target, ())}
    for dtype in filters.moved[:1]:
        yield "pad", {"tensor": _array(dtype, (1 << 12, 8)), "paddings": 1}


def _shifts(filters: Filters) -> Iterator[Arguments]:
    for dtype in filters.moved[:1]:
        first, second = ({**_array(dtype, (1 << 12,)), "memory": 0, "offset": at} for at in (0, 64))
        yield {"destination": first, "value": second}


def _sums(op: str, filters: Filters) -> Iterator[Arguments]:
    for dtype, (size, _), terms in product(filters.dtypes, _SIZES, (1, 2, 20)):
        yield {"inputs": [_array(dtype, (size,))] * terms}


def _plans(op: str, filters: Filters) -> Iterator[Arguments]:
    return (case.plan() for case in _index_cases(filters))


def _array(dtype: str, shape: Shape, steps: Strides | None = None) -> Arguments:
    """`steps` are strides in elements."""
    layout: Arguments = {"dtype": dtype, "shape": shape}
    if steps is not None:
        layout["strides"] = [step * named_dtype(dtype).itemsize for step in steps]
    return layout


def _stepped(dtype: str, shape: Shape) -> Arguments:
    """Every other element."""
    return _array(dtype, shape, dense_strides(shape, 2))


def _widths(dtype: str) -> tuple[int, ...]:
    return (*range(1, max(_NARROW_BYTES // named_dtype(dtype).itemsize, 8) + 1), *_WIDE_ROWS)


def _views(dtype: str, rank: int) -> Iterator[Arguments]:
    """Views of up to `rank` axes. Lower ranks are among them, since axes merge."""
    if rank < 1:
        yield _array(dtype, ())
        return
    yield from (_array(dtype, (1 << 12,), (step,)) for step in _STEPS)
    yield from (_array(dtype, (1 << 25,), (step,)) for step in _STEPS[:4])
    for axes, last in product(range(2, rank + 1), (1, 2)):
        shape = (*(3,) * (axes - 1), 800)
        padded = dense_strides(tuple(2 * size + 1 for size in shape), 1)
        yield _array(dtype, shape, (*padded[:-1], last))
    if rank > 1:
        for columns, step in product((4, 8), _STEPS[:10]):
            yield _array(dtype, (1 << 10, columns), (1 << 10, step))
        for width in (1, 2, 4, 8, 16, 32):  # each row repeats one run
            yield _array(dtype, (64, 64, width), (width, 0, 1))
        for sides in product((2, 3, 4, 1 << 11), repeat=2):
            yield _array(dtype, sides, (1, sides[0]))


def _padded_rows(dtype: str, rank: int) -> Iterator[Arguments]:
    """Rows of each width, with a gap after each."""
    if rank > 0:
        yield _array(dtype, (1 << 12,), (2,))
    if rank > 1:
        yield from (_array(dtype, (1 << 12, width), (width + 1, 1)) for width in _widths(dtype))


class _Case(NamedTuple):
    """A number of index `tuples` into `rows` rows of `width` elements."""

    rows: int
    tuples: int
    width: int
    depth: int
    index_dtype: str
    policy: Arguments
    varied: bool = False  # whether to try it with each other form of the arguments too
    form: Literal["tuples", "axes", "strided axes"] = "tuples"

    @property
    def shape(self) -> Shape:
        return *(self.rows, *(1,) * self.depth)[: self.depth], self.width

    @property
    def indices(self) -> Json:
        if self.form == "tuples":
            return _array(self.index_dtype, (self.tuples, self.depth))
        make = _array if self.form == "axes" else _stepped
        return [make(self.index_dtype, (self.tuples,))] * self.depth

    @property
    def updates(self) -> Shape:
        return self.tuples, self.width

    def plan(self) -> Arguments:
        return {"indices": self.indices, "shape": self.shape, **self.policy}


def _index_cases(filters: Filters) -> Iterator[_Case]:
    for depth, index_dtype, policy in product(filters.depths, filters.index_dtypes, _POLICIES):
        case = _Case(*_SIZES[-1], _WIDE_ROWS[0], depth, index_dtype, policy)
        yield case
        if depth:
            yield from (case._replace(form="axes"), case._replace(form="strided axes"))


def _cases(filters: Filters, dtypes: tuple[str, ...]) -> Iterator[tuple[str, _Case]]:
    """Each kind of index for one dtype, then each dtype and row width for one kind of index."""
    depth, index_dtype = max(filters.depths), filters.index_dtypes[-1]
    yield from product(dtypes[:1], _index_cases(filters))
    if filters.device == "cuda":  # there, one kernel may do both jobs
        for dtype, case, width in product(dtypes, _index_cases(filters), (1, _WIDE_ROWS[0])):
            if not case.policy:
                yield dtype, case._replace(width=width)
    for dtype in dtypes:
        for width in _widths(dtype):
            varied = width in (1, _WIDE_ROWS[-1])
            for size in _SIZES if varied else _SIZES[:2]:
                yield dtype, _Case(*size, width, depth, index_dtype, {}, varied)
        for own in filters.index_dtypes if 1 in filters.depths else ():  # they need no locator
            yield from ((dtype, _Case(*size, 1, 1, own, {})) for size in _CROWDED)
            yield from ((dtype, _Case(*_SIZES[0], width, 1, own, {})) for width in _widths(dtype))
            yield from ((dtype, _Case(*_CROWDED[0], width, 1, own, {})) for width in (2, 3, 4))
        yield dtype, _Case(*_SIZES[1], _WIDE_ROWS[-1], depth, index_dtype, _POLICIES[2])
        yield dtype, _Case(1 << 9, 1 << 11, 3, depth, index_dtype, {})  # where a sum may be long


def _gathers(op: str, filters: Filters) -> Iterator[Arguments]:
    if op == "gather":
        filters = filters._replace(depths=(1,))
    for dtype, case in _cases(filters, filters.moved):
        indices = case.indices
        if op == "gather":
            indices = _array(case.index_dtype, (case.tuples,))
        arguments = {"params": _array(dtype, case.shape), "indices": indices, **case.policy}
        yield arguments
        if case.varied:
            yield {**arguments, "params": _stepped(dtype, case.shape)}
        if case.varied or case.rows == _SIZES[-1][0]:
            yield {**arguments, "out": _array(dtype, case.updates), "fill_value": {}}


def _scatters(op: str, filters: Filters) -> Iterator[Arguments]:
    if op == "segment_softmax":
        yield from _grouped(_floats(filters) * (filters.device == "cpu"), filters)
        return
    fixed = OPS[op].reduction
    for reduction in [fixed] if fixed else offered_reductions():
        if op == "segment_scan":
            yield from _scans(reduction.name, filters) if reduction.scans else ()
        elif reduction.name in _SELDOM_USED:
            yield from _plainly(op, reduction, filters)
        elif op == "segment_reduce":
            yield from _segments(reduction.name, filters)
        else:
            yield from _combining(op, reduction.name, filters)
    if op == "segment_reduce":
        yield from _group_bys(filters)


def _grouped(dtypes: tuple[str, ...], filters: Filters) -> Iterator[Arguments]:
    """A column, and a cube along its first axis: into few groups, and into many."""
    for dtype, (rows, tuples), width in product(dtypes, _GROUPED_SIZES, (1, _WIDE_ROWS[-1])):
        ids = _array(filters.index_dtypes[-1], (tuples,))
        yield {"data": _array(dtype, (tuples, width)), "segment_ids": ids, "num_segments": rows}


def _floats(filters: Filters) -> tuple[str, ...]:
    return tuple(name for name in filters.dtypes if kind_of(named_dtype(name)) == "f")


def _plainly(op: str, reduction: Reduction, filters: Filters) -> Iterator[Arguments]:
    options: Arguments = {"reduce": reduction.name, **({"q": 0.5} if reduction.takes_q else {})}
    if op == "segment_reduce" and (filters.device == "cpu" or not reduction.needs_segment):
        for call, skipna in product(
            _grouped(_floats(filters), filters), {False, reduction.needs_segment}
        ):
            yield {**call, **options, "skipna": skipna}


def _scans(reduce: str, filters: Filters) -> Iterator[Arguments]:
    if filters.device == "cpu" and reduce in ("add", "update"):
        for call in _grouped(filters.dtypes if reduce == "add" else _floats(filters), filters):
            yield {**call, "reduce": reduce, "skipna": reduce == "update"}


def _group_bys(filters: Filters) -> Iterator[Arguments]:
    """The usual statistics of floats with gaps, also along the last axis, and weighted means."""
    for call in _grouped(_floats(filters), filters):
        (tuples, width), dtype = call["data"]["shape"], call["data"]["dtype"]
        for reduce in ("add", "mean", "min", "max", "count", "var", "std"):
            yield {**call, "reduce": reduce, "skipna": True}
            yield {
                **call,
                "reduce": reduce,
                "skipna": True,
                "data": _array(dtype, (width, tuples)),
                "axis": 1,
            }
        yield {**call, "reduce": "mean", "weights": _array(dtype, (tuples,))}


def _segments(reduce: str, filters: Filters) -> Iterator[Arguments]:
    for dtype, case in _cases(filters._replace(depths=(1,)), filters.dtypes):
        if not _takes(reduce, dtype) or not (case.varied or case.policy or case.width <= 4):
            continue
        ids, data = _array(case.index_dtype, (case.tuples,)), _array(dtype, case.updates)
        arguments = {"data": data, "segment_ids": ids, **case.policy}
        arguments |= {"num_segments": case.rows, "reduce": reduce}
        yield arguments
        bags = {"data": data, "offsets": _array(case.index_dtype, (case.rows + 1,))}
        yield {**bags, "reduce": reduce}
        if reduce == "mean":
            yield {**arguments, "indices": ids}
        if reduce == "add":
            weighted = {**arguments, "weights": _array(dtype, (case.tuples,))}
            yield from (weighted, {**weighted, "indices": ids}, {**arguments, "indices": ids})
            yield {**bags, "weights": weighted["weights"]}
            yield {**weighted, "data": _array(dtype, (3, case.tuples)), "axis": 1}
        for lines in (3, 65):
            yield {**arguments, "data": _array(dtype, (lines, case.tuples)), "axis": 1}


def _combining(op: str, reduce: str, filters: Filters) -> Iterator[Arguments]:
    dtypes = filters.moved if reduce == "update" else filters.dtypes
    for dtype, case in _cases(filters, tuple(name for name in dtypes if _takes(reduce, name))):
        arguments = {"indices": case.indices, "updates": _array(dtype, case.updates), **case.policy}
        if op == "scatter_nd":
            arguments |= {"shape": case.shape, "reduce": reduce}
        else:
            arguments["tensor" if op.startswith("tensor") else "ref"] = _array(dtype, case.shape)
        yield arguments
        if op == "scatter_nd" and (case.varied or reduce in ("add", "mean")):
            yield {**arguments, "fill_value": {}}
        if case.varied:
            if reduce == "update" and op != "scatter_nd":
                target = "out" if op.startswith("tensor") else "ref"
                yield {**arguments, target: _stepped(dtype, case.shape)}
            yield {**arguments, "indices": {"plan": case.plan()}}
            yield {**arguments, "updates": _array(dtype, ()), "deterministic": False}
            if op.startswith("tensor") or (op == "scatter_nd" and reduce == "update"):
                yield {**arguments, "out": _array(dtype, case.shape)}


def _takes(reduce: str, dtype: str) -> bool:
    try:
        REDUCTIONS[reduce].check_defined(named_dtype(dtype), "dtype")
    except TypeError:
        return False
    return True


_FAMILIES = {Copy: _copies, Gather: _gathers, Scatter: _scatters, Sum: _sums, Sort: _plans}
