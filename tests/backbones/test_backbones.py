import itertools
import json
import os

import keras
import numpy as np
import pytest
from keras import applications, layers
from PIL import Image
from safetensors.numpy import load_file

from keras_onn import ONN, ScanClassifier, build_backbone
from keras_onn.backbones import build, timm
from keras_onn.backbones.fingerprint import fingerprint
from keras_onn.backbones.variants import stack_levels, with_pool_dropout
from tests.helpers import as_numpy, random_images, tiny_backbone

FAMILIES = {
    "ConvNeXt": applications.convnext,
    "DenseNet": applications.densenet,
    "EfficientNetB": applications.efficientnet,
    "EfficientNetV2": applications.efficientnet_v2,
    "InceptionResNet": applications.inception_resnet_v2,
    "InceptionV3": applications.inception_v3,
    "MobileNet": applications.mobilenet,
    "MobileNetV2": applications.mobilenet_v2,
    "MobileNetV3": applications.mobilenet_v3,
    "NASNet": applications.nasnet,
    "ResNet": applications.resnet,
    "VGG": applications.vgg16,
    "Xception": applications.xception,
}
SMALLEST = (
    "ConvNeXtTiny DenseNet121 EfficientNetB0 EfficientNetV2B0 InceptionV3 MobileNet MobileNetV2 "
    "MobileNetV3Small NASNetMobile ResNet50 ResNet50V2 VGG16 Xception"
)
NAMES = build.APPLICATIONS if os.environ.get("KERAS_ONN_ALL_BACKBONES") else SMALLEST.split()
ALWAYS = "ConvNeXtTiny", "MobileNetV2", "ResNet50V2"  # The presets have tests of their own.


def family(name):
    if name.startswith("ResNet") and name.endswith("V2"):
        return applications.resnet_v2
    return FAMILIES[max((key for key in FAMILIES if name.startswith(key)), key=len)]


@pytest.mark.parametrize("name", build.APPLICATIONS)
def test_preprocessing_equals_kerass(name):
    pixels = random_images(1, 4, 4, 3).astype("float32")
    ours = as_numpy(build._preprocess(name, keras.ops.convert_to_tensor(pixels)))
    np.testing.assert_allclose(ours, family(name).preprocess_input(pixels.copy()), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.thorough] * (n not in ALWAYS)) for n in NAMES]
)
def test_an_application_wraps_and_predicts(name):
    model = ONN(
        name, 3, weights=None, crop_size=75, levels=2, focal_points=[(0.5, 0.5)], unifier="mean"
    )
    images = random_images(1, 90, 80, 3)
    assert as_numpy(model(images)).sum() == pytest.approx(1)
    evidence = as_numpy(ScanClassifier(model.backbone, 3).evidence(images))
    assert evidence.shape == (1, 12, 10, 3) and np.isfinite(evidence).all()


def test_a_local_weights_file_gives_the_applications_features(tmp_path):
    original = applications.MobileNet(weights=None, include_top=False, input_shape=(32, 32, 3))
    original.save_weights(tmp_path / "own.weights.h5")
    pixels = random_images(2, 32, 32, 3).astype("float32")
    expected = as_numpy(original(applications.mobilenet.preprocess_input(pixels.copy())))
    ours = build_backbone("mobilenet", tmp_path / "own.weights.h5", 32)(pixels)
    np.testing.assert_allclose(as_numpy(ours), expected[:, 0, 0], atol=1e-4 * expected.max())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MobileNetV3Large", "EfficientNetB0", "ResNet50"])
def test_converted_weights_still_recognise_a_banana(name, real_data):
    paths = sorted((real_data / "grocery/train/Banana").iterdir())[:4]
    pixels = np.stack([Image.open(path).resize((224, 224)) for path in paths])
    top = load_file(timm.fetch(timm.CHECKPOINTS[name].repo))
    x = as_numpy(build_backbone(name)(pixels))
    if name.startswith("MobileNet"):
        x = x @ top["conv_head.weight"][..., 0, 0].T + top["conv_head.bias"]
        x = x * np.clip(x / 6 + 0.5, 0, 1)
    last = "fc" if name == "ResNet50" else "classifier"
    logits = x @ top[f"{last}.weight"].T + top[f"{last}.bias"]
    assert logits.mean(axis=0).argmax() == 954  # ImageNet's class "banana"


@pytest.mark.parametrize(
    ("error", "cause"), [(ConnectionError("no route"), "no route"), (TimeoutError(), "Timeout")]
)
def test_a_failed_download_says_what_to_do(error, cause, monkeypatch):
    def refuse(*args, **kwargs):
        raise error

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(OSError, match=rf"Could not download .*absent.*{cause}.*give its path"):
        timm.fetch("timm/absent")


