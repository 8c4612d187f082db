"""Carrying an error out of Numba's parallel loops: `prange`, `vectorize` and `guvectorize`.

Numba runs a loop's body on several threads, each through a wrapper. When the body fails, the
wrapper raises on its own thread, where nobody looks, and the caller carries on. So for a body that
can raise one of our errors, the caller passes the address of a mailbox in the wrapper's unused
`data` argument. The first error is posted there, and the caller raises it once the loop has ended.

The compiled body itself shows whether it can raise ours, so it does not matter how it reaches an
op. All other loops compile as they always do. This is the one file here that needs Numba's private
API, and the package imports without it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import callconv, cgutils
from numba.np.ufunc import parallel
from numba.parfors import parfor_lowering

from . import deferred

_ADDRESS = cgutils.intp_t
_DATA = 3  # the place of `data` among a wrapper's arguments

_build_ufunc_wrapper = parallel.build_ufunc_wrapper
_build_gufunc_wrapper = parallel.build_gufunc_wrapper
_call_parallel_gufunc = parfor_lowering.call_parallel_gufunc


def _can_raise_ours(body: Any) -> bool:
    """Compiled code holds a pickle of each error, and ours name their module."""
    return deferred.__name__ in str(body.library._get_module_for_linking())


class _Overridden:
    """Stands for `original`, except for some attributes."""

    def __init__(self, original: Any, **attributes: Any) -> None:
        vars(self).update(attributes, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


def _posting(context: Any) -> Any:
    """A target context whose wrappers post their errors."""

    def post(builder: ir.IRBuilder, python: Any, status: Any) -> None:
        with builder.if_else(status.is_user_exc) as (compiled_error, python_error):
            with compiled_error:
                mailbox = builder.bitcast(builder.function.args[_DATA], _ADDRESS.as_pointer())
                error = builder.ptrtoint(status.excinfoptr, _ADDRESS)
                builder.cmpxchg(mailbox, _ADDRESS(0), error, "seq_cst")
            with python_error:
                context.call_conv.raise_error(builder, python, status)

    return _Overridden(context, call_conv=_Overridden(context.call_conv, raise_error=post))


def _lend_mailbox(
    context: Any, builder: ir.IRBuilder, launch: ir.CallInstr, on_error: Callable[[Any], None]
) -> None:
    """Give a call of a wrapper a mailbox, and emit `on_error(status)` for an error posted there."""
    end = builder.block
    builder.position_at_start(builder.function.entry_basic_block)
    mailbox = builder.alloca(_ADDRESS)
    builder.position_before(launch)
    builder.store(_ADDRESS(0), mailbox)
    launch.replace_usage(launch.args[_DATA], builder.bitcast(mailbox, cgutils.voidptr_t))
    builder.position_at_end(end)
    error = builder.load(mailbox)
    with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, error)):
        record = builder.inttoptr(error, callconv.excinfo_ptr_t)
        on_error(context.call_conv._get_return_status(builder, callconv.RETCODE_USEREXC, record))


def _raising(context: Any, launcher: Any) -> Any:
    """For NumPy to call: a ufunc's parallel `launcher`, and then a Python error if it failed."""
    library = context.codegen().create_library("raising")
    module = library.create_ir_module("raising")
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * 4)
    function = ir.Function(module, kind, f"{launcher.name}.raising")
    builder = ir.IRBuilder(function.append_basic_block())

    def raise_in_python(status: Any) -> None:
        python = context.get_python_api(builder)
        state = python.gil_ensure()
        context.call_conv.raise_error(builder, python, status)
        python.gil_release(state)

    launch = builder.call(ir.Function(module, kind, launcher.name), function.args)
    _lend_mailbox(context, builder, launch, raise_in_python)
    builder.ret_void()
    library.add_ir_module(module)
    library.add_linking_library(launcher.library)
    return launcher._replace(library=library, name=function.name)


def _ufunc_wrapper(library: Any, context: Any, name: str, signature: Any, cres: Any) -> Any:
    if not _can_raise_ours(cres):
        return _build_ufunc_wrapper(library, context, name, signature, cres)
    launcher = _build_ufunc_wrapper(library, _posting(context), name, signature, cres)
    return _raising(context, launcher)


def _gufunc_wrapper(function: Any, body: Any, *layout: Any, cache: bool, is_parfors: bool) -> Any:
    if not _can_raise_ours(body):
        return _build_gufunc_wrapper(function, body, *layout, cache=cache, is_parfors=is_parfors)
    posting = _Overridden(body, target_context=_posting(body.target_context))
    # A cached wrapper is shared with the serial form of the same function, which has no mailbox.
    launcher = _build_gufunc_wrapper(function, posting, *layout, cache=False, is_parfors=is_parfors)
    return launcher if is_parfors else _raising(body.target_context, launcher)


def _prange_loop(lowerer: Any, body: Any, *others: Any, **options: Any) -> None:
    _call_parallel_gufunc(lowerer, body, *others, **options)
    if not _can_raise_ours(body):
        return
    context, builder = lowerer.context, lowerer.builder
    launch = next(
        instruction
        for block in reversed(builder.function.blocks)
        for instruction in reversed(block.instructions)
        if isinstance(instruction, ir.CallInstr)
        and instruction.callee.name.endswith(body.fndesc.mangled_name)
    )
    propagate = partial(context.call_conv.return_status_propagate, builder)
    _lend_mailbox(context, builder, launch, propagate)


parallel.build_ufunc_wrapper = _ufunc_wrapper
parallel.build_gufunc_wrapper = _gufunc_wrapper
parfor_lowering.call_parallel_gufunc = _prange_loop
