"""Compile kernels, once. The one module that calls `njit`.

A kernel is a C function of 64-bit integers, most of them addresses. Kernels call each other
through function pointers, so each is compiled alone and their numbers add rather than multiply.
"""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import numba
from numba.core.compiler_lock import global_compiler_lock

from .. import _store
from . import linker, machine

Function = Callable[..., Any]

# No allocation, no exceptions and no Python wrapper: what is left is bare machine code.
_OPTIONS = {"no_cpython_wrapper": True, "_nrt": False, "error_model": "numpy", "boundscheck": False}

_factories: dict[str, tuple[Function, bool]] = {}
_addresses: dict["Kernel", int] = {}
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
        return "-".join(map(str, (self.factory, *self.constants)))

    def is_cached(self) -> bool:
        return _store.contains(machine.target(), self.name)

    def address(self) -> int:
        """The function's address, after loading or compiling it if need be."""
        if self in _addresses:
            _store.COUNTS.hits += 1
        else:
            with global_compiler_lock:
                if self not in _addresses:
                    _addresses[self] = self._load() or self.compile()
        return _addresses[self]

    def compile(self) -> int:
        """Compile the kernel and store it, whether or not it is cached."""
        factory, parallel = _factories[self.factory]
        function = factory(*self.constants)
        signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
        compiled = numba.njit(signature, parallel=parallel, **_OPTIONS)(function)
        _store.COUNTS.compiles += 1
        exported = linker.export(compiled)
        if exported is None:  # Numba's internals have moved: do without the disk
            compiled = numba.cfunc(signature, parallel=parallel, error_model="numpy")(function)
            address = compiled.address
        else:
            address, payload = exported
            _store.save(machine.target(), self.name, payload)
        _keep_alive.append(compiled)
        return address

    def _load(self) -> int | None:
        payload = _store.load(machine.target(), self.name)
        address = None if payload is None else linker.link(payload)
        _store.COUNTS.disk_loads += address is not None
        return address


def kernel(factory: Function, parallel: bool = False) -> Callable[..., Kernel]:
    """Register a function from compile-time constants to a kernel's Python source function."""
    _factories[factory.__name__] = factory, parallel

    @wraps(factory)
    def specialise(*constants: int | str) -> Kernel:
        return Kernel(factory.__name__, constants)

    return specialise


def parallel_kernel(factory: Function) -> Callable[..., Kernel]:
    return kernel(factory, parallel=True)


def helper(function: Function) -> Function:
    """A function that is inlined into the kernels that call it."""
    return numba.njit(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def macro(function: Function) -> Function:
    """A helper that is inlined before typing, so that its stack space is its caller's."""
    return numba.njit(inline="always", **_OPTIONS)(function)
