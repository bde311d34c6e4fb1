"""Compares each converted backbone with timm's own. It needs `torch` and `timm`.

KERAS_BACKEND=torch python -m benchmarks.check_timm
"""

import sys
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import timm
import torch
from torch.nn import functional

from keras_onn import build_backbone
from keras_onn.backbones import dinov2
from keras_onn.backbones.cells import cell_backbone
from keras_onn.backbones.timm import CHECKPOINTS, fetch

Pairs = Iterator[tuple[str, torch.Tensor, torch.Tensor]]  # What, ours and timm's.


def main() -> None:
    for name in sys.argv[1:] or CHECKPOINTS:
        with torch.no_grad():
            for what, ours, theirs in (_tokens if name == dinov2.NAME else _maps)(name):
                error = float((ours - theirs).abs().max() / theirs.abs().max())
                print(f"{name} {what}: largest difference {error:.1e} of the largest feature")


def _maps(name: str) -> Pairs:
    model, pixels = _timms(name), _pixels((224, 224))
    maps = model.forward_features(_standardized(model, pixels))
    cases: dict[str | None, torch.Tensor] = {None: maps.mean((2, 3))}
    if name in ("ConvNeXtTiny", "VGG16"):
        cases["fc2" if name == "VGG16" else None] = model.forward_head(maps, pre_logits=True)
    for layer, expected in cases.items():
        yield layer or "vector", build_backbone(name, feature_layer=layer)(pixels), expected


def _tokens(name: str) -> Pairs:
    """Our 16 px of a crop are timm's 14 px of its bilinear reduction."""
    for crop in (dinov2.CROP_SIZE, (128, 640)):
        size = tuple(side // 16 * 14 for side in crop)
        model, pixels = _timms(name, img_size=size), _pixels(crop)
        images = functional.interpolate(_standardized(model, pixels), size, mode="bilinear")
        tokens, (middle,) = model.forward_intermediates(images, [dinov2.MIDDLE_BLOCK - 1])
        backbone = build_backbone(name, crop_size=crop)
        vector = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
        yield f"vector at {crop}", backbone(pixels), vector
        cells = functional.layer_norm(middle.permute(0, 2, 3, 1), [dinov2.WIDTH], eps=1e-6)
        reader: Any = cell_backbone(backbone, ["middle"])
        yield f"middle cells at {crop}", reader(pixels), cells


def _timms(name: str, **options: Any) -> Any:
    repo = CHECKPOINTS[name].repo
    overlay = {"file": fetch(repo)}
    return timm.create_model(repo[5:], True, pretrained_cfg_overlay=overlay, **options).eval()


def _pixels(size: tuple[int, int]) -> np.ndarray:
    pixels = np.random.default_rng(0).integers(256, size=(2, 14, 14, 3)).astype("float32")
    return keras.ops.convert_to_numpy(keras.ops.image.resize(pixels, size))


def _standardized(model: Any, pixels: np.ndarray) -> torch.Tensor:
    mean, deviation = (np.float32(model.pretrained_cfg[key]) for key in ("mean", "std"))
    return torch.tensor((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2)


if __name__ == "__main__":
    main()
