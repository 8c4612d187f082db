"""A stand-in for the package torch_scatter, for code that cannot be edited."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from torch import Tensor

from . import scatter, segments

VERSION = "2.1.2"  # of the package whose signatures these have
_REDUCTIONS = ("sum", "add", "mean", "min", "max")


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """`src`, an index along `dim`, expanded to the shape of `other`."""
    leading = (1,) * (dim % other.ndim) if src.ndim == 1 else ()
    trailing = (1,) * (other.ndim - src.ndim - len(leading))
    return src.reshape((*leading, *src.shape, *trailing)).expand(other.shape)


def _contents() -> dict[str, dict[str, object]]:
    """By submodule, each after its parent."""

    def among(module: ModuleType, *names: str) -> dict[str, object]:
        return {name: getattr(module, name) for name in names}

    composites = {
        "composite.std": among(scatter, "scatter_std"),
        "composite.logsumexp": among(scatter, "scatter_logsumexp"),
        "composite.softmax": among(scatter, "scatter_softmax", "scatter_log_softmax"),
    }
    return {
        "scatter": among(scatter, "scatter", "scatter_mul", *(f"scatter_{x}" for x in _REDUCTIONS)),
        **{
            f"segment_{form}": among(
                segments,
                f"segment_{form}",
                f"gather_{form}",
                *(f"segment_{x}_{form}" for x in _REDUCTIONS),
            )
            for form in ("coo", "csr")
        },
        "composite": {name: x for own in composites.values() for name, x in own.items()},
        **composites,
        "utils": {"broadcast": broadcast},
    }


def provide_torch_scatter() -> None:
    """Make `import torch_scatter` give these functions, in this process.

    Call it before any code imports that name. If the real package is installed, this hides it.
    """
    if (known := sys.modules.get("torch_scatter")) is not None:
        if known.__doc__ != __doc__:
            raise RuntimeError(f"torch_scatter has been imported already, as {known!r}")
        return
    top, contents = _new_module("torch_scatter"), _contents()
    for path, functions in contents.items():
        parent, _, name = f"torch_scatter.{path}".rpartition(".")
        module = _new_module(f"{parent}.{name}")
        vars(module).update(functions)
        setattr(sys.modules[parent], name, module)
    # As in the real package, a function hides the submodule of its own name.
    exported = {
        name: x for path, own in contents.items() if path != "utils" for name, x in own.items()
    }
    vars(top).update(exported, __version__=VERSION, __all__=sorted(exported))


def _new_module(name: str) -> ModuleType:
    sys.modules[name] = module = module_from_spec(ModuleSpec(name, None, is_package=True))
    module.__doc__ = __doc__
    return module
