"""Each library gets its own kind of array back, from work on its own stream."""

import numpy as np
import pytest

import numba_tfops as tfo
from numba_tfops._backends.cuda.runtime.gpu import Gpu
from tests.backends.cuda import fakes
from tests.backends.cuda.emulator import LEGACY_STREAM
from tests.backends.cuda.mirror import to_host
from tests.support.compare import assert_same
from tests.support.dtypes import BFLOAT16

GRID = np.arange(12, dtype="f4").reshape(3, 4)
only_torch = pytest.mark.parametrize("library_name", ["torch"])


@pytest.mark.parametrize("dtype", ["f4", BFLOAT16, "?", "u2", "c8"], ids=str)
def test_results_are_of_the_arguments_kind(library, dtype):
    grid = GRID.astype(dtype)
    array = library.put(grid)
    library.check(tfo.reverse(array, 1), grid[:, ::-1])
    library.check(tfo.gather_nd(array, library.put(np.array([2, 1]))), grid[2, 1])
    library.check(tfo.gather(array, []), grid[:0])
    library.check(tfo.copy(library.put(grid[:0])), grid[:0])
    assert tfo.scatter_nd_update(array, [[0, 1]], False) is array


def test_a_view_shares_its_arrays_memory(library):
    array, expected = library.put(GRID), GRID.copy()
    rows = tfo.strided_slice(array, [1], [3], copy=None)
    view = tfo.strided_slice(rows, [0, 1], [2, 4], [1, 2], copy=False)
    library.check(view, GRID[1:, 1::2])
    tfo.copyto(view, -1)
    expected[1:, 1::2] = -1
    library.check(array, expected)


def test_a_reversed_view_is_given_where_the_library_has_them(library, library_name):
    arguments = library.put(GRID), [2], [0], [-1]
    if library_name == "torch":
        with pytest.raises(ValueError, match="no negative strides"):
            tfo.strided_slice(*arguments, copy=False)
    else:
        library.check(tfo.strided_slice(*arguments, copy=False), GRID[2:0:-1])


def test_work_goes_on_the_current_stream(library, monkeypatch):
    streams, launch, array = set(), Gpu.launch, library.put(GRID)
    to_host(array)  # waits, since another stream is about to read it

    def noting(gpu, stream, *rest):
        streams.add(stream)
        launch(gpu, stream, *rest)

    monkeypatch.setattr(Gpu, "launch", noting)
    with library.side_stream(array) as stream:
        result = tfo.reverse(tfo.scatter_nd([1, 1, 0], array, (2, 4)), 0)
        library.check(result, [GRID[0] + GRID[1], GRID[2]])
    assert streams == {stream} != {0}


@only_torch
def test_autograd_sees_writes_and_is_never_cut(library):
    tensor = library.put(GRID)
    before = tensor._version
    tfo.scatter_nd_add(tensor, [[0]], 1.0)
    assert tensor._version > before
    assert tfo.gather(tensor.requires_grad_(), [0]).requires_grad
    with pytest.raises(TypeError, match="ref requires grad"):
        tfo.scatter_nd_add(tensor, [[0]], 1.0)


@only_torch
def test_a_lazily_conjugated_tensor_is_not_written(library):
    with pytest.raises(ValueError, match="destination is a lazily conjugated"):
        tfo.copyto(library.put(GRID.astype("c8")).conj(), 0)


@pytest.mark.parametrize("library_name", ["numba"])
def test_results_on_the_default_stream_name_it(library):
    array = library.put(GRID)
    for result in tfo.copy(array), tfo.strided_slice(array, [1], [2], copy=False):
        assert result.__cuda_array_interface__["stream"] == LEGACY_STREAM


@pytest.fixture
def to_jax(emulator, monkeypatch):
    if emulator:
        return fakes.jax(emulator, monkeypatch)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("needs a CUDA build of JAX")
    return jax.numpy.asarray


@pytest.mark.parametrize(
    "host",
    [GRID, GRID.astype(BFLOAT16), np.asfortranarray(GRID)],
    ids=["f4", "bfloat16", "columns"],
)
def test_a_jax_array_is_read_on_the_gpu_before_it_is_dropped(to_jax, host):
    result = tfo.reverse(to_jax(host), 1)
    assert hasattr(result, "__cuda_array_interface__")
    assert_same(to_host(result), host[:, ::-1])


def test_a_jax_array_is_not_written(to_jax):
    with pytest.raises(TypeError, match="destination must be an array that can be written"):
        tfo.copyto(to_jax(GRID), 0)
