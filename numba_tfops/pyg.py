"""One line that speeds up a PyTorch Geometric model. It needs the `pyg` extra."""

from ._pyg.methods import Accelerated, accelerate  # noqa: F401  (pickles name the class here)

__all__ = ["accelerate"]
