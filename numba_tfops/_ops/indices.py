"""Read the `indices` argument, in each of its forms."""

import sys
from typing import Literal
from weakref import WeakValueDictionary

import numpy as np

from numba_tfops._backends.cpu.device import HOST, SEGMENTS_KEY
from numba_tfops._backends.device import Device, FixedIndices
from numba_tfops._backends.dispatch import in_memory, select
from numba_tfops._backends.indices import Form, Indices
from numba_tfops._backends.requests import Sort
from numba_tfops._backends.strided import StridedDevice
from numba_tfops._core.arguments import check_allocatable, shape_of, show
from numba_tfops._core.arrays import as_array, is_python_value
from numba_tfops._core.casting import python_integers
from numba_tfops._core.dtypes import INT64, native
from numba_tfops._core.indexing import (
    STRICT,
    Policy,
    PolicyName,
    check_depth,
    common_shape,
    policy_of,
)
from numba_tfops._core.strides import broadcasts
from numba_tfops._core.types import ArrayLike, Shape, ShapeLike, T

from .table import op

# What one array of indices holds. For a scatter, it is positions if it is 1-D, and else tuples.
Reading = Literal["tuples", "positions", "scatter"]
# By the address of their indices, which is all of a plan that can pass through a compiled graph.
PLANS: "WeakValueDictionary[int, IndexPlan]" = WeakValueDictionary()


def read_indices(
    device: Device[T], indices: ArrayLike, policy: Policy, into: Shape, name: str, reading: Reading
) -> Indices[T]:
    """The indices of a call on a target of shape `into`, which the argument `name` gave."""
    plan = indices if type(indices) is IndexPlan else None
    per_axis = plan._per_axis if plan else is_per_axis(indices)
    if per_axis and reading == "positions":
        if plan or len(indices) != 1:
            raise TypeError(
                "indices is a tuple of arrays, one per axis, but gather indexes a single axis; "
                "use gather_nd"
            )
        indices, per_axis = indices[0], False
    if plan:
        policy = plan._policy_for(into, policy)
        array = device.read_planned(plan)
    elif per_axis:
        return _read_axes(device, indices, policy, into)
    else:
        array = read_integers(device, indices)
    flat = array.ndim == 1 and not per_axis
    form: Form = (
        "positions" if reading == "positions" or (reading == "scatter" and flat) else "tuples"
    )
    if form == "tuples" and not array.ndim:
        check_depth(array.shape, into, name)
    read = Indices.of(array, policy, into, form)
    if plan and flat == (form == "positions"):  # as the plan read them
        read.memo = plan._memo
    return read


def read_labels(
    device: Device[T], labels: ArrayLike, policy: Policy, into: Shape, axis: int, name: str
) -> Indices[T]:
    """The argument `name`: positions along one axis of `into`, or a plan of those."""
    if type(labels) is not IndexPlan:
        read = Indices.of(read_integers(device, labels, name), policy, into, "positions")
    elif len(labels._dims) != 1:
        raise ValueError(f"{name} must index one axis, but {labels!r} indexes {len(labels._dims)}")
    else:
        array = device.read_planned(labels)
        array = array if array.ndim == 1 and not labels._per_axis else array[..., 0]
        read = Indices.of(array, labels._policy_for(into[axis:], policy, name), into, "positions")
        read.memo = labels._memo
    read.name = name
    return read


def is_per_axis(indices: ArrayLike) -> bool:
    """Whether `indices` is NumPy's form: a tuple that holds an array, with an entry per axis."""
    return isinstance(indices, tuple) and any(
        hasattr(entry, "shape") and not isinstance(entry, np.generic) for entry in indices
    )


def read_integers(device: Device[T], indices: ArrayLike, name: str = "indices") -> T:
    """An array of any integer dtype."""
    fits = type(indices) is np.ndarray or (type(indices) is int and abs(indices) < 2**63)
    if not fits:
        _refuse_slices(indices, name)
        indices = _from_python(indices, name) if is_python_value(indices) else indices
    array = device.read(indices, name)
    if array.dtype.kind not in "iu":
        hint = f"; {_for_bools(name, array.ndim)}" if array.dtype.kind == "b" else ""
        raise TypeError(f"{name} must be integers, got dtype {array.dtype}{hint}")
    return array


