"""Which of a call's reductions can share one pass over the updates."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace

from numba_tfops._backends.requests import Scatter
from numba_tfops._core.dtypes import element_of
from numba_tfops._core.types import T
from numba_tfops._reductions import together


def passes(requests: list[Scatter[T]]) -> list[dict[int, Scatter[T]]]:
    """For each pass, the scatters of a `Several`, by their places among the requests.

    Those all have the same indices and options, but for their reductions and dtypes.
    """
    found: dict[tuple[int, Hashable], dict[int, Scatter[T]]] = defaultdict(dict)
    for at, request in enumerate(requests):
        kind = None if _can_join(request) else (request.reduction, request.reduced)
        found[id(request.updates), kind][at] = request
    return [each if kind or len(each) == 1 else _joined(each) for (_, kind), each in found.items()]


def _can_join(request: Scatter[T]) -> bool:
    source, element = map(element_of, (request.updates.dtype, request.reduced))
    if not (source and element) or request.weights is not None:
        return False
    # Only the updates' own dtype tells the engines that a sum may be long.
    keeps_length = request.sums_narrowly <= replace(request, widened=None).sums_narrowly
    return keeps_length and together.can_join(request.reduction, element)


def _joined(requests: dict[int, Scatter[T]]) -> dict[int, Scatter[T]]:
    reduction = together.joined([(x.reduction.name, x.recipe().element) for x in requests.values()])
    ddof = max(request.ddof for request in requests.values())
    return {
        at: replace(request, reduction=reduction, widened=None, result_number=number, ddof=ddof)
        for number, (at, request) in enumerate(requests.items())
    }
