"""Typing and lowering a call.

Each op is one function that checks the argument types as it emits the code for them, so typing a
call builds its routine, and lowering only links that in.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.core.registry import cpu_target
from numba.core.typing import Signature

from . import errors
from .arguments import Argument
from .gather import gather_nd
from .routine import POINTER, Routine
from .scatter import in_place
from .scatter_nd import scatter_nd

Op = Callable[..., Any]


class _Built(NamedTuple):
    function: ir.Function
    result: types.Type
    returned: int | None  # which argument is the result, if it is not a new array


def type_call(op: Op, args: Sequence[types.Type], kwargs: dict[str, types.Type]) -> Signature:
    declared = inspect.signature(op)
    parameters = declared.parameters.values()
    try:
        given = declared.bind(*args, **kwargs).arguments
        folded = tuple(given.get(p.name, types.Omitted(p.default)) for p in parameters)
        result = _build(op, folded).result
    except (TypeError, ValueError) as error:
        raise TypingError(f"{op.__name__} in compiled code: {error}") from None
    # Numba cannot fold keyword-only parameters, and `bind` has enforced them already.
    loose = declared.replace(
        parameters=[p.replace(kind=p.POSITIONAL_OR_KEYWORD) for p in parameters]
    )
    return Signature(result, folded, None, loose)


def lower_call(
    op: Op, context: Any, builder: ir.IRBuilder, signature: Signature, values: Sequence[ir.Value]
) -> ir.Value:
    function, result, returned = _build(op, signature.args)
    if function.name not in builder.module.globals:
        context.active_code_library.add_ir_module(function.module)
    callee = cgutils.get_or_insert_function(builder.module, function.function_type, function.name)
    slot = cgutils.alloca_once(builder, context.get_value_type(result), zfill=True)
    passed = [
        context.get_constant_null(kind) if isinstance(kind, types.Omitted) else value
        for kind, value in zip(signature.args, values, strict=True)
    ]
    error = builder.call(callee, [builder.bitcast(slot, POINTER), *passed])
    errors.propagate(context, builder, error)
    if returned is None:
        return builder.load(slot)
    return impl_ret_borrowed(context, builder, result, values[returned])


@cache
def _build(op: Op, argument_types: tuple[types.Type, ...]) -> _Built:
    code = Routine(cpu_target.target_context, argument_types)
    names = list(inspect.signature(op).parameters)
    arguments = zip(names, argument_types, code.function.args[1:], strict=True)
    result = _emitter(op.__name__)(**{entry[0]: Argument(code, *entry) for entry in arguments})
    code.finish()
    if isinstance(result, Argument):
        return _Built(code.function, result.type, names.index(result.name))
    return _Built(code.function, result, None)


def _emitter(name: str) -> Op:
    if name.startswith("scatter_nd_"):
        return partial(in_place, name.removeprefix("scatter_nd_"))
    return scatter_nd if name == "scatter_nd" else gather_nd
