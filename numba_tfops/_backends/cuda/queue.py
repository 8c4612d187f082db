"""A prepared call on a GPU, and the part of its builder that allocates, moves and converts."""

from abc import ABC
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count
from math import gcd
from typing import NamedTuple, TypeVar, cast

import numpy as np

from numba_tfops._backends.builder import Builder, place_of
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
from .plans.walks import Slots, Spec, blocks_for, layout_of, pattern
from .runtime.compiler import Capability
from .runtime.gpu import Gpu, Launch, Watch
from .runtime.libraries import Library
from .tuning import TABLE_PIECE, VECTOR

Kept = TypeVar("Kept")
Derived = TypeVar("Derived", bound=tuple[object, ...])
FILL, _STORE = Spec("moving.fill"), Spec("moving.store_words")
_BYTE, _ALIGNMENT = np.dtype(np.uint8), 256  # as the libraries' own allocations have
_CHECK_NUMBERS = count(1)


@dataclass(slots=True)
class Call:
    """One run of a prepared call: where it goes, and each buffer's address and owner."""

    library: Library
    gpu: Gpu
    stream: int
    memo: Memo | None  # its index plan's
    addresses: dict[int, int]
    owners: dict[int, ArrayLike]
    watches: list[Watch]  # of the checks that are launched, and not yet waited for


Step = Callable[[Call], None]


class Check(NamedTuple):
    """What to do about a fault."""

    after_fault: list[Step]
    report: Callable[[int], int]


class Gate(NamedTuple):
    """Kernel arguments by which a check keeps later kernels from writing, with no wait between.

    It is closed if its word holds the check's number. No number recurs, so no word needs clearing.
    """

    word: int
    number: int


NO_GATE = Gate(0, 0)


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


def _copies(target: View, source: View) -> Iterator[tuple[Spec, int, Slots]]:
    """The kernel, the blocks and the slots of each launch of a `move`."""
    strides = broadcast_strides(source.shape, source.strides, target.ndim)
    phases = target.address % VECTOR, source.address % VECTOR
    to, start = target.address - phases[0], source.address - phases[1]
    for step in plan_copy(target.shape, target.strides, strides, target.itemsize, *phases):
        yield step.spec, step.blocks, (to + step.target, start + step.source, *step.slots)


