"""The engines. What the Keras engine does on a GPU is played through on a CPU."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

from keras_onn.inference import engine
from keras_onn.inference.gathering import Gathering
from keras_onn.inference.precision import replicated
from keras_onn.inference.strips import in_strips
from tests.helpers import as_numpy, random_images, tiny_backbone, tiny_classifier


def test_what_comes_while_the_device_is_busy_goes_as_one_batch():
    batches, is_busy = [], threading.Event()

    def double(items):
        batches.append(len(items))
        is_busy.set()
        while len(batches) == 1 and len(gathering._waiting) < 12:
            time.sleep(0.001)
        return [2 * item for item in items]

    gathering = Gathering(double, size=8, devices=1)
    with ThreadPoolExecutor(5) as pool:
        first = pool.submit(gathering, [-1])
        is_busy.wait()
        others = list(pool.map(gathering, [[n, n + 10, n + 20] for n in range(4)]))
    assert first.result() == [-2] and others == [[2 * n, 2 * n + 20, 2 * n + 40] for n in range(4)]
    assert batches == [1, 8, 4]


def test_a_failed_batch_frees_the_device():
    gathering = Gathering(lambda items: [1 / item for item in items], size=2, devices=1)
    with pytest.raises(ZeroDivisionError):
        gathering([1, 0])
    assert gathering([1, 2, 4]) == [1, 0.5, 0.25]


def test_heads_stay_float32():
    *body, head = replicated(tiny_classifier(3, None), is_mixed=True).layers[1:]
    assert {layer.compute_dtype for layer in body} == {"float16"}
    assert head.compute_dtype == "float32"


@pytest.mark.parametrize(("gain", "is_mixed"), [(1, True), (1e6, False)])
def test_float16_is_used_unless_it_overflows(gain, is_mixed, monkeypatch):
    monkeypatch.setattr(engine, "gpu_count", lambda: 1)
    base, crops = tiny_backbone(), random_images(11, 32, 32, 3)
    network = keras.Model(base.input, keras.layers.Rescaling(gain)(base.output))
    read = engine.open_engine(network)
    with ThreadPoolExecutor(3) as pool:
        found = np.concatenate([x for (x,) in pool.map(read, np.split(crops, [1, 10]))])
    np.testing.assert_allclose(found, as_numpy(network(crops.astype("float32"))), rtol=0.02)
    with np.errstate(over="ignore"):
        assert (found == found.astype("float16")).all() == is_mixed


@pytest.mark.parametrize("size", [(7, 7), (6, 9)])
def test_strips_give_what_a_wide_depthwise_convolution_does(size):
    wide = keras.layers.DepthwiseConv2D(size, 1, "same", activation="relu", bias_initializer="ones")
    crops = keras.Input((10, 12, 3))
    network = keras.Model(crops, [wide(crops), keras.layers.MaxPooling2D()(wide.output)])
    split, pixels = in_strips(network), random_images(2, 10, 12, 3).astype("float32")
    assert max(np.prod(each.shape[:2]) for each in split.weights) <= 25
    for ours, expected in zip(split(pixels), network(pixels), strict=True):
        np.testing.assert_allclose(as_numpy(ours), as_numpy(expected), atol=1e-3)
