"""Noise on the 0..255 scale, for testing how well a model holds up."""

import math
from typing import Any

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
    import tensorflow as tf  # Late, so that this package imports on any Keras backend.

    if kind not in NOISE_KINDS:
        raise ValueError(f"`kind` must be one of {NOISE_KINDS}. Received: kind={kind!r}")
    if not 0 <= intensity < math.inf:
        raise ValueError(f"`intensity` must be finite and at least 0. Received: {intensity=}")
    x = tf.cast(images, tf.float32)
    if intensity:
        pair = seed if isinstance(seed, tuple | list) else (seed, 0)
        x = _noisy(x, kind, float(intensity), tf.stack([tf.cast(s, tf.int64) for s in pair]))
    return x if tf.is_tensor(images) else x.numpy()


def _noisy(x: Any, kind: str, intensity: float, seed: Any) -> Any:
    import tensorflow as tf

    shape, spread = tf.shape(x), intensity / 2
    if kind == "impulse":
        draw, share = tf.random.stateless_uniform(shape, seed), min(spread / 255, 1)
        return tf.where(draw < share / 2, 0.0, tf.where(draw < share, 255.0, x))
    if kind == "poisson":
        photon = spread**2 / 255
        counts = tf.random.stateless_poisson(shape, seed, tf.nn.relu(x) / photon, tf.float32)
        return photon * counts
    return x + spread * tf.random.stateless_normal(shape, seed, mean=2 if kind == "paper" else 0)
