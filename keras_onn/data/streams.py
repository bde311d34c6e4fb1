"""`tf.data` datasets, as streams of single examples in NumPy."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_onn.data.listing import class_name

__all__ = ["Stream", "dataset_streams"]

ENDLESS = -1  # `tf.data.INFINITE_CARDINALITY`.


class Stream(NamedTuple):
    """A dataset of `(image, label)`, and the names of its classes if it knows them."""

    dataset: Any
    class_names: Sequence[str] | None

    def examples(self) -> Iterator[tuple[Any, tuple[str, ...] | None]]:
        """Yields each image with its labels, or with `None` if they are withheld."""
        for element in self.dataset.as_numpy_iterator():
            if isinstance(element, dict) and element.keys() >= {"image", "label"}:
                element = element["image"], element["label"]
            if not isinstance(element, tuple) or len(element) != 2:
                spec = self.dataset.element_spec
                raise ValueError(f"The dataset must yield (image, label). Received: {spec}")
            images, labels = element
            for image, label in (
                zip(images, labels, strict=True) if _batched(*element) else [element]
            ):
                yield image, self._labels(np.asarray(label))

    def _labels(self, label: np.ndarray) -> tuple[str, ...] | None:
        if label.dtype.kind in "OS":
            return tuple(sorted({class_name(text.decode()) for text in label.flat} - {""}))
        if label.ndim == 1 and label.size > 1 and np.isin(label, (0, 1)).all():
            indices = np.flatnonzero(label).tolist()
        elif label.size == 1 and float(label.item()).is_integer():
            indices = [int(label.item())]
        else:
            raise ValueError(
                f"A label must be an integer, text, or a vector of 0s and 1s. Received: {label}"
            )
        if indices == [-1]:
            return None
        if self.class_names is None:
            return tuple(sorted(map(str, indices)))
        if not all(0 <= index < len(self.class_names) for index in indices):
            raise ValueError(f"The label {label} is outside the {len(self.class_names)} classes.")
        return tuple(sorted(class_name(self.class_names[index]) for index in indices))


def _batched(images: Any, labels: Any) -> bool:
    if isinstance(images, bytes):
        return False
    if np.ndim(images) == 3:  # Either one image with channels, or several without.
        return images.shape[-1] > 4 and np.shape(labels)[:1] == images.shape[:1]
    return np.ndim(images) in (1, 4)


def dataset_streams(source: Any) -> dict[str | None, Stream]:
    """Wraps one `tf.data.Dataset`, or a mapping of them by split."""
    datasets = dict(source) if isinstance(source, Mapping) else {None: source}
    for dataset in datasets.values():
        if not hasattr(dataset, "as_numpy_iterator"):  # TensorFlow may not be installed.
            raise ValueError(
                'The data must be a folder, a CSV file, "tfds:NAME", a `tf.data.Dataset` or a '
                f"dict of datasets by split. Received: {type(dataset).__name__}"
            )
        if dataset.cardinality() == ENDLESS:
            raise ValueError("The dataset never ends. Pass it without `repeat()`.")
    # Mapping or batching a dataset loses the attribute, often for only some of the splits.
    own = {split: getattr(dataset, "class_names", None) for split, dataset in datasets.items()}
    shared = next((names for names in own.values() if names), None)
    return {split: Stream(datasets[split], own[split] or shared) for split in datasets}
