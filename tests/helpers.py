from dataclasses import replace
from unittest import mock

import keras
import numpy as np
from keras import layers
from PIL import Image


def tiny_backbone(size=32, dropout=0.0, seed=0):
    """Random zero-mean filters, which respond to texture and not to colour."""
    inputs = keras.Input((size, size, 3))
    convolution = layers.Conv2D(24, 3, activation="relu", name="edges")
    x = convolution(layers.Rescaling(1 / 64)(inputs))
    kernel = np.random.default_rng(seed).normal(size=(3, 3, 3, 24))
    convolution.set_weights([kernel - kernel.mean(axis=(0, 1)), np.full(24, 0.05)])
    x = layers.AveragePooling2D(3, name="cells")(layers.Dropout(dropout)(x))
    return keras.Model(inputs, layers.GlobalAveragePooling2D()(x))


def tiny_classifier(outputs, activation):
    base = tiny_backbone()
    return keras.Model(base.input, layers.Dense(outputs, activation)(base.output))


def nudged(model):
    """As if it had been trained a little."""
    for weight in model._head_weights():
        weight.assign(weight * 1.01)
    return model


def train(data, out, **options):
    import keras_onn

    defaults = {"backbone": tiny_backbone(), "base_size": 64, "levels": 2, "verbose": False}
    return keras_onn.train(data, out, **defaults | options)


def train_committee(data, out, **options):
    """The accurate preset on small backbones, which differ in their filters and sizes."""
    import keras_onn
    from keras_onn.models.onn_presets import ONN_PRESETS, Panel

    def build(name):
        return keras_onn.build_backbone(tiny_backbone(*{"A": (32, 0, 0), "B": (64, 0, 1)}[name]))

    panel = Panel("A", {"B": 10_000}, ("B",))
    preset = replace(ONN_PRESETS["onn_accurate"], backbone=tiny_backbone(), panel=panel)
    with (
        mock.patch.dict(ONN_PRESETS, onn_accurate=preset),
        mock.patch("keras_onn.training.choosing.build_backbone", build),
        mock.patch("keras_onn.training.frozen.build_backbone", build),
        at_full_size(),
    ):
        options = {"base_size": 128, "engine": "keras", "verbose": False} | options
        return keras_onn.train(data, out, preset="onn_accurate", **options)


def at_full_size():
    """A shrunken mark leaves a trace that suffices to win, but not to test boxes with."""
    return mock.patch("keras_onn.training.levels.LEAST_AREA", 1000)


def random_images(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype="uint8")


def pillow_resize(image, size):
    """Pillow's antialiased resize to (height, width), a channel at a time in floating point."""
    planes = [Image.fromarray(plane.astype("float32")) for plane in image.transpose(2, 0, 1)]
    return np.stack([p.resize(size[::-1], Image.Resampling.BILINEAR) for p in planes], axis=-1)


def as_numpy(tensor):
    return keras.ops.convert_to_numpy(tensor)


def draw_marks(folder, labels, seed=0, shape=(128, 128), outline=False):
    """Noisy grey images, each with a 12 px patch of every texture in its labels, anywhere.

    The textures are one pixel fine, so a thumbnail shows nothing. An `outline` round each
    patch does show. Returns paths and patch corners.
    """
    rng = np.random.default_rng(seed)
    y, x = np.indices((12, 12))
    textures = {"bars": x % 2, "lines": y % 2, "dots": (x + y) % 2}
    drawn = []
    for number, names in enumerate(labels):
        pixels = rng.normal(128, 6, shape)
        corners = rng.integers(np.subtract(shape, 12), size=(3, 2))
        for name, (top, left) in zip(names, corners, strict=False):
            if name in textures:
                pixels[top : top + 12, left : left + 12] = 128 + 120 * (textures[name] - 0.5)
                if outline:
                    pixels[top : top + 12, left : left + 12][
                        np.maximum(abs(x - 5.5), abs(y - 5.5)) > 3
                    ] = 0
        path = folder / ("+".join(names) or "none") / f"{number:04}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype("uint8")).save(path)
        drawn.append((path, corners[0]))
    return drawn


def stopping_model():
    from keras_onn import ONN

    model, rng = (
        ONN(tiny_backbone(), 3, unifier="per_view", base_size=128),
        np.random.default_rng(0),
    )
    kernel = rng.normal(size=(24, 3))
    model.unifier.set_weights([kernel - kernel.mean(axis=0), np.zeros(3)])
    model.gaze.prior.assign(np.arange(16))
    model.gaze.saliency.assign(rng.normal(size=24) / 50)
    model.gaze.thresholds.assign(np.linspace(0.95, 0.6, 16)[:, None].repeat(3, axis=1))
    return model
