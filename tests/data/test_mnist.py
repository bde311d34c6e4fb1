import gzip
import struct

import numpy as np
import pytest

from keras_onn.data.mnist import load_mnist

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 28, 28, 1), "uint8")
LABELS = np.array([4, 0, 9])


@pytest.fixture
def folder(tmp_path):
    images = struct.pack(">4i", 2051, 3, 28, 28) + IMAGES.tobytes()
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(struct.pack(">2i3B", 2049, 3, *LABELS))
    return tmp_path


def test_reads_plain_and_gzipped_files(folder):
    np.testing.assert_equal(load_mnist(folder, "test"), (IMAGES, LABELS))


def test_asks_tfds_without_a_folder(monkeypatch):
    import tensorflow as tf
    import tensorflow_datasets as tfds

    def load(name, split, batch_size, as_supervised):
        assert (name, split, batch_size, as_supervised) == ("mnist", "test", -1, True)
        return tf.constant(IMAGES), tf.constant(LABELS)

    monkeypatch.setattr(tfds, "load", load)
    images, labels = load_mnist(split="test")
    assert isinstance(images, np.ndarray)
    np.testing.assert_equal((images, labels), (IMAGES, LABELS))


@pytest.mark.parametrize("name", ["t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte"])
def test_a_cut_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-2])
    with pytest.raises(ValueError, match=f"{name} is not a whole"):
        load_mnist(folder, "test")


@pytest.mark.parametrize(("split", "message"), [("train", "train-images"), ("val", "split='val'")])
def test_a_missing_split(folder, split, message):
    with pytest.raises(ValueError, match=message):
        load_mnist(folder, split)


def test_the_real_files(real_data):
    images, labels = load_mnist(real_data / "mnist", "test")
    assert images.shape == (10_000, 28, 28, 1)
    assert labels[:5].tolist() == [7, 2, 1, 0, 4]
