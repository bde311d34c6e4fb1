import keras
import numpy as np
import pytest
from scipy import special

from keras_onn import ONN
from keras_onn.layers import FocalCrop, ZoomPyramid
from keras_onn.models.onn import UNIFIERS
from keras_onn.models.onn_presets import ONN_PRESETS
from tests.helpers import as_numpy, random_images, tiny_backbone

IMAGES = random_images(2, 50, 60, 3)


def test_the_papers_model_against_numpy():
    backbone = tiny_backbone()
    model = ONN(backbone, 3)
    crops = as_numpy(FocalCrop(32)(ZoomPyramid(4, 32)(IMAGES)))
    joined = as_numpy(backbone(crops.reshape(-1, 32, 32, 3))).reshape(2, 5, -1)
    first, bias, second, last = model.unifier.get_weights()
    expected = special.softmax(np.maximum(joined @ first + bias, 0) @ second + last, axis=2)
    np.testing.assert_allclose(model.predict(IMAGES, verbose=0), expected.mean(axis=1), atol=1e-4)


def test_each_distinct_view_passes_once():
    batches = []

    def count(x):
        batches.append(x.shape[0])
        return x

    counting = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Lambda(count, lambda s: s)])
    ONN(counting, 3)(IMAGES)
    assert batches[-1] == 2 * 16


@pytest.mark.parametrize("unifier", UNIFIERS)
def test_saving_keeps_everything(unifier, tmp_path):
    options = {"merge": "max", "multi_label": True, "focal_points": "grid", "levels": 2}
    model = ONN(tiny_backbone(), class_names=["a", "é"], unifier=unifier, **options)
    model.gaze.scales.assign(model.gaze.scales * 0.3)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.class_names == ["a", "é"] and loaded.geometry == model.geometry
    np.testing.assert_array_equal(as_numpy(loaded(IMAGES)), as_numpy(model(IMAGES)))


@pytest.mark.parametrize("unifier", ["dense", "fold", "stacked", "mean"])
def test_fit_learns_what_the_thumbnail_loses(unifier, tmp_path):
    y, x = np.indices((64, 64))
    labels = np.arange(16) % 2
    images = np.stack([x % 2, y % 2])[labels, ..., None] * 100 + random_images(16, 64, 64, 3) // 16
    model = ONN(tiny_backbone(), 2, unifier=unifier, levels=2, focal_points=[(0, 0), (1, 1)])
    model.compile(
        keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    best = keras.callbacks.ModelCheckpoint(tmp_path / "last.keras", save_freq=40)
    model.fit(images, labels, batch_size=8, epochs=20, verbose=0, callbacks=[best])
    assert model.evaluate(images, labels, verbose=0)[1] == 1
    saved = keras.saving.load_model(tmp_path / "last.keras")
    assert (as_numpy(saved(images)).argmax(axis=1) == labels).all()


def test_wrapping_leaves_the_classifier_as_it_was():
    base = tiny_backbone()
    classifier = keras.Model(base.input, keras.layers.Dense(2, "softmax")(base.output))
    before = classifier.get_weights()
    model = ONN(classifier, 2, unifier="mean")
    model.compile("adam", "sparse_categorical_crossentropy")
    model.train_on_batch(IMAGES, np.array([0, 1]))
    assert (model.backbone.get_weights()[0] != before[0]).any()
    model.backbone.trainable = False
    assert len(classifier.trainable_weights) == 4
    for old, new in zip(before, classifier.get_weights(), strict=True):
        np.testing.assert_array_equal(old, new)


def test_a_frozen_backbone_stays_frozen_through_saving(tmp_path):
    model = ONN(tiny_backbone(), 2, unifier="mean")
    model.backbone.trainable = False
    model.save(tmp_path / "model.keras")
    assert len(keras.saving.load_model(tmp_path / "model.keras").trainable_weights) == 2


@pytest.mark.parametrize("levels", [3, 6])
def test_a_fold_takes_any_number_of_levels(levels):
    model = ONN(tiny_backbone(), 3, unifier="fold", levels=4)
    other = model.replace(levels=levels)
    flat = np.full((1, 40, 40, 3), 90, "uint8")  # Every level of it is the same.
    assert other.passes == 1 + 5 * (levels - 1)
    np.testing.assert_allclose(as_numpy(other(flat)), as_numpy(model(flat)), atol=1e-3)


@pytest.mark.parametrize("unifier", ["mean", "context", "per_view"])
def test_a_step_on_some_views_equals_the_model_of_those_views(unifier):
    model, views = ONN(tiny_backbone(), 3, unifier=unifier), [0, 4, 13]
    crops = as_numpy(model.get_layer("views")(IMAGES)).reshape(-1, 32, 32, 3)
    features = as_numpy(model.backbone(crops)).reshape(2, 16, -1)
    seen = np.tile(np.isin(np.arange(16), views), (2, 1)).astype("float32")
    expected = as_numpy(model.replace(views=views)(IMAGES))
    np.testing.assert_allclose(as_numpy(model.step(features, seen)[0]), expected, atol=1e-5)


@pytest.mark.skipif(keras.backend.backend() == "torch", reason="needs XLA")
def test_mixed_precision_under_xla():
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = ONN(tiny_backbone(), 3, unifier="fold", levels=2)
    finally:
        keras.config.set_dtype_policy("float32")
    model.compile("adam", "sparse_categorical_crossentropy", jit_compile=True)
    assert np.isfinite(model.train_on_batch(IMAGES, np.array([0, 1])))
    assert model.predict_on_batch(IMAGES).dtype == "float32"


def test_summary(capsys):
    ONN(tiny_backbone(), 3).summary()
    assert "(None, 16, 32, 32, 3)" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize("name", ONN_PRESETS)
def test_presets(name):
    model = ONN.from_preset(name, num_classes=4, weights=None, crop_size=32)
    assert as_numpy(model(IMAGES[:1])).sum() == pytest.approx(1)
    if ONN_PRESETS[name].training == "paper":
        assert (model.backbone.width, model.unifier.units, model.unifier.dropout) == (
            4096,
            2048,
            0.75,
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_classes": None}, "num_classes"),
        ({"class_names": ["a", "b"]}, "class_names"),
        ({"unifier": "sum"}, "unifier"),
        ({"merge": "min"}, "merge"),
        ({"focal_points": [(2, 0)]}, "focal_points"),
        ({"focal_points": "mesh"}, "focal_points"),
        ({"base_size": 16}, "larger than its level"),
        ({"views": [99], "unifier": "mean"}, "views"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        ONN(tiny_backbone(), **{"num_classes": 3} | arguments)


def test_a_direct_call_in_parts_gives_the_graphs_answers():
    model = ONN(tiny_backbone(), 3, levels=2, base_size=64, unifier="mean")
    images = random_images(13, 64, 64, 3)
    np.testing.assert_allclose(as_numpy(model(images)), model.predict_on_batch(images), atol=1e-5)