@pytest.mark.slow
def test_cached_weights_need_no_network(monkeypatch):
    path = timm.fetch(timm.CHECKPOINTS["MobileNetV3Small"].repo)
    timm.fetch(timm.CHECKPOINTS["MobileNetV3Small"].repo, "config.json")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", None)
    assert timm.fetch(timm.CHECKPOINTS["MobileNetV3Small"].repo) == path
    with pytest.raises(ValueError, match="does not hold timm weights for MobileNetV3Large"):
        build_backbone("MobileNetV3Large", path, 32)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ResNet5O",), "Unknown backbone 'ResNet5O'.*ResNet50"),
        (("MobileNet", "missing.h5"), "existing file"),
        ((tiny_backbone(), None, 64), "must take crops of shape"),
        ((tiny_backbone(), None, None, "absent"), "absent"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        build_backbone(*arguments)


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.convolution = layers.Conv2D(5, 3)

    def call(self, images):
        return self.convolution(images)


def test_users_models_give_their_last_hidden_layer():
    pixels, base = random_images(2, 32, 32, 3).astype("float32"), tiny_backbone()
    nested = keras.Sequential([keras.Input((32, 32, 3)), base, layers.Dense(3), layers.Softmax()])
    functional = keras.Model(base.input, layers.Dense(3, "softmax")(base.output))
    for model in (base, nested, functional):
        np.testing.assert_allclose(
            as_numpy(build_backbone(model)(pixels)), as_numpy(base(pixels)), 1e-5
        )

    subclassed = Subclassed()
    expected = as_numpy(subclassed(pixels)).mean(axis=(1, 2))
    np.testing.assert_allclose(
        as_numpy(build_backbone(subclassed, crop_size=32)(pixels)), expected, 1e-4
    )

    edges = as_numpy(keras.Model(base.input, base.get_layer("edges").output)(pixels))
    named = build_backbone(base, feature_layer="edges")
    np.testing.assert_allclose(as_numpy(named(pixels)), edges.mean(axis=(1, 2)), 1e-4)


def test_the_fingerprint_follows_weights_and_architecture_but_not_names():
    first, second = build_backbone(tiny_backbone()), build_backbone(tiny_backbone())
    assert fingerprint(first) == fingerprint(second)
    assert fingerprint(build_backbone(tiny_backbone(), feature_layer="edges")) != fingerprint(first)
    second.weights[1].assign(second.weights[1] + 1e-3)
    assert fingerprint(first) != fingerprint(second)


def test_stacking_equal_levels_changes_nothing():
    backbone, crops = build_backbone(tiny_backbone()), random_images(2, 32, 32, 3)
    stacked = stack_levels(backbone, 3)
    assert stacked.get_layer("edges").kernel.shape[2] == 9
    np.testing.assert_allclose(
        as_numpy(stacked(crops.repeat(3, 0))), as_numpy(backbone(crops)), 1e-4
    )


def test_dropout_follows_each_of_vggs_pools():
    kinds = with_pool_dropout(build_backbone("VGG16", None, 32), 0.5).layers
    after = [b.rate for a, b in itertools.pairwise(kinds) if isinstance(a, layers.MaxPooling2D)]
    assert after == [0.5] * 5


@pytest.mark.slow
def test_a_checkpoint_from_tensorflow_pads_and_normalises_as_keras_does():
    ours = build_backbone("EfficientNetB0", "timm/tf_efficientnet_b0.ns_jft_in1k", 64)
    theirs = applications.EfficientNetB0(False, None, input_shape=(64, 64, 3), pooling="avg")
    theirs.set_weights([*theirs.get_weights()[:3], *ours.get_weights()])
    pixels = random_images(1, 64, 64, 3).astype("float32")
    standard = (pixels - [123.675, 116.28, 103.53]) / [0.229, 0.224, 0.225]  # Keras divides by 255.
    np.testing.assert_allclose(as_numpy(ours(pixels)), as_numpy(theirs(standard)), atol=1e-3)


def test_a_checkpoints_config_is_obeyed_or_refused(tmp_path):
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(b"tensors")
    with pytest.raises(ValueError, match=r"needs timm's config\.json"):
        timm.read_config(str(weights), "ResNet50")
    config = {"architecture": "resnet50", "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    standardize = timm.read_config(str(weights), "ResNet50").standardize
    np.testing.assert_allclose(
        as_numpy(standardize(np.array([[0.0, 255, 51]]))), [[-1, 1, -0.6]], 1e-5
    )
    (tmp_path / "config.json").write_text(json.dumps(config | {"architecture": "resnet50_gn"}))
    with pytest.raises(ValueError, match="it is resnet50_gn"):
        timm.read_config(str(weights), "ResNet50")
