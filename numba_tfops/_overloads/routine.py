"""Writing one LLVM function: integers, loops, memory and ways out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from operator import or_
from typing import Any
from uuid import uuid4

from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils
from numba.core.runtime.context import NRTContext

from . import errors
from .words import INT64, Word

POINTER = cgutils.voidptr_t


class Routine:
    """`excinfo *routine(void *result, arguments...)`, which returns null unless it failed.

    It has a module to itself, because Numba applies `fastmath` to the whole of a caller's.
    """

    def __init__(self, context: Any, argument_types: Sequence[types.Type]) -> None:
        self.context = context
        self.nrt = NRTContext(context, True)
        # A random name cannot clash with code that another version left in a user's cache.
        name = f"numba_tfops_{uuid4().hex}"
        parameters = [POINTER, *map(context.get_value_type, argument_types)]
        prototype = ir.FunctionType(callconv.excinfo_ptr_t, parameters)
        self.function = ir.Function(context.create_module(name), prototype, name)
        # Numba only removes a caller's reference counting around simple control flow.
        self.function.attributes.add("noinline")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self._exit = self.function.append_basic_block()
        self._error = cgutils.alloca_once(self.builder, callconv.excinfo_ptr_t, zfill=True)
        self._scratch: list[ir.Value] = []

    def finish(self) -> None:
        builder = self.builder
        builder.branch(self._exit)
        builder.position_at_end(self._exit)
        for slot in self._scratch:
            with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.load(slot))):
                self.nrt.free(builder, builder.load(slot))
        builder.ret(builder.load(self._error))

    def word(self, value: int | ir.Value) -> Word:
        return Word(self.builder, INT64(value) if isinstance(value, int) else value)

    def any(self, conditions: Iterable[Word]) -> Word:
        return reduce(or_, conditions, self.word(cgutils.false_bit))

    def differ(self, first: Sequence[Word], second: Sequence[Word]) -> Word:
        """Whether two shapes differ."""
        if len(first) != len(second):
            return self.word(cgutils.true_bit)
        return self.any(~a.equals(b) for a, b in zip(first, second, strict=True))

    def when(self, condition: Word, likely: bool | None = None) -> Any:
        return self.builder.if_then(condition.value, likely)

    def either(self, condition: Word) -> Any:
        return self.builder.if_else(condition.value)

    def unless(
        self, condition: Word, usual: Sequence[Word], rare: Callable[[], Sequence[Word]]
    ) -> list[Word]:
        """`usual`, or what `rare` computes; that runs only if `condition` holds."""
        slots = [cgutils.alloca_once_value(self.builder, word.value) for word in usual]
        with self.when(condition, likely=False):
            for slot, word in zip(slots, rare(), strict=True):
                self.builder.store(word.value, slot)
        return [self.word(self.builder.load(slot)) for slot in slots]

    @contextmanager
    def loops(self, shape: Sequence[Word]) -> Iterator[list[Word]]:
        """Visit the coordinates of `shape` in C order."""
        with ExitStack() as stack:
            if len(shape) > 1:  # the other axes of an empty array can be huge
                stack.enter_context(self.when(~self.any(size.equals(0) for size in shape)))
            yield [stack.enter_context(self.loop(size)) for size in shape]

    @contextmanager
    def loop(self, count: Word, vectorise: bool = False) -> Iterator[Word]:
        """Count from zero. `vectorise` promises that no step touches what another writes."""
        builder, module = self.builder, self.function.module
        first = len(self.function.blocks)
        with cgutils.for_range(builder, count.value) as loop:
            yield self.word(loop.index)
            latch = builder.block
        # Unrolling and vectorising every loop would multiply the compile time, for no gain.
        hints = [["llvm.loop.unroll.disable"], ["llvm.loop.interleave.count", cgutils.int32_t(1)]]
        if not vectorise:
            hints.append(["llvm.loop.vectorize.width", cgutils.int32_t(1)])
        identity = ir.MDValue(module, [], name=str(len(module.metadata)))
        identity.operands = (identity, *map(module.add_metadata, hints))
        latch.terminator.set_metadata("llvm.loop", identity)
        for block in self.function.blocks[first:] if vectorise else ():
            for instruction in block.instructions:
                if instruction.opname in ("load", "store"):
                    instruction.set_metadata("llvm.mem.parallel_loop_access", identity)

    def on_stack(self, size: int) -> Word:
        """The address of `size` zeroed bytes."""
        slot = cgutils.alloca_once(self.builder, ir.ArrayType(ir.IntType(8), size), zfill=True)
        return self.word(self.builder.bitcast(slot, POINTER))

    def scratch(self, size: Word) -> Word:
        """The address of `size` bytes that are freed on the way out. Not for use in a loop."""
        slot = cgutils.alloca_once(self.builder, POINTER)  # null from the function's entry on
        self._scratch.append(slot)
        memory = self.allocated(self.nrt.allocate_unchecked(self.builder, (size + 1).value))
        self.builder.store(memory, slot)
        return self.word(memory)

    def allocated(self, pointer: ir.Value) -> ir.Value:
        with self.when(self.word(cgutils.is_null(self.builder, pointer)), likely=False):
            self._leave(errors.out_of_memory(self.context, self.builder))
        return pointer

    def fail_if(self, condition: Word, explain: Callable[..., Any], *arguments: Any) -> None:
        """Leave with the error that `explain(*arguments)` will raise or return in Python."""
        with self.when(condition, likely=False):
            self._leave(errors.deferred(self.context, self.nrt, self.builder, explain, arguments))

    def _leave(self, error: ir.Value) -> None:
        self.builder.store(error, self._error)
        self.builder.branch(self._exit)
