"""One record for each op. Declaring an op is all that the warm-up and the recorder need."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar, get_args, get_origin

from numba_tfops._backends.repeats import repeatable
from numba_tfops._core.combiners import Combiner
from numba_tfops._core.types import A, ArrayLike

Function = TypeVar("Function", bound=Callable[..., Any])


class Op(NamedTuple):
    function: Callable[..., Any]  # the general route, which checks everything
    public: Callable[..., Any]  # what users call
    family: type  # of the request that it makes
    arrays: frozenset[str]  # the parameters that take arrays
    lists: frozenset[str]  # those of them that take any number
    combiner: Combiner | None  # if its name fixes one


OPS: dict[str, Op] = {}


def op(family: type, combiner: Combiner | None = None) -> Callable[[Function], Function]:
    """Declare a public op: a function that reads its arguments, and runs one request."""

    def declare(function: Function) -> Function:
        hints = inspect.get_annotations(function)
        arrays = frozenset(name for name in hints if name != "return" and _is_array(hints[name]))
        lists = frozenset(name for name in arrays if get_origin(hints[name]) is Iterable)
        public = repeatable(function, arrays)
        OPS[function.__name__] = Op(function, public, family, arrays, lists, combiner)
        return public  # type: ignore[return-value]

    return declare


def _is_array(hint: Any) -> bool:
    return hint in (A, ArrayLike) or any(map(_is_array, get_args(hint)))  # type: ignore[misc]
