import keras
import numpy as np
import pytest
from keras import layers, ops
from safetensors.numpy import save_file

from keras_onn import ONN, ScanClassifier, build_backbone
from keras_onn.backbones import timm
from keras_onn.backbones.cells import cell_backbone
from keras_onn.backbones.graph import rewire
from keras_onn.layers.token_grid import TokenGrid
from keras_onn.layers.token_positions import TokenPositions
from keras_onn.layers.transformer_block import TransformerBlock
from keras_onn.models.view_evidence import cell_logits
from tests.helpers import as_numpy, random_images
from tests.layers.contract import assert_same, check_layer


def token_model(leading, crop=(128, 160)):
    """Three blocks of Keras's own layers, on patches of 16 px."""
    pixels = keras.Input((*crop, 3))
    x = layers.Reshape((-1, 8))(layers.Conv2D(8, 16, 16)(layers.Rescaling(1 / 255)(pixels)))
    x = layers.ZeroPadding1D((leading, 0))(x) if leading else x
    for number in (1, 2, 3):
        x = layers.Add(name=f"block_{number}")([x, layers.MultiHeadAttention(2, 4)(x, x)])
    return keras.Model(pixels, x)


@pytest.mark.slow
def test_dinov2_gives_timms_numbers():
    """They are timm 1.0.32's, for these pixels after a bilinear resize to 112 x 140."""
    backbone, pixels = (
        build_backbone("dinov2-small", crop_size=(128, 160)),
        random_images(1, 128, 160, 3),
    )
    middle, last = map(as_numpy, cell_backbone(backbone, ["middle", "last"])(pixels))
    vector = as_numpy(backbone(pixels))
    assert_same(vector[0, ::128], np.array([0.4707, -0.7179, 4.8337, -0.9909, -0.8249, 1.3775]))
    assert_same(middle[0, 1, 4, ::128], np.array([-0.5687, -0.1618, 0.1044]))
    assert_same(last[0, 1, 2, ::128], np.array([-1.4154, -1.3646, 0.7848]))
    assert (middle.shape, last.shape) == ((1, 8, 10, 384), (1, 4, 5, 384))


def test_dinov2_refuses_what_does_not_fit(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="multiple of 32"):
        build_backbone("DINOv2Small", None, 240)
    with pytest.raises(ValueError, match="weights='imagenet'"):
        build_backbone("DINOv2Small", "imagenet")
    save_file({"conv_stem.weight": np.zeros(3, "float32")}, tmp_path / "other.safetensors")
    monkeypatch.setattr(timm, "read_config", lambda *_: timm.Config())
    with pytest.raises(ValueError, match=r"other\.safetensors does not hold timm weights for DINO"):
        build_backbone("DINOv2Small", tmp_path / "other.safetensors", 32)


@pytest.mark.parametrize("leading", [0, 5])
def test_a_users_tokens_are_cells(leading):
    model, pixels = token_model(leading), random_images(2, 128, 160, 3)
    taps = keras.Model(model.input, [model.get_layer("block_2").output, model.output])
    second, tokens = map(as_numpy, taps(pixels))
    backbone, patches = build_backbone(model), tokens[:, leading:].reshape(2, 8, 10, 8)

    vector, cells = map(as_numpy, backbone.read(pixels))
    assert_same(vector[:, -8:], patches.mean(axis=(1, 2)))
    assert_same(vector[:, :-8], tokens[:, 0] if leading else tokens[:, 0, :0])
    assert_same(cells[..., -8:], patches)

    middle, last = cell_backbone(backbone, ["middle", "last"])(pixels)
    second = second[:, leading:].reshape(2, 8, 10, 8)
    assert_same(middle, (second - second.mean(3, keepdims=True)) / second.std(3, keepdims=True))
    assert_same(last, patches.reshape(2, 4, 2, 5, 2, 8).mean(axis=(2, 4)))
    assert cell_backbone(backbone, ["middle"]).layers[-3].name == "block_2"


@pytest.mark.parametrize("pools", [True, False])
def test_a_classifier_of_tokens_gives_views_and_scans(pools):
    base, pixels = token_model(1, (32, 32)), random_images(1, 32, 32, 3)
    vector = layers.GlobalAveragePooling1D()(base.output) if pools else base.output[:, 0]
    classifier = keras.Model(base.input, layers.Dense(3, "softmax")(vector))
    model = ONN(classifier, 3, levels=1, focal_points=[(0.5, 0.5)], unifier="mean")
    assert_same(model(pixels), classifier(pixels))
    evidence = as_numpy(cell_logits(model, *model.backbone.read(pixels)))
    assert evidence.shape == (1, 2, 2, 3) and np.ptp(evidence, axis=(1, 2)).any() == pools
    assert ScanClassifier(classifier, 3).backbone.output_shape == (None, 8, 8, 8)


def test_tokens_that_fill_no_grid_are_refused():
    model = keras.Sequential([keras.Input((32, 32, 3)), layers.Reshape((32, 96))])
    with pytest.raises(ValueError, match="32 tokens do not fill a grid"):
        build_backbone(model)


def test_the_declaration_survives_saving_and_copying(tmp_path):
    base, pixels = token_model(1, (32, 32)), random_images(1, 32, 32, 3)
    # The last tokens come from a plain op, which all copies of a graph share.
    backbone = build_backbone(keras.Model(base.input, ops.tanh(base.output)))
    backbone.save(tmp_path / "backbone.keras")
    opened = keras.saving.load_model(tmp_path / "backbone.keras")
    assert opened.maps == backbone.maps

    def as_ops(layer, x):
        return ops.add(*x) if isinstance(layer, layers.Add) else None

    for other in (opened, rewire(opened, as_ops)):
        assert_same(other.read(pixels), backbone.read(pixels))
        assert_same(*(cell_backbone(b, ["middle", "last"])(pixels) for b in (other, backbone)))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (TokenPositions, (2, 2, 3, 4)),
        (lambda **kwargs: TransformerBlock(2, **kwargs), (2, 5, 8)),
        (lambda **kwargs: TokenGrid((2, 3), True, **kwargs), (2, 7, 4)),
    ],
)
def test_the_layers_keep_the_contract(make, shape, tmp_path):
    check_layer(make, np.random.default_rng(0).uniform(size=shape).astype("float32"), tmp_path)
