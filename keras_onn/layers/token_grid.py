from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_onn.layers.resampling import Tensor


@keras.saving.register_keras_serializable(package="keras_onn")
class TokenGrid(keras.layers.Layer):
    """Puts tokens back where their patches lay. Leading class and register tokens have no place.

    Input shape: `(batch, tokens, width)`, with the patches last, row by row.

    Output shape: `(batch, rows, columns, width)`, or twice the width `with_first`.

    Args:
        grid: `(rows, columns)`.
        with_first: Whether each cell starts with a copy of the first token. The map's mean is then
            the class token beside the mean patch.
    """

    def __init__(self, grid: Sequence[int], with_first: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.grid, self.with_first = (grid[0], grid[1]), with_first

    def call(self, tokens: Tensor) -> Tensor:
        (rows, columns), (_, count, width) = self.grid, tokens.shape
        cells = ops.reshape(tokens[:, count - rows * columns :], (-1, rows, columns, width))
        if not self.with_first:
            return cells
        first = ops.zeros_like(cells) + ops.reshape(tokens[:, :1], (-1, 1, 1, width))
        return ops.concatenate([first, cells], axis=3)

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return shape[0], *self.grid, shape[2] * (1 + self.with_first)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"grid": self.grid, "with_first": self.with_first}
