"""A keras.applications name, DINOv2, or a user's own model, as a `Backbone`."""

import difflib
import os
import re
from pathlib import Path

import keras
from keras import layers, ops

from keras_onn.backbones import dinov2, timm
from keras_onn.backbones.backbone import Backbone
from keras_onn.backbones.graph import Tensor, copied, rewire
from keras_onn.backbones.own_head import cut_head
from keras_onn.backbones.survey import find_maps, token_grid
from keras_onn.files import StrPath
from keras_onn.geometry import Size, SizeLike, as_size
from keras_onn.layers.token_grid import TokenGrid

APPLICATIONS = sorted(name for name in dir(keras.applications) if name[0].isupper())


def build_backbone(
    source: StrPath | keras.Model,
    weights: StrPath | None = "pretrained",
    crop_size: SizeLike | None = None,
    feature_layer: str | None = None,
) -> Backbone:
    """Makes a model with crops of 0..255 pixels in, and one vector out.

    Args:
        source: `"DINOv2Small"` or a keras.applications name, in any letter case. Or a Keras model,
            or its `.keras` file, that takes 0..255 pixels: it is copied, less a final layer of
            logits or probabilities. It may give a vector, a feature map or tokens.
        weights: For a name: `"pretrained"` (our pinned timm weights where there are any, else
            Keras's), `"imagenet"` (Keras's), `"timm/NAME"` on Hugging Face, a timm `.safetensors`
            file, a Keras weights file, or `None` for random weights.
        crop_size: The input size. By default a model's own, or 224; for DINOv2, 256.
        feature_layer: The name of the layer to read, not within a nested model.
            A feature map is averaged. So are tokens, beside the class token if there is one.

    Example:

    >>> build_backbone("MobileNetV3Small", weights=None, crop_size=64).output_shape
    (None, 576)
    """
    size = None if crop_size is None else as_size(crop_size, "crop_size")
    is_own = isinstance(source, keras.Model) or os.fspath(source).endswith(".keras")
    if is_own and weights not in ("pretrained", None):
        raise ValueError(f"A model brings its own weights. Received: weights={weights!r}")
    if isinstance(source, Backbone) and size in (None, source.crop_size) and not feature_layer:
        return source
    maps = None
    if isinstance(source, keras.Model):
        model = _copy(source, size, feature_layer)
    elif is_own:
        model = _copy(
            keras.saving.load_model(Path(source).absolute(), compile=False), size, feature_layer
        )
    elif (name := application_name(str(source))) == dinov2.NAME:
        size = size or dinov2.CROP_SIZE
        model, maps = _dinov2(weights, size), None if feature_layer else dinov2.dinov2_maps(size)
    else:
        with_top = feature_layer in ("fc1", "fc2")  # VGG's hidden layers belong to its top.
        model = _application(name, weights, size or (224, 224), with_top)

    features, head = (
        (model.get_layer(feature_layer).output, None) if feature_layer else cut_head(model)
    )
    crops = model.inputs[0]
    vector = _as_vector(crops, features)
    maps = maps or find_maps(keras.Model(crops, vector))
    backbone = Backbone(crops, vector, maps=maps, name="backbone")
    backbone.take_own_head(head if is_own else None)
    return backbone


def _as_vector(crops: Tensor, features: Tensor) -> Tensor:
    if len(features.shape) == 3:
        rows, columns = token_grid(keras.Model(crops, features))
        has_class_token = features.shape[1] > rows * columns
        features = TokenGrid((rows, columns), has_class_token, name="view_map")(features)
    if len(features.shape) == 4:
        features = layers.GlobalAveragePooling2D(name="view_features")(features)
    if len(features.shape) != 2:
        raise ValueError(
            f"A backbone must give a vector, a feature map or tokens, not {features.shape}."
        )
    return features


