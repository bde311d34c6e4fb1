"""Encoded bytes to upright RGB in TensorFlow ops alone: the export's twin of `read_image`."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from keras_onn.data.images import MAX_BYTES, MAX_PIXELS
from keras_onn.serving import formats
from keras_onn.serving.binary import field, length, one_of
from keras_onn.serving.exif import upright

__all__ = ["Decoded", "decode"]

Decoded = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


@tf.function(autograph=False)
def decode(image_bytes: tf.Tensor, max_size: tuple[int, int]) -> Decoded:
    """Decodes the first frame of a JPEG, PNG, WebP, GIF or BMP, with transparency on white.

    Damage inside the compressed pixels cannot be seen beforehand, and may fail the whole graph.

    Args:
        image_bytes: A scalar string, the content of an image file.
        max_size: `(height, width)`. A JPEG is decoded at a half, a quarter or an eighth of its
            size if that leaves it at least this large. Nothing is resized otherwise.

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
        partial(_refuse, action) if isinstance(action, str) else partial(_read, action, data)
        for _, action in cases
    ]
    image, error, size = tf.switch_case(tf.cast(chosen, tf.int32), branches)
    return tf.ensure_shape(image, [None, None, 3]), tf.ensure_shape(error, []), size


def _refuse(reason: str | tf.Tensor) -> Decoded:
    return tf.zeros([1, 1, 3], tf.uint8), tf.convert_to_tensor(reason), tf.ones(2, tf.int32)


def _read(reader: Callable[[tf.Tensor], formats.Header], data: tf.Tensor) -> Decoded:
    header = reader(data)
    area = tf.cast(header.height, tf.float64) * tf.cast(header.width, tf.float64)  # No overflow.
    error = tf.where(header.supported, "", "this variant of the format is not supported")
    error = tf.where(header.intact & (area > 0), error, "the file is truncated or damaged")
    error = tf.where(
        area > MAX_PIXELS, f"the image is over the limit of {MAX_PIXELS:,} pixels", error
    )

    def picture() -> Decoded:
        turn = tf.cast(header.orientation, tf.int64)
        size = tf.stack([tf.cast(side, tf.int32) for side in (header.height, header.width)])
        return (
            upright(_on_white(header.pixels()), turn),
            error,
            tf.where(turn > 4, size[::-1], size),
        )

    return tf.cond(error == "", picture, partial(_refuse, error))


def _on_white(image: tf.Tensor) -> tf.Tensor:
    if image.shape[-1] == 3:
        return image

    def blended() -> tf.Tensor:
        ink = 255 - tf.cast(image[..., :3], tf.uint16)
        return tf.cast(255 - (ink * tf.cast(image[..., 3:], tf.uint16) + 127) // 255, tf.uint8)

    return tf.cond(tf.shape(image)[-1] == 4, blended, lambda: image)
