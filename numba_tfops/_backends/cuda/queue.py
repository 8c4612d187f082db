"""A prepared call on a GPU, and the part of its builder that allocates, moves and converts."""

from abc import ABC
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from math import gcd
from typing import NamedTuple, TypeVar, cast

import numpy as np

from numba_tfops._backends.builder import Builder, origin, place_of
from numba_tfops._backends.indices import Memo
from numba_tfops._backends.strided import Fault
from numba_tfops._codegen.conventions import NO_FAULT
from numba_tfops._core.dtypes import INT64, native
from numba_tfops._core.strides import broadcast_strides
from numba_tfops._core.types import ArrayLike, Shape
from numba_tfops._core.view import View
from numba_tfops._reductions.elementwise import MAX_OPERANDS, Formula

from . import tuning
from .plans.copy import plan_copy, plan_formula
from .plans.walks import Spec, blocks_for, layout_of, pattern
from .runtime.compiler import Capability
from .runtime.gpu import Gpu
from .runtime.libraries import Library
from .tuning import VECTOR

Kept = TypeVar("Kept")
Derived = TypeVar("Derived", bound=tuple[object, ...])
FILL = Spec("moving.fill")
_BYTE, _ALIGNMENT = np.dtype(np.uint8), 256  # as the libraries' own allocations have
_ANY_BUFFER = origin(0) // 2  # no other argument of a kernel is as large as a made-up address


class Call(NamedTuple):
    """One run of a prepared call: where it goes, and each buffer's address and owner."""

    library: Library
    gpu: Gpu
    stream: int
    memo: Memo | None  # its index plan's
    addresses: dict[int, int]
    owners: dict[int, ArrayLike]


Step = Callable[[Call], None]


def _no_steps() -> None:
    pass


def run_steps(steps: list[Step], call: Call) -> None:
    for step in steps:
        step(call)


def remembered(
    library: Library, gpu: Gpu, stream: int, memo: Memo, key: Hashable, make: Callable[[], Kept]
) -> Kept:
    """What an index plan keeps on a GPU.

    Each stream has its own, so that none reads what another has yet to write. What is made under
    graph capture is written only when the graph runs, so it is not kept.
    """
    key = library, gpu, gpu.identity_of(stream), key
    if key not in memo and gpu.is_capturing(stream):
        return make()
    return cast(Kept, memo[key] if key in memo else memo.setdefault(key, make()))


