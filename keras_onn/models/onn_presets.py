"""ONN presets, as data: a backbone, its weights, a geometry and how to train them."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from keras_onn.backbones import build_backbone
from keras_onn.backbones.variants import with_pool_dropout

BACKBONE_OPTIONS = ("backbone", "weights", "crop_size", "feature_layer")


class Panel(NamedTuple):
    """The backbones that stand beside a preset's own.

    Attributes:
        scanner: A quick one, whose scans show whether the others' are worth their time.
        scanners: The others for scans, each with the `all_tiles` of `plan_frames`.
        viewers: The others for views.
    """

    scanner: str
    scanners: dict[str, int]
    viewers: tuple[str, ...]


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
        is_thrifty: Whether `train` prefers a cheaper model that is about as good, and lets it stop
            before it has read every view or tile.
        panel: Further backbones, with which `train` forms a committee. A backbone that the user
            describes replaces them.
    """

    description: str
    backbone: str
    model: dict[str, Any] = field(default_factory=dict)
    pool_dropout: float = 0.0
    training: Literal["solve", "paper"] = "solve"
    finetune_epochs: int = 0
    is_thrifty: bool = True
    panel: Panel | None = None

    def arguments(self, **overrides: Any) -> dict[str, Any]:
        """The arguments of `ONN`, with the backbone built."""
        arguments = {"backbone": self.backbone, "weights": "pretrained", **self.model}
        if "base_size" in overrides:
            arguments.pop("zoom", None)
        arguments |= overrides
        backbone = build_backbone(*(arguments.pop(name, None) for name in BACKBONE_OPTIONS))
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
        "A committee of the best views and scans of four backbones.",
        "ConvNeXtTiny",
        {"levels": 2},
        is_thrifty=False,
        panel=Panel(
            "MobileNetV3Large",
            {"EfficientNetV2S": 15_000, "DINOv2Small": 12_000},
            ("EfficientNetV2S",),
        ),
    ),
    "onn_vgg16_l4": _paper(levels=4, zoom=1.683),
    "onn_vgg16_l8": _paper(levels=8, zoom=1.25),
}


def onn_preset(name: str) -> ONNPreset:
    if name not in ONN_PRESETS:
        raise ValueError(f"Unknown preset {name!r}. The ONN presets are {', '.join(ONN_PRESETS)}.")
    return ONN_PRESETS[name]
