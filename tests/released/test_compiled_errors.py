"""A user's `@njit(cache=True)` function that was cached with a release still raises its errors.

Such a cache is machine code, plus a pickle for each way to fail, which Numba loads and calls when
that happens. The file here holds the release's pickle for each error, with its type and its text.
"""

import base64
import json
import pickle
from pathlib import Path

import pytest

import numba_tfops  # noqa: F401  (as the user's module would)

ERRORS = json.loads((Path(__file__).with_name("0.1.0") / "compiled_errors.json").read_text("utf-8"))


@pytest.mark.parametrize("case", ERRORS)
def test_a_cached_function_raises_what_it_did(case):
    kind, text, payload = ERRORS[case]
    deferred, arguments = pickle.loads(base64.b64decode(payload))
    with pytest.raises((IndexError, ValueError, ZeroDivisionError)) as raised:
        deferred(*arguments)
    assert raised.typename == kind
    assert str(raised.value).startswith(text)  # a hint may follow