def application_name(name: str) -> str:
    by_key = {known.lower(): known for known in (*APPLICATIONS, dinov2.NAME)}
    key = re.sub(r"[-_ ]", "", name).lower()
    if key not in by_key:
        close = [by_key[match] for match in difflib.get_close_matches(key, by_key)]
        raise ValueError(
            f"Unknown backbone {name!r}. Use a `.keras` file or a name, such as "
            + ", ".join(close or timm.CHECKPOINTS)
        )
    return by_key[key]


def _dinov2(weights: StrPath | None, size: Size) -> keras.Model:
    source = None if weights is None else os.fspath(weights)
    source = timm.CHECKPOINTS[dinov2.NAME].repo if source == "pretrained" else source
    if source is not None and not timm.is_source(source):
        raise ValueError(
            f'For {dinov2.NAME}, `weights` must be "pretrained", "timm/NAME", a timm '
            f"`.safetensors` file or None. Received: weights={source!r}"
        )
    return dinov2.dinov2(size, source)


def _application(name: str, weights: StrPath | None, size: Size, with_top: bool) -> keras.Model:
    source = None if weights is None else os.fspath(weights)
    if source == "pretrained":
        source = timm.CHECKPOINTS[name].repo if name in timm.CHECKPOINTS else "imagenet"

    def make(weights: str | None) -> keras.Model:
        constructor = getattr(keras.applications, name)
        return constructor(include_top=with_top, weights=weights, input_shape=(*size, 3))

    if source and timm.is_source(source):
        return timm.convert(make(None), name, source)
    if source not in (None, "imagenet") and not Path(source or "").is_file():
        raise ValueError(
            '`weights` must be "pretrained", "imagenet", "timm/NAME", None or an existing file. '
            f"Received: weights={source!r}"
        )
    try:
        model = make(source)
    except Exception as error:
        if "URL fetch failure" in str(error):  # Keras raises a bare `Exception` for it.
            raise timm.download_error(f"Keras's ImageNet weights for {name}", error) from error
        if source in (None, "imagenet"):
            raise
        cause = timm.first_line(error)
        raise ValueError(f"{source} holds no weights for {name} without top: {cause}") from error
    return rewire(model, preprocess=lambda pixels: _preprocess(name, pixels))


def _preprocess(name: str, pixels: Tensor) -> Tensor:
    """What the family's `preprocess_input` does, as layers that can be saved."""
    if name.startswith(("MobileNetV3", "EfficientNet", "ConvNeXt")):
        return pixels  # These do it themselves.
    if name.startswith("DenseNet"):
        return timm.Config().standardize(pixels)
    if re.fullmatch(r"(VGG|ResNet)\d+", name):
        return layers.Rescaling(1.0, [-103.939, -116.779, -123.68])(ops.flip(pixels, axis=-1))
    return layers.Rescaling(1 / 127.5, -1.0)(pixels)


def _copy(model: keras.Model, size: Size | None, named_layer: str | None) -> keras.Model:
    """A copy, so that freezing or training ours leaves the user's model as it was."""
    shape = getattr(model, "input_shape", (None, None, None, 3))
    own = tuple(shape[1:3])
    size = size or (own[0] or 224, own[-1] or 224)
    if len(shape) != 4 or any(a not in (None, b) for a, b in zip(shape[1:], (*size, 3))):  # noqa: B905
        raise ValueError(
            f"The backbone must take crops of shape {(*size, 3)}, but its input is {shape}."
        )

    inputs = keras.Input((*size, 3))
    if hasattr(model, "inputs"):
        copy = keras.models.clone_model(model, inputs, clone_function=copied, recursive=True)
    else:  # A subclassed model has no graph to look into.
        copy = keras.Model(inputs, keras.models.clone_model(model)(inputs))
    if model.built:
        copy.set_weights(model.get_weights())
    # Opened up, so that a head or a feature map within a nested model can be reached.
    return copy if named_layer else rewire(keras.Model(copy.inputs[0], copy.outputs[0]))
