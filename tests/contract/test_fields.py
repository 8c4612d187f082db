"""A view of some fields of a record has the others in its padding, and must leave them alone."""

import numpy as np
import pytest

pytestmark = pytest.mark.host
RECORD = np.dtype([("x", "f8"), ("mass", "f4"), ("z", "f8"), ("tag", "u1")])
WRITES = {
    "scatter_nd_update": lambda tfo, to, new, at: tfo.scatter_nd_update(to, at, new),
    "copyto": lambda tfo, to, new, at: tfo.copyto(to, new),
    "assign": lambda tfo, to, new, at: tfo.strided_slice_assign(to, [], [], None, new),
    "copy": lambda tfo, to, new, at: tfo.copy(new, out=to),
    "reverse": lambda tfo, to, new, at: tfo.reverse(new[::-1], 0, out=to),
    "broadcast_to": lambda tfo, to, new, at: tfo.broadcast_to(new, new.shape, out=to),
    "gather": lambda tfo, to, new, at: tfo.gather(new, at, out=to),
    "scatter_nd": lambda tfo, to, new, at: tfo.scatter_nd(
        at, new, len(at), reduce="update", out=to
    ),
    "onto a copy": lambda tfo, to, new, at: tfo.tensor_scatter_nd_update(new, at, new, out=to),
    "grad": lambda tfo, to, new, at: tfo.strided_slice_grad(len(at), [], [], None, new, out=to),
}


@pytest.mark.parametrize("count", [3, 2049, 40_000])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_only_the_views_own_fields_are_written(tfo, write, count):
    particles, others = np.zeros((2, count), RECORD)
    particles["mass"], particles["tag"] = 5, 9
    others["x"], others["z"] = np.arange(count), -1.5
    expected = others.copy()
    expected["mass"], expected["tag"] = 5, 9
    write(tfo, particles[["x", "z"]], others[["x", "z"]], np.arange(count))
    assert particles.tobytes() == expected.tobytes()


def test_updates_may_be_tuples(tfo):
    particles = np.array([(0, 5, 0, 9)], RECORD)
    tfo.scatter_nd_update(particles[["x", "z"]], [0], [(1.0, 2.0)])
    assert particles.tolist() == [(1, 5, 2, 9)]
