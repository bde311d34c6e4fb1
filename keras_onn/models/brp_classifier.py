"""A classifier whose only learned part is a linear readout."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy import ndimage

from keras_onn.estimators.linear import fit_prototypes, fit_ridge
from keras_onn.layers._wiring import positive_int
from keras_onn.layers.binary_random_conv import BinaryRandomConv2D
from keras_onn.layers.binary_random_projection import BinaryRandomProjection
from keras_onn.layers.verdict import Verdict
from keras_onn.layers.winner_take_all import WinnerTakeAll
from keras_onn.models.brp_presets import BRP_PRESETS
from keras_onn.models.classes import name_classes
from keras_onn.models.pixel_classifier import PixelClassifier, check_pixels

__all__ = ["BRPClassifier"]

ROWS = 500  # images coded at once in `fit_readout`, whatever batches come


@keras.saving.register_keras_serializable(package="keras_onn")
class BRPClassifier(PixelClassifier, keras.Model):
    """Binary random projection, winner-take-all, and a linear readout.

    Takes images of `image_shape` on the 0..255 scale, which it never clips, and returns class
    probabilities. Grey images may lack the channel axis. Train it with `fit_readout` or `fit`.

    Args:
        image_shape: `(height, width, channels)`.
        num_classes: By default the length of `class_names`, or 10 without them.
        class_names: By default "0", "1" and so on.
        units: Hidden units; with `pool_size`, filters.
        patch_size, density, wiring, seed: See `BinaryRandomProjection`.
        fraction, mode: See `WinnerTakeAll`.
        center_surround: Two standard deviations in pixels. The image becomes its blur by the
            first minus its blur by the second, which removes fine noise and even brightness.
        pool_size: Makes the projection convolutional. Filters compete at each position, and the
            code is the square root of their mean over windows of this side.
        pool_stride: The step between those windows; by default `pool_size`.
        normalize: Whether to scale each image's code to a root mean square of 1.
        has_verdict: Whether to add the layer that `train` fits to tell unfamiliar images.

    Example:
        >>> images = np.random.default_rng(0).integers(0, 256, (6, 28, 28))
        >>> model = BRPClassifier.from_preset("brp_mnist", units=200, class_names=["a", "b"])
        >>> model.fit_readout(images, [0, 0, 0, 1, 1, 1])
        >>> model.predict(images, verbose=0).argmax(axis=1).tolist()
        [0, 0, 0, 1, 1, 1]
    """

    passes = 1
    multi_label = False
    normal = None

    def __init__(
        self,
        image_shape: Sequence[int] = (28, 28, 1),
        num_classes: int | None = None,
        class_names: Sequence[str] | None = None,
        *,
        units: int = 5000,
        patch_size: int | Sequence[int] | None = 10,
        density: float = 0.1,
        wiring: str = "fixed",
        seed: int | None = 0,
        fraction: float = 0.1,
        mode: str = "values",
        center_surround: Sequence[float] | None = None,
        pool_size: int | None = None,
        pool_stride: int | None = None,
        normalize: bool = False,
        has_verdict: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        if len(image_shape) != 3:
            raise ValueError(
                "`image_shape` must be (height, width, channels). "
                f"Received: image_shape={image_shape}"
            )
        if center_surround is not None and not (
            np.shape(center_surround) == (2,) and 0 <= center_surround[0] < center_surround[1]
        ):
            raise ValueError(
                "`center_surround` must be two widths, the smaller first. "
                f"Received: center_surround={center_surround}"
            )
        height, width, channels = (positive_int("image_shape", side) for side in image_shape)
        self.image_shape = (height, width, channels)
        count = 10 if num_classes is None and class_names is None else num_classes
        self.class_names = name_classes(count, class_names, fewest=2)
        self.num_classes = len(self.class_names)
        self.units = positive_int("units", units)
        self.center_surround = None if center_surround is None else tuple(center_surround)
        self.pool_size = None if pool_size is None else positive_int("pool_size", pool_size)
        self.pool_stride = None if pool_stride is None else positive_int("pool_stride", pool_stride)
        self.normalize = normalize

        project: Any = BinaryRandomProjection if pool_size is None else BinaryRandomConv2D
        self.projection = project(units, patch_size, density, wiring, seed, name="projection")
        self.competition = WinnerTakeAll(fraction, mode=mode, name="competition")
        self.readout = keras.layers.Dense(
            self.num_classes,
            activation="softmax",
            kernel_initializer=keras.initializers.HeNormal(self.projection.seed),
            dtype="float32",
            name="readout",
        )
        self.verdict = Verdict(name="verdict") if has_verdict else None
        if self.verdict is not None:
            self.verdict.build((None, self.num_classes), (None, height * width * channels + 1))
        # A call builds the model, and `export` refuses one that was never called.
        self(keras.Input(self.image_shape))
        self._untrained = self._head_hash()

    def _head_weights(self) -> Sequence[keras.Variable]:
        return self.readout.weights

    @classmethod
    def from_preset(cls, name: str, **overrides: Any) -> "BRPClassifier":
        """An untrained model from `BRP_PRESETS`. `overrides` are constructor arguments."""
        if name not in BRP_PRESETS:
            raise ValueError(f"`name` must be one of {list(BRP_PRESETS)}. Received: name={name!r}")
        return cls(**BRP_PRESETS[name].config | overrides)

    def build(self, input_shape: Any) -> None:
        if self.readout.built:
            return
        hidden = self.competition(self.projection(keras.Input(self.image_shape)))
        *sides, width = hidden.shape[1:]
        if self.pool_size:
            if self.pool_size > min(sides):
                raise ValueError(
                    f"`pool_size` must fit in the convolution's output, {tuple(sides)}. "
                    f"Received: pool_size={self.pool_size}"
                )
            for side in sides:
                width *= (side - self.pool_size) // (self.pool_stride or self.pool_size) + 1
        self.readout.build((None, width))

    def call(self, images: Any) -> Any:
        return self.readout(self.encode(images))

    def describe(self, images: Any) -> Any:
        """What the verdict knows of each image: its pattern, and its contrast."""
        pixels = ops.reshape(ops.cast(images, "float32"), (-1, int(np.prod(self.image_shape))))
        pixels = pixels - ops.mean(pixels, axis=1, keepdims=True)
        variance = ops.mean(ops.square(pixels), axis=1, keepdims=True) + 1
        weight = pixels.shape[1] ** 0.5 / 2  # A factor of e in contrast is as much as the pattern.
        return ops.concatenate([pixels * ops.rsqrt(variance), weight * ops.log(variance)], axis=1)

    def encode(self, images: Any) -> Any:
        """The fixed code that the readout sees, `(batch, width)`."""
        x = ops.cast(ops.convert_to_tensor(images), "float32")
        if len(x.shape) == 3:
            x = ops.expand_dims(x, -1)
        if tuple(x.shape[1:]) != self.image_shape:
            raise ValueError(
                f"`images` must be a batch of shape {(None, *self.image_shape)}. "
                f"Received: images of shape {tuple(images.shape)}"
            )
        if self.center_surround:
            center, surround = (_blur(x, sigma) for sigma in self.center_surround)
            x = center - surround
        # Scaled last: sums of whole numbers are exact, so ties fall alike on every engine.
        x = self.competition(self.projection(x)) / 255
        if self.pool_size:
            x = ops.average_pool(x, self.pool_size, self.pool_stride, data_format="channels_last")
            x = ops.reshape(ops.sqrt(ops.relu(x)), (-1, self.readout.kernel.shape[0]))
        if self.normalize:
            x = x * ops.rsqrt(ops.mean(ops.square(x), axis=1, keepdims=True) + 1e-6)
        return x

    def fit_readout(
        self, images: Any, labels: Any = None, *, method: str = "ridge", penalty: float = 50.0
    ) -> None:
        """Sets the readout in closed form, calibrated, in one pass over the data.

        Args:
            images: An array, or without `labels` any iterable of `(images, labels)` batches.
            labels: Class indices, or one-hot rows.
            method: `"ridge"` regression, or `"prototypes"`: the nearest class mean.
            penalty: The ridge penalty, in units of the variance of a code's values.
        """
        if method not in ("ridge", "prototypes"):
            raise ValueError(f"`method` must be 'ridge' or 'prototypes'. Received: {method=}")
        if labels is None and hasattr(images, "shape"):
            raise ValueError("`labels` must come with an array of images. Received: labels=None")
        batches = _rebatch(images if labels is None else [(images, labels)], self.num_classes)
        codes = ((ops.convert_to_numpy(self.encode(x)), y) for x, y in batches)
        if method == "ridge":
            self.readout.set_weights(fit_ridge(codes, self.num_classes, penalty))
        else:
            self.readout.set_weights(fit_prototypes(codes, self.num_classes))

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        return (input_shape[0], self.num_classes)

    def get_config(self) -> dict[str, Any]:
        config = {"name": self.name, "trainable": self.trainable}
        for owner, names in (
            (self, ("image_shape", "num_classes", "units", "center_surround", "normalize")),
            (self, ("pool_size", "pool_stride")),
            (self.projection, ("patch_size", "density", "wiring", "seed")),
            (self.competition, ("fraction", "mode")),
        ):
            config |= {name: getattr(owner, name) for name in names}
        config["has_verdict"] = self.verdict is not None
        return config | {"class_names": list(self.class_names)} | self._state()


def _blur(images: Any, sigma: float) -> Any:
    """A Gaussian blur with mirrored borders, as one matrix product along each side."""
    x = ops.transpose(images, (0, 3, 1, 2))
    for _ in range(2):
        matrix = ndimage.gaussian_filter(np.eye(x.shape[-1], dtype="float32"), (0, sigma))
        x = ops.swapaxes(ops.matmul(x, matrix), 2, 3)
    return ops.transpose(x, (0, 2, 3, 1))


def _rebatch(batches: Any, num_classes: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Checked batches of `ROWS` images and class indices; the last may be shorter."""
    pending: list[tuple[np.ndarray, int]] = []
    for batch in batches:
        images, labels = (_as_array(part) for part in batch)
        check_pixels(images)
        if labels.shape[1:] == (num_classes,):
            labels = labels.argmax(axis=1)
        labels = labels.reshape(-1)
        if len(labels) != len(images):
            raise ValueError(
                f"`labels` must have one entry for each of {len(images)} images. "
                f"Received: {len(labels)} labels"
            )
        if len(wrong := labels[~np.isin(labels, np.arange(num_classes))]):
            raise ValueError(
                f"`labels` must be class indices below {num_classes}. Received: {wrong[0]}"
            )
        for pair in zip(images, labels.astype(int), strict=True):
            pending.append(pair)
            if len(pending) == ROWS:
                yield _stack(pending)
                pending = []
    if pending:
        yield _stack(pending)


def _as_array(x: Any) -> np.ndarray:
    return ops.convert_to_numpy(x) if ops.is_tensor(x) else np.asarray(x)


def _stack(pairs: list[tuple[np.ndarray, int]]) -> tuple[np.ndarray, np.ndarray]:
    images, labels = zip(*pairs, strict=True)
    return np.stack(images), np.array(labels)
