"""Fixed 0/1 wiring from an input to many units."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_onn.layers import _xla
from keras_onn.layers._wiring import WiredLayer, positive_int

__all__ = ["BinaryRandomProjection"]


@keras.saving.register_keras_serializable(package="keras_onn")
class BinaryRandomProjection(WiredLayer):
    """Each unit sums a few random inputs of its own random patch. Nothing trains.

    `h[j] = sum(x[i] for i in indices[:, j])`, after Yang, Schilling, Maier and Krauss, "Neural
    networks with fixed binary random projections improve accuracy in classifying noisy data".
    Time and memory grow with the number of connections, not with inputs times units.

    Input shape: `(batch, height, width[, channels])`, or `(batch, ...)` without a `patch_size`.
    Output shape: `(batch, units)`, always float32.

    Args:
        units: Width of the output.
        patch_size: An integer or `(height, width)`. A patch lies inside the image and spans all
            channels. `None` lets a unit read the whole input, as in the fruit fly's hash.
        density: The share of its patch that a unit reads.
        wiring: `"fixed"` gives all units the same number of inputs, so that a change of brightness
            moves them alike. `"bernoulli"`, the paper's, draws each connection on its own.
        seed: Decides the wiring. `None` draws one, which the config keeps.

    Example:
        >>> layer = BinaryRandomProjection(units=3, patch_size=10, density=0.1, seed=0)
        >>> keras.ops.convert_to_numpy(layer(np.ones((1, 28, 28, 1)))).tolist()
        [[10.0, 10.0, 10.0]]
    """

    def __init__(
        self,
        units: int,
        patch_size: int | Sequence[int] | None = None,
        density: float = 0.1,
        wiring: str = "fixed",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(patch_size, density, wiring, seed, **kwargs)
        self.units = positive_int("units", units)

    def build(self, input_shape: Sequence[Any]) -> None:
        if len(input_shape) < 2 or None in input_shape[1:]:
            raise ValueError(
                "`inputs` must be a batch whose other axes have known sizes. "
                f"Received: inputs of shape {tuple(input_shape)}"
            )
        size = math.prod(input_shape[1:])
        if self.patch_size is None:
            patch, corners = np.arange(size), np.zeros(self.units, int)
        else:
            height, width, channels = self._patch_shape(input_shape)
            grid = np.arange(size).reshape(*input_shape[1:3], channels)
            patch = grid[:height, :width].ravel()
            fitting = grid[: grid.shape[0] - height + 1, : grid.shape[1] - width + 1, 0].ravel()
            corners = np.random.default_rng([self.seed, 1]).choice(fitting, self.units)
        picks = self._draw(self.units, len(patch))
        # "int" is int64 on TensorFlow, which cannot keep an int32 variable on a GPU.
        self.indices = self.add_weight(
            shape=picks.shape, initializer="zeros", dtype="int", trainable=False, name="indices"
        )
        # A unit with fewer inputs than the rest points at a zero that follows the last input.
        self.indices.assign(np.where(picks < 0, size, corners + patch[picks]))
        self.input_spec = keras.InputSpec(shape=(None, *input_shape[1:]))

    def call(self, inputs: Any) -> Any:
        flat = ops.reshape(ops.cast(inputs, "float32"), (-1, math.prod(inputs.shape[1:])))
        if self.wiring == "bernoulli":
            flat = ops.pad(flat, [(0, 0), (0, 1)])
        indices = ops.convert_to_tensor(self.indices)
        if _xla.compiles(flat, self.units):
            return _xla.run(_project_blocks, _project, flat, indices)
        return _project(flat, indices)

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape(inputs.shape), "float32")

    def compute_output_shape(self, input_shape: Sequence[Any]) -> tuple[Any, ...]:
        return (input_shape[0], self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}


def _project(flat: Any, indices: Any) -> Any:
    if flat.shape[0] == 1:
        return ops.sum(_xla.take(flat[0], indices), axis=0, keepdims=True)
    return ops.transpose(_add_rows(ops.transpose(flat), indices))


def _project_blocks(flat: Any, indices: Any) -> Any:
    return _xla.map_transposed(lambda rows: _add_rows(rows, indices), flat, indices.shape[1])


def _add_rows(rows: Any, indices: Any) -> Any:
    """`(inputs, batch)` to `(units, batch)`: with the batch last, a gather copies whole rows."""
    # Adding as we go keeps memory near that of the output; 32 gathers at most keep the graph small.
    fan_in = indices.shape[0]
    step = math.ceil(fan_in / 32)
    groups = (_xla.take(rows, indices[i : i + step]) for i in range(0, fan_in, step))
    sums = (ops.sum(group, axis=0) if step > 1 else ops.squeeze(group, 0) for group in groups)
    return sum(sums, next(sums))
