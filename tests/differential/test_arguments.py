"""TensorFlow's own objects, and its spellings of a call, give its results."""

import numpy as np
import pytest

from tests.differential import original

TABLE = np.arange(12, dtype="f4").reshape(3, 4)
CALLS = {
    "variable shape": lambda lib, tf: lib.broadcast_to(TABLE, tf.Variable([2, 3, 4])),
    "variable size": lambda lib, tf: lib.scatter_nd([[1]], np.ones(1), [tf.Variable(3)]),
    "variable begin": lambda lib, tf: lib.strided_slice(TABLE, tf.Variable([1]), [3], [1]),
    "variable axis": lambda lib, tf: lib.gather(TABLE, [1], axis=tf.Variable(1)),
    "gather by position": lambda lib, tf: lib.gather(TABLE, [1], None, 1, name="columns"),
    "0-d bfloat16": lambda lib, tf: lib.broadcast_to(tf.constant(1.5, tf.bfloat16), [2]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_same_call_gives_the_same_result(tf, tfo, call):
    assert original.assert_agree(tf, lambda: call(tfo, tf), lambda: call(tf, tf)) == "agreed"


def test_cutting_a_taped_gradient_is_refused(tf, tfo):
    variable = tf.Variable([1.0, 2.0])
    with tf.GradientTape():
        for watched in (variable, variable * variable, [[variable * variable]]):
            with pytest.raises(TypeError, match=r"tf\.stop_gradient\(params.*tf\.custom_gradient"):
                tfo.gather(watched, [0])
        assert tfo.gather(tf.stop_gradient(variable * variable), [1]).tolist() == [4]


def test_the_ops_run_inside_a_custom_gradient(tf, tfo):
    @tf.custom_gradient
    def second(x):
        return tf.constant(tfo.gather(x, [1])), lambda dy: tfo.gradients.gather_vjp(dy, x, [1])

    variable = tf.Variable([1.0, 2.0])
    with tf.GradientTape() as tape:
        result = second(variable * variable)
    assert tape.gradient(result, variable).numpy().tolist() == [0, 4]


def test_string_tensors_join(tf, tfo):
    call = [[0], [0]], tf.constant(["a", "b"]), [2]
    assert tfo.scatter_nd(*call).tolist() == tf.scatter_nd(*call).numpy().tolist() == [b"ab", b""]
