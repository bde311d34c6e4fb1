"""timm's weights from Hugging Face, converted into the keras.applications architectures."""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers
from safetensors import SafetensorError
from safetensors.numpy import load_file

from keras_onn.backbones.graph import Tensor, altered, rewire


class Config(NamedTuple):
    """What a checkpoint's tensors do not show."""

    mean: Sequence[float] = (0.485, 0.456, 0.406)
    deviation: Sequence[float] = (0.229, 0.224, 0.225)
    is_from_tensorflow: bool = False  # Then it pads and normalises as Keras's own does.

    def standardize(self, pixels: Tensor) -> Tensor:
        """Subtracts the mean from 0..255 pixels, and divides by the deviation."""
        mean, deviation = np.array(self.mean), np.array(self.deviation)
        return layers.Rescaling((1 / 255 / deviation).tolist(), (-mean / deviation).tolist())(
            pixels
        )


class Checkpoint(NamedTuple):
    repo: str
    revision: str
    licence: str
    sha256: str  # Its first digits, by which a copy of the file is known.
    pooling: str = "avg"
    is_from_imagenet: bool = True
    config: Config = Config()

    @property
    def architecture(self) -> str:
        return self.repo.removeprefix("timm/").partition(".")[0].removeprefix("tf_")


CHECKPOINTS = {
    "MobileNetV3Small": Checkpoint(
        "timm/mobilenetv3_small_100.lamb_in1k",
        "76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        "Apache-2.0",
        "46d2c063b18125884c48937afa4c49e1",
    ),
    "MobileNetV3Large": Checkpoint(
        "timm/mobilenetv3_large_100.ra_in1k",
        "96f46a1c52932f27492dff66c72378eb99b443a7",
        "Apache-2.0",
        "f425af34cc1cead2b5d6211f789a1f30",
    ),
    "EfficientNetB0": Checkpoint(
        "timm/efficientnet_b0.ra_in1k",
        "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        "Apache-2.0",
        "d569899762ea9b1384ee07f4af64805c",
    ),
    "EfficientNetV2S": Checkpoint(
        "timm/tf_efficientnetv2_s.in21k",
        "91e43067637cfaf6f3d55d927a7d6a96a481ff8c",
        "Apache-2.0",
        "c72d0066f2aedcafbfb6474d47a290de",
        config=Config((0.5,) * 3, (0.5,) * 3, is_from_tensorflow=True),
    ),
    "ResNet50": Checkpoint(
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "Apache-2.0",
        "773525d5821de224f8f30c33377b7a79",
    ),
    "VGG16": Checkpoint(
        "timm/vgg16.tv_in1k",
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
        "BSD-3-Clause",
        "57b026918159a6bf9faf8405c3a55190",
    ),
    "ConvNeXtTiny": Checkpoint(
        "timm/convnext_tiny.fb_in22k",
        "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
        "Apache-2.0",
        "2b40f8d53b566a8c08c0c75f93ff5ac6",
    ),
    "DINOv2Small": Checkpoint(
        "timm/vit_small_patch14_dinov2.lvd142m",
        "4610ca143709d58a633b6397a74412c2c3842454",
        "Apache-2.0",  # As its model card says. Its config.json names the first release's licence.
        "04d27f3400d059fc0cfd7d17dd1909a7",
        pooling="token",
        is_from_imagenet=False,
    ),
}


def read_config(source: str, name: str) -> Config:
    """Refuses a checkpoint of another architecture, which may well have the same shapes."""
    pinned = CHECKPOINTS[name]
    if source == pinned.repo:
        return pinned.config
    if source.endswith(".safetensors"):
        path = Path(source).with_name("config.json")
        with Path(source).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest().startswith(pinned.sha256):
                return pinned.config
        if not path.is_file():
            raise ValueError(f"{source} needs timm's config.json beside it, to say what it holds.")
    else:
        path = Path(fetch(source, "config.json"))
    try:
        config = json.loads(path.read_bytes())
        architecture, stated = config["architecture"], config["pretrained_cfg"]
        found = Config(stated["mean"], stated["std"], architecture.startswith("tf_"))
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not timm's config.json: {error!r}") from error
    changes = config.get("model_args") or config.get("global_pool") not in (None, pinned.pooling)
    if architecture.removeprefix("tf_") != pinned.architecture or changes:
        raise ValueError(
            f"{source} does not hold timm weights for {name}, which is {pinned.architecture}: it "
            f"is {'a changed ' * bool(changes)}{architecture}."
        )
    return found