def _for_bools(name: str, rank: int) -> str:
    if name == "segment_ids":
        return "for two groups, cast them, as in segment_ids.astype(int)"
    return f"for a mask, pass np.nonzero(mask){'[0]' * (rank == 1)}"


def _read_axes(
    device: Device[T], indices: tuple[ArrayLike, ...], policy: Policy, into: Shape
) -> Indices[T]:
    names = [f"indices[{axis}]" for axis in range(len(indices))]
    arrays = [read_integers(device, *pair) for pair in zip(indices, names, strict=True)]
    outer = common_shape([array.shape for array in arrays])
    dtype = native(np.result_type(*(array.dtype for array in arrays)))
    if dtype.kind == "f":  # uint64 beside a signed dtype
        dtype = INT64
    try:
        arrays = [device.read_as(x, dtype, name) for x, name in zip(arrays, names, strict=True)]
    except ValueError as error:
        raise IndexError(str(error)) from None
    return Indices.per_axis(arrays, outer, policy, into)


def _from_python(indices: ArrayLike, name: str) -> np.ndarray:
    array = as_array(indices, name)
    if not array.size:
        return array.astype(INT64)
    exact = python_integers(indices) if array.dtype.kind in "fO" else None
    if exact is None:
        return array
    try:
        return exact.astype(np.uint64 if exact.min() >= 0 else INT64)
    except OverflowError:
        raise IndexError(f"{name} = {show(indices)} does not fit in 64-bit integers") from None


def _refuse_slices(indices: ArrayLike, name: str) -> None:
    for entry in indices if type(indices) is tuple else (indices,):
        if type(entry) is slice or entry is ...:
            raise TypeError(
                f"{name} holds {entry!r}, but takes only integers. Axes after the indexed ones are "
                "taken whole; for any other slice, pass a view of the array, or np.arange"
            )


def refuse_if_numpy_differs(indices: ArrayLike, into: Shape, updates: Shape = ()) -> None:
    """In a tuple of lists, TensorFlow sees index tuples, and NumPy a list for each axis."""
    if type(indices) is not tuple or not 0 < len(indices) <= len(into) or is_per_axis(indices):
        return
    axes = np.asarray(indices)
    if axes.ndim < 2 or not axes.size or np.array_equal(axes, np.moveaxis(axes, 0, -1)):
        return
    pairs = zip(axes, into, strict=False)
    in_bounds = all(-size <= int(axis.min()) and int(axis.max()) < size for axis, size in pairs)
    if in_bounds and broadcasts(updates, axes.shape[1:] + into[len(axes) :]):
        arrays = ", ".join(f"np.array({show(axis.tolist())})" for axis in axes)
        raise ValueError(
            f"indices = {show(indices)} is ambiguous: TensorFlow reads index tuples, and NumPy one "
            f"list for each axis. Write {show(axes.tolist())} for index tuples, or "
            f"({arrays}{',' * (len(axes) == 1)}) for NumPy's meaning"
        )


