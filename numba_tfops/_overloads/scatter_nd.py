"""`scatter_nd`, as emitted code."""

import numpy as np
from numba import types

from numba_tfops._codegen.arithmetic import Arithmetic, Value
from numba_tfops._core.combiners import ADD, COMBINERS, reduction_of
from numba_tfops._core.dtypes import STRING_KINDS

from . import elements
from .arguments import Argument
from .indices import read_indices
from .scatter import Scatter, checked_scatters
from .views import View, each, fill, new_result, result_type
from .words import Word

_INT64, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)
_NO_WINNER = elements.constant(np.array(-1, _INT64))


def scatter_nd(
    indices: Argument,
    updates: Argument,
    shape: Argument,
    reduce: Argument,
    fill_value: Argument,
    dtype: Argument,
    out: Argument,
    bad_indices_policy: Argument,
    wrap_negative: Argument,
    deterministic: Argument,
) -> Argument | types.Array:
    code, op, sizes = indices.code, reduction_of(reduce.literal()).name, shape.shape()
    deterministic.flag()  # a serial loop suits either value
    if dtype.given:
        reduced = dtype.dtype()
    else:
        reduced = (
            (out if out.given and COMBINERS[op].finish != "position" else updates).read().dtype
        )
    values = updates.read_for(reduced)
    if op == "mean" and reduced.kind in "biu":
        reduced = _FLOAT64
    if op == "add" and reduced.kind in STRING_KINDS:
        raise TypeError(f"updates of dtype {reduced} cannot be concatenated in compiled code")
    COMBINERS[op].check_defined(reduced, "updates")
    result = _INT64 if COMBINERS[op].finish == "position" else reduced
    padding = (
        _NO_WINNER
        if COMBINERS[op].finish == "position" and not fill_value.given
        else fill_value.fill(result)
    )
    tuples = read_indices(indices, bad_indices_policy, wrap_negative, positions=True)
    given = out.output(sizes, result)
    for scatter in checked_scatters(tuples, values, reduced, sizes, "shape"):
        tuples.check(scatter.dims, sizes)
        if op == "mean":
            notes = View.scratch(code, _INT64, scatter.dims)
        elif COMBINERS[op].finish == "position":
            notes = View.scratch(code, reduced, sizes)
        if given is None:
            target = new_result(code, result, sizes)
        else:
            target, scatter = given, scatter.apart(given)
        fill(target, padding)
        if op == "mean":
            _mean(scatter, target, notes)
        elif COMBINERS[op].finish == "position":
            _contest(op.removeprefix("arg"), scatter, target, notes)
        else:
            if op != "update" and (op != "add" or fill_value.given):
                _start(scatter, target, elements.constant(COMBINERS[op].start(reduced)))
            scatter.apply(op, target)
    return out if out.given else result_type(result, len(sizes))


def _start(scatter: Scatter, target: View, value: Value) -> None:
    """Set the rows that an update will reach, so that the fill takes no part."""
    with scatter.indices.hits(scatter.dims) as (_, cell):
        fill(target.at(cell), value)


def _mean(scatter: Scatter, target: View, counts: View) -> None:
    code, dtype, hits = target.code, target.dtype, scatter.indices.hits
    builder, zero = code.builder, code.word(0).value
    _start(scatter, target, elements.constant(ADD.start(dtype)))
    _start(scatter, counts, zero)
    scatter.apply("add", target)
    with hits(scatter.dims) as (_, cell):
        tally = counts.at(cell).data
        elements.store(tally, _INT64, (elements.load_word(tally, _INT64) + 1).value)
    with hits(scatter.dims) as (_, cell):
        tally = counts.at(cell).data
        count = elements.load_word(tally, _INT64)

        def divide(address: Word) -> None:
            total = elements.load(address, dtype)
            parts = total if dtype.kind == "c" else (total,)
            means = [builder.fdiv(part, builder.sitofp(count.value, part.type)) for part in parts]
            elements.store(address, dtype, means if dtype.kind == "c" else means[0])

        with code.when(count > 0):
            each([target.at(cell)], divide)
            elements.store(tally, _INT64, zero)  # so that a row is divided once


def _contest(op: str, scatter: Scatter, winners: View, best: View) -> None:
    code, dtype = winners.code, scatter.dtype
    _start(scatter, winners, _NO_WINNER)
    with scatter.indices.hits(scatter.dims) as (where, cell):
        position = code.word(0)
        for coordinate, size in zip(where, scatter.indices.outer, strict=True):
            position = position * size + coordinate

        def challenge(winner: Word, record: Word, update: Word) -> None:
            value = scatter.load(update)
            first = elements.load_word(winner, _INT64) < 0
            # Until the first update arrives, the record is uninitialised memory.
            old = code.builder.select(first.value, value, elements.load(record, dtype))
            wins = Arithmetic(code.builder).beats(op, dtype.kind, value, old)
            with code.when(first | code.word(wins)):
                elements.store(record, dtype, value)
                elements.store(winner, _INT64, position.value)

        each([winners.at(cell), best.at(cell), scatter.updates_at(where)], challenge, hot=False)
