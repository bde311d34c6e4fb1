"""Keeps the strongest units and silences the rest."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_onn.layers import _xla
from keras_onn.layers._wiring import positive_int

__all__ = ["WinnerTakeAll"]

MODES = ("values", "binary", "margin")
FEW_WINNERS = 0.025  # up to this share, `top_k` is faster than counting with plain ops


@keras.saving.register_keras_serializable(package="keras_onn")
class WinnerTakeAll(keras.layers.Layer):
    """Keeps exactly the k largest values along the last axis, and sets the rest to 0.

    Among equal values the lowest index wins, except on PyTorch, which leaves that open.
    Gradients reach the winners only.

    Input shape: `(batch, ..., width)`. Output shape: the same, always float32.

    Args:
        fraction: The share of the width that wins (the paper's hash length), rounded, at least 1.
        k: The number of winners. Give either this or `fraction`.
        mode: What a winner puts out. `"values"`: its value. `"binary"`: 1, with the gradient
            passed straight through. `"margin"`: its lead over the strongest loser (over the
            weakest unit if all win), which is 0 for a winner that ties with it.

    Example:
        >>> x = keras.ops.array([[3.0, 9.0, 1.0, 7.0]])
        >>> keras.ops.convert_to_numpy(WinnerTakeAll(k=2)(x)).tolist()
        [[0.0, 9.0, 0.0, 7.0]]
        >>> keras.ops.convert_to_numpy(WinnerTakeAll(fraction=0.5, mode="margin")(x)).tolist()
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
        width = x.shape[-1]
        rows = ops.reshape(x, (-1, width))
        settings: dict[str, Any] = {"k": self.winners, "mode": self.mode}
        if _xla.compiles(rows, width):
            code = _xla.run(_by_counting, _by_top_k, rows, **settings)
        elif _xla.available() and rows.shape[0] is None and self.winners > FEW_WINNERS * width:
            code = _by_counting(rows, **settings)
        else:
            code = _by_top_k(rows, **settings)
        return ops.reshape(code, ops.shape(x))

    def compute_output_spec(self, inputs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape, "float32")

    def compute_output_shape(self, input_shape: Sequence[Any]) -> Sequence[Any]:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"fraction": self.fraction, "k": self.k, "mode": self.mode}


def _by_top_k(x: Any, k: int, mode: str) -> Any:
    width = x.shape[-1]
    if mode == "margin":
        strongest, _ = ops.top_k(ops.stop_gradient(x), min(k + 1, width), sorted=False)
        return ops.relu(x - ops.min(strongest, axis=-1, keepdims=True))
    values, columns = ops.top_k(x, k, sorted=False)
    size = ops.shape(values)[0] * width
    places = columns + ops.arange(0, size, width, dtype="int32")[:, None]
    code = ops.segment_sum(ops.ravel(_payout(values, mode)), ops.ravel(places), size)
    return ops.reshape(code, ops.shape(x))


def _by_counting(x: Any, k: int, mode: str) -> Any:
    if mode == "margin":
        return ops.relu(x - _xla.kth_largest(x, min(k + 1, x.shape[-1])))
    threshold = _xla.kth_largest(x, k)
    above = x > threshold
    wins = above | _xla.first_true(ops.equal(x, threshold), k - _xla.count(above))
    return ops.where(wins, _payout(x, mode), 0.0)


def _payout(values: Any, mode: str) -> Any:
    # 1, with a slope of 1. A graph optimiser would reorder `values - values + 1`, and round it.
    return ops.exp(values - ops.stop_gradient(values)) if mode == "binary" else values
