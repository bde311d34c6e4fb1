"""Keeps the strongest units and silences the rest."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_onn.layers import _xla
from keras_onn.layers._wiring import positive_int

__all__ = ["WinnerTakeAll"]

MODES = ("values", "binary", "margin")


@keras.saving.register_keras_serializable(package="keras_onn")
class WinnerTakeAll(keras.layers.Layer):
    """Keeps exactly the k largest values along the last axis, and sets the rest to 0.

    Among equal values the lowest index wins. Gradients reach the winners only.

    Input shape: `(batch, ..., width)`. Output shape: the same, always float32.

    Args:
        fraction: The share of the width that wins (the paper's hash length), rounded, at least 1.
        k: The number of winners. Give either this or `fraction`.
        mode: What a winner puts out. `"values"`: its value. `"binary"`: 1, with the gradient
            passed straight through. `"margin"`: its lead over the strongest loser (over the
            weakest unit if all win), which is 0 for a winner that ties with it.

    Example:
        >>> x = ops.array([[3.0, 9.0, 1.0, 7.0]])
        >>> ops.convert_to_numpy(WinnerTakeAll(k=2)(x)).tolist()
        [[0.0, 9.0, 0.0, 7.0]]
        >>> ops.convert_to_numpy(WinnerTakeAll(fraction=0.5, mode="margin")(x)).tolist()
        [[0.0, 6.0, 0.0, 4.0]]
    """

    def __init__(
        self,
        fraction: float | None = None,
        k: int | None = None,
        mode: str = "values",
        **kwargs: Any,
    ) -> None:
        # Half precision would overflow on sums of pixels, and turn near values into ties.
        super().__init__(**{**kwargs, "autocast": False})
        if (fraction is None) == (k is None):
            raise ValueError(
                f"Give exactly one of `fraction` and `k`. Received: fraction={fraction}, k={k}"
            )
        if fraction is not None and not 0 < fraction <= 1:
            raise ValueError(f"`fraction` must be in (0, 1]. Received: fraction={fraction!r}")
        if mode not in MODES:
            raise ValueError(f"`mode` must be one of {MODES}. Received: mode={mode!r}")
        self.fraction = None if fraction is None else float(fraction)
        self.k = None if k is None else positive_int("k", k)
        self.mode = mode

    def build(self, input_shape: Sequence[Any]) -> None:
        width = input_shape[-1]
        if width is None:
            raise ValueError(
                f"`inputs` must have a known width. Received: inputs of shape {tuple(input_shape)}"
            )
        self.winners = self.k or max(1, round(self.fraction * width))
        if self.winners > width:
            raise ValueError(f"`k` must be at most the width, {width}. Received: k={self.k}")
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: width})

    def call(self, inputs: Any) -> Any:
        x = ops.cast(inputs, "float32")
        if _xla.applies(x, math.prod(side or 1 for side in x.shape[1:])):
            return _xla.run(_compete, x, k=self.winners, mode=self.mode, find=_xla.kth_largest)
        return _compete(x, self.winners, self.mode, find=_kth_largest)

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape, "float32")

    def compute_output_shape(self, input_shape: Sequence[Any]) -> Sequence[Any]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"fraction": self.fraction, "k": self.k, "mode": self.mode}


def _compete(x: Any, k: int, mode: str, find: Callable[[Any, int], Any]) -> Any:
    scores = ops.stop_gradient(x)
    if mode == "margin":
        return ops.relu(x - find(scores, min(k + 1, x.shape[-1])))
    wins = _winners(scores, find(scores, k), k)
    return ops.where(wins, x if mode == "values" else x - scores + 1, 0.0)


def _kth_largest(x: Any, k: int) -> Any:
    return ops.min(ops.top_k(x, k, sorted=False)[0], axis=-1, keepdims=True)


def _winners(x: Any, threshold: Any, k: int) -> Any:
    """All above the threshold, and as many of the first that equal it as make `k`."""
    above, tied = x > threshold, ops.equal(x, threshold)
    places = k - ops.sum(ops.cast(above, "float32"), axis=-1, keepdims=True)
    return above | (tied & (ops.cumsum(ops.cast(tied, "float32"), axis=-1) <= places))
