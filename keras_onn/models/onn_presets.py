"""ONN presets, as data: a backbone, its weights, a geometry and how to train them."""

from dataclasses import dataclass, field
from typing import Any, Literal

from keras_onn.backbones import build_backbone
from keras_onn.backbones.variants import with_pool_dropout


@dataclass(frozen=True)
class ONNPreset:
    """One entry of the zoo.

    Attributes:
        description: One line for `keras-onn presets`.
        backbone: A keras.applications name. Its weights and licence are in `timm.CHECKPOINTS`.
        model: Further arguments of `ONN`.
        pool_dropout: The dropout rate after each max pooling layer.
        training: `"solve"` fits heads in closed form; `"paper"` runs the paper's four stages.
        finetune_epochs: Epochs of focal point training; for the paper, the most in each stage.
        early_exit: Whether `train` lets the model stop before it has read every view.
    """

    description: str
    backbone: str
    model: dict[str, Any] = field(default_factory=dict)
    pool_dropout: float = 0.0
    training: Literal["solve", "paper"] = "solve"
    finetune_epochs: int = 0
    early_exit: bool = True

    def arguments(self, **overrides: Any) -> dict[str, Any]:
        """The arguments of `ONN`, with the backbone built."""
        arguments = {"backbone": self.backbone, "weights": "pretrained", **self.model}
        if "base_size" in overrides:
            arguments.pop("zoom", None)
        arguments |= overrides
        names = ("backbone", "weights", "crop_size", "feature_layer")
        backbone = build_backbone(*(arguments.pop(name, None) for name in names))
        if self.pool_dropout:
            backbone = with_pool_dropout(backbone, self.pool_dropout)
        return arguments | {"backbone": backbone}


def _paper(levels: int, zoom: float) -> ONNPreset:
    model = {"levels": levels, "zoom": zoom, "unifier": "dense", "feature_layer": "fc2"}
    description = f"The ONN paper's model with {levels} levels at 1068 px. Needs a GPU."
    return ONNPreset(description, "VGG16", model, 0.5, "paper", finetune_epochs=100)


DEFAULT_PRESET = "onn_mobilenet_v3_large"
ONN_PRESETS = {
    "onn_mobilenet_v3_small": ONNPreset("The fastest and smallest.", "MobileNetV3Small"),
    "onn_mobilenet_v3_large": ONNPreset("The default.", "MobileNetV3Large"),
    "onn_efficientnet_b0": ONNPreset("A frozen EfficientNetB0.", "EfficientNetB0"),
    "onn_resnet50": ONNPreset("A frozen ResNet50, on six views.", "ResNet50", {"levels": 2}),
    "onn_vgg16": ONNPreset("A frozen VGG16, on six views.", "VGG16", {"levels": 2}),
    "onn_accurate": ONNPreset(
        "The most accurate: ConvNeXt-Tiny from ImageNet-22k, always on six views.",
        "ConvNeXtTiny",
        {"levels": 2},
        early_exit=False,
    ),
    "onn_vgg16_l4": _paper(levels=4, zoom=1.683),
    "onn_vgg16_l8": _paper(levels=8, zoom=1.25),
}


def onn_preset(name: str) -> ONNPreset:
    if name not in ONN_PRESETS:
        raise ValueError(f"Unknown preset {name!r}. The ONN presets are {', '.join(ONN_PRESETS)}.")
    return ONN_PRESETS[name]
