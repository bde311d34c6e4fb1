import sys

import numpy as np
import pytest
import tensorflow as tf

from keras_onn.data.noise import NOISE_KINDS, add_noise

GREY = np.full((300, 300, 1), 102, "uint8")


@pytest.mark.parametrize(
    ("kind", "mean", "spread"),
    [("paper", 100, 50), ("gaussian", 0, 50), ("poisson", 0, 50 * np.sqrt(102 / 255))],
)
def test_mean_and_spread(kind, mean, spread):
    noise = add_noise(GREY, kind, 100) - GREY
    assert noise.mean() == pytest.approx(mean, abs=0.5)
    assert noise.std() == pytest.approx(spread, rel=0.01)


@pytest.mark.parametrize("kind", NOISE_KINDS)
def test_arrays_need_no_tensorflow(kind, monkeypatch):
    expected = add_noise(tf.constant(GREY), kind, 50, -3).numpy()
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    np.testing.assert_array_equal(add_noise(GREY, kind, 50, -3), expected, strict=True)


def test_nothing_is_clipped():
    noisy = add_noise(GREY, "paper", 200)
    assert noisy.min() < 0 and noisy.max() > 255


def test_impulses_are_black_or_white():
    values, counts = np.unique(add_noise(GREY, "impulse", 102), return_counts=True)
    assert values.tolist() == [0, 102, 255]
    np.testing.assert_allclose(counts / GREY.size, [0.1, 0.8, 0.1], atol=0.005)


@pytest.mark.parametrize("kind", NOISE_KINDS)
def test_a_dataset_gets_the_same_noise_as_arrays(kind):
    image = GREY[:20, :20]
    dataset = tf.data.Dataset.from_tensors(image).repeat(2).enumerate()
    first, second = dataset.map(lambda i, x: add_noise(x, kind, 50, (7, i))).as_numpy_iterator()
    assert first.dtype == "float32" and (first != second).any()
    np.testing.assert_array_equal(first, add_noise(image, kind, 50, 7))
    np.testing.assert_array_equal(second, add_noise(image, kind, 50, (7, 1)))
    np.testing.assert_array_equal(add_noise(image, kind, 0), image)


@pytest.mark.parametrize(
    ("kind", "intensity", "message"),
    [("pink", 1, "kind='pink'"), ("paper", -1, "intensity=-1"), ("paper", np.nan, "intensity=nan")],
)
def test_impossible_arguments(kind, intensity, message):
    with pytest.raises(ValueError, match=message):
        add_noise(GREY, kind, intensity)
