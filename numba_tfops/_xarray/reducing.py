"""Reduce each variable, and label the results as xarray does."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from types import EllipsisType
from typing import TypeVar

import numpy as np
import xarray as xr

from numba_tfops._api import segment_reduce
from numba_tfops._core.arguments import show
from numba_tfops._core.dtypes import element_of
from numba_tfops._core.types import ArrayLike
from numba_tfops._ops.reducing import read_q
from numba_tfops._reductions import ReductionName
from numba_tfops._reductions.record import Reduction, reduction_of

from .groups import By, Groups, Labelled, check_aligned

Obj = TypeVar("Obj", xr.DataArray, xr.Dataset)
Dims = str | Iterable[Hashable] | EllipsisType | None
_QUANTILE = "quantile"  # xarray's name for that dimension
# xarray's names for the reductions that have another here.
_METHODS = {"add": "sum", "mul": "prod", "update": "last"}
_OF_ANY_DTYPE = ("count", "min", "max", "first", "last", "any", "all")
_OF_TIMES = {"M": ("mean",), "m": ("mean", "sum", "median", "quantile")}  # beside those


def groupby_reduce(
    obj: Obj,
    by: By,
    reduce: ReductionName,
    *,
    dim: Dims = None,
    weights: xr.DataArray | None = None,
    skipna: bool | None = None,
    q: ArrayLike | None = None,
    ddof: int = 0,
) -> Obj:
    """What `getattr(obj.groupby(by), reduce)(dim)` gives, by `segment_reduce`.

    `by` is a name such as "time.month", a DataArray, a list of names, or a dict from names to
    groupers. `weights` are for "sum" and "mean". Dask arrays stay lazy.

    >>> rain = xr.DataArray([1.0, 2.0, 6.0], coords={"site": ("day", ["a", "b", "a"])}, dims="day")
    >>> groupby_reduce(rain, "site", "mean").to_series().to_dict()
    {'a': 3.5, 'b': 2.0}
    """
    if not isinstance(obj, xr.DataArray | xr.Dataset):
        raise TypeError(f"obj must be a DataArray or a Dataset, got {type(obj).__name__}")
    reduction = reduction_of(reduce)
    fractions = read_q(q, [reduction])
    if weights is not None:
        _check_weights(obj, weights, reduction)
    groups = Groups(obj, by)
    work: _Reducing = _Reducing(
        groups, by, reduction, _dims(obj, dim, groups), weights, skipna, fractions, ddof
    )
    if not set(groups.codes.dims) <= set(work.dims):
        return work.by_xarray(obj, dim)
    if isinstance(obj, xr.DataArray):
        result = xr.DataArray(work.of_array(obj), name=obj.name)
    else:
        result = xr.Dataset(work.of_dataset(obj), attrs=obj.attrs)
    gone = _reduced_coordinates(obj, work.dims) | (groups.sizes.keys() & obj.coords)
    result = result.assign_coords(obj.coords.to_dataset().drop_vars(gone).coords)
    if fractions is not None:
        result = result.assign_coords({_QUANTILE: fractions})
    for coords in groups.coords:
        result = result.assign_coords(coords)
    return result


def _reduced_coordinates(obj: Obj, dims: Iterable[Hashable]) -> set[Hashable]:
    return {name for name, own in obj.coords.variables.items() if set(own.dims) & set(dims)}


def _check_weights(obj: Labelled, weights: object, reduction: Reduction) -> None:
    if not reduction.takes_weights:
        raise ValueError(f"weights are for sums and means only, got reduce={reduction.name!r}")
    if not isinstance(weights, xr.DataArray):
        raise TypeError(f"weights must be a DataArray, got {type(weights).__name__}")
    check_aligned(obj, weights, "weights")


def _dims(obj: Labelled, dim: Dims, groups: Groups) -> list[Hashable]:
    if dim is None or dim is ...:
        return list(obj.dims if dim is ... else groups.codes.dims)
    dims: list[Hashable] = (
        [dim] if isinstance(dim, str) or not isinstance(dim, Iterable) else list(dim)
    )
    if not set(dims) <= set(obj.dims):
        raise ValueError(f"dim must be among {tuple(obj.dims)}, got {show(dim)}")
    return dims


@dataclass
class _Reducing:
    groups: Groups
    by: By
    reduction: Reduction
    dims: list[Hashable]
    weights: xr.DataArray | None
    skipna: bool | None
    q: np.ndarray | None
    ddof: int

    @property
    def method(self) -> str:
        return _METHODS.get(self.reduction.name, self.reduction.name)

    def of_array(self, array: xr.DataArray) -> xr.Variable:
        """The groups take the place of a single dimension, and otherwise come last."""
        if not self._suits_kernels(array.dtype):
            return self.by_xarray(array, self.dims).variable
        result, (first, *others) = self._reduced(array.variable), self.groups.codes.dims
        if others or len(self.groups.sizes) > 1:
            return result
        order = [next(iter(self.groups.sizes)) if x == first else x for x in array.dims]
        return result.transpose(*dict.fromkeys(x for x in order if x in result.dims), ...)

    def of_dataset(self, dataset: xr.Dataset) -> dict[Hashable, xr.Variable]:
        """Groups come first, then quantiles. A variable that cannot be reduced is left out."""
        results, sizes = {}, self.groups.sizes
        for name in (name for name in dataset.data_vars if name not in sizes):
            array, kind = dataset[name], dataset[name].dtype.kind
            if not set(array.dims) & set(self.dims):
                result = self._ungrouped(array).set_dims({**sizes, **array.sizes})
            elif self._suits_kernels(array.dtype):
                result = self._reduced(array.variable)
            elif self.method in (*_OF_ANY_DTYPE, *_OF_TIMES.get(kind, ())):
                result = self.by_xarray(
                    dataset.drop_vars(set(dataset.data_vars) - {name, *sizes}), self.dims
                )[name].variable
            else:
                continue
            first = [*sizes] * (len(sizes) == 1) + [_QUANTILE]
            results[name] = result.transpose(*first, ..., missing_dims="ignore")
        return results

    def by_xarray(self, obj: Obj, dim: Dims) -> Obj:
        """For strings and the like, and for a `dim` that leaves the groups' dimensions in."""
        grouped = obj.groupby(self.by)  # type: ignore[arg-type]
        if self.weights is not None or not hasattr(grouped, self.method):
            raise TypeError(
                f"reduce={self.method!r}{' with weights' * (self.weights is not None)} needs "
                f"numbers, and a dim that includes {self.groups.codes.dims}"
            )
        options: dict[str, object] = {} if self.method in ("first", "last") else {"dim": dim}
        options |= {} if self.method in ("count", "any", "all") else {"skipna": self.skipna}
        options |= {"q": self.q} if self.reduction.takes_q else {}
        options |= {"ddof": self.ddof} if self.reduction.takes_ddof else {}
        return getattr(grouped, self.method)(**options)

    def _suits_kernels(self, dtype: np.dtype) -> bool:
        if dtype.kind in "Mm" and self.weights is None:
            is_sum = self.method == "sum" and dtype.kind == "m"
            return is_sum or self.method in ("count", "min", "max", "first", "last", "mean")
        return bool(element_of(dtype))

    def _ungrouped(self, array: xr.DataArray) -> xr.Variable:
        """A variable with no dimension to reduce: each element is a group by itself."""
        changes = self.method in ("count", "any", "all") or (
            self.reduction.takes_ddof and element_of(array.dtype)
        )
        return (getattr(array, self.method)(dim=[], keep_attrs=True) if changes else array).variable

    def _reduced(self, variable: xr.Variable) -> xr.Variable:
        """Its other dimensions, then the groups', then any of quantiles."""
        groups, codes = self.groups, self.groups.codes
        sizes = {
            **variable.sizes,
            **codes.sizes,
            **({} if self.weights is None else self.weights.sizes),
        }
        kept = [name for name in sizes if name not in self.dims]
        reduced = {name: size for name, size in sizes.items() if name in self.dims}
        # Views alone put the reduced dimensions side by side, where the first of them is.
        axis = list(sizes).index(next(iter(reduced)))
        order = [*kept[:axis], *reduced, *kept[axis:]]
        data = variable.set_dims({name: sizes[name] for name in order}).data
        is_mean_of_dates = data.dtype.kind == "M" and self.method == "mean"
        result = segment_reduce(
            data.view(data.dtype.str.replace("M", "m")) if is_mean_of_dates else data,
            codes.set_dims(reduced).data,
            groups.count,
            reduce=self.reduction.name,  # type: ignore[arg-type]
            q=self.q,
            axis=axis,
            weights=None if self.weights is None else self.weights.variable.set_dims(order).data,
            skipna=self._skips,
            ddof=self.ddof,
            bad_indices_policy="ignore",
        )
        result = result.view(data.dtype) if is_mean_of_dates else result
        listed = {} if self.q is None or not self.q.ndim else {_QUANTILE: len(self.q)}
        before, after = (
            {name: sizes[name] for name in names} for names in (kept[:axis], kept[axis:])
        )
        shape = {**listed, **before, **groups.sizes, **after}
        found = xr.Variable(list(shape), result.reshape(*shape.values()))
        found = found if self._occupied is None else found.where(self._occupied)
        found.attrs = dict(variable.attrs)
        return found.transpose(*kept, *groups.sizes, *listed)

    @property
    def _skips(self) -> bool:
        if self.method in ("count", "any", "all"):
            return self.method == "count"
        return True if self.skipna is None else self.skipna

    @cached_property
    def _occupied(self) -> xr.Variable | None:
        return self.groups.occupied()
