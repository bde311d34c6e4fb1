import keras
import numpy as np
import pytest
from keras import ops
from scipy import ndimage

from keras_onn.models.brp_classifier import BRPClassifier
from keras_onn.models.brp_presets import BRP_PRESETS

needs_tensorflow = pytest.mark.skipif(
    keras.backend.backend() != "tensorflow", reason="needs the TensorFlow backend"
)


def small(name="brp_mnist", **overrides):
    units = 16 if name == "brp_conv" else 120
    return BRPClassifier.from_preset(name, **{"units": units, "num_classes": 3} | overrides)


def bars(count, seed=0):
    """The class is the height at which a bright bar lies in a noisy image."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).integers(0, 80, (count, 28, 28, 1), "uint8")
    for image, label in zip(images, labels, strict=True):
        image[4 + 8 * label : 8 + 8 * label, 4:24] = 255
    return images, labels


def predict(model, images):
    return ops.convert_to_numpy(model(images))


@pytest.mark.parametrize("name", BRP_PRESETS)
def test_a_preset_learns_from_a_handful_and_reloads(name, tmp_path):
    model = small(name, class_names=["top", "middle", "bottom"], seed=5)
    model.fit_readout(*bars(9))
    images, labels = bars(9, seed=1)
    probabilities = predict(model, images)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), labels)
    assert 0.6 < probabilities.max(axis=1).mean() < 0.99

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.get_config() == model.get_config()
    assert (loaded.class_names, loaded.image_shape) == (["top", "middle", "bottom"], (28, 28, 1))
    loaded.compile(jit_compile=keras.backend.backend() != "torch")
    grey = images[..., 0].astype("float32")
    np.testing.assert_allclose(loaded.predict_on_batch(grey), probabilities, atol=1e-4)


def test_the_papers_network_step_by_step():
    model = BRPClassifier.from_preset("brp_paper")
    images = np.random.default_rng(0).uniform(-100, 500, (2, 28, 28)).astype("float32")
    wiring = np.zeros((785, 5000))
    wiring[model.projection.get_weights()[0], np.arange(5000)] = 1
    hidden = images.reshape(2, -1) / 255 @ wiring[:784]
    tags = hidden * (hidden >= np.sort(hidden)[:, [-500]])
    np.testing.assert_allclose(ops.convert_to_numpy(model.encode(images)), tags, atol=1e-4)
    assert [tuple(weight.shape) for weight in model.trainable_weights] == [(5000, 10), (10,)]
    assert model.readout.get_weights()[0].std() == pytest.approx(np.sqrt(2 / 5000), rel=0.05)


def test_center_surround_is_a_difference_of_gaussians():
    images = np.random.default_rng(0).uniform(0, 255, (2, 12, 17, 3)).astype("float32")
    center, surround = (ndimage.gaussian_filter(images, (0, s, s, 0)) for s in (0.8, 3.0))
    filtering = small(image_shape=(12, 17, 3), center_surround=(0.8, 3.0))
    plain = small(image_shape=(12, 17, 3), center_surround=None)
    wanted = ops.convert_to_numpy(plain.encode(center - surround))
    for brightened in (images, 2 * images + 300):
        actual = ops.convert_to_numpy(filtering.encode(brightened))
        np.testing.assert_allclose(actual, wanted, atol=2e-3)


def test_fit_trains_the_readout_only():
    model = small("brp_paper")
    wiring = model.projection.get_weights()
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(*bars(40), batch_size=16, epochs=8, verbose=0)
    images, labels = bars(9, seed=1)
    np.testing.assert_array_equal(predict(model, images).argmax(axis=1), labels)
    np.testing.assert_equal(model.projection.get_weights(), wiring)


@pytest.mark.parametrize("method", ["ridge", "prototypes"])
def test_a_one_shot_stream_gives_the_same_readout_as_arrays(method):
    images, labels = bars(520)
    whole, streamed = small(), small()
    whole.fit_readout(images, np.eye(3)[labels], method=method)
    batches = ((images[i : i + 7], labels[i : i + 7]) for i in range(0, 520, 7))
    streamed.fit_readout(batches, method=method)
    np.testing.assert_allclose(streamed.get_weights()[-2], whole.get_weights()[-2], atol=1e-5)
    np.testing.assert_array_equal(predict(streamed, images[:9]).argmax(axis=1), labels[:9])


def test_blank_images_and_a_class_without_examples():
    model = small(num_classes=4)
    model.fit_readout(*bars(3))
    np.testing.assert_array_equal(predict(model, bars(3)[0]).argmax(axis=1), [0, 1, 2])
    assert predict(model, np.zeros((1, 28, 28))).sum() == pytest.approx(1)


@needs_tensorflow
@pytest.mark.parametrize("name", BRP_PRESETS)
def test_exports_hold_plain_ops(name, tmp_path):
    import tensorflow as tf

    litert = pytest.importorskip("ai_edge_litert.interpreter")
    model = small(name)
    images, labels = bars(9)
    model.fit_readout(tf.data.Dataset.from_tensor_slices((images, labels)).batch(4))
    model.export(str(tmp_path), verbose=False)
    images = images.astype("float32")
    assert b"_XlaMustCompile\x12\x02(\x01" not in (tmp_path / "saved_model.pb").read_bytes()
    wanted = predict(model, images)
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.serve(images), wanted, atol=1e-4)

    flatbuffer = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    runner = litert.Interpreter(model_content=flatbuffer).get_signature_runner()
    (actual,) = runner(**dict.fromkeys(runner.get_input_details(), images)).values()
    np.testing.assert_allclose(actual, wanted, atol=1e-4)


@needs_tensorflow
@pytest.mark.parametrize(("name", "units"), [("brp_mnist", 1000), ("brp_conv", 32)])
def test_real_digits(name, units, real_data):
    from keras_onn.data.mnist import load_mnist
    from keras_onn.data.noise import add_noise

    images, labels = load_mnist(real_data / "mnist")
    model = BRPClassifier.from_preset(name, units=units)
    model.fit_readout(images[:2000], labels[:2000])
    images, labels = images[-500:], labels[-500:]
    clean, noisy = predict(model, images), predict(model, add_noise(images, "paper", 100))
    accuracy = np.mean(clean.argmax(axis=1) == labels)
    assert accuracy > 0.94 and np.mean(noisy.argmax(axis=1) == labels) > 0.92
    assert clean.max(axis=1).mean() == pytest.approx(accuracy, abs=0.03)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: small("brp"), "name='brp'"),
        (lambda: small(class_names=["a", "b"]), "num_classes=3"),
        (lambda: small(image_shape=(28, 28)), "image_shape"),
        (lambda: small(center_surround=(3, 1)), "center_surround"),
        (lambda: small("brp_conv", pool_size=28), "pool_size=28"),
        (lambda: small()(np.zeros((1, 32, 32))), r"images of shape \(1, 32, 32\)"),
        (lambda: small().fit_readout(bars(2)[0]), "labels=None"),
        (lambda: small().fit_readout(bars(2)[0], [0]), "each of 2 images"),
        (lambda: small().fit_readout(bars(2)[0], [0, -1]), "below 3. Received: -1"),
        (lambda: small().fit_readout(*bars(2), method="svm"), "method='svm'"),
        (lambda: small().fit_readout(*bars(2), penalty=0), "penalty=0"),
        (lambda: small().fit_readout([]), "at least one example"),
    ],
)
def test_impossible_arguments(action, message):
    with pytest.raises(ValueError, match=message):
        action()
