"""Reading bytes and numbers from a string tensor, where no position can make the graph fail."""

from collections.abc import Sequence

import tensorflow as tf

__all__ = ["field", "length", "number", "octets", "one_of"]


def length(data: tf.Tensor) -> tf.Tensor:
    """The number of bytes, as int64 like every position here."""
    return tf.cast(tf.strings.length(data), tf.int64)


def field(data: tf.Tensor, start: int | tf.Tensor, size: int | tf.Tensor) -> tf.Tensor:
    """Like `data[start : start + size]`, for arguments that are not negative."""
    start = tf.minimum(tf.cast(start, tf.int64), length(data))
    return tf.strings.substr(data, start, tf.cast(size, tf.int64))


def octets(data: tf.Tensor, start: int | tf.Tensor, size: int) -> tf.Tensor:
    """`size` bytes as a vector of int64, with zeros for those past the end."""
    return tf.cast(
        tf.io.decode_raw(field(data, start, size), tf.uint8, fixed_length=size), tf.int64
    )


def number(digits: tf.Tensor, little_endian: bool | tf.Tensor = False) -> tf.Tensor:
    """The unsigned integer whose bytes lie along the last axis."""
    rising = tf.constant([256**place for place in range(digits.shape[-1])], tf.int64)
    return tf.reduce_sum(digits * tf.where(little_endian, rising, tf.reverse(rising, [0])), axis=-1)


def one_of(value: tf.Tensor, choices: Sequence[int | bytes]) -> tf.Tensor:
    """Like `value in choices`, for each element."""
    return tf.reduce_any(value[..., None] == tf.constant(choices, value.dtype), axis=-1)
