"""Image files as people have them, to upright 8-bit RGB."""

import io
import math
import os
import re
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image
from PIL.AvifImagePlugin import AvifImageFile
from PIL.BmpImagePlugin import BmpImageFile
from PIL.GifImagePlugin import GifImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.PpmImagePlugin import PpmImageFile
from PIL.TiffImagePlugin import TiffImageFile
from PIL.WebPImagePlugin import WebPImageFile
from pillow_heif import HeifImageFile

from keras_onn.data.depth import Samples, to_eight_bits
from keras_onn.files import StrPath
from keras_onn.geometry import Size, ValueRange

__all__ = [
    "MAX_BYTES",
    "MAX_PIXELS",
    "Frame",
    "Source",
    "UnreadableImage",
    "decode_image",
    "image_size",
    "inspect_image",
    "looks_like_image",
    "pixels_in",
    "read_image",
    "shrink_image",
]

Frame = Image.Image | np.ndarray  # An array is uint8: grey, RGB or RGBA.
Source = StrPath | bytes | Frame

MAX_PIXELS = 250_000_000
MAX_BYTES = 1_000_000_000

# Naming the readers, instead of calling `Image.open`, keeps out formats that run other programs.
# It also lets our pixel limit stand in for Pillow's, which is global and below a phone's 200 MP.
_READERS: dict[bytes, type[ImageFile]] = {
    rb"\xff\xd8\xff": JpegImageFile,
    rb"\x89PNG": PngImageFile,
    rb"RIFF....WEBP": WebPImageFile,
    rb"GIF8[79]a": GifImageFile,
    rb"BM.{12}[\x0c-\x7c]\0\0\0": BmpImageFile,
    rb"II[*+]\0|MM\0[*+]": TiffImageFile,
    rb"....ftyp(....)*?avi[fs]": AvifImageFile,
    rb"....ftyp(he[iv].|mif1|msf1)": HeifImageFile,
    rb"P[1-6]\s+[#\d]": PpmImageFile,
}
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PILLOW_LIMIT = threading.Lock()


