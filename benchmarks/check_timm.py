"""Compares each converted backbone with timm's own. It needs `torch` and `timm`.

KERAS_BACKEND=torch python -m benchmarks.check_timm
"""

import sys

import keras
import numpy as np
import timm
import torch

from keras_onn import build_backbone
from keras_onn.backbones.timm import CHECKPOINTS, fetch


def main() -> None:
    pixels = np.random.default_rng(0).integers(256, size=(2, 14, 14, 3)).astype("float32")
    pixels = keras.ops.convert_to_numpy(keras.ops.image.resize(pixels, (224, 224)))
    for name in sys.argv[1:] or CHECKPOINTS:
        checkpoint = CHECKPOINTS[name]
        overlay = {"file": fetch(checkpoint.repo)}
        theirs = timm.create_model(checkpoint.repo[5:], True, pretrained_cfg_overlay=overlay).eval()
        mean, deviation = (np.float32(theirs.pretrained_cfg[key]) for key in ("mean", "std"))
        with torch.no_grad():
            maps = theirs.forward_features(
                torch.tensor((pixels / 255 - mean) / deviation).permute(0, 3, 1, 2)
            )
            cases: dict[str | None, torch.Tensor] = {None: maps.mean((2, 3))}
            if name in ("ConvNeXtTiny", "VGG16"):
                layer = "fc2" if name == "VGG16" else None
                cases[layer] = theirs.forward_head(maps, pre_logits=True)
            for layer, expected in cases.items():
                ours = build_backbone(name, feature_layer=layer)(pixels)
                error = float((ours - expected).abs().max() / expected.abs().max())
                print(
                    f"{name} {layer or ''}: largest difference {error:.1e} of the largest feature"
                )


if __name__ == "__main__":
    main()
