"""What users wrote against a release, or stored with it, works with today's code."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import numba_tfops as tfo
from tests.released import pin
from tests.released.pin import PLANS, ROWS, SHAPE
from tests.support import reference
from tests.support.compare import assert_same


@pytest.fixture(params=["adaae59", "7fde2e5"])
def release(request):
    return Path(__file__).with_name(request.param)


def unpickled(release, name):
    return pickle.loads((release / f"{name}.pickle").read_bytes())


def by_position(parameters):
    return [parameter for parameter in parameters if parameter[1] != "KEYWORD_ONLY"]


def test_every_call_that_bound_still_binds_alike(release):
    assert_bind_alike(release / "signatures.json", pin.signatures())


def test_the_torch_scatter_functions_still_bind_alike():
    pytest.importorskip("torch")
    path = Path(__file__).with_name("7fde2e5") / "torch_signatures.json"
    assert_bind_alike(path, pin.torch_signatures())


def assert_bind_alike(path, today):
    for name, released in json.loads(path.read_text("utf-8")).items():
        if released is None:
            assert today[name] is None, name
            continue
        places = [
            [p[:2] for p in by_position(parameters)] for parameters in (released, today[name])
        ]
        assert places[1][: len(places[0])] == places[0], name
        old, new = ({p[0]: p[2:] for p in parameters} for parameters in (released, today[name]))
        assert old.keys() <= new.keys(), name
        # One that was required may have gained a default.
        assert all(new[key] == default for key, default in old.items() if default), name
        assert all(new[added] for added in new.keys() - old), f"{name} needs a new argument"


def test_every_flag_remains(release):
    assert json.loads((release / "flags.json").read_text("utf-8")).items() <= pin.flags().items()


@pytest.mark.parametrize("form", PLANS)
def test_a_pickled_plan_scatters_as_its_indices_do(release, form):
    plan, (indices, policy) = unpickled(release, "index_plans")[form], PLANS[form]
    updates = np.full((1,) * (2 + (form != "tuples")), 1.5)
    expected = reference.scatter_nd(indices, updates, SHAPE, **policy)
    assert expected.any()
    assert_same(tfo.scatter_nd(plan, updates, plan.shape), expected)


def test_a_pickled_packed_tensor_array_carries_on(release):
    array = unpickled(release, "tensor_arrays")["packed"]
    with pytest.raises(ValueError, match="element 1 was cleared"):
        array.read(1)
    array.write(1, ROWS[0]).write(6, ROWS[1])
    zeros = np.zeros_like(ROWS[0])
    assert_same(array.stack(), [ROWS[1], ROWS[0], ROWS[3], ROWS[0], zeros, zeros, ROWS[1]])


def test_a_pickled_loose_tensor_array_carries_on(release):
    array = unpickled(release, "tensor_arrays")["loose"]
    assert_same(array.read(2), [1, 2, 3, 4, 5], "i8")
    assert_same(array.write(1, [9]).concat(), [0, 9, 1, 2, 3, 4, 5], "i8")
    with pytest.raises(IndexError, match="dynamic_size"):
        array.write(3, [1])


def test_pickled_tensor_arrays_without_elements_keep_their_state(release):
    arrays = unpickled(release, "tensor_arrays")
    assert arrays["unwritten"].element_shape == (None, 2)
    assert_same(arrays["unwritten"].write(0, [["a", "bc"]]).read(0), [["a", "bc"]], "U3")
    with pytest.raises(ValueError, match="closed"):
        arrays["closed"].size()


def test_a_record_file_names_its_kernels(release):
    path = release / "calls.jsonl"
    whole = tfo.warmup(from_file=path, dry_run=True).needed
    assert whole > tfo.warmup(from_file=path, ops="add_n", dry_run=True).needed > 0
