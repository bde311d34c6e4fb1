import io
import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from keras_onn.data.folders import find_images
from keras_onn.data.images import read_image
from keras_onn.serving import exif
from keras_onn.serving.decoding import decode
from tests.data.pictures import KNOWN, assert_shows, claiming, encode, noise, ramps, turned

KINDS = ["JPEG", "PNG", "WEBP", "GIF", "BMP"]
MAX_SIZE = (40, 60)
read_orientation = tf.function(exif.orientation, [tf.TensorSpec([], tf.string)], autograph=False)


@pytest.fixture(autouse=True)
def seeded():
    """Replaces the shared fixture: seeding makes TensorFlow rebuild the decoder for each test."""


def run(data):
    image, error, _ = decode(tf.constant(data), MAX_SIZE)
    return image.numpy(), error.numpy().decode()


def picture(data):
    image, error = run(data)
    assert error == ""
    return image


def refusal(data):
    image, error = run(data)
    assert image.shape == (1, 1, 3)
    return error


def squashed(image):
    size = np.minimum(image.shape[:2], MAX_SIZE)[::-1].tolist()
    return Image.fromarray(image).resize(size, Image.Resampling.BILINEAR)


@st.composite
def exif_blocks(draw):
    """A valid block, with the orientation anywhere among other tags, or absent."""
    order = draw(st.sampled_from("<>"))
    others = draw(st.lists(st.integers(0x0113, 0x0118), max_size=5, unique=True))
    # A decoy value looks like the orientation's tag.
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, 0x0112, 3) for tag in others]
    kind, layout = draw(st.sampled_from([(3, "H2x"), (4, "I"), (None, None)]))
    if kind:
        entry = struct.pack(f"{order}HHI{layout}", 0x0112, kind, 1, draw(st.integers(0, 9)))
        entries.insert(draw(st.integers(0, len(entries))), entry)
    gap = draw(st.binary(max_size=9))
    head = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 8 + len(gap))
    return b"".join([head, gap, struct.pack(f"{order}H", len(entries)), *entries, bytes(4)])


@pytest.mark.parametrize("name", KNOWN)
def test_a_picture_is_the_same_however_it_was_saved(name):
    data, expected, tolerance = KNOWN[name]
    assert_shows(picture(data), expected, tolerance)


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(kind, orientation):
    assert_shows(picture(turned(ramps(), orientation, kind)), ramps(), 25)


@settings(max_examples=120)
@given(exif_blocks(), st.sampled_from(KINDS[:3]))
def test_orientation_agrees_with_pillow(block, kind):
    data = encode(noise(), kind, exif=b"Exif\0\0" + block)
    assert_shows(picture(data), np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))))


@settings(max_examples=120)
@given(exif_blocks(), st.integers(0, 90), st.binary(max_size=4), st.integers(0, 99))
def test_no_exif_block_fails_the_graph(block, at, junk, end):
    assert 1 <= read_orientation((block[:at] + junk + block[at + len(junk) :])[:end]) <= 8


@given(st.lists(st.sampled_from(["thumbnail", "xmp", "padding", "stray"]), max_size=4))
def test_other_jpeg_segments_are_passed_over(extras):
    def segment(marker, body):
        return marker + struct.pack(">H", len(body) + 2) + body

    parts = {
        "thumbnail": segment(b"\xff\xed", turned(noise(), 3, "JPEG")),
        "xmp": segment(b"\xff\xe1", b'http://ns.adobe.com/xap/1.0/\0 tiff:Orientation="3"'),
        "padding": b"\xff\xff",
        "stray": segment(b"\xff\xfe", b"") + b"\0\1\2",
    }
    data = turned(ramps(), 6, "JPEG")
    data = data[:2] + b"".join(parts[extra] for extra in extras) + data[2:]
    assert_shows(picture(data), ramps(), 25)
    assert_shows(read_image(data), ramps(), 25)


