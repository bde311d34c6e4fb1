"""Noise on the 0..255 scale, for testing how well a model holds up."""

import math
import sys
from functools import partial
from typing import Any

import numpy as np

__all__ = ["NOISE_KINDS", "add_noise"]

NOISE_KINDS = ("paper", "gaussian", "impulse", "poisson")


def add_noise(images: Any, kind: str, intensity: float, seed: Any = 0) -> Any:
    """Returns float32 images with noise of intensity I, never clipped.

    Args:
        images: 0..255 values of any shape. A tensor gives a tensor, anything else a NumPy array.
        kind: `"paper"` adds `I * N(2, 1) / 2`, equations 1 and 2 of Yang et al.: its mean is I.
            `"gaussian"` adds the same without that mean, `N(0, I / 2)`.
            `"impulse"` sets a share `I / 510` of the values to 0 or 255 with equal odds.
            `"poisson"` counts photons, so few that white varies by `I / 2`; black stays black.
        intensity: I, at least 0.
        seed: An integer or a pair of them, tensors included. Equal seeds give equal noise, so
            pair a seed with the element's index in a dataset.

    Example:
        >>> import tensorflow as tf
        >>> clean = tf.data.Dataset.from_tensor_slices(tf.zeros((2, 100, 100)))
        >>> noisy = clean.enumerate().map(lambda i, x: add_noise(x, "paper", 10, seed=(0, i)))
        >>> [round(float(image.mean())) for image in noisy.as_numpy_iterator()]
        [10, 10]
    """
    if kind not in NOISE_KINDS:
        raise ValueError(f"`kind` must be one of {NOISE_KINDS}. Received: kind={kind!r}")
    if not 0 <= intensity < math.inf:
        raise ValueError(f"`intensity` must be finite and at least 0. Received: {intensity=}")
    noisy = partial(_noisy, kind, float(intensity))
    pair = seed if isinstance(seed, tuple | list) else (seed, 0)
    tf = sys.modules.get("tensorflow")  # Only a program that has imported it can have its tensors.
    if tf is None or not tf.is_tensor(images):
        return noisy(images, *pair)
    result = tf.numpy_function(noisy, [images, *pair], tf.float32, stateful=False)
    return tf.ensure_shape(result, images.shape)


def _noisy(kind: str, intensity: float, images: Any, *seed: Any) -> np.ndarray:
    x, spread = np.array(images, "float32"), intensity / 2
    if not intensity:
        return x
    rng = np.random.default_rng([int(part) % 2**64 for part in seed])
    if kind == "impulse":
        draw, share = rng.random(x.shape, "float32"), min(spread / 255, 1)
        return np.where(draw < share / 2, 0, np.where(draw < share, 255, x))
    if kind == "poisson":
        photon = spread**2 / 255
        return np.asarray(photon * rng.poisson(x.clip(0) / photon), "float32")
    return x + spread * (rng.standard_normal(x.shape, "float32") + 2 * (kind == "paper"))
