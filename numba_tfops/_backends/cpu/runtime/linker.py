"""Take machine code out of Numba, and put it into another process.

It needs Numba's private API. Loading goes around Numba's compiler, whose start-up alone takes half
a second.
"""

import ctypes
import json
import re
import sys
from functools import cache
from typing import TYPE_CHECKING

import llvmlite.binding as llvm

if TYPE_CHECKING:
    from numba.core.dispatcher import Dispatcher

_engines: list[llvm.ExecutionEngine] = []  # each owns the memory of one loaded kernel


def export(dispatcher: "Dispatcher") -> tuple[int, bytes] | None:
    """The address of a compiled function's C entry, and a payload for `link`."""
    try:
        (result,) = dispatcher.overloads.values()
        library, entry = result.library, result.fndesc.llvm_cfunc_wrapper_name
        address = library.get_pointer_to_function(entry)
        if not address or library.has_dynamic_globals:
            return None
        module = library._final_module
        values = [*module.functions, *module.global_variables]
        defined = {value.name for value in values if not value.is_declaration}
        needs = [x.name for x in values if x.is_declaration and not x.name.startswith("llvm.")]
        code = library.serialize_using_object_code()[2][0]
    except (AttributeError, TypeError, ValueError, LookupError, RuntimeError):
        return None
    # Only symbols that survived optimisation appear in the object file.
    needed = {name for name in needs if name.encode() + b"\0" in code} | _late_symbols(
        code, defined
    )
    return address, json.dumps({"entry": entry, "needs": sorted(needed)}).encode() + b"\n" + code


def _late_symbols(code: bytes, defined: set[str]) -> set[str]:
    """LLVM adds calls, such as to `memcpy` and `__chkstk`, that the module does not declare.

    This process has linked them all, so they are among the names in the object file that it knows.
    """
    names = (found.decode() for found in re.findall(rb"([A-Za-z_][\w.$]{2,})\0", code))
    plain = {name.removeprefix("_" if sys.platform == "darwin" else "") for name in names}
    return {name for name in plain - defined if llvm.address_of_symbol(name)}


def link(payload: bytes) -> int | None:
    """Load exported code, or return None if it needs a symbol that this process lacks."""
    line, _, code = payload.partition(b"\n")
    header = json.loads(line)
    if not all(map(_provide, header["needs"])):  # LLVM would abort the process
        return None
    _initialise()
    # An engine for each kernel, since those of different processes may share symbol names.
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return engine.get_function_address(header["entry"]) or None


def define(name: str, address: int) -> None:
    """Let kernels refer to `address` by name, which stays valid in other processes."""
    llvm.add_symbol(name, address)


def c_library() -> ctypes.CDLL:
    return ctypes.cdll.ucrtbase if sys.platform == "win32" else ctypes.CDLL(None)


@cache
def _initialise() -> None:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()


def _provide(name: str) -> bool:
    if llvm.address_of_symbol(name):
        return True
    helpers = getattr(sys.modules.get("numba._helperlib"), "c_helpers", {})
    address = helpers.get(name.removeprefix("numba_")) if name.startswith("numba_") else None
    for library in (ctypes.pythonapi, c_library()):
        if not address and hasattr(library, name):
            address = ctypes.cast(getattr(library, name), ctypes.c_void_p).value
    if address:
        define(name, address)
    return bool(address)
