"""Datasets from TensorFlow Datasets."""

from pathlib import Path
from typing import Any

from keras_onn.data.listing import some
from keras_onn.data.streams import Stream

try:
    import tensorflow as tf
    import tensorflow_datasets as tfds
except ModuleNotFoundError as error:
    message = f"A `tfds:` source needs tensorflow and tensorflow-datasets installed. {error}."
    raise ModuleNotFoundError(message, name=error.name) from error

__all__ = ["tfds_streams"]


def tfds_streams(name: str) -> dict[str | None, Stream]:
    """Prepares a TFDS dataset, by name or from its folder, and leaves its images encoded."""
    folder = Path(name).expanduser()
    if (folder / "dataset_info.json").is_file():
        builder = tfds.builder_from_directory(folder)
    else:
        try:
            builder = tfds.builder(name, try_gcs=False)
        except ValueError as error:  # Its own message goes on to list a thousand names.
            cause = str(error).strip().splitlines()[0]
            raise ValueError(f"TFDS has no dataset named {name!r}: {cause}") from None
    features = builder.info.features
    image = _key(builder, tfds.features.Image, 0)
    label = _key(builder, tfds.features.ClassLabel, 1)
    if not builder.is_prepared():
        try:
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
        except Exception as error:  # Each dataset brings its own code for this.
            cause = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise OSError(f"TFDS could not download and prepare {name!r}: {cause}") from error
    datasets = builder.as_dataset(decoders={image: tfds.decode.SkipDecoding()})
    names = features[label].names

    def pair(example: dict[str, Any]) -> tuple[Any, Any]:
        # A list of indices becomes names here: [0, 1] would otherwise pass for a one-hot vector.
        listed = example[label].shape.rank
        return example[image], tf.gather(names, example[label]) if listed else example[label]

    return {str(split): Stream(data.map(pair), names) for split, data in datasets.items()}


def _key(builder: Any, kind: type, position: int) -> str:
    """The feature of this kind that the dataset marks as supervised, or else its only one."""
    features = builder.info.features

    def listed(feature: Any) -> bool:
        is_list = isinstance(feature, tfds.features.Sequence)
        return is_list and kind is tfds.features.ClassLabel and isinstance(feature.feature, kind)

    keys = [
        key for key, feature in features.items() if isinstance(feature, kind) or listed(feature)
    ]
    preferred = (builder.info.supervised_keys or ("image", "label"))[position]
    if preferred in keys:
        return preferred
    if len(keys) != 1:
        raise ValueError(
            f"The TFDS dataset {builder.name} has no single {kind.__name__} among its features "
            f"({some(features.keys(), 10)}). Pass a `tf.data.Dataset` of (image, label) instead."
        )
    return keys[0]