@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([1, 6]))
def test_reduced_jpeg_decoding_agrees_with_read_image(height, width, orientation):
    data = turned(noise(height, width), orientation, "JPEG")
    ratio = max(r for r in (1, 2, 4, 8) if r == 1 or (height >= 40 * r and width >= 60 * r))
    image = picture(data)
    assert image.shape[:2] == (-(-height // ratio), -(-width // ratio))
    assert_shows(squashed(image), np.asarray(read_image(data, MAX_SIZE)))


@pytest.mark.parametrize("name", ["GIF, clear", "animated GIF"])
def test_a_gif_frame_smaller_than_its_screen_agrees_with_pillow(name):
    data = KNOWN[name][0].replace(b",\0\0\0\0\x09\0\x06\0", b",\2\0\1\0\x09\0\x06\0", 1)
    data = data[:6] + struct.pack("<HH", 14, 9) + data[10:]
    assert_shows(picture(data), np.asarray(read_image(data)))


def test_later_gif_frames_are_never_unpacked():
    data = encode(noise(), "GIF")
    vast_frame = b",\0\0\0\0" + struct.pack("<HH", 60_000, 60_000) + b"\0\x08\1\0\0"
    assert_shows(picture(data[:-1] + vast_frame * 100 + b";"), noise())


@pytest.mark.parametrize("top_down", [False, True])
def test_bmp_with_an_alpha_mask(top_down):
    head = struct.pack("<IiiHHI20x", 108, 1, -2 if top_down else 2, 1, 32, 3)
    head = (head + struct.pack("<4I", 0xFF0000, 0xFF00, 0xFF, 0xFF000000)).ljust(108, b"\0")
    data = b"BM" + struct.pack("<III", 130, 0, 122) + head + bytes([1, 2, 3, 255, 9, 9, 9, 0])
    expected = [[[3, 2, 1]], [[255, 255, 255]]][:: 1 if top_down else -1]
    assert_shows(picture(data), expected)
    assert_shows(read_image(data), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_cut_anywhere_is_refused(kind):
    data = turned(noise(), 6, kind)
    # A GIF's last byte follows its complete first frame.
    for end in [*range(1, 60), *range(60, len(data) - 2, 7), len(data) - 2]:
        assert refusal(data[:end]), end


@pytest.mark.parametrize("kind", KINDS)
def test_the_pixel_limit_is_applied_to_the_header(kind):
    assert refusal(claiming(kind, 60_000)) == "the image is over the limit of 250,000,000 pixels"


def test_other_refusals_name_the_cause():
    assert refusal(b"") == "the file is empty"
    assert refusal(encode(noise(), "TIFF")).startswith("not a JPEG")
    assert "variant" in refusal(KNOWN["BMP"][0][:30] + b"\1" + KNOWN["BMP"][0][31:])
    twelve_bits = encode(noise(), "JPEG").replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c")
    assert "variant" in refusal(twelve_bits)
    assert "variant" in refusal(KNOWN["CMYK JPEG"][0].replace(b"Adobe", b"Other"))


def test_it_survives_in_a_saved_model(tmp_path):
    module = tf.Module()
    module.read = tf.function(lambda data: decode(data, MAX_SIZE), [tf.TensorSpec([], tf.string)])
    tf.saved_model.save(module, tmp_path)
    image, *_ = tf.saved_model.load(tmp_path).read(turned(noise(), 8, "PNG"))
    assert_shows(image, noise())


def test_real_files_agree_with_read_image_or_are_refused(real_data):
    paths = list(find_images([real_data / "formats"]))
    assert len(paths) > 200
    for path in paths:
        image, error = run(Path(path).read_bytes())
        if path.endswith((".tif", ".tiff", ".avif", ".avifs", ".heic")):
            assert error.startswith("not a JPEG"), path
        else:
            assert error == "", path
            assert_shows(squashed(image), np.asarray(read_image(path, MAX_SIZE)), 1)
