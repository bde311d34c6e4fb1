"""Any source as a `tf.data.Dataset` for `model.fit`."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from keras_onn.data.collection import collect
from keras_onn.data.images import read_image
from keras_onn.data.listing import count, split_named
from keras_onn.data.records import SPLITS
from keras_onn.files import StrPath

__all__ = ["load"]


def load(
    source: Any,
    split: str = "train",
    *,
    image_size: int | tuple[int, int] | None = None,
    batch_size: int = 32,
    shuffle: bool | None = None,
    seed: int = 0,
    images: StrPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
) -> Any:
    """Returns one split of a source as a batched `tf.data.Dataset` of `(images, labels)`.

    Images are upright uint8 RGB. Labels are indices into the dataset's `class_names` attribute,
    which is the same for every split; for a multi-label source they are float vectors of 0 and 1.
    Unreadable files are left out, and named in a warning.

    Args:
        source: A folder, a label file, `"tfds:NAME"`, a `tf.data.Dataset` of `(image, label)`,
            or a dict of such datasets by split.
        split: `"train"`, `"val"` or `"test"`. A source without `val` gives up a fifth of `train`.
        image_size: The side, or `(height, width)`, that every image is squashed to. The default
            is the images' median short side, held within 448 to 1068.
        batch_size: Images in a batch; the last may have fewer.
        shuffle: Whether each epoch has a new order. By default only `train` has.
        seed: Seeds the order and the validation split. Use one seed for all splits.
        images: The folder of the photos that a label file names. By default the one that fits.
        path_column, label_column: A table's columns. By default those with a usual name, or the
            only ones that fit.

    Example:

    >>> train = keras_onn.data.load("photos", "train", image_size=64, batch_size=8)
    >>> images, labels = next(iter(train))
    >>> tuple(images.shape), train.class_names
    ((8, 64, 64, 3), ['checked', 'ribbed', 'striped'])
    """
    import tensorflow as tf  # Late, so that this package imports on any Keras backend.

    if split_named(split) is None:
        raise ValueError(f"`split` must be one of {SPLITS}. Received: {split!r}")
    for name, value in [("image_size", image_size), ("batch_size", batch_size)]:
        if value is not None and np.min(value) < 1:
            raise ValueError(f"`{name}` must be positive. Received: {value}")
    spool = tempfile.TemporaryDirectory(prefix="keras_onn-")
    collection = collect(
        source,
        Path(spool.name),
        seed=seed,
        images=images,
        path_column=path_column,
        label_column=label_column,
    )
    if len(collection.class_names) == 1 and not collection.multi_label:
        raise ValueError(
            f"A classifier needs at least two classes, but {source} has only "
            f"{collection.class_names[0]!r} to train on. `keras_onn.train` can learn from one."
        )
    if collection.skipped:
        causes = "".join(f"\n  {path}: {reason}" for path, reason in collection.skipped)
        skipped = count(len(collection.skipped), "unreadable file")
        warnings.warn(f"Left out {skipped}:{causes}", stacklevel=2)
    for note in [*collection.notes, collection.strangers_note]:
        if note and note != collection.reading:
            warnings.warn(note, stacklevel=2)
    records = collection.split(split)
    if not records:
        raise ValueError(f"{source} has no {split} split.")
    size = image_size or collection.base_side
    height, width = np.broadcast_to(size, 2).tolist()
    index_of = {name: index for index, name in enumerate(collection.class_names)}
    multi_label = collection.multi_label

    # Holding `spool` keeps its files for as long as any dataset derived from this one lives.
    def read(position: int, spool: object = spool) -> tuple[np.ndarray, np.ndarray]:
        record = records[position]
        image = read_image(record.path, (height, width), collection.value_range)
        image = image.resize((width, height), Image.Resampling.BILINEAR)
        indices = np.array([index_of[name] for name in record.labels], np.int32)
        hot = np.bincount(indices, minlength=len(index_of)).astype(np.float32)
        return np.asarray(image), hot if multi_label else indices[0]

    def example(position: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        types = tf.uint8, tf.float32 if multi_label else tf.int32
        image, label = tf.numpy_function(read, [position], types)
        label = tf.ensure_shape(label, [len(index_of)] if multi_label else [])
        return tf.ensure_shape(image, [height, width, 3]), label

    dataset = tf.data.Dataset.range(len(records))
    if split_named(split) == "train" if shuffle is None else shuffle:
        dataset = dataset.shuffle(len(records), seed)
    dataset = dataset.map(example, tf.data.AUTOTUNE).batch(batch_size).prefetch(2)
    dataset.class_names, dataset.value_range = collection.class_names, collection.value_range
    return dataset
