"""Compile the very IR that NVVM would get for this CPU, with each GPU primitive replaced."""

import ctypes
import re
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from numba_tfops._backends.cuda.runtime import compiler
from numba_tfops._reductions.arithmetic import Arithmetic

I32, I64, I128 = map(ir.IntType, (32, 64, 128))
VOID = ir.VoidType()
_THREAD_SYMBOLS = "tid_x ctaid_x ctaid_y nctaid_x nctaid_y check_access take_turns"
_THREAD_SYMBOLS += " sync_block sync_warp ballot shuffle"


@cache
def threads():
    """`threads.c`, loaded."""
    if not shutil.which("cc"):
        pytest.skip("running the CUDA kernels without a GPU needs a C compiler")
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("threads.c"), f"{folder}/threads.so"
        # A fortified longjmp refuses to change stacks.
        options = ["-O2", "-shared", "-fPIC", "-U_FORTIFY_SOURCE"]
        subprocess.run(["cc", *options, source, "-o", library], check=True)
        loaded = ctypes.CDLL(library)
    loaded.launch.argtypes = ctypes.c_void_p, *[ctypes.c_int] * 2, *[ctypes.c_void_p] * 2
    for name in _THREAD_SYMBOLS.split():
        llvm.add_symbol(f"gpu_{name}", ctypes.cast(getattr(loaded, name), ctypes.c_void_p).value)
    return loaded


def _call(b, name, result, *values):
    of = ir.FunctionType(result, [value.type for value in values])
    return b.call(b.module.globals.get(name) or ir.Function(b.module, of, name), values)


def _primitive(b, name, result, values):
    """The body of the function `llvm.<name>`."""
    match name.split("."):
        case ["nvvm", "read", "ptx", "sreg", register, axis]:
            return b.load(ir.GlobalVariable(b.module, I32, f"gpu_{register}_{axis}"))
        case ["nvvm", "barrier0"]:
            return _call(b, "gpu_sync_block", VOID)
        case ["nvvm", "bar", "warp", "sync"]:
            return _call(b, "gpu_sync_warp", VOID)
        case ["nvvm", "vote", "sync"]:
            votes = _call(b, "gpu_ballot", I32, b.zext(values[2], I32))
            return b.insert_value(result(None), votes, 0)
        case ["nvvm", "shfl", "sync", "i32"]:
            return b.insert_value(result(None), _call(b, "gpu_shuffle", I32, *values[1:4]), 0)
        case ["nvvm", "mulhi", "ull"]:
            return b.trunc(b.lshr(b.mul(*(b.zext(x, I128) for x in values)), I128(64)), I64)
        case ["nvvm", "mul", "rn", _]:
            return b.fmul(*values)
        case ["convert", "from", "fp16", "f32"]:
            return Arithmetic(b).widen("float16", *values)
        case ["convert", "to", "fp16", "f32"]:
            return Arithmetic(b).narrow("float16", *values)
    raise NotImplementedError(name)


def _reduction(b, address, values):
    """The inline `red` instruction."""
    of = values[0].type
    cells = b.inttoptr(address, of.as_pointer())
    _check(b, cells, ir.VectorType(of, len(values)))
    for at, value in enumerate(values):
        cell = b.gep(cells, [I32(at)])
        b.store((b.add if isinstance(of, ir.IntType) else b.fadd)(b.load(cell), value), cell)


def _size(of):
    """(bytes, alignment) of an access, as a GPU requires them."""
    if isinstance(of, ir.VectorType | ir.ArrayType):
        size, alignment = _size(of.element)
        return size * of.count, size * of.count if isinstance(of, ir.VectorType) else alignment
    size = of.width // 8 if isinstance(of, ir.IntType) else 4 if of == ir.FloatType() else 8
    return size, size


def _check(b, pointer, of):
    _call(b, "gpu_check_access", VOID, b.ptrtoint(pointer, I64), *map(I64, _size(of)))


def _instrument(kernel):
    """Check each access that is not to a local variable, and replace inline assembly."""
    b = ir.IRBuilder()
    for block in kernel.blocks:
        for instruction in list(block.instructions):
            if isinstance(getattr(instruction, "callee", None), ir.InlineAsm):
                assert instruction.callee.asm.startswith("red.global.add.")
                b.position_before(instruction)
                _reduction(b, instruction.args[0], instruction.args[1:])
                block.instructions.remove(instruction)
            elif instruction.opname in ("load", "store", "atomicrmw", "cmpxchg"):
                pointer = instruction.operands[instruction.opname == "store"]
                if _is_local(pointer):
                    continue
                b.position_before(instruction)
                _check(b, pointer, pointer.type.pointee)
                if instruction.opname == "cmpxchg":
                    _call(b, "gpu_take_turns", VOID)


def _is_local(pointer):
    while isinstance(pointer, ir.GEPInstr):
        pointer = pointer.pointer
    return isinstance(pointer, ir.AllocaInstr)


def _add_entry(kernel):
    """`void entry(void **slots)`, as the driver passes arguments."""
    table = I64.as_pointer().as_pointer()
    entry = ir.Function(kernel.module, ir.FunctionType(VOID, [table]), "entry")
    b = ir.IRBuilder(entry.append_basic_block())
    values = []
    for at, parameter in enumerate(kernel.args):
        assert parameter.type == I64 or parameter.type.is_pointer, "a slot has 8 bytes"
        slot = b.load(b.load(b.gep(entry.args[0], [I32(at)])))
        values.append(slot if parameter.type == I64 else b.inttoptr(slot, parameter.type))
    kernel.ftype = kernel.type.pointee  # Numba dropped a parameter, and left this as it was
    b.call(kernel, values)
    b.ret_void()


class HostKernel:
    def __init__(self, spec):
        threads()
        jitted, signature = compiler.build(spec)
        from numba.cuda.compiler import _compile_pyfunc_with_fixup

        library, _ = _compile_pyfunc_with_fixup(
            jitted.py_func, signature, device=False, abi="numba", cc=(9, 0)
        )
        (module,) = library.modules
        kernel = module.get_global(library._entry_name)
        self.slots = len(kernel.args)
        _instrument(kernel)
        _add_entry(kernel)
        for declared in list(module.functions):
            if declared.name.startswith(("llvm.nvvm.", "llvm.convert.")):
                b, result = ir.IRBuilder(declared.append_basic_block()), declared.ftype.return_type
                value = _primitive(b, declared.name.removeprefix("llvm."), result, declared.args)
                b.ret_void() if result == VOID else b.ret(value)
        shared = [x for x in module.global_values if getattr(x, "addrspace", 0) == 3]
        for array in shared:
            array.linkage = ""
        self._engine = _machine_code(str(module))
        self.address = self._engine.get_function_address("entry")
        starts = [self._engine.get_global_value_address(array.name) for array in shared]
        self.shared = [(at, _size(x.value_type)[0]) for at, x in zip(starts, shared, strict=True)]


def _machine_code(text):
    text = re.sub(r'@"llvm\.(nvvm|convert)\.', r'@"host.\1.', text)
    text = re.sub(r" addrspace\(\d\)", "", text).replace("addrspacecast", "bitcast")
    text = re.sub(r'(?m)^(target |@"llvm.used").*', "", text)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine)
    engine.finalize_object()
    return engine
