"""Samples of more than 8 bits, whose range a file does not state.

An industrial camera puts 10 or 12 bits into 16, and a floating-point TIFF can hold anything. The
range is found once, from the training set, so that every photo gets the same grey levels.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_onn.geometry import FULL_RANGE, ValueRange

__all__ = ["Samples", "find_range", "to_eight_bits"]

# Shares at either end that do not set the range: hot pixels, or a file from another camera.
STRAY_PIXELS, STRAY_IMAGES = 0.001, 0.02
DARKEST = 4096  # Below this, the upper 8 of 16 bits hold at most 16 grey levels.


class Samples(NamedTuple):
    """What one deep image holds, stray pixels aside."""

    is_16_bit: bool
    low: float
    median: float
    high: float

    @classmethod
    def of(cls, deep: np.ndarray) -> "Samples":
        some = deep.ravel()[:: deep.size // 200_000 | 1]
        some = some[np.isfinite(some)] if np.isfinite(some).any() else np.zeros(1)
        low, middle, high = np.quantile(
            some, [STRAY_PIXELS, 0.5, 1 - STRAY_PIXELS], method="nearest"
        )
        return cls(deep.dtype == "uint16", float(low), float(middle), float(high))

    def misfit(self, value_range: ValueRange | None) -> str | None:
        """Why `value_range` would not show this image, if it would not."""
        held = f"its samples run from {self.low:g} to {self.high:g}"
        if value_range is None:
            is_plain = self.is_16_bit and not 0 < self.high < DARKEST
            return None if is_plain else f"{held}, and the model was not trained on such files"
        if value_range[0] <= self.median <= value_range[1] or self.high == self.low == 0:
            return None
        return f"{held}, but the training images' ran from {value_range[0]:g} to {value_range[1]:g}"


def find_range(images: Sequence[Samples]) -> ValueRange | None:
    """The values that become black and white: those of the bit depth, if the images use it."""
    if not images:
        return None
    low = float(np.quantile([image.low for image in images], STRAY_IMAGES, method="lower"))
    high = float(np.quantile([image.high for image in images], 1 - STRAY_IMAGES, method="higher"))
    if not all(image.is_16_bit for image in images):
        return low, high if high > low else low + 1
    top = next(2.0**bits for bits in (8, 10, 12, 14, 16) if high < 2**bits)
    if high - low >= top / 8:
        return 0.0, top
    spare = (high - low + 1) / 4  # A thermal camera, say, uses a narrow band.
    return low - spare, high + spare


def to_eight_bits(deep: np.ndarray, value_range: ValueRange | None) -> np.ndarray:
    low, high = value_range or FULL_RANGE
    scaled = (deep.astype("float32") - np.float32(low)) * np.float32(256 / (high - low))
    return np.nan_to_num(scaled, copy=False).clip(0, 255).astype("uint8")
