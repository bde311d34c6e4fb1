import gc

import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_onn.data.loading import load
from tests.data.pictures import encode


@pytest.fixture
def root(tmp_path):
    """Flat images whose level is 100 times their class's index, plus their number."""
    for split, name, index, numbers in [
        ("train", "a", 0, range(8)),
        ("train", "b", 1, range(8)),
        ("val", "b", 1, [50, 51]),
    ]:
        (tmp_path / split / name).mkdir(parents=True)
        for i in numbers:
            image = np.full((3 + i, 9), 100 * index + i, np.uint8)
            (tmp_path / split / name / f"{i}.png").write_bytes(encode(image))
    return tmp_path


def epoch(dataset):
    return [(int(x[0, 0, 0]), y.tolist()) for x, y in dataset.unbatch().as_numpy_iterator()]


def test_train_is_reshuffled_and_fits(root):
    train = load(root, image_size=(4, 12), batch_size=5)
    assert len(train) == 4
    assert train.element_spec[0] == tf.TensorSpec([None, 4, 12, 3], tf.uint8)
    first, second = epoch(train), epoch(train)
    assert first != second
    assert sorted(first) == sorted(second) == [(100 * c + i, c) for c in (0, 1) for i in range(8)]
    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(2, "softmax")])
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.fit(train, verbose=0)
    assert model.optimizer.iterations == 4


def test_a_split_that_lacks_a_class_keeps_the_numbering(root):
    (root / "train/a/empty.jpg").touch()
    with pytest.warns(UserWarning, match=r"empty\.jpg: the file is empty"):
        val = load(root, "validation")
    assert (val.class_names, epoch(val)) == (["a", "b"], [(150, 1), (151, 1)])
    assert val.element_spec[0].shape[1:] == (448, 448, 3)


def test_classes_that_training_lacks_are_named_and_one_class_is_refused(root):
    (root / "val/b").rename(root / "val/c")
    with pytest.warns(UserWarning, match="never sees, with their 2 images: 'c'"):
        load(root)
    with pytest.raises(ValueError, match=r"at least two classes, but .* only 'c'"):
        load(root / "val")


def test_multi_hot_labels_from_a_dataset_outlive_the_call():
    images = np.arange(3, dtype=np.uint8).repeat(12).reshape(3, 2, 2, 3)
    hot = [[1, 1], [0, 0], [0, 1]]
    source = tf.data.Dataset.from_tensor_slices((images, hot))
    derived = load({"train": source.take(2), "val": source.skip(2)}, image_size=2).take(9)
    gc.collect()
    assert sorted(epoch(derived)) == [(0, [1, 1]), (1, [0, 0])]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "test"}, "has no test split"),
        ({"split": "all"}, "`split` must be one of"),
        ({"image_size": 0}, "`image_size` must be positive"),
    ],
)
def test_bad_arguments(root, options, message):
    with pytest.raises(ValueError, match=message):
        load(root, **options)