class IndexPlan(FixedIndices):
    """What `plan_indices` returns. Pass it wherever `indices` goes."""

    # Pickles name the class by its public path, and hold only the constructor's arguments.
    __module__ = "numba_tfops"

    def __init__(
        self,
        indices: ArrayLike,
        shape: ShapeLike,
        bad_indices_policy: PolicyName = "error",
        wrap_negative: bool = False,
    ) -> None:
        self._prepare(select(indices), indices, shape, policy_of(bad_indices_policy, wrap_negative))

    def _prepare(
        self, home: Device[T], indices: ArrayLike, shape: ShapeLike, policy: Policy
    ) -> None:
        if isinstance(indices, IndexPlan):
            raise TypeError(f"indices is already a plan: {indices!r}")
        self._policy, self._shape = policy, shape_of(shape)
        check_allocatable(self._shape, 1)
        device = in_memory(home, "indices must be in memory to be planned")
        read = read_indices(device, indices, self._policy, self._shape, "shape", "scatter")
        check_depth(read.shape, self._shape, "shape")
        refuse_if_numpy_differs(indices, self._shape)

        arrays = [device.to_host(array) for array in read.arrays]
        # A warm-up's device gives views, and stands for the host too.
        host: StridedDevice[ArrayLike] = HOST if isinstance(arrays[0], np.ndarray) else device
        self._per_axis, self._dims = read.form == "axes", self._shape[: read.depth]
        own_shape = read.outer if read.form == "positions" else read.shape
        self._indices = host.empty(own_shape, native(arrays[0].dtype))
        for axis, array in enumerate(arrays):
            host.copy(array, out=self._indices[..., axis] if self._per_axis else self._indices)
        form: Form = "tuples" if self._per_axis else read.form
        own = Indices.of(self._indices, self._policy, self._shape, form)
        self._memo = {SEGMENTS_KEY: host.run(Sort(own))}
        self._sign()
        if isinstance(self._indices, np.ndarray):
            PLANS[self._indices.ctypes.data] = self

    def _sign(self) -> None:
        facts = self._indices.shape, self._indices.dtype, self._per_axis, self._shape, self._policy
        self._signature = sys.intern(repr(facts))

    @property
    def shape(self) -> Shape:
        """The shape of the target that the indices were checked against."""
        return self._shape

    def __repr__(self) -> str:
        return f"<IndexPlan: indices of shape {self._indices.shape} into shape {self._shape}>"

    def __reduce__(self) -> tuple[object, ...]:
        return IndexPlan, (self._as_given(), self._shape, *self._policy)

    def _as_given(self) -> ArrayLike:
        if self._per_axis:
            return tuple(self._indices[..., axis] for axis in range(self._indices.shape[-1]))
        return self._indices

    def _policy_for(self, shape: Shape, policy: Policy, name: str = "indices") -> Policy:
        """The policy to apply in a call that gives `policy`, on a target of `shape`."""
        if shape[: len(self._dims)] != self._dims:
            raise ValueError(f"{name} were planned for shape {self._shape}, not {shape}")
        if STRICT not in (policy, self._policy) and policy != self._policy:
            raise ValueError(
                f"{name} were planned with bad_indices_policy={self._policy.mode!r} and "
                f"wrap_negative={self._policy.wrap_negative}, but the call gives "
                f"{policy.mode!r} and {policy.wrap_negative}"
            )
        return self._policy


def plan_on_their_gpu(ids: ArrayLike, size: int) -> IndexPlan:
    """A plan that never visits the host, and so serves only calls on the GPU that holds `ids`.

    They are a dense list of positions below `size`, which nothing else may change.
    """
    plan, device = object.__new__(IndexPlan), in_memory(select(ids), "ids must be in memory")
    device.check(read_labels(device, ids, STRICT, (size,), 0, "ids"), (size,))
    plan._indices, plan._memo, plan._policy, plan._per_axis = ids, {}, STRICT, False
    plan._shape = plan._dims = (size,)
    plan._sign()
    return plan


@op(Sort, data=(), indices=("indices",), run=lambda device, plan, out: plan)
def plan_indices(
    device: Device[ArrayLike],
    /,
    indices: ArrayLike,
    shape: ShapeLike,
    *,
    bad_indices_policy: PolicyName = "error",
    wrap_negative: bool = False,
) -> IndexPlan:
    """Check `indices` against `shape` and group them by destination, once.

    It stands for its indices in any scatter or gather whose indexed axes have those sizes, with the
    same results. It keeps its own copy of them, carries its policy, and can be pickled.

    >>> from numba_tfops import scatter_nd
    >>> plan = plan_indices([2, 0, 2], [3])
    >>> scatter_nd(plan, [1, 10, 100], [3])
    array([ 10,   0, 101])
    """
    plan = object.__new__(IndexPlan)
    plan._prepare(device, indices, shape, policy_of(bad_indices_policy, wrap_negative))
    return plan