class UnreadableImage(ValueError):
    """A file that gives no picture. `reason` is the cause, without the file's name."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(name, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"Cannot read {self.args[0]}: {self.reason}"


def read_image(
    source: Source,
    max_size: Size | None = None,
    value_range: ValueRange | None = None,
    least_size: Size | None = None,
) -> Image.Image:
    """Decodes an image's first frame to upright 8-bit RGB, with transparency on white.

    Args:
        source: A file's path or its bytes, a Pillow image, or a uint8 array.
        max_size: `(height, width)`. Each longer axis is squashed to this; a shorter one stays.
        value_range: For samples of more than 8 bits; see `data.depth`.
        least_size: A JPEG is decoded at no less than this, or else than `max_size`.

    Raises:
        UnreadableImage: If the file is missing, damaged, too large or not an image.
    """
    if not max_size:
        return decode_image(source, None, value_range)
    image = _decode(source, least_size or max_size, value_range)
    return _on_white(shrink_image(image, max_size), None)  # Grey shrinks in a third of the time.


def decode_image(
    source: Source, least_size: Size | None = None, value_range: ValueRange | None = None
) -> Image.Image:
    """`read_image`, at a half, a quarter or an eighth if a JPEG then still has `least_size`."""
    return _on_white(_decode(source, least_size, value_range), None)


def _decode(source: Source, least_size: Size | None, value_range: ValueRange | None) -> Image.Image:
    """In RGB or in grey."""
    with _opened(source) as (header, orientation):
        if least_size:
            header.draft(None, least_size if orientation > 4 else least_size[::-1])
        if (deep := _deep_samples(header)) is None:
            image = _to_opaque(header)
        elif misfit := Samples.of(deep[0]).misfit(value_range):
            raise UnreadableImage("", misfit)
        else:
            image = _on_white(Image.fromarray(to_eight_bits(deep[0], value_range)), deep[1])
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
    image = image.copy() if image is source else image
    # Its orientation and transparency no longer apply. WebP's reader still needs the timestamp.
    image.info = {key: value for key, value in image.info.items() if key == "timestamp"}
    return image


def inspect_image(source: Source) -> Samples | None:
    """Reads the whole file, as cheaply as it can. Returns its samples, if it has deep ones."""
    with _opened(source) as (header, _):
        header.draft(None, (1, 1))
        deep = _deep_samples(header)
        if deep is None:
            _to_opaque(header)
        return None if deep is None else Samples.of(deep[0])


def shrink_image(image: Image.Image, max_size: tuple[int, int]) -> Image.Image:
    size = min(image.width, max_size[1]), min(image.height, max_size[0])
    return image if size == image.size else image.resize(size, Image.Resampling.BILINEAR)


def image_size(source: Source) -> tuple[int, int]:
    """Returns the upright `(height, width)` without decoding the pixels."""
    if isinstance(source, np.ndarray) and source.ndim > 1 and source.size:
        return source.shape[0], source.shape[1]
    with _opened(source) as (header, orientation):
        return header.size if orientation > 4 else header.size[::-1]


def pixels_in(source: Source) -> int:
    """How many pixels decoding an image may take."""
    with suppress(UnreadableImage):
        return math.prod(image_size(source))
    return 0


def looks_like_image(path: StrPath) -> bool:
    """Whether the file starts as a format that `read_image` knows, whatever its name."""
    with suppress(OSError), Path(path).open("rb") as file:
        return _reader(file) is not None
    return False


@contextmanager
def _opened(source: Source) -> Iterator[tuple[Any, int]]:
    """Yields an undecoded image within the limits, and its EXIF orientation."""
    try:
        if isinstance(source, Frame):
            image = _from_frame(source)
            yield image, _orientation(image, io.BytesIO())
            return
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            image = _read_header(file)
            yield image, _orientation(image, file)
    # Decoders report damage with a dozen exception types.
    except Exception as error:
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
        raise UnreadableImage(name, _cause(error)) from error


def _from_frame(frame: Frame) -> Image.Image:
    if isinstance(frame, Image.Image):
        _check_size(*frame.size)
        frame.load()  # Once it is loaded, nothing that we do changes it.
        return frame
    if frame.dtype != "uint8" or frame.ndim < 2 or frame.shape[2:] not in ((), (1,), (3,), (4,)):
        raise UnreadableImage(
            "",
            "an array must be uint8, of shape (height, width) or (height, width, 3), not "
            f"{frame.dtype} of shape {frame.shape}",
        )
    _check_size(frame.shape[1], frame.shape[0])
    return Image.fromarray(frame[..., 0] if frame.shape[2:] == (1,) else frame)


def _check_size(width: int, height: int) -> None:
    if not width * height:
        raise UnreadableImage("", "the image has no pixels")
    if width * height > MAX_PIXELS:
        size = f"{width:,} x {height:,}"
        raise UnreadableImage("", f"{size} is over the limit of {MAX_PIXELS:,} pixels")


def _cause(error: Exception) -> str:
    if isinstance(error, UnreadableImage):
        return error.reason
    if isinstance(error, IsADirectoryError):
        return "the folder holds no images"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if isinstance(error, Image.DecompressionBombError):
        return f"the image is over the limit of {MAX_PIXELS:,} pixels"
    if isinstance(error, MemoryError):
        return "there is not enough memory to decode it"
    return f"the file is truncated or damaged ({str(error).strip()})"


def _reader(file: IO[bytes]) -> type[ImageFile] | None:
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    return next((_READERS[mark] for mark in _READERS if re.match(mark, start, re.DOTALL)), None)


def _read_header(file: IO[bytes]) -> ImageFile:
    length = file.seek(0, os.SEEK_END)
    if length == 0:
        raise UnreadableImage("", "the file is empty")
    if length > MAX_BYTES:
        raise UnreadableImage("", f"{length:,} bytes is over the limit of {MAX_BYTES:,}")
    reader = _reader(file)
    if reader is None:
        raise UnreadableImage("", "not a JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP, GIF or PNM image")
    try:
        image = reader(file)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        file.seek(0)
        with _pixel_limit(MAX_PIXELS):
            image = reader(file)
    _check_size(*image.size)
    return image


@contextmanager
def _pixel_limit(pixels: int) -> Iterator[None]:
    """For the few readers that consult Pillow's limit themselves, and only for a huge image."""
    with _PILLOW_LIMIT:
        theirs, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, pixels
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = theirs


