"""Binary search in int64 words."""

from collections.abc import Callable

from numba.cuda import cgutils

from numba_tfops._reductions.arithmetic import Value

from .intrinsics import I64, INT, INTS, Builder, emitted


def word(b: Builder, words: Value, at: Value) -> Value:
    return b.load(b.gep(words, [at]))


def emit_bisect(b: Builder, low: Value, high: Value, is_before: Callable[[Value], Value]) -> Value:
    """The first place from `low` up to `high` that is not before what is sought; or else `high`."""
    first, end = (cgutils.alloca_once_value(b, bound) for bound in (low, high))
    test, halve, done = (b.append_basic_block() for _ in range(3))
    b.branch(test)
    b.position_at_end(test)
    low, high = b.load(first), b.load(end)
    b.cbranch(b.icmp_signed("<", low, high), halve, done)
    b.position_at_end(halve)
    middle = b.lshr(b.add(low, high), I64(1))
    goes_up = is_before(middle)
    b.store(b.select(goes_up, b.add(middle, I64(1)), low), first)
    b.store(b.select(goes_up, high, middle), end)
    b.branch(test)
    b.position_at_end(done)
    return low


@emitted(INT, INTS, INT, INT)
def first_at_least(b: Builder, entries: Value, count: Value, bound: Value) -> Value:
    return emit_bisect(b, I64(0), count, lambda at: b.icmp_signed("<", word(b, entries, at), bound))
