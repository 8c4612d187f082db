"""Numba's compiler, less the work that kernels of bare integers do not need.

It takes under half the usual time.
"""

from copy import copy
from functools import partial
from typing import Any

from numba.core import ir, types
from numba.core import typed_passes as typed
from numba.core import untyped_passes as untyped
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import FunctionPass, PassManager, register_pass
from numba.core.lowering import Lower

from .builtins import STAND_INS


@register_pass(mutates_CFG=False, analysis_only=False)
class _PlainIntegers(FunctionPass):
    """Types each constant as int64. As literals, they would make inference go round again.

    It also puts the stand-ins in the place of Python's builtins.
    """

    _name = "numba_tfops_plain_integers"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for assign in block.find_insts(ir.Assign):
                known = assign.value
                if isinstance(known, ir.Const | ir.Global | ir.FreeVar) and isinstance(
                    known.value, int
                ):
                    assign.value = ir.Const(known.value, known.loc, use_literal_type=False)
                elif isinstance(known, ir.Global) and known.name in STAND_INS:
                    assign.value = ir.Global(f"{known.name}_", STAND_INS[known.name], known.loc)
        return True


_WORDS = frozenset({types.int64, types.boolean})
_signatures: dict[tuple[object, ...], Any] = {}


def _remembering(context: Any) -> Any:
    """A typing context that resolves an operator on words once. It has dozens of templates."""
    own = copy(context)

    def resolve(function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or not _WORDS.issuperset(arguments):
            return context.resolve_function_type(function, arguments, keywords)
        if (key := (function, *arguments)) not in _signatures:
            _signatures[key] = context.resolve_function_type(function, arguments, keywords)
        return _signatures[key]

    own.resolve_function_type = resolve
    return own


class _Lower(Lower):
    def lower_binop(self, result: Any, expression: Any, operator: Any) -> Any:
        """Without first trying for a form that takes constants, which words do not have."""
        signature = self.fndesc.calltypes[expression]
        cast = partial(self.context.cast, self.builder)
        if not _WORDS.issuperset(signature.args):
            return super().lower_binop(result, expression, operator)
        names = zip((expression.lhs.name, expression.rhs.name), signature.args, strict=True)
        operands = [cast(self.loadvar(name), self.typeof(name), wanted) for name, wanted in names]
        value = self.context.get_function(operator, signature)(self.builder, operands)
        return cast(value, signature.return_type, result)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(typed.NativeLowering):
    _name, lowering_class = "numba_tfops_lowering", _Lower


# Nothing here counts references, so no pass marks where a variable dies.
_PASSES = (
    untyped.TranslateByteCode,
    untyped.FixupArgs,
    untyped.IRProcessing,
    untyped.DeadBranchPrune,
    untyped.GenericRewrites,
    _PlainIntegers,
    typed.NopythonTypeInference,
    _Lowering,
    typed.NoPythonBackend,
)


class KernelCompiler(CompilerBase):
    """LLVM optimises once, after every helper has been linked in."""

    def define_pipelines(self) -> list[PassManager]:
        state, manager = self.state, PassManager("kernel")
        state.typingctx = _remembering(state.typingctx)
        codegen = state.targetctx.codegen()
        state.library = library = codegen.create_library(state.func_id.func_qualname)
        library._optimize_functions = lambda module: None
        self.adapt(library)
        for each in _PASSES:
            manager.add_pass(each, each.name())
        manager.finalize()
        return [manager]

    def adapt(self, library: Any) -> None:
        library.enable_object_caching()
        optimize = library._optimize_final_module

        def optimize_as_one() -> None:
            """Only the C entry is kept, or each function would also be compiled by itself."""
            for function in library._final_module.functions:
                if not (function.is_declaration or function.name.startswith("cfunc.")):
                    function.linkage = "internal"
            optimize()

        library._optimize_final_module = optimize_as_one


class HelperCompiler(KernelCompiler):
    """Its LLVM IR never becomes machine code by itself.

    Making machine code changes the IR in place, and Numba would link that into the callers. LLVM's
    preparation turns `pointer(base + offset)` into `pointer(offset)[base]`, so once an offset of 0
    is inlined, the optimiser sees a store through a null pointer and deletes it.
    """

    def adapt(self, library: Any) -> None:
        library._optimize_final_module = lambda: None
        library._finalize_final_module = partial(setattr, library, "_finalized", True)
