"""Cut a scatter into parts, each a range of destinations and a range of columns.

One thread does a part, in index order, so the result is a serial loop's however they are cut.
"""

from typing import NamedTuple

from llvmlite import ir
from numba import types

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._reductions.arithmetic import splat

from ..indices.locate import DROPPED, MAX_AHEAD, Locator, locate_block
from ..language.intrinsics import (
    I8,
    I64,
    WORD,
    Builder,
    Value,
    Vector,
    emit_call,
    emits,
)
from ..language.memory import load_line, store_line
from ..language.tables import (
    Mutable,
    Operands,
    Table,
    Words,
    address,
    job_kernel,
)
from ..runtime import machine
from ..runtime.compiler import Function, helper

_LANES = machine.LINE // WORD
_WORDS, _FLAGS = ir.VectorType(I64, _LANES), ir.VectorType(ir.IntType(1), _LANES)
_EVERY_LANE = (1 << _LANES) - 1
_COMPRESSES = "avx512f" in machine.features()


class Part(Mutable):
    low: int  # of the offsets that it owns
    high: int
    first_column: int
    columns: int  # 0 for a place that holds no part
    owner: int  # its place among the distinct ranges of offsets


class Balance(NamedTuple):
    tuples: int
    samples: int
    threads: int
    columns: int
    grain: int  # the columns in a cache line
    most_splits: int  # of one range of offsets, by columns
    locator: Locator


@helper
def _sample(plan: Balance, indices: Operands, samples: Words) -> int:
    """Put the sorted offsets of indices from all over in `samples`, and give their number."""
    wanted, count = min(plan.samples, plan.tuples), 0
    for at in range(wanted):
        # Jittered, so that no period in the indices lines up with the samples.
        jitter = (at * 0x9E3779B1 >> 8) % (plan.tuples // wanted + 1)
        position = min(plan.tuples * at // wanted + jitter, plan.tuples - 1)
        locate_block(plan.locator, indices, position, 1, samples[count:])
        count += samples[count] != DROPPED
    gap = count
    while gap > 1:  # Shell's sort
        gap = gap // 3 + 1 if gap > 2 else 1
        for at in range(gap, count):
            offset, to = samples[at], at
            while to >= gap and samples[to - gap] > offset:
                samples[to] = samples[to - gap]
                to -= gap
            samples[to] = offset
    return count


@job_kernel
def balance() -> Function:
    """Cut at quantiles of a sample, and split an owner of a hot row by columns. It is one unit.

    `parts` has two places for each thread, whose first places are filled first. `bounds` gets the
    number of owners, and then each one's lowest offset.
    """

    def run(
        plan: Balance,
        parts: Table[Part],
        bounds: Words,
        samples: Words,
        indices: Operands,
        start: int,
        stop: int,
    ) -> int:
        threads, count = plan.threads, _sample(plan, indices, samples)
        for place in range(2 * threads):
            parts[place].columns = 0
        owner = placed = low = first = 0  # `first` is the owner's first sample
        for turn in range(1, threads + 1):
            end, high = count, NO_FAULT
            if turn < threads:
                end = count * turn // threads
                while end > first and samples[end - 1] == samples[end]:
                    end -= 1
                if end <= first:
                    continue
                high = samples[end]
            share = (2 * (end - first) * threads + count) // (2 * max(count, 1))
            splits = min(max(share, 1), plan.most_splits)
            step = -(-plan.columns // (splits * plan.grain)) * plan.grain
            for column in range(0, plan.columns, step):
                part = parts[2 * placed if placed < threads else 2 * (placed - threads) + 1]
                part.low, part.high, part.owner = low, high, owner
                part.first_column, part.columns = column, min(step, plan.columns - column)
                placed += 1
            bounds[1 + owner] = low
            owner, low, first = owner + 1, high, end
        bounds[0] = owner
        return NO_FAULT

    return run


@emits(types.int64)
def _owned_lanes(builder: Builder, line: Value, low: Value, span: Value) -> Value:
    offsets = builder.sub(builder.bitcast(line, _WORDS), splat(builder, low, _LANES))
    flags = builder.icmp_unsigned("<", offsets, splat(builder, span, _LANES))
    return builder.zext(builder.bitcast(flags, I8), I64)


@emits(Vector(_WORDS))
def _counting(builder: Builder, first: Value) -> Value:
    return builder.add(splat(builder, first, _LANES), ir.Constant(_WORDS, [*range(_LANES)]))


@emits(Vector(_WORDS))
def _compressed(builder: Builder, line: Value, lanes: Value) -> Value:
    """The words in these lanes, moved to the front. Without the instruction, all must be chosen."""
    words = builder.bitcast(line, _WORDS)
    if not _COMPRESSES:
        return words
    flags = builder.bitcast(builder.trunc(lanes, I8), _FLAGS)
    return emit_call(builder, "llvm.x86.avx512.mask.compress.v8i64", _WORDS, words, words, flags)


@emits(types.int64)
def _bit_count(builder: Builder, bits: Value) -> Value:
    return builder.ctpop(bits)


@helper
def keep_owned(part: Part, offsets: Words, positions: Words, count: int) -> int:
    """Move the offsets that `part` owns to the front, note where each was, and count them."""
    low, span, owned = part.low, part.high - part.low, 0
    for first in range(0, count, _LANES):  # lists of offsets have spare entries
        line = load_line(address(offsets[first:]))
        lanes = _owned_lanes(line, low, span) & _EVERY_LANE >> max(first + _LANES - count, 0)
        if lanes == _EVERY_LANE or (_COMPRESSES and lanes):
            store_line(address(offsets[owned:]), _compressed(line, lanes))
            store_line(address(positions[owned:]), _compressed(_counting(first), lanes))
            owned += _bit_count(lanes)
        elif lanes:
            for lane in range(_LANES):  # no branch: the next entry overwrites one not owned
                offsets[owned], positions[owned] = offsets[first + lane], first + lane
                owned += lanes >> lane & 1
    for spare in range(
        owned, owned + MAX_AHEAD, _LANES
    ):  # so that no other part's rows are prefetched
        store_line(address(offsets[spare:]), _counting(offsets[0]))
    return owned
