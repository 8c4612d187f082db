"""The functions that are made from an op's record: the op itself, and its gradient."""

import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import ParamSpec, TypeVar

import numpy as np

from numba_tfops._backends import recording
from numba_tfops._backends.device import Device
from numba_tfops._backends.dispatch import select
from numba_tfops._backends.equivalents import Equivalent, Planned
from numba_tfops._backends.repeats import Args, Kwargs, Repeater, Route
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._backends.torch import is_observed
from numba_tfops._core.arrays import is_python_value
from numba_tfops._core.casting import as_array_of
from numba_tfops._core.dtypes import dtype_of
from numba_tfops._core.tensors import IMPORT_HINT, is_profiled
from numba_tfops._core.types import ArrayLike, T
from numba_tfops._reductions.record import reduction_of

from .extending import read_paddings
from .indices import IndexPlan, is_per_axis, read_integers
from .segments import segment_count
from .table import Op
from .values import read_dy

Function = Callable[..., ArrayLike]
P = ParamSpec("P")
Result = TypeVar("Result")


def op_function(op: Op, for_torch: Route | None = None) -> Function:
    """What users call. `for_torch` makes the calls that PyTorch must see."""

    def general(args: Args, kwargs: Kwargs) -> ArrayLike:
        if for_torch and (torch := sys.modules.get("torch")) and is_profiled(torch):
            with torch.profiler.record_function(f"numba_tfops.{op.name}"):
                return route(args, kwargs)
        return route(args, kwargs)

    def route(args: Args, kwargs: Kwargs) -> ArrayLike:
        if for_torch and sys.modules.get("torch"):
            args = tuple([list(x) if isinstance(x, Iterator) else x for x in args])
            if is_observed((*args, *kwargs.values())):
                return for_torch(args, kwargs)
        return _recorded(op, args, kwargs) if recording.FILE else op.call(args, kwargs)

    return _as_function(op.repeater.entry(general), op.name, op.read.__doc__, op)


def _as_function(function: Function, name: str, doc: str | None, op: Op) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__, function.__module__ = doc, "numba_tfops"
    vars(function)["__signature__"] = op.signature
    return outside_graphs(function)


def outside_graphs(function: Callable[P, Result]) -> Callable[P, Result]:
    """Have `torch.compile` leave its calls out of a graph, and say why."""
    vars(function).update(_torchdynamo_disable=True, _torchdynamo_disable_msg=IMPORT_HINT)
    return function


def gradients(op: Op, device: Device[T], args: Args, kwargs: Kwargs) -> Iterator[ArrayLike]:
    """The gradient of each data argument in turn. `dy` is the first of the arguments."""
    assert op.gradient is not None
    if "out" in kwargs:
        raise TypeError(f"{op.name}_vjp() got an unexpected keyword argument 'out'")
    work = op.read(device, *args[1:], **kwargs)
    is_tuple = getattr(work, "is_tuple", False)  # whose gradient reads each entry of `dy` itself
    upstream = args[0] if is_tuple else read_dy(device, args[0], work.shape, work.dtype)
    return map(device.deliver, op.gradient(device, upstream, work))


