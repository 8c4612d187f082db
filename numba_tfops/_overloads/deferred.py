"""What compiled code raises, and the one module of ours that users' `cache=True` files name."""

import sys
from importlib import import_module
from typing import Any, NoReturn


class Deferred(Exception):
    """Numba instantiates this in Python, and that raises the real error.

    So compiled code builds no text, and does not need the GIL. `explanation` names a function in
    `explaining`, which words the error from the `facts`.
    """

    def __new__(cls, explanation: str, *facts: Any) -> NoReturn:
        try:
            raise getattr(import_module(".explaining", __package__), explanation)(*facts)
        except Exception as error:
            if sys._getframe().f_back is None:  # a thread with no Python caller to take it
                sys.excepthook(type(error), error, error.__traceback__)
            raise
