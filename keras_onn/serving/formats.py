"""What each image format's structure says, read before any pixel is decoded.

A TensorFlow decoder that meets a bad file fails the whole request, so each reader here looks for
every fault that shows without decoding.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import tensorflow as tf

from keras_onn.serving import exif
from keras_onn.serving.binary import field, length, number, octets, one_of

__all__ = ["Header", "bmp", "gif", "jpeg", "png", "webp"]

_MAX_STEPS = 200_000  # Bounds the time that walking a hostile file takes.
_GREYS = bytes(level for level in range(256) for _ in "RGB")


class Header(NamedTuple):
    """A file's stored size and soundness. `pixels` decodes it, to RGB or RGBA."""

    height: tf.Tensor
    width: tf.Tensor
    intact: tf.Tensor
    pixels: Callable[[], tf.Tensor]
    supported: tf.Tensor | bool = True
    orientation: tf.Tensor | int = 1
    is_deep: tf.Tensor | bool = False
    deep_pixels: Callable[[], tf.Tensor] | None = None  # uint16


def jpeg(data: tf.Tensor, max_size: tuple[int, int]) -> Header:
    """Walks the segments up to the first scan. Decodes at the least size covering `max_size`."""
    size = length(data)
    frame_markers = [marker for marker in range(0xC0, 0xD0) if marker not in (0xC4, 0xC8, 0xCC)]

    def step(at: tf.Tensor, frame: tf.Tensor, meta: tf.Tensor) -> tuple[tf.Tensor, ...]:
        lead, marker, high, low = tf.unstack(octets(data, at, 4), 4)
        # Decoders pass over padding and stray bytes between segments.
        segment = (lead == 0xFF) & (marker >= 0xC0) & (marker < 0xFF)
        segment &= (marker < 0xD0) | (marker > 0xD9)
        is_exif = segment & (marker == 0xE1) & (field(data, at + 4, 6) == b"Exif\0\0")
        return (
            at + tf.where(segment, 2 + tf.maximum(256 * high + low, 2), 1),
            tf.where((frame == size) & segment & one_of(marker, frame_markers), at, frame),
            tf.where((meta == size) & is_exif, at, meta),
        )

    scan, frame, meta = _walk(
        lambda at, *_: ~one_of(field(data, at, 2), [b"\xff\xda", b""]), step, (2, size, size)
    )
    head = octets(data, frame, 10)
    height, width = number(head[5:7]), number(head[7:9])
    turn = exif.orientation(
        field(data, meta + 4, tf.maximum(number(octets(data, meta + 2, 2)) - 2, 0))
    )
    wanted = tf.cast(tf.where(turn > 4, max_size[::-1], max_size), tf.int64)
    spare = tf.reduce_min(tf.stack([height, width]) // wanted)
    halvings = tf.reduce_sum(tf.cast(spare >= [2, 4, 8], tf.int32))
    decoders = [
        partial(tf.io.decode_jpeg, data, 3, ratio, dct_method="INTEGER_ACCURATE")
        for ratio in (1, 2, 4, 8)
    ]
    # Phones append videos and depth maps, so the end marker need not come last.
    ends = tf.cond(
        field(data, size - 2, 2) == b"\xff\xd9",
        lambda: tf.constant(True),
        lambda: _contains(field(data, scan, size), b"\xff\xd9"),
    )
    # Without Adobe's segment, decoders disagree on whether CMYK is stored inverted.
    known_colours = tf.cond(
        head[9] == 4,
        lambda: _contains(field(data, 0, scan), b"\xff\xee\0\x0eAdobe"),
        lambda: one_of(head[9], [1, 3]),
    )
    lossy = one_of(head[1], [0xC0, 0xC1, 0xC2, 0xC9, 0xCA])
    return Header(
        height,
        width,
        intact=ends & (field(data, scan, 2) == b"\xff\xda"),
        pixels=lambda: tf.switch_case(halvings, decoders),
        supported=lossy & (head[4] == 8) & known_colours,
        orientation=turn,
    )


def png(data: tf.Tensor) -> Header:
    """Walks the chunks to the last, since EXIF may follow the pixels."""
    size = length(data)
    names = [b"eXIf", b"tRNS", b"IDAT"]

    def step(at: tf.Tensor, found: tf.Tensor) -> tuple[tf.Tensor, ...]:
        here = (found == size) & (field(data, at + 4, 4) == names)
        return at + 12 + number(octets(data, at, 4)), tf.where(here, at, found)

    last, found = _walk(
        lambda at, _: ~one_of(field(data, at + 4, 4), [b"IEND", b""]), step, (8, tf.fill([3], size))
    )
    meta, clear, body = tf.unstack(found)
    head = octets(data, 16, 10)
    height, width = number(head[4:8]), number(head[:4])
    has_alpha = one_of(head[9], [4, 6]) | (clear < body)
    framed = (field(data, 12, 4) == b"IHDR") & (field(data, last + 4, 4) == b"IEND")

    def pixels(dtype: str) -> tf.Tensor:
        # Asked for an alpha that the file lacks, TensorFlow makes 1- to 4-bit images see-through.
        return tf.cond(has_alpha, *(partial(tf.io.decode_png, data, n, dtype) for n in (4, 3)))

    return Header(
        height,
        width,
        intact=framed & (body < last) & (last + 12 <= size),
        pixels=partial(pixels, "uint8"),
        supported=tf.maximum(height, width) <= 1_000_000,  # libpng's own limit.
        orientation=exif.orientation(field(data, meta + 8, number(octets(data, meta, 4)))),
        is_deep=(head[8] == 16) & (head[9] != 4),  # Of grey with alpha, Pillow keeps 8 bits.
        deep_pixels=partial(pixels, "uint16"),
    )


def webp(data: tf.Tensor) -> Header:
    """Takes the size from the first chunk, which is of one of three kinds."""
    end = 8 + number(octets(data, 4, 4), True)
    whole, data = end <= length(data), field(data, 0, end)

    def step(at: tf.Tensor) -> tuple[tf.Tensor]:
        return (at + 8 + (number(octets(data, at + 4, 4), True) + 1) // 2 * 2,)

    (meta,) = _walk(lambda at: ~one_of(field(data, at, 4), [b"EXIF", b""]), step, (12,))
    head = octets(data, 20, 10)
    bits = number(head[1:5], True)
    kind = field(data, 12, 4) == [b"VP8 ", b"VP8L", b"VP8X"]
    sizes = [
        number(tf.reshape(head[6:], [2, 2]), True) % 2**14,
        tf.stack([bits, bits // 2**14]) % 2**14 + 1,
        number(tf.reshape(head[4:], [2, 3]), True) + 1,
    ]
    width, height = tf.unstack(tf.reduce_sum(tf.where(kind[:, None], sizes, 0), axis=0))
    announced = kind[2] & _bit(head[0], 3)
    meta_bytes = tf.where(announced, number(octets(data, meta + 4, 4), True), 0)
    opaque_animation = kind[2] & _bit(head[0], 1) & ~_bit(head[0], 4)
    return Header(
        height,
        width,
        intact=whole,
        pixels=lambda: _first_frame(data)[..., : tf.where(opaque_animation, 3, 4)],
        orientation=exif.orientation(field(data, meta + 8, meta_bytes)),
    )


def gif(data: tf.Tensor) -> Header:
    """Cuts out the first frame, as TensorFlow would unpack them all and paint "clear" black."""

    def palette_bytes(flags: tf.Tensor) -> tf.Tensor:
        return tf.where(_bit(flags, 7), 3 * 2 ** (flags % 8 + 1), 0)

    def after_blocks(start: tf.Tensor) -> tf.Tensor:
        return (
            1
            + _walk(
                lambda at: octets(data, at, 1)[0] > 0,
                lambda at: (at + 1 + octets(data, at, 1)[0],),
                (start,),
            )[0]
        )

    def skip_extension(at: tf.Tensor, clear: tf.Tensor) -> tuple[tf.Tensor, ...]:
        head = octets(data, at, 7)
        return after_blocks(at + 2), tf.where((head[1] == 0xF9) & _bit(head[3], 0), head[6], clear)

    screen = octets(data, 6, 5)
    shared = palette_bytes(screen[4])
    frame, clear = _walk(
        lambda at, _: field(data, at, 1) == b"!", skip_extension, (13 + shared, -1)
    )
    head = octets(data, frame + 1, 9)
    left, top, columns, rows = tf.unstack(number(tf.reshape(head[:8], [4, 2]), True))
    width = tf.maximum(number(screen[:2], True), left + columns)
    height = tf.maximum(number(screen[2:4], True), top + rows)
    own = palette_bytes(head[8])
    start = frame + 10 + own
    end = after_blocks(start + 1)

    def pixels() -> tf.Tensor:
        extent, interlace = field(data, frame + 5, 4), tf.where(_bit(head[8], 6), b"\x40", b"\0")
        # With a palette of greys, what comes out is each pixel's index.
        alone = [b"GIF89a", extent, b"\xf7\0\0" + _GREYS + b",\0\0\0\0", extent, interlace]
        alone += [field(data, start, end - start), b";"]
        indices = tf.cast(_first_frame(tf.strings.join(alone))[..., 0], tf.int32)
        margins = [[top, height - top - rows], [left, width - left - columns]]
        indices = tf.pad(indices, margins, constant_values=tf.cast(tf.maximum(clear, 0), tf.int32))
        palette = tf.where(own > 0, field(data, frame + 10, own), field(data, 13, shared))
        is_clear = tf.range(256, dtype=tf.int64)[:, None] == clear
        return tf.gather(
            tf.where(is_clear, tf.constant(255, tf.uint8), _colours(palette, 3)), indices
        )

    found = (field(data, frame, 1) == b",") & (rows * columns > 0)
    closed = field(data, end - 1, 1) == b"\0"
    return Header(height, width, found & closed, pixels, supported=own + shared > 0)


def bmp(data: tf.Tensor) -> Header:
    """Reads uncompressed rows itself, as TensorFlow ignores the palette and the channel masks."""
    words = number(tf.reshape(octets(data, 10, 60), [15, 4]), True)
    start, header_bytes, width, signed_height, planes_and_bits, packing = tf.unstack(words[:6])
    bits, top_down = planes_and_bits // 2**16, _bit(signed_height, 31)
    height = tf.where(top_down, 2**32 - signed_height, signed_height)
    stride = (width * bits + 31) // 32 * 4
    masked = (packing == 3) & (bits == 32) & tf.reduce_all(words[11:14] == [0xFF0000, 0xFF00, 0xFF])
    has_alpha = masked & (header_bytes >= 56) & (words[14] == 0xFF000000)

    def pixels() -> tf.Tensor:
        rows = tf.io.decode_raw(field(data, start, height * stride), tf.uint8)
        rows = tf.reshape(rows, [height, stride])[:, : width * bits // 8]
        rows = tf.where(top_down, rows, tf.reverse(rows, [0]))
        image = tf.reshape(rows, [height, width, -1])
        palette = _colours(field(data, 14 + header_bytes, 1024), 4)
        image = tf.cond(
            bits == 8, lambda: tf.gather(palette, tf.cast(image[..., 0], tf.int32)), lambda: image
        )
        return tf.gather(image, tf.constant([2, 1, 0, 3])[: tf.where(has_alpha, 4, 3)], axis=2)

    plain = (packing == 0) & one_of(bits, [8, 24, 32])
    supported = (header_bytes >= 40) & (plain | masked)
    whole = ~supported | ((start >= 14 + header_bytes) & (start + height * stride <= length(data)))
    return Header(height, width, whole, pixels, supported)


def _walk(
    more: Callable[..., tf.Tensor],
    step: Callable[..., tuple[tf.Tensor, ...]],
    state: tuple[int | tf.Tensor, ...],
) -> tuple[tf.Tensor, ...]:
    state = tuple(tf.cast(value, tf.int64) for value in state)
    return tf.while_loop(more, step, state, maximum_iterations=_MAX_STEPS, parallel_iterations=1)


def _bit(value: tf.Tensor, place: int) -> tf.Tensor:
    return value // 2**place % 2 == 1


def _contains(data: tf.Tensor, part: bytes) -> tf.Tensor:
    return tf.size(tf.raw_ops.StringSplitV2(input=[data], sep=part, maxsplit=1).values) > 1


def _colours(palette: tf.Tensor, channels: int) -> tf.Tensor:
    entries = tf.io.decode_raw(palette, tf.uint8, fixed_length=256 * channels)
    return tf.reshape(entries, [256, channels])


def _first_frame(data: tf.Tensor) -> tf.Tensor:
    return tf.io.decode_image(data, channels=0, expand_animations=False)
