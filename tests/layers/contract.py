"""The one contract that every layer keeps, on every backend."""

import keras
import numpy as np
from keras import ops, tree


def assert_same(actual, expected, atol=1e-3):
    for left, right in zip(tree.flatten(actual), tree.flatten(expected), strict=True):
        left, right = (ops.convert_to_numpy(ops.cast(x, "float32")) for x in (left, right))
        assert left.shape == right.shape
        np.testing.assert_allclose(left, right, atol=atol, rtol=1e-4)


def check_layer(make, inputs, folder):
    """`make(**kwargs)` builds the layer; `inputs` is a batch, or a list of batches."""
    layer = make()
    expected = layer(inputs)

    clone = type(layer).from_config(layer.get_config())
    assert clone.get_config() == layer.get_config()

    symbols = tree.map_structure(lambda x: keras.Input(x.shape[1:], dtype=x.dtype.name), inputs)
    model = keras.Model(symbols, layer(symbols))
    for symbol, value in zip(model.outputs, tree.flatten(expected), strict=True):
        assert tuple(symbol.shape[1:]) == tuple(value.shape[1:])
    assert_same(model.predict_on_batch(inputs), expected)

    def first(batch):
        return tree.map_structure(lambda x: x[:1], batch)

    assert_same(layer(first(inputs)), first(expected))

    model.save(folder / "layer.keras")
    assert_same(keras.saving.load_model(folder / "layer.keras")(inputs), expected)

    if keras.backend.backend() != "torch":
        model.compile(jit_compile=True)
        assert_same(model.predict_on_batch(inputs), expected)

    for policy in ("mixed_float16", "mixed_bfloat16"):
        mixed = make(dtype=policy)
        mixed(inputs)
        mixed.set_weights(layer.get_weights())
        for value, exact in zip(tree.flatten(mixed(inputs)), tree.flatten(expected), strict=True):
            error = ops.mean(ops.abs(ops.cast(value, "float32") - exact))
            assert float(error) <= 0.03 * float(ops.mean(ops.abs(exact)))

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        batches = tf.data.Dataset.from_tensors(tuple(tree.flatten(inputs)))
        mapped = batches.map(lambda *x: layer(tree.pack_sequence_as(inputs, x)))
        assert_same(next(iter(mapped)), expected)

    _check_training(layer, inputs, symbols)


def _check_training(layer, inputs, symbols):
    """A weight placed before the layer must receive a gradient through it."""
    gain = keras.layers.PReLU(shared_axes=list(range(1, tree.flatten(inputs)[0].ndim)))
    gain.alpha_initializer = keras.initializers.Ones()
    scaled = tree.map_structure(lambda x: -gain(-ops.cast(x, "float32")), symbols)
    output = keras.layers.Flatten()(tree.flatten(layer(scaled))[-1])
    model = keras.Model(symbols, keras.layers.Dense(1)(output))
    model.compile(keras.optimizers.Adam(0.1), "mse")
    model.train_on_batch(inputs, np.ones((len(tree.flatten(inputs)[0]), 1), "float32"))
    alpha = ops.convert_to_numpy(gain.alpha)
    assert np.isfinite(alpha).all() and (alpha != 1).any()
