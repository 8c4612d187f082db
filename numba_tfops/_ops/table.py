"""One record for each op. The public function, its gradient, its PyTorch operator, its repeats and
its records are all made from that.

An op is declared on its *reader*: a function of a device and the op's own arguments, which checks
them and returns the work to do. That is usually a request, and always has a shape and a dtype.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.repeats import Args, Kwargs, Repeater, Roles
from numba_tfops._backends.requests import Request
from numba_tfops._core.locks import USE_LOCKING
from numba_tfops._core.types import ArrayLike, Shape, Subscript, T
from numba_tfops._reductions.record import Reduction

from .values import listed

Work: TypeAlias = ArrayLike  # what a reader returns, and its op's other rules take
Reader = TypeVar("Reader", bound=Callable[..., object])


class InPlace(NamedTuple, Generic[T]):
    """The work of an op that has a `target`."""

    request: Request[T]
    target: T


class Outline(NamedTuple):
    """An array or an index plan in a traced call. Its sizes may be symbolic."""

    shape: Shape
    dtype: np.dtype
    is_per_axis: bool = False  # whether the last axis counts the arrays of a tuple
    planned_size: int | None = None  # a plan's first dimension


class Sketch(SimpleNamespace, ABC):
    """A traced call's arguments by name, with an `Outline` for each array.

    A shape rule trusts them, since the op checks them when it runs. The reader cannot serve here,
    because its checks would turn symbolic sizes into constants.
    """

    @abstractmethod
    def unknown_size(self) -> int:
        """A size that only the data will tell."""

    @abstractmethod
    def sliced(self, shape: Shape, subscript: Subscript) -> Shape: ...


def sizes_of(value: ArrayLike) -> Shape:
    """An option that gives one size or several, for a shape rule."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _run_request(device: Device[T], request: Request[T], out: ArrayLike | None) -> ArrayLike:
    return device.result(request, out)


@dataclass(frozen=True, eq=False)
class Op:
    read: Callable[..., Work]
    family: type  # of the request whose kernels it needs
    # The roles of its parameters. The others are options.
    data: tuple[str, ...]  # arrays that have gradients. The first picks the result's library.
    indices: tuple[str, ...] = ()
    is_variadic: bool = False  # whether its data is a list of arrays
    target: str | None = None  # the data that it changes in place
    factor: str | None = None  # the data that multiplies the first
    needs_values: bool = False  # whether its gradient reads the data, whatever the options
    reduction: Reduction | None = None  # if its name fixes one
    # Its rules.
    run: Callable[..., ArrayLike] = _run_request  # (device, work, out)
    shape: Callable[[Sketch], Outline] | None = None  # by default, that of the first data
    gradient: Callable[..., Iterator[ArrayLike]] | None = None  # (device, dy, work), for each data
    is_public: bool = True

    @property
    def name(self) -> str:
        return self.read.__name__

    @cached_property
    def signature(self) -> inspect.Signature:
        """As users call it."""
        signature = inspect.signature(self.read)
        _, *parameters = signature.parameters.values()
        return inspect.Signature(parameters)

    @cached_property
    def roles(self) -> Roles:
        code = self.read.__code__
        return Roles(
            positional=code.co_varnames[1 : code.co_argcount],
            arrays=frozenset(self.arrays),
            indices=self.indices,
            written=self.target or "out",
        )

    @cached_property
    def arrays(self) -> tuple[str, ...]:
        return *self.data, *self.indices, "out"

    @cached_property
    def repeater(self) -> Repeater:
        return Repeater(self.roles, self.perform)

    def with_lists(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """The same arguments, but a list for any iterable of arrays, which may not last."""
        if len(args) > len(self.roles.positional):
            most = len(self.roles.positional)
            raise TypeError(
                f"{self.name}() takes at most {most} positional arguments, got {len(args)}"
            )
        if not self.is_variadic:
            return args, kwargs
        return self.roles.mapped(
            lambda name, x: listed(x, name) if name in self.data else x, args, kwargs
        )

    def arrays_among(self, args: Args, kwargs: Kwargs) -> list[ArrayLike]:
        """Those of a call that is `with_lists`, in the order that picks its device."""
        named = self.roles.named(args, kwargs)
        arrays = [named.get(name) for name in self.arrays]
        return [*(arrays[0] or ()), *arrays[1:]] if self.is_variadic else arrays

    def call(self, args: Args, kwargs: Kwargs) -> ArrayLike:
        """The general route, which checks everything."""
        args, kwargs = self.with_lists(args, kwargs)
        return self.perform(select(*self.arrays_among(args, kwargs)), args, kwargs)

    def perform(self, device: Device[T], args: Args, kwargs: Kwargs) -> ArrayLike:
        if not kwargs.get("use_locking"):
            return self._perform(device, args, kwargs)
        # Reading is under the lock too, since an input may be a view of a locked array.
        with USE_LOCKING.lock, device.turn():
            return self._perform(device, args, kwargs)

    def _perform(self, device: Device[T], args: Args, kwargs: Kwargs) -> ArrayLike:
        work = self.read(device, *args, **kwargs)
        if self.target is None:
            return self.run(device, work, kwargs.get("out"))
        return device.deliver(device.run(*work), args[0] if args else kwargs[self.target])


OPS: dict[str, Op] = {}


def op(family: type, **declared: ArrayLike) -> Callable[[Reader], Reader]:
    """Declare an op on its reader. The keywords are the fields of `Op`."""

    def declare(read: Reader) -> Reader:
        OPS[read.__name__] = Op(read, family, **declared)
        return read

    return declare
