import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from keras import ops

from keras_onn.layers.winner_take_all import MODES, WinnerTakeAll
from tests.layers.contract import check_layer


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
