import keras
import numpy as np
import pytest
from keras import layers
from scipy import ndimage, special

from keras_onn import ONN, ScanClassifier
from keras_onn.backbones.cells import cell_backbone
from tests.helpers import as_numpy, random_images, tiny_backbone


def pointwise():
    """Each 4 px cell depends on its own pixels alone, so tiles must not show in the result."""
    inputs = keras.Input((32, 32, 3))
    x = layers.Conv2D(5, 4, 4, activation="relu", name="patches")(inputs / 64)
    return keras.Model(inputs, x)


@pytest.mark.parametrize("size", [(64, 88), (12, 200), (100, 8), (4, 4)])
def test_against_numpy(size):
    backbone, images = pointwise(), random_images(2, *size, 3)
    model = ScanClassifier(backbone, class_names=["a", "ok", "b"], normal="ok")
    kernel, bias = backbone.get_layer("patches").get_weights()
    patches = images.reshape(2, size[0] // 4, 4, size[1] // 4, 4, 3) / 64
    cells = np.maximum(np.einsum("nyixjc,ijck->nyxk", patches, kernel) + bias, 0)
    evidence = cells @ model.scores.get_weights()[0] * [1, 0, 1]
    np.testing.assert_allclose(as_numpy(model.evidence(images)), evidence, atol=1e-3)
    logits = np.sort(evidence.reshape(2, -1, 3), axis=1)[:, -4:].mean(axis=1)
    np.testing.assert_allclose(
        model.predict_on_batch(images), special.softmax(logits, 1), atol=1e-3
    )


def test_the_last_layer_is_averaged_over_windows():
    model, images = ScanClassifier(pointwise(), 2, depth="last"), random_images(1, 56, 80, 3)
    cells = as_numpy(model.reader(images))[0, ..., :2]
    padded = np.stack([np.pad(c, 2, constant_values=c.mean()) for c in cells.transpose(2, 0, 1)], 2)
    expected = ndimage.uniform_filter(padded, (5, 5, 1))[2:-2, 2:-2]
    np.testing.assert_allclose(as_numpy(model.evidence(images))[0], expected, atol=1e-3)


def test_a_finer_copy_of_a_photo_is_read_at_the_same_scale():
    model = ScanClassifier(pointwise(), 2, frame=(40, 60))
    for shape, cells in [((80, 120), (10, 15)), ((120, 80), (15, 10)), ((40, 600), (10, 150))]:
        assert tuple(model.evidence(random_images(1, *shape, 3)).shape[1:3]) == cells


@pytest.mark.parametrize("depth", ["middle", "last"])
def test_saving_keeps_everything(depth, tmp_path):
    options = {"depth": depth, "frame": (40, 50), "multi_label": True}
    model, images = (
        ScanClassifier(tiny_backbone(), class_names=["a", "é"], **options),
        random_images(2, 70, 90, 3),
    )
    model.set_weights(
        [w + np.random.default_rng(0).random(w.shape) / 9 for w in model.get_weights()]
    )
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert (loaded.class_names, loaded.frame, loaded.depth) == (["a", "é"], (40, 50), depth)
    np.testing.assert_array_equal(
        as_numpy(loaded.evidence(images)), as_numpy(model.evidence(images))
    )


def test_fit_finds_a_mark_anywhere():
    rng, labels = np.random.default_rng(0), np.arange(48) % 2
    images = rng.normal(128, 4, (48, 60, 80, 3)).astype("float32")
    for image, (top, left) in zip(images[1::2], rng.integers(50, size=(24, 2)), strict=True):
        image[top : top + 8 : 2, left : left + 8] += 60
    model = ScanClassifier(tiny_backbone(), 2, normal="0")
    before = model.backbone.get_weights()[0]
    model.compile(
        keras.optimizers.Adam(0.03), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    model.fit(images[:32], labels[:32], batch_size=8, epochs=12, verbose=0)
    assert model.evaluate(images[32:], labels[32:], verbose=0)[1] == 1
    assert (model.backbone.get_weights()[0] != before).any()


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="needs XLA")
def test_mixed_precision_under_xla():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = ScanClassifier(tiny_backbone(), 3, depth="last")
    finally:
        keras.config.set_dtype_policy("float32")
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=True)
    assert np.isfinite(model.train_on_batch(random_images(2, 50, 60, 3), np.array([0, 1])))


@pytest.mark.slow
def test_the_cells_are_the_layers_of_strides_8_and_16_even_in_a_nested_model():
    base = keras.applications.MobileNet((None, None, 3), 0.25, include_top=False, weights=None)
    base.set_weights([w * 3 if w.ndim == 4 else w for w in base.get_weights()])
    inputs, crops = keras.Input((128, 128, 3)), random_images(1, 128, 128, 3)
    classifier = keras.Model(inputs, layers.GlobalAveragePooling2D()(base(inputs)))
    taps = [base.get_layer(f"conv_pw_{n}_relu").output for n in (5, 11)]
    fine, coarse = map(as_numpy, keras.Model(base.input, taps)(crops))
    expected = np.concatenate([fine.reshape(1, 8, 2, 8, 2, -1).max(axis=(2, 4)), coarse], axis=3)
    cells = cell_backbone(classifier, ["middle"])
    np.testing.assert_allclose(as_numpy(cells(crops)), expected, atol=1e-4 * expected.max())
    assert expected.max() > 0 and cells.count_params() < 0.6 * base.count_params()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"depth": "first"}, "depth"),
        ({"frame": 0}, "frame"),
        ({"normal": "ok"}, "normal"),
        ({"normal": "0", "multi_label": True}, "normal"),
        ({"backbone": keras.Sequential([keras.Input((8, 8, 3)), layers.Flatten()])}, "feature map"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ScanClassifier(**{"backbone": tiny_backbone(), "num_classes": 2} | arguments)


@pytest.mark.parametrize("kind", ["scan", "views"])
def test_shrinking_large_photos_early_changes_no_answer(kind, monkeypatch):
    model = (
        ScanClassifier(tiny_backbone(), 3, frame=(48, 64))
        if kind == "scan"
        else ONN(tiny_backbone(), 3, levels=2, base_size=64, unifier="mean")
    )
    images = random_images(2, 101, 150, 3)
    expected = as_numpy(model(images))
    monkeypatch.setattr("keras_onn.layers.resampling.LARGE", 10_000)
    np.testing.assert_allclose(model.predict_on_batch(images), expected, atol=1e-5)
