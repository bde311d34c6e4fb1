import io
import socket
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

from keras_onn.data.collection import collect
from tests.data.pictures import encode, noise

PIXELS = np.stack([noise(seed=seed) for seed in range(6)])
LABELS = np.arange(6) % 2
JPEGS = [encode(image, "JPEG") for image in PIXELS]


def dataset(images=PIXELS, labels=LABELS):
    return tf.data.Dataset.from_tensor_slices((images, labels))


def contents(collection):
    return {(np.asarray(Image.open(r.path)).tobytes(), r.labels) for r in collection.records}


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (PIXELS, LABELS),
        (PIXELS.astype("float32"), LABELS[:, None].astype("float32")),
        (PIXELS[..., 0], np.eye(2)[LABELS]),
        (PIXELS[..., :1], LABELS.astype(str)),
    ],
)
@pytest.mark.parametrize("batch_size", [None, 4])
def test_datasets_give_their_own_pixels_and_labels(images, labels, batch_size, tmp_path):
    source = dataset(images, labels).shuffle(6)
    source = source.batch(batch_size) if batch_size else source
    found = collect(source, tmp_path)
    assert contents(found) == {
        (image.astype(np.uint8).tobytes(), (str(label),))
        for image, label in zip(images, LABELS, strict=True)
    }
    assert collect(source, tmp_path) == found
    assert len([path for path in tmp_path.rglob("*") if path.is_file()]) == 6


def test_splits_share_class_names_and_encoded_bytes_are_kept(tmp_path):
    hot = [[1, 1], [0, 0], [1, 0], [0, 1]]
    train = dataset(JPEGS[:4], hot).batch(3)
    train.class_names = ["pear", "fig"]
    found = collect({"train": train, "validation": dataset(JPEGS[4:5], hot[:1])}, tmp_path)
    assert (found.class_names, found.multi_label) == (["fig", "pear"], True)
    [record] = found.split("val")
    assert (Path(record.path).read_bytes(), record.labels) == (JPEGS[4], ("fig", "pear"))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dataset(PIXELS / 255), "Multiply them by 255"),
        (lambda: dataset(PIXELS / 127.5 - 1), "scale of 0 to 255"),
        (lambda: dataset(PIXELS.transpose(0, 3, 1, 2)), r"shape \(3, 6, 9\)"),
        (lambda: dataset(labels=LABELS / 2), "A label must be"),
        (lambda: dataset().repeat(), "never ends"),
        (lambda: tf.data.Dataset.from_tensor_slices(PIXELS), r"must yield \(image, label\)"),
        (lambda: [PIXELS], "Received: list"),
        (lambda: "tfds:no_such_set", "no dataset named 'no_such_set'"),
        (lambda: "tfds:no such set!", "no dataset named 'no such set!'"),
    ],
)
def test_unusable_datasets_get_a_clear_message(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        collect(make(), tmp_path)


class TinyFruit(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        kind = tfds.features.ClassLabel(names=["pear", "fig"])
        features = tfds.features.FeaturesDict({"photo": tfds.features.Image(), "kind": kind})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager):
        splits = {"train": [0, 1, 2, 3], "validation": [4], "test": [5], "extra": [0]}
        return {name: self._generate_examples(indices) for name, indices in splits.items()}

    def _generate_examples(self, indices):
        for i in indices:
            yield i, {"photo": io.BytesIO(JPEGS[i]), "kind": -1 if i == 5 else i % 2}


class TinyBowls(TinyFruit):
    def _info(self):
        kinds = tfds.features.Sequence(tfds.features.ClassLabel(names=["pear", "fig"]))
        features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "kinds": kinds})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _generate_examples(self, indices):
        for i in indices:
            yield i, {"image": PIXELS[i], "kinds": [[0, 1], [], [1]][i % 3]}


def test_a_tfds_list_of_labels_is_multi_label(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    assert contents(collect("tfds:tiny_bowls", tmp_path / "spool")) == {
        (PIXELS[i].tobytes(), [("fig", "pear"), (), ("fig",)][i % 3]) for i in range(6)
    }


def test_a_tfds_builder_is_prepared_and_read_offline(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address: attempts.append(address) or [])
    found = collect("tfds:tiny_fruit", tmp_path / "spool")
    assert {(Path(r.path).read_bytes(), r.labels, r.split) for r in found.records} == {
        (JPEGS[i], (["pear", "fig"][i % 2],), "val" if i == 4 else "train") for i in range(5)
    }
    assert "'extra'" in found.notes[0]
    assert "1 image with the label -1" in found.notes[1]
    by_folder = f"tfds:{tmp_path / 'tfds/tiny_fruit/1.0.0'}"
    assert collect(by_folder, tmp_path / "spool", for_training=False).records == found.split("val")
    assert attempts == []


def test_a_failed_tfds_download_names_the_dataset(tmp_path, monkeypatch):
    def dead_link(*arguments):
        raise tfds.download.DownloadError("Failed to get url. HTTP code: 403.")

    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(TinyFruit, "_split_generators", dead_link)
    with pytest.raises(OSError, match=r"could not download .*tiny_fruit.*403"):
        collect("tfds:tiny_fruit", tmp_path / "spool")
