"""Models round a user's own classifier, and pixels on another scale."""

import keras
import numpy as np
import pytest
from keras import layers
from scipy import special

from keras_onn import ONN, BRPClassifier, ScanClassifier, build_backbone
from tests.helpers import as_numpy, random_images, tiny_backbone, tiny_classifier

IMAGES = random_images(4, 32, 32, 3)


@pytest.mark.parametrize("ending", [None, "softmax", "sigmoid", "log_softmax"])
def test_the_last_layer_is_never_the_backbones_vector(ending):
    assert build_backbone(tiny_classifier(3, ending)).width == 24


@pytest.mark.parametrize(
    "head",
    [
        lambda: [keras.Sequential([layers.Dropout(0.2), layers.Dense(3)])],
        lambda: [
            layers.Reshape((1, 1, 24)),
            layers.Conv2D(3, 1),
            layers.Flatten(),
            layers.Softmax(),
        ],
    ],
    ids=["nested", "convolution"],
)
def test_nor_is_a_head_of_another_build(head):
    classifier = keras.Sequential([keras.Input((32, 32, 3)), tiny_backbone(), *head()])
    assert build_backbone(classifier).width == 24


@pytest.mark.parametrize(("unifier", "views"), [("dense", None), ("context", None), ("mean", [0])])
@pytest.mark.parametrize("ending", [None, "softmax"])
def test_wrapping_a_classifier_keeps_its_answers(unifier, views, ending, tmp_path):
    classifier = tiny_classifier(3, ending)
    expected = as_numpy(classifier(IMAGES))
    ONN(classifier, 3, unifier=unifier, views=views).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(
        as_numpy(model(IMAGES)), expected if ending else special.softmax(expected, 1), atol=1e-4
    )
    assert model.is_trained


def test_one_sigmoid_is_two_classes():
    classifier = tiny_classifier(1, "sigmoid")
    np.testing.assert_allclose(
        as_numpy(ONN(classifier, 2)(IMAGES))[:, 1:], as_numpy(classifier(IMAGES)), atol=1e-4
    )


MODELS = {
    "other classes": lambda: ONN(tiny_classifier(5, "softmax"), 3, levels=2, unifier="mean"),
    "scan": lambda: ScanClassifier(tiny_backbone(), 3),
    "brp": lambda: BRPClassifier((32, 32, 3), 3, units=50),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_head_knows_that_it_was_never_trained(name, tmp_path):
    MODELS[name]().save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert not model.is_trained
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.train_on_batch(IMAGES, np.arange(4) % 3)
    assert model.is_trained


@pytest.mark.parametrize("name", MODELS)
def test_pixels_on_another_scale_are_refused(name):
    model, unit = MODELS[name](), IMAGES / np.float32(255)
    model.compile("sgd", "sparse_categorical_crossentropy")
    calls = [
        lambda: model(unit),
        lambda: model(keras.ops.convert_to_tensor(4 * unit - 2)),
        lambda: model.predict(unit),
        lambda: model.predict_on_batch(unit),
        lambda: model.fit(IMAGES, np.zeros(4), validation_data=(unit, np.zeros(4))),
    ]
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        calls.append(lambda: model.fit(tf.data.Dataset.from_tensors((unit, np.zeros(4)))))
    for call in calls:
        with pytest.raises(ValueError, match="scale of 0 to 255"):
            call()
    for fine in (0 * unit, IMAGES // 255):
        assert np.isfinite(as_numpy(model(fine))).all()


def test_augmentation_layers_act_only_in_training():
    parts = [keras.Input((32, 32, 3)), layers.RandomRotation(0.3), tiny_backbone()]
    model, plain = (
        ONN(keras.Sequential(parts), 3, unifier="mean"),
        ONN(tiny_backbone(), 3, unifier="mean"),
    )
    plain.unifier.set_weights(model.unifier.get_weights())
    np.testing.assert_allclose(as_numpy(model(IMAGES)), as_numpy(plain(IMAGES)), atol=1e-5)
    assert np.abs(as_numpy(model(IMAGES, training=True)) - as_numpy(plain(IMAGES))).max() > 1e-3
