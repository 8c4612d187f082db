"""The ops inside users' `@njit` functions.

This module only tells Numba about them. The rest loads when Numba first meets a call.
"""

from collections.abc import Callable
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.rewrites import Rewrite, register_rewrite
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from numba_tfops._ops import scatter
from numba_tfops._ops.gather import gather_nd
from numba_tfops._ops.scatter_nd import scatter_nd

_COMBINERS = ("update", "add", "sub", "mul", "div", "min", "max")
OPS: tuple[Callable[..., Any], ...] = (
    scatter_nd,
    gather_nd,
    *(getattr(scatter, f"scatter_nd_{op}") for op in _COMBINERS),
)


def _register(op: Callable[..., Any]) -> None:
    # Not `@overload`: its wrapper function would count references to every argument.
    class Template(AbstractTemplate):
        key = staticmethod(op)
        prefer_literal = True
        metadata = {"target": "cpu"}  # noqa: RUF012

        def generic(self, args: Any, kwargs: Any) -> Any:
            from .calls import type_call

            return type_call(op, args, kwargs)

    def lower(*site: Any) -> Any:
        from .calls import lower_call

        return lower_call(op, *site)

    infer_global(op, types.Function(Template))
    lower_builtin(op, types.VarArg(types.Any))(lower)


for _op in OPS:
    _register(_op)


@register_rewrite("before-inference")
class _KeepParallelErrors(Rewrite):
    """Has `prange` loops raise their errors, in parallel functions that use the ops."""

    def __init__(self, state: Any) -> None:
        self._additions: dict[Any, list[Any]] = {}
        # Every compilation in the process comes through here, some with hardly any state.
        options = getattr(getattr(state, "flags", None), "auto_parallel", None)
        if getattr(options, "enabled", False):
            passed = [
                x.dispatcher
                for x in getattr(state, "args", None) or ()
                if isinstance(x, types.Dispatcher)
            ]
            if _reaches_an_op([state.func_ir.func_id.func, *passed]):
                from .parallel import additions

                self._additions = additions(state.func_ir)
                state.typingctx.refresh()  # that import may have declared new intrinsics

    def match(self, func_ir: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        self._block = block
        return id(block) in self._additions

    def apply(self) -> Any:
        self._block.body[:0] = self._additions.pop(id(self._block))
        return self._block


def _reaches_an_op(pending: list[Any]) -> bool:
    """Whether these functions name an op, themselves or through other functions."""
    seen = set()
    while pending:
        function = pending.pop()
        function = function.py_func if isinstance(function, Dispatcher) else function
        if isinstance(function, FunctionType) and function not in seen:
            if function in OPS:
                return True
            seen.add(function)
            pending += _named_by(function)
    return False


def _named_by(function: FunctionType) -> list[Any]:
    names: set[str] = set()
    bodies = [function.__code__]
    for body in bodies:
        names.update(body.co_names)
        bodies += [inner for inner in body.co_consts if isinstance(inner, CodeType)]
    found = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            found.append(cell.cell_contents)
    modules = set()
    for value in found:
        if isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            found += [vars(value).get(name) for name in names]
    return found
