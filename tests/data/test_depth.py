import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import keras_onn
from keras_onn.data.collection import collect
from keras_onn.data.images import UnreadableImage, read_image
from keras_onn.serving.decoding import decode
from recipes import litert_predict
from tests.data.pictures import encode
from tests.helpers import draw_marks, train

GREY = np.arange(256, dtype="uint8").reshape(16, 16)
COLOUR = np.dstack([GREY, GREY.T, GREY[::-1]])
WAYS = {
    "8 in 16": lambda x: encode(x.astype("uint16")),
    "10 in 16": lambda x: encode(x.astype("uint16") * 4 + 3, "TIFF"),
    "12 in 16": lambda x: encode(x.astype("uint16") * 16 + 9),
    "16": lambda x: encode(x.astype("uint16") * 257),
    "12 in 16, colour": lambda x: tf.io.encode_png(
        np.dstack([x] * 3).astype("uint16") * 16
    ).numpy(),
    "white is zero": lambda x: white_is_zero(encode(~(x.astype("uint16") * 257), "TIFF")),
    "float": lambda x: encode(x / np.float32(255), "TIFF"),
    "signed": lambda x: encode(x.astype("int32") * 9 - 1000, "TIFF"),
}


def white_is_zero(tiff):
    entry = b"\x06\x01\x03\0\x01\0\0\0"  # PhotometricInterpretation: one short.
    return tiff.replace(entry + b"\1", entry + b"\0")


def saved(folder, way):
    for number in range(6):
        path = folder / "ab"[number % 2] / f"{number}.tif"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(way(GREY // (number + 1)))
    return collect(folder, folder)


@pytest.mark.parametrize("way", WAYS)
def test_a_set_reads_as_its_8_bit_twin_and_a_dark_photo_stays_dark(way, tmp_path):
    found = saved(tmp_path, WAYS[way]).value_range
    for name, expected in (("a/0.tif", GREY), ("b/5.tif", GREY // 6)):
        np.testing.assert_allclose(
            read_image(tmp_path / name, None, found), np.dstack([expected] * 3), atol=1
        )


def test_a_narrow_band_is_spread_out(tmp_path):
    found = saved(tmp_path, lambda x: encode(x.astype("uint16") * 2 + 30_000)).value_range
    assert len(np.unique(read_image(tmp_path / "a/0.tif", None, found))) > 150


def test_colour_keeps_its_channels_in_both_decoders():
    data = tf.io.encode_png(COLOUR.astype("uint16") * 4 + 1).numpy()
    np.testing.assert_array_equal(read_image(data, None, (0, 1024)), COLOUR)
    np.testing.assert_array_equal(decode(data, (99, 99), (0, 1024))[0], COLOUR)


@pytest.mark.parametrize(("way", "value_range"), [("12 in 16", None), ("16", (0, 1024))])
def test_a_file_outside_the_models_range_is_refused(way, value_range):
    with pytest.raises(UnreadableImage, match="its samples run from"):
        read_image(WAYS[way](GREY), None, value_range)
    assert b"range" in decode(WAYS[way](GREY), (99, 99), value_range)[1].numpy()


def test_floats_beside_16_bits_are_refused(tmp_path):
    saved(tmp_path, WAYS["float"])
    (tmp_path / "a/0.tif").write_bytes(WAYS["16"](GREY))
    with pytest.raises(ValueError, match=r"mixes 16-bit images, such as .*0\.tif"):
        collect(tmp_path, tmp_path)


def test_the_range_travels_with_the_model(flaws, tmp_path, monkeypatch):
    data = shutil.copytree(flaws.settings["data"], tmp_path / "data")
    plain = [path for path, _ in draw_marks(tmp_path / "new", [["dots"], ["sound"]], seed=1)]
    deep = [shutil.copy(path, path.with_name("deep.png")) for path in plain]
    for path in [*data.glob("*/*"), *deep]:
        path.write_bytes(encode(np.asarray(Image.open(path)).astype("uint16") * 4))
    monkeypatch.setattr("keras_onn.training.levels.LEAST_AREA", 1000)  # So that nothing is resized.
    run = train(data, tmp_path / "run", base_size=128)
    results = keras_onn.Predictor(run).predict(deep + plain)
    assert [result.label for result in results] == ["dots", "sound"] * 2
    expected = [list(result.probabilities.values()) for result in results[2:]]
    serve = tf.saved_model.load(keras_onn.export(run, tmp_path / "a")).signatures["serving_default"]
    served = serve(image_bytes=tf.constant([path.read_bytes() for path in deep]))["probabilities"]
    mobile = litert_predict.Classifier(keras_onn.export(run, tmp_path / "b", "litert"))
    np.testing.assert_allclose(
        [served, [mobile(path)[0] for path in deep]], [expected] * 2, atol=1e-4
    )


def test_real_deep_files(real_data):
    folder = real_data / "layouts/depth"
    ranges = {"ten_in_sixteen.tif": 1024, "twelve_in_sixteen.png": 4096, "white_is_zero.tif": 65536}
    for name, top in ranges.items():
        ours = np.asarray(read_image(folder / name, None, (0, top)), int)
        np.testing.assert_allclose(ours, read_image(folder / "eight.png"), atol=1)


def test_a_hot_pixel_does_not_set_the_range(tmp_path):
    def with_hot_pixel(grey):
        deep = np.tile(grey.astype("uint16") * 4, (8, 8))
        deep[3, 3] = 65535
        return encode(deep)

    assert saved(tmp_path, with_hot_pixel).value_range == (0, 1024)
