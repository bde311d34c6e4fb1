from typing import Any

import keras
from keras import ops

from keras_onn.estimators.fusion import SILENT
from keras_onn.estimators.novelty import EXEMPLARS, log_nearest
from keras_onn.layers.evidence_map import excess
from keras_onn.layers.fitted import fitted_weight
from keras_onn.layers.resampling import Tensor

POOL = 2  # Cells along a patch's step.


@keras.saving.register_keras_serializable(package="keras_onn")
class Novelty(keras.layers.Layer):
    """How far each patch of cells is from the nearest good one, as a logit. `train` fits it.

    Input shape: whitened cells, `(batch, rows, columns, width)`.

    Output shape: `(batch, rows / 2, columns / 2, 1)`, rounded up, always float32.

    Attributes:
        exemplars: `(EXEMPLARS, width)`: patches of good photos.
        factor, shift: Turn the logarithm of a distance into a logit.
        growth, usual_patches: As in `EvidenceMap`.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})

    def build(self, input_shape: tuple) -> None:
        self.exemplars = fitted_weight(self, "exemplars", 0, EXEMPLARS, input_shape[-1])
        self.factor = fitted_weight(self, "factor", 0)
        self.shift = fitted_weight(self, "shift", SILENT)
        self.growth = fitted_weight(self, "growth", 0)
        self.usual_patches = fitted_weight(self, "usual_patches", 1)

    def call(self, cells: Tensor) -> Tensor:
        patches = as_patches(cells)
        _, rows, columns, width = ops.shape(patches)
        distances = log_nearest(ops.reshape(patches, (-1, width)), self.exemplars, ops)
        logits = (
            distances * self.factor + self.shift - self.growth * excess(patches, self.usual_patches)
        )
        return ops.reshape(logits, (-1, rows, columns, 1))

    def compute_output_shape(self, input_shape: tuple) -> tuple:
        return (input_shape[0], *(side and -(-side // POOL) for side in input_shape[1:3]), 1)


def as_patches(cells: Tensor) -> Tensor:
    """Means of 6 x 6 cells, which weigh the middle most, at every second cell.

    One cell is mostly the noise of a texture. Past an edge lies the photo's mean cell.
    """
    usual = ops.mean(cells, axis=(1, 2), keepdims=True)
    cells = ops.pad(cells - usual, [(0, 0), *[(POOL, 2 * POOL - 1)] * 2, (0, 0)])
    return ops.average_pool(ops.average_pool(cells, 2 * POOL, POOL), 2, 1) + usual


def as_cells(patches: Tensor, cells: Tensor, like: Tensor) -> Tensor:
    """The value of each patch of `cells`, in its place in the same photo's map `like`."""
    for axis in (1, 2):
        count = ops.shape(like)[axis]
        places = (2 * ops.arange(count, dtype="int32") + 1) * ops.shape(cells)[axis] // (2 * count)
        patches = ops.take(patches, places // POOL, axis=axis)
    return patches
