import pickle
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from keras_onn.data import images
from keras_onn.data.images import UnreadableImage, image_size, read_image
from tests.data.pictures import KNOWN, assert_shows, claiming, encode, noise, ramps, turned

KINDS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF"]


@pytest.mark.parametrize("name", KNOWN)
def test_a_picture_is_the_same_however_it_was_saved(name):
    data, expected, tolerance = KNOWN[name]
    assert_shows(read_image(data), expected, tolerance)
    assert image_size(data) == np.shape(expected)[:2]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_out_upright(kind, orientation, tmp_path):
    path = tmp_path / "wrong.GIF"
    path.write_bytes(turned(ramps(), orientation, kind))
    assert_shows(read_image(path), ramps(), 25)
    assert image_size(path) == (32, 48)


def test_damaged_exif_does_not_cost_the_picture():
    assert_shows(read_image(encode(ramps(), "JPEG", exif=b"Exif\0\0garbage!")), ramps(), 25)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("max_size", [(10, 500), (500, 30), (8, 96), (999, 999)])
def test_only_longer_axes_are_squashed(kind, max_size):
    image = read_image(turned(ramps(64, 640), 6, kind), max_size)
    assert_shows(image, ramps(min(64, max_size[0]), min(640, max_size[1])), 25)


@pytest.mark.parametrize("kind", KINDS)
def test_truncated_files_are_named(kind, tmp_path):
    data = encode(noise(64, 64), kind)
    (tmp_path / "cut.img").write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(UnreadableImage, match=r"cut\.img: the file is truncated"):
        read_image(tmp_path / "cut.img", (8, 8))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (None, "no such file"),
        (b"", "the file is empty"),
        (b"<html>Not found</html>", "not a JPEG"),
        (encode(noise(), "EPS"), "not a JPEG"),
        (encode(np.ones((2, 2), np.float32), "TIFF"), "its samples run from 1 to 1"),
    ],
    ids=["missing", "empty", "html", "eps", "float"],
)
def test_refusals_name_the_file_and_the_cause(data, reason, tmp_path):
    path = tmp_path / "a.jpg"
    if data is not None:
        path.write_bytes(data)
    with pytest.raises(UnreadableImage) as caught:
        read_image(path)
    assert caught.value.reason.startswith(reason)
    assert str(path) in str(pickle.loads(pickle.dumps(caught.value)))


@pytest.mark.parametrize("kind", KINDS[:5])
def test_the_pixel_limit_is_applied_to_the_header(kind):
    with pytest.raises(UnreadableImage, match="over the limit of 250,000,000 pixels"):
        read_image(claiming(kind, 60_000))


def test_the_byte_limit_is_applied_before_reading(tmp_path):
    with (tmp_path / "huge.png").open("wb") as file:
        file.write(encode(noise()))
        file.truncate(images.MAX_BYTES + 1)
    with pytest.raises(UnreadableImage, match="bytes is over the limit"):
        read_image(tmp_path / "huge.png")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("limit", [500, 1000])
def test_pillows_own_limit_neither_applies_nor_changes(kind, limit, monkeypatch):
    data = encode(ramps(), kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert read_image(data).size == (48, 32)
    assert limit == Image.MAX_IMAGE_PIXELS


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.sampled_from(sorted(KNOWN)), st.integers(0, 999), st.binary(min_size=1, max_size=2))
def test_damage_gives_a_picture_or_a_refusal(name, at, junk):
    data = KNOWN[name][0]
    at %= len(data)
    try:
        assert read_image(data[:at] + junk + data[at + len(junk) :], (8, 8)).mode == "RGB"
    except UnreadableImage as error:
        assert error.reason


def test_real_files_of_one_scene_agree(real_data):
    folder = real_data / "formats"
    families = {
        "exif-orientation/Landscape_1.jpg": "exif-orientation/Landscape_?.jpg",
        "exif-orientation/Portrait_1.jpg": "exif-orientation/Portrait_?.jpg",
        "pillow/hopper.bmp": "pillow/hopper.*",
        "pillow/flower.jpg": "pillow/flower.*",
    }
    for reference, pattern in families.items():
        expected = np.asarray(Image.open(folder / reference).convert("RGB").resize((24, 24)), int)
        for path in folder.glob(pattern):
            assert np.abs(read_image(path, (24, 24)) - expected).mean() < 8, path


def test_a_real_heic_has_its_blue_sky_at_the_top(real_data):
    image = np.asarray(read_image(real_data / "formats/libheif/example.heic"))
    assert image.shape == (854, 1280, 3)
    red, green, blue = image[:80, 500:700].mean(axis=(0, 1))
    assert red < green < blue > 200
