"""DINOv2-small (Oquab et al., 2023), a vision transformer, with a token for each 16 px."""

import math

import keras
import numpy as np
from keras import layers
from PIL import Image

from keras_onn.backbones import timm
from keras_onn.backbones.maps import FeatureMap, Maps
from keras_onn.geometry import Size
from keras_onn.layers.token_grid import TokenGrid
from keras_onn.layers.token_positions import TokenPositions
from keras_onn.layers.transformer_block import EPSILON, TransformerBlock

__all__ = ["CROP_SIZE", "NAME", "dinov2", "dinov2_maps"]

NAME = "DINOv2Small"
CROP_SIZE = (256, 256)  # As many tokens as the published patches of 14 px make of 224 px.
STRIDE, WIDTH, HEADS, BLOCKS = 16, 384, 6, 12
MIDDLE_BLOCK = 8
# timm's names for a block's layers, in the order of its weights.
BLOCK_PARTS = ("norm1", "attn.qkv", "attn.proj", "norm2", "mlp.fc1", "mlp.fc2")


def dinov2(size: Size, source: str | None) -> keras.Model:
    """0..255 pixels in; the class token beside the mean patch token out.

    Args:
        size: The input's size.
        source: timm's weights, as for `timm.fetch`, or `None` for random ones.
    """
    if any(side % (2 * STRIDE) for side in size):
        raise ValueError(
            f"{NAME} needs a `crop_size` that is a multiple of {2 * STRIDE}, such as "
            f"{CROP_SIZE[0]}. Received: crop_size={size}"
        )
    tensors = timm.read_tensors(source, NAME) if source else None
    config = timm.read_config(source, NAME) if source else timm.Config()

    pixels = keras.Input((*size, 3))
    x = layers.Conv2D(WIDTH, STRIDE, STRIDE, name="patches")(config.standardize(pixels))
    x = TokenPositions(name="positions")(x)
    for number in range(1, BLOCKS + 1):
        x = TransformerBlock(HEADS, name=f"block_{number}")(x)
    x = layers.LayerNormalization(epsilon=EPSILON, name="tokens")(x)
    x = TokenGrid(_grid(size), with_first=True, name="view_map")(x)
    model = keras.Model(pixels, layers.GlobalAveragePooling2D(name="view_features")(x))

    if tensors is not None:
        try:
            model.set_weights(_converted(tensors, _grid(size)))
        except (KeyError, ValueError) as error:
            raise ValueError(f"{source} does not hold timm weights for {NAME}: {error}") from error
    return model


def dinov2_maps(size: Size) -> Maps:
    return Maps(
        middle=(FeatureMap(f"block_{MIDDLE_BLOCK}", STRIDE, _grid(size), normalize=True),),
        last=(FeatureMap("tokens", STRIDE, _grid(size)),),
        pooled=FeatureMap("view_map", STRIDE),
        is_mean=True,
    )


def _grid(size: Size) -> Size:
    return size[0] // STRIDE, size[1] // STRIDE


def _converted(tensors: dict[str, np.ndarray], grid: Size) -> list[np.ndarray]:
    """timm's tensors as our weights, in their order."""
    positions = tensors["pos_embed"][0]
    weights = [
        _widened(tensors["patch_embed.proj.weight"]),
        tensors["patch_embed.proj.bias"],
        tensors["cls_token"][0, 0] + positions[0],
        _resampled(positions[1:], grid),
    ]
    for block in (f"blocks.{n}" for n in range(BLOCKS)):
        weights += [tensors[f"{block}.ls1.gamma"], tensors[f"{block}.ls2.gamma"]]
        for part in BLOCK_PARTS:
            weights += [tensors[f"{block}.{part}.weight"].T, tensors[f"{block}.{part}.bias"]]
    return [*weights, tensors["norm.weight"], tensors["norm.bias"]]


def _widened(kernel: np.ndarray) -> np.ndarray:
    """A kernel that does to `STRIDE` px what `kernel` does to their bilinear reduction.

    No sample of that reduction reaches into a neighbouring patch, so this is exact.
    """
    side = kernel.shape[-1]
    samples = (np.arange(side) + 0.5) * STRIDE / side - 0.5
    shares = np.maximum(1 - abs(samples[:, None] - np.arange(STRIDE)), 0)
    return (shares.T @ kernel @ shares).transpose(2, 3, 1, 0)


def _resampled(positions: np.ndarray, grid: Size) -> np.ndarray:
    """A square of positions on `grid`. Pillow's bicubic filter is the one that timm applies."""
    side = math.isqrt(len(positions))
    planes = positions.T.reshape(-1, side, side).astype("float32")
    resized = [Image.fromarray(p).resize(grid[::-1], Image.Resampling.BICUBIC) for p in planes]
    return np.stack([np.asarray(plane) for plane in resized], axis=-1)
