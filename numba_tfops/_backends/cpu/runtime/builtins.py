"""`range`, `min` and `max` for words. Numba's own are a third of all the IR in a kernel."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

_WORD = ir.IntType(64)


class _Range(types.SimpleIteratorType):
    """It points to the next value, the end and the step."""


_RANGE = _Range("numba_tfops_range", types.int64)
register_model(_Range)(
    lambda manager, of: models.PrimitiveModel(manager, of, ir.ArrayType(_WORD, 3).as_pointer())
)


def _of_words(result: types.Type, emit: Callable[..., Any]) -> Any:
    """An intrinsic of any number of words."""

    def typed(context: Any, *words: Any) -> Any:
        arguments = types.StarArgTuple([types.int64] * len(words))
        return result(arguments), lambda _, b, __, values: emit(
            b, *cgutils.unpack_tuple(b, values[0])
        )

    return intrinsic(typed)


def _start(b: Any, *bounds: Any) -> Any:
    start, stop, step = (*(_WORD(0),) * (len(bounds) == 1), *bounds, _WORD(1))[:3]
    return cgutils.alloca_once_value(b, cgutils.pack_array(b, [start, stop, step]))


@lower_builtin("iternext", _Range)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, b: Any, signature: Any, values: Any, result: Any) -> None:
    state = b.load(values[0])
    at, stop, step = cgutils.unpack_tuple(b, state, 3)
    rises = b.icmp_signed(">", step, _WORD(0))
    result.set_valid(b.select(rises, b.icmp_signed("<", at, stop), b.icmp_signed(">", at, stop)))
    result.yield_(at)
    b.store(b.insert_value(state, b.add(at, step, flags=["nsw"]), 0), values[0])


def _extreme(relation: str) -> Any:
    def emit(b: Any, *words: Any) -> Any:
        return reduce(lambda x, y: b.select(b.icmp_signed(relation, y, x), y, x), words)

    return _of_words(types.int64, emit)


STAND_INS = {"range": _of_words(_RANGE, _start), "min": _extreme("<"), "max": _extreme(">")}