def first_line(error: Exception) -> str:
    """Of its message, or else its type: a timeout may say nothing."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def download_error(what: str, cause: Exception) -> OSError:
    return OSError(
        f"Could not download {what} ({first_line(cause)}). Check the connection and try "
        "again, or fetch the file on another machine and give its path as the weights."
    )


def fetch(source: str, filename: str = "model.safetensors") -> str:
    """A local file for `source`. A cached download is used without contacting anyone."""
    if source.endswith(".safetensors"):
        return source
    import huggingface_hub  # Slow to import, and only needed here.

    revision = next((c.revision for c in CHECKPOINTS.values() if c.repo == source), None)
    cached = huggingface_hub.try_to_load_from_cache(source, filename, revision=revision)
    if isinstance(cached, str):
        return cached
    try:
        return huggingface_hub.hf_hub_download(source, filename, revision=revision)
    except Exception as error:  # The client's errors share no base class.
        url = huggingface_hub.hf_hub_url(source, filename, revision=revision)
        raise download_error(url, error) from error


def is_source(weights: str) -> bool:
    return weights.startswith("timm/") or weights.endswith(".safetensors")


def read_tensors(source: str, name: str) -> dict[str, np.ndarray]:
    try:
        return load_file(Path(fetch(source)))
    except SafetensorError as error:
        raise ValueError(f"{source} does not hold timm weights for {name}: {error}") from error


class _Modules:
    """A checkpoint's modules in the order in which data flows through them."""

    def __init__(self, source: str, name: str) -> None:
        self.mismatch = f"{source} does not hold timm weights for {name}"
        tensors = read_tensors(source, name)
        self.unused: dict[str, dict[str, np.ndarray]] = {}
        for key in sorted(tensors, key=self._depth):
            module, _, part = key.rpartition(".")
            self.unused.setdefault(module, {})[part] = tensors[key]

    @staticmethod
    def _depth(key: str) -> list[Any]:
        stem = key.startswith(("conv_stem", "conv1", "bn1", "stem"))
        body = key.startswith(("blocks", "layer", "stages", "features"))
        # A stage or a block starts with its downsampling.
        parts = key.replace("downsample", "0").split(".")
        return [not stem, not body, [part.zfill(3) if part.isdigit() else part for part in parts]]

    def take(self, layer: keras.Layer, part: str, outputs: int, size: int) -> dict[str, np.ndarray]:
        """The next module whose `part` has this many outputs and values."""
        # A ResNet's shortcut can have the shape of the branch beside it, so it goes by name.
        is_shortcut = bool(re.fullmatch(r"conv\d_block1_0_\w+", layer.name))
        for module, tensors in self.unused.items():
            if is_shortcut != bool(re.match(r"layer.*downsample", module)):
                continue
            if part in tensors and (len(tensors[part]), tensors[part].size) == (outputs, size):
                return self.unused.pop(module)
        raise ValueError(f"{self.mismatch} at this crop size: a layer has no match.")

    def check_used(self) -> None:
        heads = ("head", "classifier", "fc", "conv_head", "pre_logits")
        if extra := [module for module in self.unused if not module.startswith(heads)]:
            raise ValueError(f"{self.mismatch}: {extra[0]} has no place in it.")


def convert(model: keras.Model, name: str, source: str) -> keras.Model:
    """Rebuilds a keras.applications model with timm's padding, strides, epsilon and weights."""
    if name not in CHECKPOINTS:
        raise ValueError(f"timm weights convert for {', '.join(CHECKPOINTS)}, but not for {name}.")
    modules = _Modules(source, name)
    config = read_config(source, name)

    def call(layer: Any, x: Tensor) -> Tensor | None:
        if isinstance(layer, layers.Rescaling | layers.Normalization | layers.ZeroPadding2D):
            return None if layer.name == "pool1_pad" else x
        if not getattr(layer, "weights", None):
            return None
        if layer.name == "predictions":
            return x
        channels = x.shape[-1]
        if isinstance(layer, layers.BatchNormalization):
            found = modules.take(layer, "running_mean", channels, channels)
            layer = altered(layer, epsilon=1e-3 if config.is_from_tensorflow else 1e-5)
            values = [found[part] for part in ("weight", "bias", "running_mean", "running_var")]
        elif isinstance(layer, layers.LayerNormalization):
            found = modules.take(layer, "weight", channels, channels)
            if layer is model.layers[-1]:  # timm's ConvNeXt pools before its last normalisation.
                x = layers.GlobalAveragePooling2D()(x)
            layer, values = altered(layer, axis=-1), [found["weight"], found["bias"]]
        elif type(layer).__name__ == "LayerScale":
            layer, values = (
                altered(layer),
                [modules.take(layer, "gamma", channels, channels)["gamma"]],
            )
        else:
            return _linear(layer, x, modules, config)
        x = layer(x)
        layer.set_weights(values)
        return x

    converted = rewire(model, call, config.standardize)
    modules.check_used()
    return converted


def _linear(layer: keras.Layer, x: Tensor, modules: _Modules, config: Config) -> Tensor:
    """A convolution or a dense layer."""
    shape = tuple(layer.kernel.shape)
    outputs = shape[-2] if isinstance(layer, layers.DepthwiseConv2D) else shape[-1]
    found = modules.take(layer, "weight", outputs, int(np.prod(shape)))
    changes: dict[str, Any] = {"use_bias": "bias" in found}
    if not isinstance(layer, layers.Dense):
        # timm's ResNet strides in a block's 3 x 3 convolution; Keras's in the 1 x 1 before it.
        moved = re.fullmatch(r"conv[345]_block1_([12])_conv", layer.name)
        stride = int(moved[1]) if moved else layer.strides[0]
        pads = stride == 2 and shape[0] in (3, 5, 7)
        padding = layer.padding
        if pads and config.is_from_tensorflow:
            padding = "same"
        elif pads:  # PyTorch pads both sides alike.
            x, padding = layers.ZeroPadding2D(shape[0] // 2)(x), "valid"
        changes |= {"strides": stride, "padding": padding}
    if getattr(layer, "groups", 1) > 1:  # The same sums, many times faster on a CPU.
        layer = layers.DepthwiseConv2D(shape[:2], name=layer.name)
    layer = altered(layer, **changes)
    x = layer(x)
    weight = found["weight"]
    weight = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
    layer.set_weights([weight.reshape(layer.kernel.shape), found.get("bias")][: len(layer.weights)])
    return x