def _orientation(image: Image.Image, file: IO[bytes]) -> int:
    """Reads EXIF alone, as the export does; `getexif` would also obey XMP and decode a PNG."""
    data = image.info.get("exif") or (image.format == "PNG" and _late_png_exif(file))
    if not data:
        return 1
    exif = Image.Exif()
    with suppress(SyntaxError, TypeError, ValueError, struct.error):  # The pixels may be fine.
        exif.load(data)
        if (orientation := exif.get(ExifTags.Base.Orientation)) in _TURNS:
            return int(orientation)
    return 1


def _late_png_exif(file: IO[bytes]) -> bytes:
    """Some programs put a PNG's EXIF after its pixels."""
    file.seek(8)
    while len(head := file.read(8)) == 8 and head[4:] != b"IEND":
        length = int.from_bytes(head[:4], "big")
        if head[4:] == b"eXIf":
            return file.read(length)
        file.seek(length + 4, os.SEEK_CUR)
    return b""


def _stored_as(header: ImageFile) -> str:
    """Pillow's name for the layout of the samples. Loading forgets it."""
    arguments = header.tile[0].args if getattr(header, "tile", None) else ""
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _load(header: ImageFile) -> None:
    # Pillow's limit may be raised just now, and AVIF's reader allows only half of it.
    allowed = min(Image.MAX_IMAGE_PIXELS or MAX_PIXELS, 80_000_000) // 2
    is_huge = header.format in ("TIFF", "AVIF") and header.width * header.height > allowed
    with _pixel_limit(2 * MAX_PIXELS) if is_huge else nullcontext():
        header.load()


def _deep_samples(header: ImageFile) -> tuple[np.ndarray, np.ndarray | None] | None:
    """The samples and the opacity of an image with more than 8 bits; else nothing is loaded."""
    stored_as = _stored_as(header)
    if colour := re.fullmatch(r"(RGB[AX]?;16)([BLN])", stored_as):
        # Pillow keeps a colour sample's upper byte. Told the other byte order, it keeps the lower.
        swapped = colour[1] + "BL"[colour[2].replace("N", sys.byteorder[0].upper()) == "B"]
        assert header.fp is not None
        header.fp.seek(0)
        twin = _read_header(io.BytesIO(header.fp.read()))
        twin.tile = [
            t._replace(args=(swapped, *t.args[1:]) if isinstance(t.args, tuple) else swapped)
            for t in twin.tile
        ]
        _load(header)
        _load(twin)
        upper = np.asarray(header)
        deep = upper[..., :3].astype("uint16") << 8 | np.asarray(twin)[..., :3]
        opacity = upper[..., 3] if header.mode == "RGBA" else None
    elif header.mode.startswith(("I", "F")):
        _load(header)
        deep, opacity = np.asarray(header), None
        if header.mode.startswith("I;16") or header.format == "PPM":
            deep = deep.astype("uint16") << 4 * ("I;12" in stored_as)
        if getattr(header, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
            deep = ~deep if deep.dtype == "uint16" else -deep  # Its zero is white.
    else:
        return None
    if (clear := header.info.get("transparency")) is not None:
        opacity = 255 * np.atleast_3d(deep != clear).any(axis=2).astype("uint8")
    return deep, opacity


def _to_opaque(header: ImageFile) -> Image.Image:
    stored_as = _stored_as(header)
    _load(header)
    if not header.has_transparency_data:
        return header if header.mode == "L" else _on_white(header, None)
    # Before version 13, Pillow scales these samples to 8 bits, but not the transparent colour.
    white = {"L;2": 3, "L;4": 15}.get(stored_as)
    if white and (clear := header.info["transparency"]) <= white:
        header.info["transparency"] = clear * 255 // white
    overlay = header.convert("RGBA")
    return _on_white(overlay, np.asarray(overlay.getchannel("A")))


def _on_white(image: Image.Image, opacity: np.ndarray | None) -> Image.Image:
    image = image if image.mode == "RGB" else image.convert("RGB")
    if opacity is None:
        return image
    return Image.composite(image, Image.new("RGB", image.size, "white"), Image.fromarray(opacity))
