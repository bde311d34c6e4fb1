"""Encoded bytes to upright RGB in TensorFlow ops alone: the export's twin of `read_image`."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from keras_onn.data.depth import DARKEST, STRAY_PIXELS
from keras_onn.data.images import MAX_BYTES, MAX_PIXELS
from keras_onn.geometry import FULL_RANGE, Size, ValueRange
from keras_onn.serving import formats
from keras_onn.serving.binary import field, length, one_of
from keras_onn.serving.exif import upright

__all__ = ["Decoded", "decode"]

Decoded = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


@tf.function(autograph=False)
def decode(
    image_bytes: tf.Tensor, max_size: Size, value_range: ValueRange | None = None
) -> Decoded:
    """Decodes the first frame of a JPEG, PNG, WebP, GIF or BMP, with transparency on white.

    Damage inside the compressed pixels cannot be seen beforehand, and may fail the whole graph.

    Args:
        image_bytes: A scalar string, the content of an image file.
        max_size: `(height, width)`. A JPEG is decoded at a half, a quarter or an eighth of its
            size if that leaves it at least this large. Nothing is resized otherwise.
        value_range: For a 16-bit PNG; see `data.depth`.

    Returns:
        The uint8 image, `(height, width, 3)`, an empty string, and the upright original's height
        and width; or one black pixel, the reason why the file was refused, and its size.
    """
    data = tf.convert_to_tensor(image_bytes, tf.string)
    start = partial(field, data, 0)
    # Each is a condition, and either a reader or the reason for a refusal. The first true one wins.
    cases: list[tuple[tf.Tensor | bool, Callable[[tf.Tensor], formats.Header] | str]] = [
        (data == b"", "the file is empty"),
        (length(data) > MAX_BYTES, f"the file is over the limit of {MAX_BYTES:,} bytes"),
        (start(3) == b"\xff\xd8\xff", partial(formats.jpeg, max_size=max_size)),
        (start(8) == b"\x89PNG\r\n\x1a\n", formats.png),
        ((start(4) == b"RIFF") & (field(data, 8, 4) == b"WEBP"), formats.webp),
        (one_of(start(6), [b"GIF87a", b"GIF89a"]), formats.gif),
        (start(2) == b"BM", formats.bmp),
        (True, "not a JPEG, PNG, WebP, GIF or BMP image"),
    ]
    chosen = tf.where([condition for condition, _ in cases])[0, 0]
    branches = [
        partial(_refuse, action)
        if isinstance(action, str)
        else partial(_read, action, data, value_range)
        for _, action in cases
    ]
    image, error, size = tf.switch_case(tf.cast(chosen, tf.int32), branches)
    return tf.ensure_shape(image, [None, None, 3]), tf.ensure_shape(error, []), size


def _refuse(reason: str | tf.Tensor) -> Decoded:
    return tf.zeros([1, 1, 3], tf.uint8), tf.convert_to_tensor(reason), tf.ones(2, tf.int32)


def _read(
    reader: Callable[[tf.Tensor], formats.Header], data: tf.Tensor, value_range: ValueRange | None
) -> Decoded:
    header = reader(data)
    area = tf.cast(header.height, tf.float64) * tf.cast(header.width, tf.float64)  # No overflow.
    error = tf.where(header.supported, "", "this variant of the format is not supported")
    error = tf.where(header.intact & (area > 0), error, "the file is truncated or damaged")
    error = tf.where(
        area > MAX_PIXELS, f"the image is over the limit of {MAX_PIXELS:,} pixels", error
    )

    def shown(pixels: tf.Tensor) -> Decoded:
        turn = tf.cast(header.orientation, tf.int64)
        size = tf.stack([tf.cast(side, tf.int32) for side in (header.height, header.width)])
        return upright(_on_white(pixels), turn), error, tf.where(turn > 4, size[::-1], size)

    def picture() -> Decoded:
        if (deep_pixels := header.deep_pixels) is None:
            return shown(header.pixels())

        def deep() -> Decoded:
            pixels, fits = _to_eight_bits(deep_pixels(), value_range)
            misfit = "its samples do not have the range of the training images"
            return tf.cond(fits, lambda: shown(pixels), partial(_refuse, misfit))

        return tf.cond(header.is_deep, deep, lambda: shown(header.pixels()))

    return tf.cond(error == "", picture, partial(_refuse, error))


def _to_eight_bits(deep: tf.Tensor, value_range: ValueRange | None) -> tuple[tf.Tensor, tf.Tensor]:
    """The pixels, and whether `value_range` shows them; as in `data.depth`."""
    colour, (low, high) = tf.cast(deep[..., :3], "float32"), value_range or FULL_RANGE

    def share(is_so: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(tf.cast(is_so, "float32"))

    fits = share(colour >= DARKEST) > STRAY_PIXELS
    if value_range:
        fits = tf.maximum(share(colour < low), share(colour > high)) <= 0.5
    scaled = tf.clip_by_value((colour - low) * (256 / (high - low)), 0, 255)
    pixels = tf.concat([tf.cast(scaled, "uint8"), tf.cast(deep[..., 3:] // 256, "uint8")], axis=2)
    return pixels, fits | (share(colour > 0) <= STRAY_PIXELS)


def _on_white(image: tf.Tensor) -> tf.Tensor:
    if image.shape[-1] == 3:
        return image

    def blended() -> tf.Tensor:
        ink = 255 - tf.cast(image[..., :3], tf.uint16)
        return tf.cast(255 - (ink * tf.cast(image[..., 3:], tf.uint16) + 127) // 255, tf.uint8)

    return tf.cond(tf.shape(image)[-1] == 4, blended, lambda: image)
