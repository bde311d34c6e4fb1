import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from keras import ops

from keras_onn.layers.winner_take_all import MODES, WinnerTakeAll
from tests.layers.contract import check_layer

needs_tensorflow = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="only TensorFlow traces for any batch size"
)


def expected(x, k, mode):
    order = np.argsort(-x, axis=-1, kind="stable")
    wins = np.argsort(order, axis=-1) < k
    if mode == "margin":
        return wins * (x - np.take_along_axis(x, order[..., [min(k, x.shape[-1] - 1)]], -1))
    return np.where(wins, x if mode == "values" else 1, 0)


def check(x, k, mode):
    actual, wanted = ops.convert_to_numpy(WinnerTakeAll(k=k, mode=mode)(x)), expected(x, k, mode)
    if keras.backend.backend() == "torch":  # any of the tied units may win
        actual, wanted = np.sort(actual), np.sort(wanted)
    np.testing.assert_array_equal(actual, wanted)


@pytest.mark.parametrize(("mode", "width"), [*((mode, 20) for mode in MODES), ("values", 1500)])
def test_contract(mode, width, tmp_path):
    x = np.random.default_rng(0).random((3, width), "float32")
    check_layer(lambda **kwargs: WinnerTakeAll(0.2, mode=mode, **kwargs), x, tmp_path)


@given(
    arrays("int8", array_shapes(min_dims=2, max_dims=4), elements=st.integers(-3, 3)),
    st.sampled_from(MODES),
    st.data(),
)
def test_matches_a_stable_sort(x, mode, data):
    check(x.astype("float32"), data.draw(st.integers(1, x.shape[-1])), mode)


@pytest.mark.parametrize(
    ("shape", "k", "mode"),
    [
        ((131, 5000), 500, "values"),
        ((131, 5000), 4000, "binary"),
        ((2, 70, 30), 1, "margin"),
        ((2, 16, 130), 130, "binary"),
    ],
)
def test_large_batches_match_a_stable_sort(shape, k, mode):
    rng = np.random.default_rng(0)
    for x in (
        rng.normal(size=shape) * 10.0 ** rng.integers(-20, 20, shape),
        rng.integers(-3, 4, shape),
        rng.choice([0.0 if keras.backend.backend() == "jax" else -0.0, 0.0], shape),  # JAX: -0 < 0
        np.full(shape, -5),
    ):
        check(x.astype("float32"), k, mode)


def awkward_rows(width):
    """Rows that are hard for a search by value, and enough of them to leave `top_k`."""
    rng, shape = np.random.default_rng(0), (7, width)
    one = np.float32(1)
    kinds = [
        rng.normal(size=shape) * 10.0 ** rng.integers(-30, 30, shape),
        rng.integers(-3, 4, shape),
        rng.choice([np.nextafter(one, 0), one, np.nextafter(one, 2)], shape),
        rng.choice([-3e38, -2e-38, -2.1e-38, 3e38], shape),
        np.zeros(shape),
    ]
    return np.concatenate(kinds, dtype="float32")


def for_any_batch(function, width, **options):
    import tensorflow as tf

    return tf.function(function, input_signature=[tf.TensorSpec((None, width))], **options)


@needs_tensorflow
@pytest.mark.parametrize(
    ("mode", "k", "jit_compile"),
    [("values", 200, True), ("binary", 2000, False), ("margin", 900, False)],
)
def test_any_batch_size_gives_the_same_code_and_gradient(mode, k, jit_compile):
    import tensorflow as tf

    layer, x = WinnerTakeAll(k=k, mode=mode), awkward_rows(2000)

    def code_and_gradient(rows):
        code = layer(rows)
        return code, tf.gradients(code, rows)[0]

    graph = for_any_batch(code_and_gradient, 2000, jit_compile=jit_compile)
    x = x[np.abs(x).max(axis=1) < 1e38] if mode == "margin" else x  # a margin would overflow
    for rows in (x, x[:2]):
        code, gradient = graph(rows)
        np.testing.assert_array_equal(code, expected(rows, k, mode))
        moved = code != 0 if mode == "margin" else expected(rows, k, "binary")
        np.testing.assert_array_equal(gradient, moved)


@needs_tensorflow
def test_infinities_compete_and_nan_spoils_only_its_row():
    x = awkward_rows(2000)
    x[0, :900], x[1, 100:], x[2, ::2], x[2, 1::50] = np.inf, -np.inf, -np.inf, np.inf
    x[-1], x[-2, ::3] = np.nan, np.nan
    layer = WinnerTakeAll(k=300)
    for code in (layer(x), for_any_batch(layer, 2000)(x)):
        np.testing.assert_array_equal(code[:-2], expected(x[:-2], 300, "values"))


@needs_tensorflow
def test_litert_runs_large_batches():
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    x = awkward_rows(2000)
    graph = for_any_batch(WinnerTakeAll(k=200), 2000).get_concrete_function()
    content = tf.lite.TFLiteConverter.from_concrete_functions([graph]).convert()
    interpreter = Interpreter(model_content=content)
    for rows in (x, x[:1], x[:22]):
        interpreter.resize_tensor_input(0, rows.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, rows)
        interpreter.invoke()
        code = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        np.testing.assert_array_equal(code, expected(rows, 200, "values"))


@pytest.mark.parametrize("width", [10, 5000])
@pytest.mark.parametrize("mode", MODES)
def test_only_the_weights_of_winners_move(mode, width):
    scores = np.random.default_rng(0).permutation(width).astype("float32")[None] / width
    dense = keras.layers.Dense(width, use_bias=False)
    model = keras.Sequential([keras.Input((1,)), dense, WinnerTakeAll(k=3, mode=mode)])
    dense.set_weights([scores])
    model.compile(keras.optimizers.SGD(1.0), "mae")
    model.train_on_batch(np.ones((2, 1)), np.full((2, width), 9.0))
    np.testing.assert_array_equal(dense.get_weights()[0] != scores, expected(scores, 3, "binary"))


@pytest.mark.parametrize(("fraction", "winners"), [(0.001, 1), (0.29, 29), (1, 100)])
def test_a_fraction_is_rounded(fraction, winners):
    assert np.count_nonzero(ops.convert_to_numpy(WinnerTakeAll(fraction)(np.ones((1, 100))))) == (
        winners
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "one of `fraction` and `k`"),
        ({"fraction": 0.1, "k": 2}, "fraction=0.1, k=2"),
        ({"fraction": 10}, "fraction=10"),
        ({"k": 0.5}, "k=0.5"),
        ({"k": 9}, "width, 8. Received: k=9"),
        ({"k": 1, "mode": "soft"}, "mode='soft'"),
    ],
)
def test_impossible_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        WinnerTakeAll(**arguments)(np.ones((1, 8)))
