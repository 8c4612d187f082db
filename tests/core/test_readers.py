"""Arrays of other libraries are read where they lie, and give NumPy results."""

import array
import subprocess
import sys

import numpy as np
import pytest

import numba_tfops as tfo
from tests.support.compare import assert_same
from tests.support.dtypes import BFLOAT16
from tests.support.every_op import GENERATORS, check_read


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


class OnlyArray:
    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return self._values


def to_jax(values):
    jax = pytest.importorskip("jax")
    narrowed = jax.dtypes.canonicalize_dtype(values.dtype) != values.dtype
    return values if narrowed else jax.device_put(values)


def to_pandas(values):
    pandas = pytest.importorskip("pandas")
    kinds = {1: pandas.Series, 2: pandas.DataFrame} if values.size else {}  # no columns, no dtype
    return kinds.get(values.ndim, np.asarray)(values)


LIBRARIES = {
    "jax": to_jax,
    "tensorflow": lambda values: pytest.importorskip("tensorflow").constant(values),
    "tensorflow variable": lambda values: pytest.importorskip("tensorflow").Variable(values),
    "pandas": to_pandas,
    "memoryview": memoryview,
    "dlpack": OnlyDLPack,
    "__array__": OnlyArray,
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_op_reads_them(library):
    for name in GENERATORS:
        check_read(name, "float32", LIBRARIES[library])


@pytest.mark.parametrize("library", ["jax", "tensorflow"])
def test_bfloat16_is_read(library):
    values = np.arange(3).astype(BFLOAT16)
    assert_same(tfo.add_n([LIBRARIES[library](values)] * 2), values + values)


@pytest.mark.parametrize("library", LIBRARIES)
def test_reading_makes_no_copy(library):
    foreign = LIBRARIES[library](np.arange(100, dtype="f4"))
    views = [tfo.strided_slice(foreign, [], [], copy=False) for _ in range(2)]
    assert np.shares_memory(*views)


@pytest.mark.parametrize("library", [name for name in LIBRARIES if name != "memoryview"])
def test_an_array_that_may_be_immutable_is_never_written(library):
    foreign = LIBRARIES[library](np.zeros(2, "f4"))
    with pytest.raises(TypeError, match="ref must be an array that can be written in place"):
        tfo.scatter_nd_add(foreign, [0], [1])
    with pytest.raises(TypeError, match="out must be an array that can be written in place"):
        tfo.copy(np.ones(2, "f4"), out=foreign)
    assert tfo.copy(foreign).tolist() == [0, 0]


@pytest.mark.parametrize(
    "make",
    [lambda: bytearray(2), lambda: memoryview(bytearray(2)), lambda: array.array("i", [0, 0])],
)
def test_a_writable_buffer_is_changed_in_place(make):
    buffer = make()
    assert tfo.scatter_nd_add(buffer, [1], [5]) is buffer
    assert list(buffer) == [0, 5]


def test_a_read_only_buffer_is_refused():
    with pytest.raises(ValueError, match="ref must be writable"):
        tfo.scatter_nd_add(memoryview(bytes(2)), [1], [5])


def test_an_export_that_fails_names_the_argument():
    with pytest.raises(TypeError, match=r"^params = .* cannot be read as an array: .*byte"):
        tfo.gather(OnlyDLPack(np.ones(2, ">f4")), [0])


@pytest.mark.parametrize("library", ["jax", "tensorflow", "pandas"])
def test_they_serve_as_the_small_arguments(library):
    def wrap(*values):
        return LIBRARIES[library](np.array(values, "i4"))

    x = np.arange(6).reshape(2, 3)
    assert tfo.broadcast_to(7, wrap(2, 3)).shape == (2, 3)
    assert tfo.strided_slice(x, wrap(1, 2), wrap(2, 0), wrap(1, -1)).tolist() == [[5, 4]]
    assert tfo.reverse(x, wrap(0)).tolist() == [[3, 4, 5], [0, 1, 2]]


@pytest.mark.parametrize("module", ["tensorflow", "jax.numpy"])
@pytest.mark.parametrize("name", ["float32", "bfloat16", "int8", "bool", "complex64"])
def test_their_dtype_objects_are_accepted(module, name):
    dtype = getattr(pytest.importorskip(module), name)
    assert tfo.scatter_nd([0], [True], [2], dtype=dtype).dtype == np.dtype(name)


def test_using_the_package_imports_none_of_them():
    program = (
        "import sys, numba_tfops as tfo; tfo.copy(memoryview(b'ab'));"
        "print(*{'torch', 'tensorflow', 'jax', 'pandas', 'dask', 'ml_dtypes'} & set(sys.modules))"
    )
    found = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert found.stdout.split() == []


def test_a_tensor_of_bools_gives_axes_but_not_integers():
    flags = pytest.importorskip("tensorflow").constant([True, False])
    assert tfo.reverse([[1, 2], [3, 4]], flags).tolist() == [[3, 4], [1, 2]]
    with pytest.raises(TypeError, match="shape must be a sequence of integers"):
        tfo.broadcast_to(1, flags)