class Queue(Builder, ABC):
    """Builds the work of one stream. Only `find_fault` makes a call wait for the GPU."""

    def __init__(self, given: int, capability: Capability) -> None:
        super().__init__(given)
        self.capability, self._given = capability, given
        self.steps: list[Step] = []
        self.kernels: list[Spec] = []  # that a call launches unless it finds a fault
        self._always = self.steps  # as opposed to those that are set apart
        self._allocating: dict[Step, View] = {}
        self._derived: dict[Hashable, object] = {}
        self._unsettled: list[Check] = []  # that no step waits for yet

    def launch(self, spec: Spec, blocks: int, *slots: int) -> None:
        launch = Launch(spec, blocks, slots)
        self.steps.append(lambda call: call.gpu.launch(call.stream, launch, call.addresses))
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
        self._settle()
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

    def new_gate(self) -> Gate:
        """For one `find_fault`, whose step gives the two arguments their values."""
        return Gate(self.new_view((), INT64).address, self.new_view((), INT64).address)

    def find_fault(
        self,
        run: Callable[[int], None],
        gate: Gate = NO_GATE,
        otherwise: Callable[[], None] = _no_steps,
        report: Callable[[int], int] = int,
    ) -> None:
        """Stop if the kernels that `run` launches lower the word at the address it is given.

        The steps of `otherwise` run only after a fault.

        With a `gate`, which those kernels close on a fault, the wait comes after later launches, so
        the GPU stays busy. Later kernels must then be safe on bad indices, and look at the gate
        before they write to the caller's arrays. Copies, casts and fills need not: they wait first.
        """
        cell = self.new_view((), INT64).address
        finding = self._apart_from_the_rest(partial(run, cell))[0]
        # The kernels and the checks of `otherwise` are not those of a usual call.
        kernels, unsettled, self._unsettled = list(self.kernels), self._unsettled, []
        after_fault = self._apart_from_the_rest(otherwise)[0]
        self.kernels, self._unsettled = kernels, [*unsettled, Check(after_fault, report)]
        fault, word, number = (place_of(address)[0] for address in (cell, *gate))

        def step(call: Call) -> None:
            watch = call.gpu.new_watch(call.stream)
            call.addresses[fault] = watch.address
            if gate is not NO_GATE:
                call.addresses[word], call.addresses[number] = watch.gate, next(_CHECK_NUMBERS)
            run_steps(finding, call)
            call.gpu.end_watch(call.stream, watch)
            call.watches.append(watch)

        self.steps.append(step)
        if gate is NO_GATE:
            self._settle()

    def _settle(self) -> None:
        """Wait for the checks so far, and stop at the first that found a fault."""
        checks, self._unsettled = self._unsettled, []

        def step(call: Call) -> None:
            faults = [call.gpu.fault_of(call.stream, watch) for watch in call.watches]
            call.watches = []
            for at, fault in enumerate(faults):
                if fault != NO_FAULT:
                    run_steps(checks[at].after_fault, call)
                    raise Fault(checks[at].report(fault))

        if checks:
            self.steps.append(step)

    def fail(self) -> None:
        """Stop, with a fault at the first position."""

        def step(call: Call) -> None:
            raise Fault(0)

        self._settle()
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

    def _about_to_write(self, target: View) -> None:
        """The caller's arrays are written only once the checks so far have passed."""
        if place_of(target.address)[0] < self._given:
            self._settle()

    def move(self, target: View, source: View) -> None:
        self._about_to_write(target)
        for spec, blocks, slots in _copies(target, source):
            self.launch(spec, blocks, *slots)

    def copy_all(self, whole: View, pairs: Sequence[tuple[View, View]]) -> None:
        """Many regions that have the same kernel share a launch."""
        self._about_to_write(whole)
        alike: dict[Spec, list[tuple[int, Slots]]] = defaultdict(list)
        for target, source in pairs:
            if target.dtype != source.dtype or not target.size:
                self.copy(target, source)
                continue
            for spec, blocks, slots in _copies(target, source):
                alike[spec].append((blocks, slots))
        for spec, regions in alike.items():
            if spec.factory == "moving.copy" and len(regions) >= tuning.MIN_LISTED_REGIONS:
                ends = list(accumulate((blocks for blocks, _ in regions), initial=0))
                table = self.table([*ends, *(x for _, slots in regions for x in slots)])
                many = Spec("moving.copy_many", spec.constants)
                self.launch(many, ends[-1], table.address, len(regions))
            else:
                for blocks, slots in regions:
                    self.launch(spec, blocks, *slots)

    def table(self, words: list[int]) -> View:
        """The words travel as kernel arguments, which a CUDA graph keeps, unlike an upload."""
        padded = words + [0] * (-len(words) % TABLE_PIECE)
        table = self.empty((len(padded),), INT64)
        for at in range(0, len(padded), TABLE_PIECE):
            self.launch(_STORE, 1, table[at:].address, *padded[at : at + TABLE_PIECE])
        return table

    def fill(self, target: View, value: np.ndarray | None) -> None:
        if not target.is_dense:
            self.copy(target, self.full((), target.dtype, value))
        elif target.size:
            self._about_to_write(target)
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
        self._about_to_write(target)
        inputs = [self.computable(x.unbroadcast()).broadcast(x.shape) for x in operands]
        views = [target, *(inputs * MAX_OPERANDS)[:MAX_OPERANDS]]  # the extra ones are never read
        spec, blocks, slots = plan_formula(formula, *map(layout_of, views))

        def run(fault: int) -> None:
            self.launch(spec, blocks, *(view.address for view in views), *slots, checks, fault)

        if checks:
            self.find_fault(run)
        else:
            run(0)