def gradient_function(op: Op, most: int | None = None) -> Function:
    """`<op>_vjp`. It gives one array or a tuple, and stops after the first `most` of them."""
    # The argument of `strided_slice_grad` has the usual name, so there it is only positional.
    dy = "upstream" if "dy" in op.roles.positional else "dy"

    def perform(device: Device[T], args: Args, kwargs: Kwargs) -> ArrayLike:
        if not args:
            if dy != "dy" or dy not in kwargs:
                raise TypeError(f"{op.name}_vjp() needs the gradient of the op's result, {dy}")
            args, kwargs = (kwargs[dy],), {name: x for name, x in kwargs.items() if name != dy}
        found = tuple(islice(gradients(op, device, args, kwargs), most))
        return found if found[1:] or op.is_variadic else found[0]

    def general(args: Args, kwargs: Kwargs) -> ArrayLike:
        own, kwargs = op.with_lists(args[1:], kwargs)
        device = select(args[0] if args else kwargs.get(dy), *op.arrays_among(own, kwargs))
        return perform(device, args[:1] + own, kwargs)

    roles = op.roles._replace(positional=(dy, *op.roles.positional), arrays=op.roles.arrays | {dy})
    by = " and by ".join(f"`{name}`" for name in op.data)
    doc = f"The gradient of `{op.name}` by {by}.\n\n{inspect.getdoc(op.gradient)}"
    function = _as_function(Repeater(roles, perform).entry(general), f"{op.name}_vjp", doc, op)
    kind = (
        inspect.Parameter.POSITIONAL_OR_KEYWORD if dy == "dy" else inspect.Parameter.POSITIONAL_ONLY
    )
    others = [x for name, x in op.signature.parameters.items() if name != "out"]
    vars(function)["__signature__"] = inspect.Signature([inspect.Parameter(dy, kind), *others])
    function.__module__ = "numba_tfops.gradients"
    return function


def _recorded(op: Op, args: Args, kwargs: Kwargs) -> ArrayLike:
    args, kwargs = op.with_lists(args, kwargs)
    with recording.paused():
        result = op.call(args, kwargs)
    # A lazy call only builds a graph, whose tasks make calls of their own.
    if isinstance(select(*op.arrays_among(args, kwargs)), StridedDevice):
        recording.add(partial(_as_recorded, op, op.signature.bind(*args, **kwargs).arguments))
    return result


def _as_recorded(op: Op, given: Kwargs) -> list[Equivalent]:
    """A call that has succeeded, with its arguments as `recording.add` takes them."""
    arguments = {name: _plain(op, given, name) for name in given if name != "name"}
    ids = given.get("segment_ids")
    if ids is not None and given.get("num_segments") is None and not isinstance(ids, IndexPlan):
        # A record holds no values to infer it from.
        arguments["num_segments"] = segment_count(select(ids), arguments["segment_ids"], None)
    return [(op.name, arguments)]


def _plain(op: Op, given: Kwargs, name: str) -> ArrayLike:
    value = given[name]
    if value is None:
        return None
    if name in op.indices:
        return _indices(value)
    if name in op.data and op.is_variadic:
        return list(map(_read, value))
    if name in ("updates", "value", "values") and is_python_value(value):
        return _in_target_dtype(op, given, value)
    if name in op.arrays:
        return _read(value)
    if name in recording.FILLS:
        with suppress(TypeError, ValueError):
            return _read(value)
        return value
    if name == "paddings":
        return read_paddings(value, np.ndim(given[op.data[0]]))
    return dtype_of(value) if name == "dtype" else _option(value)


def _read(value: ArrayLike) -> ArrayLike:
    return select(value).read(value, "an argument")


def _indices(value: ArrayLike) -> ArrayLike:
    if isinstance(value, IndexPlan):
        return Planned(value._as_given(), value.shape, value._policy)
    return list(map(_indices, value)) if is_per_axis(value) else read_integers(select(value), value)


def _in_target_dtype(op: Op, given: Kwargs, value: ArrayLike) -> ArrayLike:
    """A list or a scalar, which has no dtype of its own."""
    if given.get("dtype") is not None:
        return as_array_of(value, dtype_of(given["dtype"]), "value")
    target = given[op.data[0]] if op.data[1:] else given.get("out")
    if not op.data[1:] and reduction_of(given.get("reduce", "add")).has_own_dtype:
        target = None
    return _read(value) if target is None else as_array_of(value, _read(target).dtype, "value")


def _option(value: ArrayLike) -> ArrayLike:
    if value is None or isinstance(value, bool | str | float):
        return value
    if hasattr(value, "tolist"):
        return value.tolist()
    try:
        return operator.index(value)
    except TypeError:
        return [_option(entry) for entry in value]
