"""Replace methods of a model's own layers. No class changes, so no other model does."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from inspect import signature
from typing import TypeVar

from torch.nn import Module
from torch_geometric.nn import GATConv, GATv2Conv, GCNConv, GINConv, MessagePassing, aggr

from numba_tfops._core.types import ArrayLike

from . import aggregations, layers
from .aggregations import is_stock
from .edges import Plans

Model = TypeVar("Model", bound=Module)


def _replacement(module: Module, method: str) -> Callable[..., ArrayLike] | None:
    """What can stand for a method, given all that the module overrides now."""
    if isinstance(module, MessagePassing) and method in layers.FUSED:
        inner, functions = layers.FUSED[method]
        known = (function for kind, function in functions.items() if is_stock(module, inner, kind))
        return None if _has_own(module.__class__, method) else next(known, None)
    for kind, name, function in (
        (GCNConv, "forward", layers.convolve),
        (GATConv, "forward", layers.attend),
        (GATv2Conv, "forward", layers.attend),
        (GINConv, "forward", layers.add_neighbours),
        (MessagePassing, "_index_select", aggregations.select),
        (aggr.MultiAggregation, "forward", aggregations.combine),
        (aggr.Aggregation, "reduce", aggregations.reduce),
    ):
        if name == method and getattr(type(module), name, None) is getattr(kind, name):
            return function
    return None


@cache
def _has_own(layer: type, method: str) -> bool:
    """PyTorch Geometric writes a method for each class, and names its module after that method."""
    owners = (vars(kind).get(method) for kind in layer.__mro__ if kind is not MessagePassing)
    stock = getattr(MessagePassing, method)
    return any(x not in (None, stock) and not x.__module__.endswith(f"_{method}") for x in owners)


@cache
def _keywords(function: Callable[..., ArrayLike]) -> frozenset[str]:
    return frozenset(signature(function).parameters)


class Accelerated:
    """A method of one module. It runs the class's own for a call that its replacement declines."""

    # Pickles name the class by its public path, and hold only the module and the method's name.
    __module__ = "numba_tfops.pyg"

    def __init__(self, module: Module, method: str) -> None:
        self._module, self._method, self._plans = module, method, Plans()

    def __reduce__(self) -> tuple[object, ...]:
        return Accelerated, (self._module, self._method)

    @property
    def __wrapped__(self) -> Callable[..., ArrayLike]:
        """The stock method. An explained or decomposed layer needs the plain, ungenerated one."""
        module, method = self._module, self._method
        if method == "propagate" and (module.explain or module.decomposed_layers != 1):
            method = "_orig_propagate" if hasattr(module, "_orig_propagate") else method
        return getattr(type(module), method).__get__(module)

    def __call__(self, *args: ArrayLike, **kwargs: ArrayLike) -> ArrayLike:
        result, replacement = None, _replacement(self._module, self._method)
        if replacement and _keywords(replacement).issuperset(kwargs):
            with suppress(IndexError):  # the stock method words it for its users
                result = replacement(self._module, self._plans, *args, **kwargs)
        return self.__wrapped__(*args, **kwargs) if result is None else result


def accelerate(model: Model) -> Model:
    """Have a PyTorch Geometric model pass its messages with this package's kernels.

    The model is changed in place, and returned. Its outputs and gradients stay the same, to
    rounding, and so does its `state_dict`.
    """
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    for module in model.modules():
        for method in ("forward", "propagate", "edge_updater", "_index_select", "reduce"):
            own = vars(module).get(method)
            # Explaining a layer leaves it a `propagate` of its own, which is still the stock one.
            is_free = own is None or getattr(own, "__func__", own) is getattr(
                type(module), method, None
            )
            if is_free and _replacement(module, method):
                vars(module)[method] = Accelerated(module, method)
    return model
