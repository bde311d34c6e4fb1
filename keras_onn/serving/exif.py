"""EXIF orientation, read and applied in the graph."""

import tensorflow as tf

from keras_onn.serving.binary import field, length, number, octets, one_of

__all__ = ["orientation", "upright"]

_PREFIX = b"Exif\0\0"
_ORIENTATION_TAG = 0x0112
_SHORTS, _LONGS = (3, 8), (4, 9)  # TIFF's types: unsigned, signed.
_ENTRY_BYTES = 12


def orientation(exif: tf.Tensor) -> tf.Tensor:
    """Returns the orientation, 1 to 8, in an EXIF block; 1 if it states none that is valid."""
    return tf.cond(exif == b"", lambda: tf.constant(1, tf.int64), lambda: _read(exif))


def upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Turns and mirrors a `(height, width, channels)` image as its orientation asks."""

    def turned() -> tf.Tensor:
        swapped = tf.cond(orientation > 4, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
        flips = [one_of(orientation, [3, 4, 7, 8]), one_of(orientation, [2, 3, 6, 7])]
        return tf.reverse(swapped, tf.where(flips)[:, 0])

    return tf.cond(orientation == 1, lambda: image, turned)


def _read(exif: tf.Tensor) -> tf.Tensor:
    for _ in range(2):  # Writers put the prefix once, twice or not at all.
        exif = field(exif, tf.where(field(exif, 0, 6) == _PREFIX, 6, 0), length(exif))
    little = field(exif, 0, 2) == b"II"
    table = number(octets(exif, 4, 4), little)
    room = tf.maximum(length(exif) - table - 2, 0) // _ENTRY_BYTES
    count = tf.minimum(number(octets(exif, table, 2), little), room)
    entries = tf.io.decode_raw(field(exif, table + 2, count * _ENTRY_BYTES), tf.uint8)
    entries = tf.cast(tf.reshape(entries, [-1, _ENTRY_BYTES]), tf.int64)
    tags, types, counts, shorts, longs = (
        number(entries[:, start:end], little)
        for start, end in [(0, 2), (2, 4), (4, 8), (8, 10), (8, 12)]
    )
    is_short = one_of(types, _SHORTS) & one_of(counts, [1, 2])
    is_long = one_of(types, _LONGS) & (counts == 1)
    stated = tf.where(is_short, shorts, longs)[(tags == _ORIENTATION_TAG) & (is_short | is_long)]
    value = tf.concat([tf.ones([1], tf.int64), stated], axis=0)[-1]
    valid = one_of(field(exif, 0, 4), [b"II*\0", b"MM\0*"]) & (value >= 1) & (value <= 8)
    return tf.where(valid, value, 1)
