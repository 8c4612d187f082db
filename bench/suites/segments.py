"""Race `segment_reduce` on message passing, group-bys and inner axes."""

from functools import cache, partial

import numpy as np
import numpy_groupies.aggregate_numba as groupies
import torch

import numba_tfops as tfo
from bench.harness import racing

RNG = np.random.default_rng(0)
EDGES, VALUES = 1_000_000, 10_000_000


def graph(nodes, width, edges=EDGES):
    """Node features, and each edge's destination, source and weight."""
    targets, sources = RNG.integers(0, nodes, (2, edges))
    return RNG.random((nodes, width), np.float32), targets, sources, RNG.random(edges, np.float32)


def weighted_sum(nodes, width, planned=False):
    table, targets, sources, weights = graph(nodes, width)
    order = np.argsort(targets, kind="stable")
    bags = sources[order], table, np.searchsorted(targets[order], np.arange(nodes))
    if planned:
        ids = tfo.plan_indices(targets, nodes)
    else:
        ids, sources = targets[order], sources[order]
    bag = partial(
        torch.nn.functional.embedding_bag,
        *map(torch.from_numpy, bags),
        mode="sum",
        per_sample_weights=torch.from_numpy(weights[order]),
    )
    weights = weights if planned else weights[order]
    ours = partial(tfo.segment_reduce, table, ids, nodes, indices=sources, weights=weights)
    return ours, {"embedding_bag": bag}


def unsorted_sum(nodes, width):
    table, targets, sources, weights = graph(nodes, width)

    def unfused():
        messages = tfo.gather(table, sources)
        messages *= weights[:, None]
        return tfo.scatter_nd(targets, messages, table.shape)

    ours = partial(tfo.segment_reduce, table, targets, nodes, indices=sources, weights=weights)
    return ours, {"unfused": unfused}


@cache
def _values(groups, skipna):
    ids, values = RNG.integers(0, groups, VALUES), RNG.random(VALUES)
    ids[:groups] = np.arange(groups)  # so that no group is empty
    values[groups:][RNG.random(VALUES - groups) < 0.05 * skipna] = np.nan
    return ids, values


def group_by(groups, reduce, skipna):
    ids, values = _values(groups, skipna)
    name = "nan" * skipna + {"count": "len"}.get(reduce, reduce)
    ours = partial(tfo.segment_reduce, values, ids, groups, reduce=reduce, skipna=skipna)
    return ours, {"numpy_groupies": partial(groupies.aggregate, ids, values, name, groups)}


def last_axis(shape, segments):
    values, ids = RNG.random(shape, np.float32), RNG.integers(0, segments, shape[-1])
    tensors = torch.from_numpy(ids), torch.from_numpy(values)
    return partial(tfo.segment_reduce, values, ids, segments, axis=-1), {
        "index_add_": lambda: torch.zeros(*shape[:-1], segments).index_add_(2, *tensors)
    }


REDUCTIONS = ("sum", "count", "min", "max", "mean", "var", "first", "argmax")
GROUPS = {
    "Weighted sums": {
        f"100,000 rows of {width}, {'planned' if planned else 'sorted'}": partial(
            weighted_sum, 100_000, width, planned
        )
        for planned in (False, True)
        for width in (32, 64, 200, 256)
    },
    "In cache": {
        f"{nodes:,} rows of {width}": partial(weighted_sum, nodes, width)
        for nodes, width in ((2000, 32), (1000, 64), (500, 128), (10_000, 64))
    },
    "Unsorted": {
        f"100,000 rows of {width}": partial(unsorted_sum, 100_000, width) for width in (32, 128)
    },
    "Group-bys": {
        f"{groups:,} groups, {reduce}{', skipna' * skipna}": partial(
            group_by, groups, reduce, skipna
        )
        for groups in (1000, 1_000_000)
        for skipna in (False, True)
        for reduce in REDUCTIONS
    },
    "Last axis": {
        f"{shape} into {segments}": partial(last_axis, shape, segments)
        for shape, segments in (((64, 64, 2000), 100), ((8, 16, 50_000), 5000), ((500, 300, 40), 6))
    },
}

add_arguments = racing.add_arguments


def run(options):
    racing.race_cases(GROUPS, options, tolerance=1e-4)