def fill_arguments(target: View, value: np.ndarray | None) -> tuple[int, tuple[int, ...]]:
    """The blocks and the slots of `FILL`, for a dense target."""
    start, end = target.address, target.address + target.nbytes
    value = None if value is None else value.astype(target.dtype, copy=False)
    return blocks_for(-(-end // VECTOR) - start // VECTOR), (start, end, *pattern(value, start))


class Queue(Builder, ABC):
    """Builds the work of one stream. Only the steps of `find_fault` wait for the GPU."""

    def __init__(self, given: int, capability: Capability) -> None:
        super().__init__(given)
        self.capability = capability
        self.steps: list[Step] = []
        self.kernels: list[Spec] = []  # that a call launches unless it finds a fault
        self._always = self.steps  # as opposed to those that are set apart
        self._allocating: dict[Step, View] = {}
        self._derived: dict[Hashable, object] = {}

    def launch(self, spec: Spec, blocks: int, *slots: int) -> None:
        places = [(at, *place_of(x)) for at, x in enumerate(slots) if x > _ANY_BUFFER]

        def step(call: Call) -> None:
            filled, addresses = list(slots), call.addresses
            for at, buffer, offset in places:
                filled[at] = addresses[buffer] + offset
            call.gpu.launch(call.stream, spec, blocks, filled)

        self.steps.append(step)
        self.kernels.append(spec)

    def empty(self, shape: Shape, dtype: np.dtype) -> View:
        view = self.new_view(shape, dtype)
        buffer, stored = place_of(view.address)[0], native(dtype)

        def step(call: Call) -> None:
            allocated = call.library.allocate(call.gpu.ordinal, shape, stored)
            call.owners[buffer], call.addresses[buffer] = allocated

        self.steps.append(step)
        self._allocating[step] = view
        return view

    def finish(self, result: View) -> list[Step]:
        """The steps, with one allocation for all the small scratch space that every run needs."""
        offsets, size, steps = {}, 0, []
        for step in self._always:
            view = self._allocating.get(step)
            if view is None or view.address == result.address or view.nbytes >= tuning.JOINED_BYTES:
                steps.append(step)
            else:
                offsets[place_of(view.address)[0]] = size
                size += -(-view.nbytes // _ALIGNMENT) * _ALIGNMENT

        def allocate(call: Call) -> None:
            call.owners[-1], start = call.library.allocate(call.gpu.ordinal, (size,), _BYTE)
            for buffer, offset in offsets.items():
                call.addresses[buffer] = start + offset

        return [allocate, *steps] if offsets else steps

    def _apart_from_the_rest(self, add_steps: Callable[[], Kept]) -> tuple[list[Step], Kept]:
        """The steps that a function adds, and its result."""
        outer, self.steps = self.steps, []
        result = add_steps()
        inner, self.steps = self.steps, outer
        return inner, result

    def find_fault(
        self,
        run: Callable[[int], None],
        then: Callable[[], None] | None = None,
        otherwise: Callable[[], None] | None = None,
        report: Callable[[int], int] = int,
    ) -> None:
        """Stop if the kernels that `run` launches lower the word at the address it is given.

        What `then` launches is not waited for. The steps of `otherwise` run only after a fault.
        """
        cell = self.new_view((), INT64).address
        buffer, finding = place_of(cell)[0], self._apart_from_the_rest(partial(run, cell))[0]
        meanwhile, kernels = self._apart_from_the_rest(then or _no_steps)[0], list(self.kernels)
        after_fault, self.kernels = self._apart_from_the_rest(otherwise or _no_steps)[0], kernels

        def step(call: Call) -> None:
            def find(address: int) -> None:
                call.addresses[buffer] = address
                run_steps(finding, call)

            fault = call.gpu.find_fault(call.stream, find, partial(run_steps, meanwhile, call))
            if fault != NO_FAULT:
                run_steps(after_fault, call)
                raise Fault(report(fault))

        self.steps.append(step)

    def fail(self) -> None:
        """Stop, with a fault at the first position."""

        def step(call: Call) -> None:
            raise Fault(0)

        self.steps.append(step)

    def once(
        self, key: Hashable, derive: Callable[[], Derived], is_planned: bool = False
    ) -> Derived:
        """`derive()`, a tuple that holds new arrays, whose steps a call needs only once.

        If it `is_planned`, so do all the calls with one index plan.
        """
        if key not in self._derived:
            self._derived[key] = self._once_for_a_plan(key, derive) if is_planned else derive()
        return cast(Derived, self._derived[key])

    def _once_for_a_plan(self, key: Hashable, derive: Callable[[], Derived]) -> Derived:
        steps, derived = self._apart_from_the_rest(derive)
        buffers = [place_of(view.address)[0] for view in derived if isinstance(view, View)]

        def step(call: Call) -> None:
            def make() -> list[tuple[ArrayLike, int]]:
                run_steps(steps, call)
                return [(call.owners[buffer], call.addresses[buffer]) for buffer in buffers]

            assert call.memo is not None
            arrays = remembered(call.library, call.gpu, call.stream, call.memo, key, make)
            for buffer, kept in zip(buffers, arrays, strict=True):
                call.owners[buffer], call.addresses[buffer] = kept

        self.steps.append(step)
        return derived

    def unless_zero(self, key: Hashable, words: View, parts: dict[int, Callable[[], None]]) -> None:
        """Add each part's steps, which a call skips if the word of that number is zero.

        The words are a plan's, so they are downloaded only once, and kept under `key`.
        """
        buffer, offset = place_of(words.address)
        steps = {at: self._apart_from_the_rest(part)[0] for at, part in parts.items()}

        def step(call: Call) -> None:
            def download() -> list[int]:
                host = np.ones(words.shape, INT64)
                if not call.gpu.is_capturing(call.stream):
                    call.gpu.download(call.stream, host, call.addresses[buffer] + offset)
                return host.tolist()

            assert call.memo is not None
            known = remembered(call.library, call.gpu, call.stream, call.memo, key, download)
            for at, own in steps.items():
                if known[at]:
                    run_steps(own, call)

        self.steps.append(step)

    def move(self, target: View, source: View) -> None:
        strides = broadcast_strides(source.shape, source.strides, target.ndim)
        phases = target.address % VECTOR, source.address % VECTOR
        to, start = target.address - phases[0], source.address - phases[1]
        for step in plan_copy(target.shape, target.strides, strides, target.itemsize, *phases):
            self.launch(step.spec, step.blocks, to + step.target, start + step.source, *step.slots)

    def fill(self, target: View, value: np.ndarray | None) -> None:
        if not target.is_dense:
            self.copy(target, self.full((), target.dtype, value))
        elif target.size:
            blocks, slots = fill_arguments(target, value)
            self.launch(FILL, blocks, *slots)

    def can_compute_on(self, array: View, dense: bool = False) -> bool:
        """Whether each element is in the GPU's byte order and can be loaded whole."""
        aligned = not gcd(array.address, *array.steps) % array.itemsize
        return aligned and array.dtype.isnative and (array.is_dense or not dense)

    def computable(self, array: View, dense: bool = False) -> View:
        """`array`, or if kernels cannot compute on it, a copy."""
        usable = self.can_compute_on(array, dense)
        return array if usable else self.copied(array, dtype=native(array.dtype))

    def evaluate(
        self, formula: Formula, target: View, operands: Sequence[View], checks: bool
    ) -> None:
        if not self.can_compute_on(target):
            staged = self.empty(target.shape, target.dtype)
            self.evaluate(formula, staged, operands, checks)
            self.copy(target, staged)
            return
        inputs = [self.computable(x.unbroadcast()).broadcast(x.shape) for x in operands]
        views = [target, *(inputs * MAX_OPERANDS)[:MAX_OPERANDS]]  # the extra ones are never read
        spec, blocks, slots = plan_formula(formula, *map(layout_of, views))

        def run(fault: int) -> None:
            self.launch(spec, blocks, *(view.address for view in views), *slots, checks, fault)

        if checks:
            self.find_fault(run)
        else:
            run(0)
