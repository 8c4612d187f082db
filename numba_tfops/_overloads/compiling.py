"""How the loops are compiled, and the little that they need beyond Numba's own language."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from . import deferred

# Numba would otherwise take some of these from the user's function.
OPTIONS = {"fastmath": False, "error_model": "numpy", "forceinline": False, "_nrt": True}
Function = Callable[..., Any]
Emit = Callable[[Any, Any, Sequence[Any]], Any]  # from a context, a builder and the arguments


def cacheable(function: Function) -> Function:
    """Name `function` so that it can go into a user's `cache=True` file.

    Loading one imports each function's module, and takes equal symbols for equal code, though they
    may be of another closure or another release.
    """
    function.__module__ = deferred.__name__
    function.__qualname__ += f"_{uuid4().hex}"
    return function


def jitable(function: Function) -> Function:
    return register_jitable(**OPTIONS)(cacheable(function))


def together(functions: Sequence[Function]) -> Function:
    """A function that gives the tuple of these functions' results for its arguments."""
    if not functions:
        return jitable(lambda *arguments: ())
    first, rest = functions[0], together(functions[1:])
    return jitable(lambda *arguments: (first(*arguments), *rest(*arguments)))


def defined(result: Any, arguments: Sequence[Any], emit: Emit) -> Any:
    """What an intrinsic returns."""
    return result(*arguments), lambda context, builder, _, values: emit(context, builder, values)


def called(typing: Any, function: Any, arguments: Sequence[Any]) -> tuple[Any, Emit]:
    """The type of a call from an intrinsic, and how to emit it."""
    signature = typing.resolve_function_type(function, tuple(arguments), {})

    def emit(context: Any, builder: Any, values: Sequence[Any]) -> Any:
        casts = zip(values, arguments, signature.args, strict=True)
        passed = [context.cast(builder, *cast) for cast in casts]
        return context.get_function(function, signature)(builder, passed)

    return signature.return_type, emit


@intrinsic
def mapped(typing: Any, function: Any, items: Any, shared: Any) -> Any:
    """`tuple(function(item, *shared) for item in items)`, for items of any types."""
    calls = [called(typing, function, [item, *shared]) for item in items]
    result = types.Tuple([kind for kind, _ in calls])

    def emit(context: Any, builder: Any, values: Sequence[Any]) -> Any:
        each, rest = (cgutils.unpack_tuple(builder, value) for value in values[1:])
        results = [
            call(context, builder, [x, *rest]) for (_, call), x in zip(calls, each, strict=True)
        ]
        return context.make_tuple(builder, result, results)

    return defined(result, (function, items, shared), emit)


@intrinsic
def nothing(typing: Any, value: Any) -> Any:
    """In place of a check that the types have settled."""
    return defined(types.none, [value], lambda *_: None)


@intrinsic
def borrowed(typing: Any, value: Any) -> Any:
    """A pointer to an argument. Numba would leak a reference that is held when a callee raises."""
    pointer = types.CPointer(value)
    return defined(pointer, [value], lambda _, builder, x: cgutils.alloca_once_value(builder, x[0]))
