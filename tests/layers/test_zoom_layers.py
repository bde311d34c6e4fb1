import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from keras_onn import layers
from keras_onn.geometry import Geometry
from keras_onn.layers import FocalCrop, FocalMerge, TopCells, ZoomPyramid
from keras_onn.layers.extract_views import ExtractViews
from keras_onn.layers.resampling import resample
from tests.helpers import as_numpy, pillow_resize, random_images
from tests.layers.contract import assert_same, check_layer

IMAGES = random_images(2, 50, 70, 3)
LEVELS = [random_images(2, 16, 16, 3), random_images(2, 30, 41, 3)]
FEATURES = np.random.default_rng(0).random((2, 5, 3, 8), "float32")


@pytest.mark.parametrize(
    ("layer", "arguments", "inputs"),
    [
        (ZoomPyramid, (3, (16, 12), 1.5), IMAGES),
        (FocalCrop, (16,), LEVELS),
        (TopCells, (3,), IMAGES),
        (ExtractViews, ([(16, 16), (32, 32)], [(0, 0, 0), (1, 4, 9)]), IMAGES),
        (layers.DenseUnifier, (4, 32), FEATURES),
        (layers.FoldUnifier, (4, 32), FEATURES),
        (layers.LinearUnifier, (4, "context"), FEATURES[:, 0]),
        (FocalMerge, ("mean",), FEATURES[:, 0]),
    ],
)
def test_contract(layer, arguments, inputs, tmp_path):
    check_layer(lambda **kwargs: layer(*arguments, **kwargs), inputs, tmp_path)


@settings(max_examples=12)
@given(st.tuples(*[st.integers(1, 300)] * 2), st.tuples(*[st.integers(1, 70)] * 2))
def test_resampling_equals_pillow(shape, size):
    image = random_images(*shape, 2)
    assert_same(resample(image[None], size)[0], pillow_resize(image, size), atol=0.02)


def test_crops_equal_pillow():
    image, points = random_images(300, 411, 3), [(0.5, 0.5), (0.0, 0.9), (0.3, 0.2)]
    levels = ZoomPyramid(3, (40, 30), zoom=2)(image[None])
    crops = as_numpy(FocalCrop((40, 30), points)(levels))[0]
    # Level 2 is 160 x 120; these corners are worked out by hand.
    finest = pillow_resize(image, (160, 120))
    for crop, (top, left) in zip(crops[:, 2], [(60, 45), (120, 0), (12, 21)], strict=True):
        np.testing.assert_allclose(crop, finest[top : top + 40, left : left + 30], atol=0.02)
    np.testing.assert_allclose(crops[1, 0], pillow_resize(image, (40, 30)), atol=0.02)


def test_fine_stripes_come_out_flat_grey():
    stripes = np.tile(np.arange(1068) % 2 * 255, (1, 1068, 1))[..., None].astype("uint8")
    coarsest = as_numpy(ZoomPyramid(1, 224)(stripes)[0])
    assert np.abs(coarsest[:, :, 1:-1] - 127.5).max() < 6


@settings(max_examples=10)
@given(st.lists(st.tuples(*[st.integers(0, 64)] * 2), min_size=2, max_size=2))
def test_each_image_can_have_its_own_point(numerators):
    points = np.array(numerators) / 64
    crops = FocalCrop(16)(LEVELS, focal_points=points[:, None])
    for n, point in enumerate(points):
        assert_same(crops[n], FocalCrop(16, [point])(LEVELS)[n])


def test_half_precision_keeps_coordinates_exact():
    ramp = (np.arange(4000) % 200).astype("float32").reshape(1, 1, 4000, 1)
    crop = FocalCrop((1, 2), dtype="mixed_float16")([ramp], np.array([[[3002 / 4000, 0]]]))
    assert as_numpy(crop).ravel().tolist() == [1, 2]


@pytest.mark.parametrize("jit_compile", [False, keras.backend.backend() != "torch"])
def test_sizes_unknown_until_run_time(jit_compile, tmp_path):
    images, points = keras.Input((None, None, 3)), keras.Input((None, 2))
    crops = FocalCrop(16)(ZoomPyramid(2, 16, 2)(images), focal_points=points)
    keras.Model([images, points], crops).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.compile(jit_compile=jit_compile)
    for side in (9, 40, 77, 100):  # By the third shape, TensorFlow traces for any.
        batch = random_images(1, side, side + 5, 3)
        expected = FocalCrop(16, [(0.25, 1)])(ZoomPyramid(2, 16, 2)(batch))
        assert_same(model.predict_on_batch([batch, np.array([[[0.25, 1]]])]), expected, 0.01)


def test_views_are_the_distinct_crops():
    pyramid = ZoomPyramid(3, 16, base_size=72)
    geometry = Geometry.of(pyramid.sizes)
    views = as_numpy(ExtractViews(geometry.sizes, geometry.views)(IMAGES))
    assert_same(views[:, np.array(geometry.index)], FocalCrop(16)(pyramid(IMAGES)))


def test_merging_against_numpy():
    logits, seen = FEATURES[:, 0] * 9 - 4, np.array([[1, 0, 1]] * 2, "float32")
    kept = logits[:, [0, 2]]
    assert_same(keras.ops.softmax(FocalMerge()(logits, seen)), special.softmax(kept, 2).mean(1))
    assert_same(FocalMerge("max")(logits, seen), kept.max(axis=1))
    several = FocalMerge(multi_label=True)(logits, seen)
    assert_same(keras.ops.sigmoid(several), special.expit(kept).mean(axis=1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FocalCrop(16, [(0.5, 1.2)]), r"within \[0, 1\]"),
        (lambda: FocalCrop(16)(LEVELS, np.full((2, 1, 2), 7.0)), r"within \[0, 1\]"),
        (lambda: FocalCrop(16)(LEVELS, np.zeros((2, 2))), "batch, points, 2"),
        (lambda: FocalCrop(20)(LEVELS), "larger than its level"),
        (lambda: FocalMerge("median"), "median"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
