"""Group-bys of xarray objects. It needs the `xarray` extra."""

from ._xarray.reducing import groupby_reduce

__all__ = ["groupby_reduce"]
