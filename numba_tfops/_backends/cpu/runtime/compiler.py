"""Compile kernels, once. The one module that calls `njit`.

A kernel is a C function of 64-bit integers, most of them addresses. Kernels call each other
through function pointers, so each is compiled alone and their numbers add rather than multiply.
"""

import gc
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from hashlib import sha256
from inspect import Parameter, Signature
from typing import Any, NamedTuple

import numba
from numba import types
from numba.core.compiler import Flags, compile_extra
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from numba_tfops._codegen import notice, store
from numba_tfops._codegen.jit import with_compiler

from . import linker, machine
from .pipeline import HelperCompiler, KernelCompiler

Function = Callable[..., Any]
Callee = Any  # in a job's record: a `Kernel` when it is planned, and its address when it is read

# No allocation, no exceptions and no Python wrapper: what is left is bare machine code.
_OPTIONS = {"no_cpython_wrapper": True, "_nrt": False, "error_model": "numpy", "boundscheck": False}

PATIENCE = 32  # calls that go without such a kernel, so that a program's first ones do not wait
_LONGEST_NAME = 150  # it is also the name of a file

_factories: dict[str, tuple[Function, Function, bool]] = {}
_addresses: dict["Kernel", int] = {}
_asked: Counter["Kernel"] = Counter()
_keep_alive: list[object] = []

# A fork in the middle of a compile would leave Numba and LLVM locked in the child, so it waits.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class Kernel(NamedTuple):
    """One specialisation of a kernel factory. Naming it compiles nothing."""

    factory: str
    constants: tuple[int | str, ...]

    @property
    def name(self) -> str:
        name = "-".join(map(str, (self.factory, *self.constants)))
        return (
            name
            if len(name) <= _LONGEST_NAME
            else f"{self.factory}-{sha256(name.encode()).hexdigest()}"
        )

    def is_cached(self) -> bool:
        return store.contains(machine.target(), self.name)

    def is_worth_loading(self) -> bool:
        """For a kernel that only saves time. It is, if it is on disk, or keeps being asked for."""
        _asked[self] += 1
        return (
            _asked[self] > PATIENCE
            or self in _addresses
            or (_asked[self] == 1 and self.is_cached())
        )

    def address(self) -> int:
        """The function's address, after loading or compiling it if need be."""
        if self in _addresses:
            store.COUNTS.hits += 1
        else:
            self._load_or_compile()
        return _addresses[self]

    @with_compiler
    def _load_or_compile(self) -> None:
        if self not in _addresses:  # or another thread has done it meanwhile
            _addresses[self] = self._load() or self.compile()

    @with_compiler
    def compile(self) -> int:
        """Compile the kernel and store it, whether or not it is cached."""
        factory, parameters, parallel = _factories[self.factory]
        function = factory(*self.constants)
        signature = numba.int64(*parameters(function))
        options = (
            {"parallel": True}
            if parallel
            else {"pipeline_class": KernelCompiler, "forceinline": True}
        )
        with notice.compiling(), _without_collections():
            compiled = numba.njit(signature, **_OPTIONS, **options)(function)
        store.COUNTS.compiles += 1
        exported = linker.export(compiled)
        if exported is None:  # Numba's internals have moved: do without the disk
            compiled = numba.cfunc(signature, parallel=parallel, error_model="numpy")(function)
            address = compiled.address
        else:
            address, payload = exported
            store.save(machine.target(), self.name, payload)
        _keep_alive.append(compiled)
        return address

    def _load(self) -> int | None:
        payload = store.load(machine.target(), self.name)
        address = None if payload is None else linker.link(payload)
        store.COUNTS.disk_loads += address is not None
        return address


@contextmanager
def _without_collections() -> Iterator[None]:
    """A compile makes so many lasting objects that the collector would take a tenth of its time."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def _integers(function: Function) -> list[types.Type]:
    return [types.int64] * function.__code__.co_argcount


def kernel(
    factory: Function, parameters: Function = _integers, parallel: bool = False
) -> Callable[..., Kernel]:
    """Register a function from compile-time constants to a kernel's Python source function.

    `parameters(function)` gives the types of its arguments, each of which is one word.
    """
    _factories[factory.__name__] = factory, parameters, parallel

    @wraps(factory)
    def specialise(*constants: int | str) -> Kernel:
        return Kernel(factory.__name__, constants)

    return specialise


def parallel_kernel(factory: Function) -> Callable[..., Kernel]:
    return kernel(factory, parallel=True)


def inlined(like: Function, resolve: Function, skip: int = 0) -> Function:
    """An intrinsic with the parameters of `like`, after the first `skip`.

    `resolve(context, arguments)` gives its signature and code generator. Integer arguments are
    all int64 by then; as literals, each value would be compiled anew.
    """

    def widen_and_resolve(context: Any, *arguments: Any) -> Any:
        return resolve(context, tuple(map(_widened, arguments)))

    names = like.__code__.co_varnames[skip : like.__code__.co_argcount]
    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("_context", *names)]
    widen_and_resolve.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    widen_and_resolve.__name__ = like.__name__
    return intrinsic(widen_and_resolve)


def _widened(argument: Any) -> Any:
    if isinstance(argument, types.Tuple | types.UniTuple):
        return types.Tuple([_widened(item) for item in argument])
    return types.int64 if isinstance(argument, types.Integer | types.Boolean) else argument


def helper(function: Function) -> Function:
    """A function that is inlined into the kernels that call it."""

    def resolve(context: Any, arguments: Any) -> Any:
        callee = _compiled_to_ir(function, arguments)

        def generate(target: Any, builder: Any, signature: Any, values: Any) -> Any:
            target.add_linking_libs([callee.library])
            return target.call_internal(builder, callee.fndesc, signature, values)

        return callee.signature, generate

    return inlined(function, resolve)


@cache
def _compiled_to_ir(function: Function, arguments: tuple[types.Type, ...]) -> Any:
    flags, target = Flags(), cpu_target.target_context
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.forceinline = True
    flags.nrt, flags.error_model, flags.boundscheck = False, "numpy", False
    contexts = cpu_target.typing_context, target
    return compile_extra(*contexts, function, arguments, None, flags, {}, None, HelperCompiler)
