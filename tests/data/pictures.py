"""Small images with known pixels, in the ways that programs store them."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

# What a camera stores, for each EXIF orientation, when the scene is `upright`.
STORED = {
    1: lambda upright: upright,
    2: np.fliplr,
    3: lambda upright: np.rot90(upright, 2),
    4: np.flipud,
    5: lambda upright: upright.swapaxes(0, 1),
    6: lambda upright: np.rot90(upright, 1),
    7: lambda upright: np.rot90(upright.swapaxes(0, 1), 2),
    8: lambda upright: np.rot90(upright, -1),
}


def noise(height=6, width=9, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def ramps(height=32, width=48):
    """Smooth enough to survive lossy formats, and different under every turn."""
    rows, columns = np.meshgrid(np.linspace(0, 255, height), np.linspace(0, 255, width))
    return np.dstack([rows.T, columns.T, np.full((height, width), 90)]).astype(np.uint8)


def encode(image, kind="PNG", **options):
    file = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file, kind, **options)
    return file.getvalue()


def turned(upright, orientation, kind, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(STORED[orientation](upright), kind, exif=exif.tobytes(), **options)


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_by_hand(width, depth, colour_type, row, extra=b""):
    head = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, depth, colour_type, 0, 0, 0))
    body = png_chunk(b"IDAT", zlib.compress(b"\0" + row))
    return b"\x89PNG\r\n\x1a\n" + head + extra + body + png_chunk(b"IEND", b"")


def claiming(kind, side):
    """A tiny file whose header says that it is `side` pixels square."""
    data = encode(noise(), kind)
    if kind == "PNG":
        return (
            data[:8] + png_chunk(b"IHDR", struct.pack(">II", side, side) + data[24:29]) + data[33:]
        )
    at, size = {
        "JPEG": (data.find(b"\xff\xc0") + 5, struct.pack(">HH", side, side)),
        "GIF": (6, struct.pack("<HH", side, side)),
        "BMP": (18, struct.pack("<II", side, side)),
        "WEBP": (26, struct.pack("<HH", *[min(side, 16383)] * 2)),
    }[kind]
    return data[:at] + size + data[at + len(size) :]


def on_white(rgba):
    alpha = rgba[..., 3:] / 255
    return np.rint(rgba[..., :3] * alpha + 255 * (1 - alpha))


def bmp_by_hand(rgba):
    """With the short header, which gives the fourth byte no meaning."""
    (height, width, _), rows = rgba.shape, rgba[::-1, :, [2, 1, 0, 3]].tobytes()
    return b"BM" + struct.pack("<I4x4I2H24x", 54 + len(rows), 54, 40, width, height, 1, 32) + rows


def _known_answers():
    rgb, rgba, grey = noise(), noise(channels=4), noise(channels=1)
    palette, indices = noise(1, 256, seed=1)[0], grey[..., 0]
    paletted = Image.fromarray(indices)
    paletted.putpalette(palette.tobytes())
    clear = int(indices[2, 3])
    holed = np.where(grey == clear, 255, palette[indices])
    later = {"save_all": True, "append_images": [Image.fromarray(255 - rgb)]}
    smooth = ramps()
    inks = Image.frombytes(
        "CMYK", (48, 32), np.dstack([255 - smooth, 0 * smooth[..., 0]]).tobytes()
    )
    sideways = Image.Exif()
    sideways[0x0112] = 6
    plain = encode(STORED[6](rgb))
    late_exif = plain[:-12] + png_chunk(b"eXIf", sideways.tobytes()[6:]) + plain[-12:]
    deep = struct.pack(">6H", 0x1000, 0x2000, 0x3000, 0x4000, 0x5000, 0x6000)
    tall = noise(20, 9, 1)[..., 0]
    return {
        "one pixel": (encode(rgb[:1, :1]), rgb[:1, :1], 0),
        "grey": (encode(indices), grey, 0),
        "one bit": (encode(indices > 127), 255 * (grey > 127), 0),
        "16 bits": (encode(indices.astype(np.uint16) * 257), grey, 0),
        "16 bits, clear": (
            encode(indices.astype(np.uint16) * 257, transparency=clear * 257),
            np.where(grey == clear, 255, grey),
            0,
        ),
        "4 bits, clear": (
            png_by_hand(2, 4, 0, b"\x35", png_chunk(b"tRNS", b"\0\3")),
            [[[255], [85]]],
            0,
        ),
        "48 bits, clear": (
            png_by_hand(2, 16, 2, deep, png_chunk(b"tRNS", deep[:6])),
            [[[255, 255, 255], [0x40, 0x50, 0x60]]],
            0,
        ),
        "alpha": (encode(rgba), on_white(rgba), 0),
        "palette, clear": (encode(paletted, transparency=clear), holed, 0),
        "EXIF after pixels": (late_exif, rgb, 0),
        "animated PNG": (encode(rgb, **later), rgb, 0),
        "WebP alpha": (encode(rgba, "WEBP", lossless=True), on_white(rgba), 0),
        "lossy WebP": (encode(smooth, "WEBP", quality=100), smooth, 12),
        "animated WebP": (encode(rgb, "WEBP", lossless=True, **later), rgb, 0),
        "GIF, clear": (encode(paletted, "GIF", transparency=clear), holed, 0),
        "interlaced GIF": (encode(np.tile(tall, 2), "GIF"), np.tile(tall, 2)[..., None], 0),
        "animated GIF": (encode(paletted, "GIF", comment="x" * 600, **later), palette[indices], 0),
        "BMP": (encode(rgb, "BMP"), rgb, 0),
        "palette BMP": (encode(paletted, "BMP"), palette[indices], 0),
        "32-bit BMP": (bmp_by_hand(rgba), rgba[..., :3], 0),
        "progressive JPEG": (encode(smooth, "JPEG", quality=98, progressive=True), smooth, 12),
        "JPEG and a video": (encode(smooth, "JPEG", quality=98) + b"ftypmp42" * 99, smooth, 12),
        "CMYK JPEG": (encode(inks, "JPEG", quality=98), smooth, 4),
        "MPO": (encode(smooth, "MPO", quality=98, **later), smooth, 12),
    }


# Each is a file's bytes, the picture that it shows, and the error that its format allows.
KNOWN = _known_answers()


def assert_shows(image, expected, tolerance=0):
    image = np.asarray(image)
    assert image.dtype == np.uint8
    assert image.shape == (*np.shape(expected)[:2], 3)
    assert np.abs(image.astype(int) - expected).max() <= tolerance


def write_photos(root, *names):
    """Writes a different picture to each name, and returns `root`."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode(noise(seed=zlib.crc32(name.encode()))))
    return root
