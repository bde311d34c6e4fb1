import numpy as np
import pytest
from keras import ops

from keras_onn.layers.binary_random_conv import BinaryRandomConv2D
from tests.layers.contract import check_layer

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 9, 8, 2), "uint8")


def test_contract(tmp_path):
    check_layer(lambda **kwargs: BinaryRandomConv2D(4, (4, 3), 0.3, **kwargs), IMAGES, tmp_path)


@pytest.mark.parametrize(("wiring", "variance"), [("fixed", 0), ("bernoulli", 24 * 0.25 * 0.75)])
def test_slides_binary_kernels(wiring, variance):
    layer = BinaryRandomConv2D(1000, (4, 3), 0.25, wiring, seed=0)
    actual = ops.convert_to_numpy(layer(IMAGES))
    (kernel,) = layer.get_weights()
    windows = np.lib.stride_tricks.sliding_window_view(IMAGES, (4, 3), axis=(1, 2))
    np.testing.assert_allclose(actual, np.einsum("byxcij,ijcf->byxf", windows, kernel), atol=0.01)
    assert np.isin(kernel, [0, 1]).all() and not layer.trainable_weights
    assert kernel.sum(axis=(0, 1, 2)).mean() == pytest.approx(6, rel=0.05)
    assert kernel.sum(axis=(0, 1, 2)).var() == pytest.approx(variance, rel=0.15)


def test_a_kernel_must_fit():
    with pytest.raises(ValueError, match="`patch_size` must fit"):
        BinaryRandomConv2D(4, 9)(IMAGES)
