"""Carrying an error out of a `prange` loop.

Numba runs the loop's body as a function of its own, on several threads. When that fails, the
thread skips the rest of its iterations and the caller carries on: the error is dropped, or on the
calling thread turns into a SystemError later. So the caller lends the body a mailbox on its
stack, the first error is posted there, and the caller raises it as soon as the loop ends.

This is the one file that needs Numba's private API, and the package works without it.
"""

from collections import defaultdict
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from llvmlite import ir as llvm
from numba import prange, types
from numba.core import callconv, cgutils, ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.dispatcher import Dispatcher
from numba.core.errors import ConstantInferenceError
from numba.core.ir_utils import get_definition, guard
from numba.core.rewrites import Rewrite, register_rewrite
from numba.extending import intrinsic

from .offered import OPS

_ADDRESS = cgutils.intp_t


@intrinsic
def _open_mailbox(typing: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, _ADDRESS, zfill=True), _ADDRESS)

    return types.intp(), emit


@intrinsic
def _post_errors(typing: Any, mailbox: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # A loop that Numba left serial raises as usual.
        if "numba_parfor_gufunc" in builder.function.name and "ret" not in vars(builder):
            _divert_returns(context, builder, values[0])
        return context.get_dummy_value()

    return types.none(types.intp), emit


def _divert_returns(context: Any, builder: llvm.IRBuilder, mailbox: llvm.Value) -> None:
    """Have every error return that this one builder emits from here on post its error instead."""
    kept = cgutils.alloca_once_value(builder, mailbox)
    plain_return = builder.ret

    def ret(status: llvm.Value) -> Any:
        raised = builder.icmp_signed(">=", status, callconv.RETCODE_USEREXC)
        with cgutils.if_unlikely(builder, raised):
            error = builder.load(context.call_conv._get_excinfo_argument(builder.function))
            slot = builder.inttoptr(builder.load(kept), _ADDRESS.as_pointer())
            builder.cmpxchg(slot, _ADDRESS(0), builder.ptrtoint(error, _ADDRESS), "seq_cst")
        return plain_return(builder.select(raised, callconv.RETCODE_OK, status))

    builder.ret = ret


@intrinsic
def _raise_posted(typing: Any, mailbox: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slot = builder.inttoptr(values[0], _ADDRESS.as_pointer())
        error = builder.atomic_rmw("xchg", slot, _ADDRESS(0), "seq_cst")
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, error)):
            convention, record = context.call_conv, builder.inttoptr(error, callconv.excinfo_ptr_t)
            status = convention._get_return_status(builder, callconv.RETCODE_USEREXC, record)
            convention.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(types.intp), emit


def _additions(function: ir.FunctionIR) -> dict[int, list[ir.Stmt]]:
    """The statements to put at the start of blocks of `function`, by each block's `id`."""
    blocks = function.blocks
    loops = compute_cfg_from_blocks(blocks).loops().values()
    parallel = [loop for loop in loops if _is_prange(function, blocks[loop.header])]
    # Numba runs a `prange` inside another serially.
    outermost = [
        x for x in parallel if not any(x is not y and x.header in y.body for y in parallel)
    ]
    added: dict[int, list[ir.Stmt]] = defaultdict(list)

    def call(label: int, callee: Any, *arguments: ir.Var) -> ir.Var:
        scope, place = blocks[label].scope, blocks[label].loc
        name, result = scope.make_temp(place), scope.make_temp(place)
        added[id(blocks[label])] += [
            ir.Assign(ir.Global(callee.__name__, callee, place), name, place),
            ir.Assign(ir.Expr.call(name, list(arguments), (), place), result, place),
        ]
        return result

    if outermost and not function.func_id.is_generator:  # whose stack does not outlive a `yield`
        mailbox = call(min(blocks), _open_mailbox)
        for loop in outermost:
            for label in loop.exits:
                call(label, _raise_posted, mailbox)
            call(blocks[loop.header].terminator.truebr, _post_errors, mailbox)
    return added


def _is_prange(function: ir.FunctionIR, header: ir.Block) -> bool:
    step = next(header.find_exprs("iternext"), None)
    iterator = None if step is None else guard(get_definition, function, step.value)
    if iterator is None or getattr(iterator, "op", None) != "getiter":
        return False
    source = guard(get_definition, function, iterator.value)
    try:
        return (
            getattr(source, "op", None) == "call" and function.infer_constant(source.func) is prange
        )
    except ConstantInferenceError:
        return False


@register_rewrite("before-inference")
class _KeepParallelErrors(Rewrite):
    """Has `prange` loops raise their errors, in parallel functions that use the ops."""

    def __init__(self, state: Any) -> None:
        self._additions: dict[Any, list[Any]] = {}
        # Every compilation in the process comes through here, some with hardly any state.
        try:
            parallel = state.flags.auto_parallel.enabled
            passed = [x.dispatcher for x in state.args or () if isinstance(x, types.Dispatcher)]
            function = state.func_ir.func_id.func
        except (AttributeError, KeyError):
            return
        if parallel and _reaches_an_op([function, *passed]):
            self._additions = _additions(state.func_ir)

    def match(self, func_ir: Any, block: Any, *_: Any) -> bool:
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
