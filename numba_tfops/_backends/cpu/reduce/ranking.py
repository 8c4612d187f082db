"""The grouped engine's kernel for a reduction that needs its whole segment. As a plain loop:

    for row, positions in segments:
        values = sorted(updates[positions])
        result[row] = pick(len(values), values.__getitem__)

Nothing is really sorted. Each value becomes an int64 *key* of the same order, and a rank is found
among the keys by selection.
"""

from numba import types

from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._reductions.arithmetic import Number, Value
from numba_tfops._reductions.casts import F64, I64, part_type
from numba_tfops._reductions.record import Recipe

from ..indices.locate import locate_block
from ..indices.segments import SHUFFLED, STARTS
from ..language.intrinsics import WORD, Builder, emit_invoke, emits
from ..language.memory import load_word, store_word
from ..language.tables import Operands, Raw, Words, address, job_kernel, stack
from ..runtime.compiler import Function, helper
from .cells import Columns, piece_offsets
from .grouped import Grouped, row_offset, segments_of

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1  # NaN and NaT have the highest key


@helper
def _select(keys: Raw, count: int, rank: int) -> int:
    """The key of a rank, by Hoare's method. The pivots are spread so that no order is slow."""
    low, high, rank, turn = 0, count - 1, min(max(rank, 0), count - 1), 0
    while low < high:
        turn += 0x9E3779B1
        pivot, left, right = load_word(keys + WORD * (low + turn % (high - low + 1))), low, high
        while left <= right:
            while load_word(keys + WORD * left) < pivot:
                left += 1
            while load_word(keys + WORD * right) > pivot:
                right -= 1
            if left <= right:
                moved = load_word(keys + WORD * left)
                store_word(keys + WORD * left, load_word(keys + WORD * right))
                store_word(keys + WORD * right, moved)
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return load_word(keys + WORD * rank)


def _flipped(b: Builder, kind: str, word: Value) -> Value:
    """Between the bits of a number and its key, in either direction."""
    if kind == "f":  # the more negative a float, the higher its other bits
        return b.xor(word, b.lshr(b.ashr(word, I64(63)), I64(1)))
    return b.xor(word, I64(_LOWEST)) if kind == "u" else word


def _emit_key(cells: Columns, number: Number) -> Value:
    b, kind, value = cells.b, cells.kind, cells.b.extract_element(number[0], I64(0))
    if kind == "f":
        word = b.bitcast(b.fpext(value, F64), I64)
    else:
        word = b.zext(value, I64) if kind in "bu" else b.sext(value, I64)
    is_known = b.extract_element(cells.is_known(number), I64(0))
    return b.select(is_known, _flipped(b, kind, word), I64(_HIGHEST))


def _emit_number(cells: Columns, key: Value) -> Number:
    b, of = cells.b, part_type(cells.recipe.working)
    word = _flipped(b, cells.kind, key)
    if cells.kind == "t":
        word = b.select(cells.compare("==", key, _HIGHEST), I64(_LOWEST), key)
    return [
        cells.spread(
            b.fptrunc(b.bitcast(word, F64), of) if cells.kind == "f" else b.trunc(word, of)
        )
    ]


@job_kernel
def pick(*constants: int | str) -> Function:
    """A unit is an entry, and does the segments that start there. `keys` has a word for each."""
    recipe, new_word = Recipe.of(constants), stack(Words, 1)
    skips = recipe.skipna

    @emits(types.int64)
    def key_of(b: Builder, update: Value, column: Value) -> Value:
        cells = Columns(b, recipe, 1, column)
        return _emit_key(cells, cells.read_update(update, update))

    @emits(types.void)
    def finish(
        b: Builder, to: Value, column: Value, keys: Value, count: Value, fill: Value
    ) -> None:
        cells = Columns(b, recipe, 1, column)

        def ranked(rank: Value) -> Number:
            return _emit_number(cells, emit_invoke(b.context, b, _select, keys, count, rank))

        with b.if_else(cells.compare("==", count, 0)) as (empty, otherwise):
            with empty:
                cells.write_target(to, cells.read_fill(fill))
            with otherwise:
                cells.write_target(to, recipe.reduction.pick(cells, count, ranked))

    def run(
        plan: Grouped,
        target: Raw,
        keys: Words,
        updates: Raw,
        groups: Words,
        fill: Raw,
        sources: Operands,
        start: int,
        stop: int,
    ) -> int:
        given = plan.updates
        located = new_word()
        first, last = segments_of(plan, groups, start, stop)
        for segment in range(first, last):
            begin, end = groups[STARTS + segment], groups[STARTS + segment + 1]
            row, own = target + row_offset(plan, groups, segment), keys[begin:]
            for cell in range(given.pieces * given.columns):
                (piece, column), count = divmod(cell, given.columns), 0
                to, values, _, _ = piece_offsets(given, piece)
                for entry in range(begin, end):
                    position = groups[plan.layout.positions + entry] if groups[SHUFFLED] else entry
                    located[0] = position * given.step
                    if (
                        given.source_size
                        and locate_block(given.sources, sources, position, 1, located)[0]
                    ):
                        return position
                    own[count] = key_of(updates + given.low + values + located[0], column)
                    count += not skips or own[count] != _HIGHEST
                finish(row + to, column, address(own), count, fill)
        return NO_FAULT

    return run
