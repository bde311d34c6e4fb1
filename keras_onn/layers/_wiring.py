"""Which inputs each unit reads. Drawn in NumPy, so that every backend gets the same wiring."""

import random
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import keras
import numpy as np
from scipy import special

WIRINGS = ("fixed", "bernoulli")


def positive_int(name: str, value: Any) -> int:
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


class WiredLayer(keras.layers.Layer):
    """The settings that the projection and its convolutional form share."""

    def __init__(
        self,
        patch_size: int | Sequence[int] | None,
        density: float,
        wiring: str,
        seed: int | None,
        **kwargs: Any,
    ) -> None:
        # Sums of 0..255 pixels overflow float16, so these layers stay in float32.
        super().__init__(**{**kwargs, "autocast": False})
        if not 0 < density <= 1:
            raise ValueError(f"`density` must be in (0, 1]. Received: density={density!r}")
        if wiring not in WIRINGS:
            raise ValueError(f"`wiring` must be one of {WIRINGS}. Received: wiring={wiring!r}")
        if seed is not None and not (isinstance(seed, Integral) and 0 <= seed < 2**32):
            raise ValueError(f"`seed` must be an integer in [0, 2**32). Received: seed={seed!r}")
        self.patch_size = None if patch_size is None else _height_and_width(patch_size)
        self.density = float(density)
        self.wiring = wiring
        self.seed = random.getrandbits(31) if seed is None else int(seed)

    def _patch_shape(self, input_shape: Sequence[Any]) -> tuple[int, int, int]:
        """The height, width and channels of a patch in images of `input_shape`."""
        size, sides = self.patch_size, input_shape[1:3]
        if size is None or len(input_shape) not in (3, 4):
            raise ValueError(
                "`patch_size` needs images, (batch, height, width[, channels]). "
                f"Received: patch_size={size}, inputs of shape {tuple(input_shape)}"
            )
        if any(side is not None and side < patch for patch, side in zip(size, sides, strict=True)):
            raise ValueError(
                f"`patch_size` must fit in the image, {tuple(sides)}. Received: patch_size={size}"
            )
        return (*size, input_shape[3] if len(input_shape) == 4 else 1)

    def _draw(self, units: int, candidates: int) -> np.ndarray:
        """`(most inputs, units)` distinct picks from `range(candidates)`, padded with -1."""
        rng = np.random.default_rng([self.seed, 0])
        if self.wiring == "fixed":
            most = max(1, round(self.density * candidates))
            counts = np.full(units, most)
        else:
            # A weight's shape must not depend on the seed. Under 1% of layers meet this cap.
            exceeding = special.bdtrc(np.arange(candidates + 1), candidates, self.density)
            most = max(1, int(np.argmax(exceeding * units < 0.01)))
            counts = np.minimum(rng.binomial(candidates, self.density, units), most)
        picks = np.full((most, units), -1)
        for unit, count in enumerate(counts):
            picks[:count, unit] = rng.choice(candidates, count, replace=False)
        return picks

    def get_config(self) -> dict[str, Any]:
        names = ("patch_size", "density", "wiring", "seed")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _height_and_width(size: Any) -> tuple[int, int]:
    pair = (size, size) if np.ndim(size) == 0 else tuple(size)
    if len(pair) != 2:
        raise ValueError(
            f"`patch_size` must be an integer or (height, width). Received: patch_size={size!r}"
        )
    return positive_int("patch_size", pair[0]), positive_int("patch_size", pair[1])
