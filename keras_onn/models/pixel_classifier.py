"""What all our classifiers share: they take 0..255 pixels, and know whether they were trained."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.geometry import FULL_RANGE, ValueRange

PREPROCESSED = 8  # Standardised pixels stay below this, and some of them are negative.


def _checked(name: str) -> Callable[..., Any]:
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        check_pixels(args[0] if args else kwargs.get("x", kwargs.get("inputs")))
        check_pixels(kwargs.get("validation_data"))
        return getattr(super(PixelClassifier, self), name)(*args, **kwargs)

    method.__doc__ = getattr(keras.Model, name).__doc__
    return method


class PixelClassifier:
    """Makes a model refuse pixels on another scale, wherever it can see their values.

    It is a mixin, as Keras rewrites the bases of a Functional subclass for all that share them.

    Attributes:
        value_range: The sample values that are black and white in files of more than 8 bits.
            `train` sets it; for your own `fit`, copy it from the dataset that `data.load` gave.
    """

    __call__, fit, predict, evaluate = map(_checked, ("__call__", "fit", "predict", "evaluate"))
    train_on_batch, test_on_batch, predict_on_batch = (
        _checked(f"{job}_on_batch") for job in ("train", "test", "predict")
    )
    value_range: ValueRange | None = None
    _untrained: str | None = None

    def _head_weights(self) -> Sequence[keras.Variable]:
        raise NotImplementedError

    def _head_hash(self) -> str:
        values = b"".join(ops.convert_to_numpy(w).tobytes() for w in self._head_weights())
        return hashlib.sha256(values).hexdigest()[:16]

    @property
    def is_trained(self) -> bool:
        """Whether the head has changed since it was drawn at random."""
        return self._untrained is None or self._untrained != self._head_hash()

    def _state(self) -> dict[str, Any]:
        """What a config holds besides the constructor's arguments."""
        return {"value_range": self.value_range, "untrained": self._untrained}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Any:
        config = keras.saving.deserialize_keras_object(config, custom_objects)
        # Format 1 had neither: it kept the upper 8 of 16 bits, and took every head for trained.
        value_range, untrained = (
            config.pop("value_range", FULL_RANGE),
            config.pop("untrained", None),
        )
        model = cls(**config)
        model.value_range, model._untrained = value_range and tuple(value_range), untrained
        return model


def check_pixels(images: Any) -> None:
    """Refuses floats within 0..1, or standardised ones. Tensors in a graph have no values yet."""
    if hasattr(images, "element_spec") and hasattr(images, "take"):  # A `tf.data.Dataset`.
        images = next(iter(images.take(1)), None)
    elif isinstance(images, keras.utils.PyDataset):
        images = images[0]
    if isinstance(images, tuple | list) and images:
        images = images[0]
    if not is_concrete(images) or "float" not in keras.backend.standardize_dtype(images.dtype):
        return
    if isinstance(images, np.ndarray):
        low, high = images[:256].min(initial=0), images[:256].max(initial=0)
    elif 0 not in tuple(images.shape):
        low, high = (float(ops.convert_to_numpy(f(images))) for f in (ops.min, ops.max))
    else:
        return
    if 0 < high <= 1.001 or (low < 0 and high < PREPROCESSED):
        raise ValueError(
            "The model takes pixels on a scale of 0 to 255, and does its own preprocessing. If the "
            f"images really are this dark, pass them as uint8. Received: values up to {high:.3g}"
        )


def is_concrete(tensor: Any) -> bool:
    """Whether it has values, as a tensor in a graph has not."""
    if isinstance(tensor, np.ndarray) or not ops.is_tensor(tensor):
        return isinstance(tensor, np.ndarray)
    if keras.backend.backend() == "jax":
        return "Tracer" not in type(tensor).__name__
    return hasattr(tensor, "numpy") and not getattr(tensor, "is_meta", False)
