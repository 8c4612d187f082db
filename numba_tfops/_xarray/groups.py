"""Turn `by` into one number for each element, with xarray's own groupers."""

from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from math import prod
from typing import TypeAlias

import numpy as np
import xarray as xr
from xarray.groupers import Grouper, UniqueGrouper

from numba_tfops._api import segment_reduce
from numba_tfops._core.arguments import show

Labelled: TypeAlias = xr.DataArray | xr.Dataset
By: TypeAlias = (
    Hashable | xr.DataArray | xr.Variable | Sequence[Hashable] | Mapping[Hashable, Grouper]
)


def _groupers(obj: Labelled, by: By) -> list[tuple[xr.DataArray, Grouper]]:
    if isinstance(by, xr.DataArray | xr.Variable):
        labels = xr.DataArray(by, name=getattr(by, "name", None) or "group")
        check_aligned(obj, labels, "by")
        return [(labels, UniqueGrouper())]
    if isinstance(by, Mapping) and by and all(isinstance(x, Grouper) for x in by.values()):
        return [(obj[name], deepcopy(grouper)) for name, grouper in by.items()]
    names = by if isinstance(by, list | tuple) else [by]
    if not names or not all(isinstance(x, Hashable) and not isinstance(x, Grouper) for x in names):
        raise TypeError(
            "by must be a name, a DataArray, a list of names, or a dict from names to groupers, "
            f"got {show(by)}"
        )
    return [(obj[name], UniqueGrouper()) for name in names]


def check_aligned(obj: Labelled, other: xr.DataArray, name: str) -> None:
    if not set(other.dims) <= set(obj.dims):
        raise ValueError(f"{name} has dimensions {other.dims}, but obj has only {tuple(obj.dims)}")
    try:
        xr.align(obj, other, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(f"{name} does not line up with obj: {error}") from None


class Groups:
    """`codes` numbers each element's group, in C order over `sizes`, or is -1 if it has none."""

    def __init__(self, obj: Labelled, by: By) -> None:
        self.sizes: dict[Hashable, int] = {}  # of the result's new dimensions
        self.coords: list[xr.Coordinates] = []
        for labels, grouper in _groupers(obj, by):
            if not labels.size:
                raise ValueError(
                    f"by must not be empty, but {labels.name!r} has shape {labels.shape}"
                )
            encoded = grouper.factorize(labels)
            (name,) = encoded.unique_coord.dims
            every = encoded.full_index
            codes = encoded.codes.variable
            if self.sizes:
                codes = (self.codes * len(every) + codes).where(
                    (self.codes >= 0) & (codes >= 0), -1
                )
            self.codes: xr.Variable = codes
            self.sizes[name] = len(every)
            if name in encoded.coords and encoded.coords.sizes[name] == len(every):
                own = encoded.coords
            else:
                own = xr.Coordinates({name: xr.Variable([name], every, labels.attrs)})
            if not (labels.name in obj.dims and labels.name not in obj.coords):
                self.coords.append(own)
        self.count = prod(self.sizes.values())

    def occupied(self) -> xr.Variable | None:
        """A mask of the groups that have any element. None if all are known to."""
        codes = self.codes.data
        counts = segment_reduce(
            codes, codes, self.count, reduce="count", bad_indices_policy="ignore"
        )
        if isinstance(counts, np.ndarray) and counts.all():
            return None
        return xr.Variable(list(self.sizes), counts.reshape(*self.sizes.values()) > 0)
