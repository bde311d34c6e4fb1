import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

from keras_onn.layers.binary_random_projection import BinaryRandomProjection
from tests.layers.contract import check_layer

WIRINGS = ["fixed", "bernoulli"]


def matrix(layer, shape):
    """The layer's response to each input alone, `(*shape, units)`."""
    inputs = np.eye(np.prod(shape), dtype="float32").reshape(-1, *shape)
    return ops.convert_to_numpy(layer(inputs)).reshape(*shape, -1)


@pytest.mark.parametrize(("wiring", "units"), [("fixed", 16), ("bernoulli", 1500)])
def test_contract(wiring, units, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (3, 9, 8, 2), "uint8")

    def make(**kwargs):
        return BinaryRandomProjection(units, (4, 3), 0.2, wiring, **kwargs)

    check_layer(make, images, tmp_path)


@given(st.tuples(*[st.integers(1, 5)] * 3), st.floats(0.05, 1), st.sampled_from(WIRINGS), st.data())
def test_units_read_distinct_inputs_of_one_patch(shape, density, wiring, data):
    patch = [data.draw(st.integers(1, side)) for side in shape[:2]]
    weights = matrix(BinaryRandomProjection(12, patch, density, wiring, seed=0), shape)
    assert np.isin(weights, [0, 1]).all()
    for unit in np.moveaxis(weights, -1, 0):
        if unit.any():
            assert (np.ptp(np.argwhere(unit), axis=0)[:2] < patch).all()
        if wiring == "fixed":
            assert unit.sum() == max(1, round(density * (patch[0] * patch[1] * shape[2])))


@pytest.mark.parametrize("wiring", WIRINGS)
@pytest.mark.parametrize("batch", [1, 2, 701])
def test_equals_a_dense_product_on_flat_vectors(batch, wiring):
    x = np.random.default_rng(0).integers(-99, 99, (batch, 70)).astype("float32")
    layer = BinaryRandomProjection(1000, density=0.5, wiring=wiring, seed=1)
    actual = ops.convert_to_numpy(layer(x))
    dense = np.zeros((71, 1000), "float32")
    dense[layer.get_weights()[0], np.arange(1000)] = 1
    np.testing.assert_array_equal(actual, x @ dense[:70])


@pytest.mark.parametrize("units", [10, 3000])
def test_an_inputs_gradient_counts_its_connections(units):
    dense, layer = keras.layers.Dense(20, use_bias=False), BinaryRandomProjection(units, seed=0)
    model = keras.Sequential([keras.Input((1,)), dense, layer])
    dense.set_weights([np.zeros((1, 20))])
    model.compile(keras.optimizers.SGD(float(units)), "mae")
    model.train_on_batch(np.ones((2, 1)), np.ones((2, units)))
    connections = np.bincount(layer.get_weights()[0].ravel(), minlength=20)
    np.testing.assert_allclose(dense.get_weights()[0][0], connections, rtol=1e-4)


def test_the_papers_wiring_is_binomial_and_reaches_every_pixel():
    weights = matrix(BinaryRandomProjection(5000, 10, 0.1, "bernoulli", seed=0), (28, 28))
    fan_in = weights.sum(axis=(0, 1))
    assert fan_in.mean() == pytest.approx(10, rel=0.02)
    assert fan_in.var() == pytest.approx(9, rel=0.1)
    assert weights.mean() < 0.02
    assert all(edge.any() for edge in (weights[0], weights[-1], weights[:, 0], weights[:, -1]))


def test_the_seed_decides_the_wiring():
    unseeded = BinaryRandomProjection(8, 3)
    twin = BinaryRandomProjection.from_config(unseeded.get_config())
    np.testing.assert_array_equal(matrix(unseeded, (5, 5)), matrix(twin, (5, 5)))
    assert (matrix(BinaryRandomProjection(8, 3), (5, 5)) != matrix(twin, (5, 5))).any()
    assert not twin.trainable_weights


def test_photos_need_megabytes():
    layer = BinaryRandomProjection(50_000, 10, seed=0)
    sums = layer(np.full((1, 224, 224, 3), 255, "uint8"))
    np.testing.assert_array_equal(ops.convert_to_numpy(sums), np.full((1, 50_000), 30 * 255))
    assert sum(weight.nbytes for weight in layer.get_weights()) <= 12e6


def test_half_precision_does_not_overflow():
    layer = BinaryRandomProjection(2, density=1, dtype="mixed_float16")
    assert ops.convert_to_numpy(layer(np.full((1, 1000), 255.0))).tolist() == [[255_000] * 2]


@pytest.mark.parametrize(
    ("arguments", "shape", "message"),
    [
        ({"units": 0}, (8, 8), "units=0"),
        ({"patch_size": 9}, (8, 10), r"fit in the image, \(8, 10\).*patch_size=\(9, 9\)"),
        ({"patch_size": (1, 2, 3)}, (8, 8), "patch_size"),
        ({"patch_size": 2}, (8,), "`patch_size` needs images"),
        ({"density": 0}, (8,), "density=0"),
        ({"wiring": "dense"}, (8,), "wiring='dense'"),
        ({"seed": -1}, (8,), "seed=-1"),
        ({}, (None, 8), "known sizes"),
    ],
)
def test_impossible_arguments(arguments, shape, message):
    with pytest.raises(ValueError, match=message):
        BinaryRandomProjection(**{"units": 4} | arguments)(keras.Input(shape))
