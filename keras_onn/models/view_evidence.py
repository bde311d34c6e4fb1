"""An `ONN`'s evidence map, from the views that it has read: class activation mapping."""

import numpy as np
from keras import ops

from keras_onn.estimators.fusion import SILENT
from keras_onn.layers.resampling import Tensor
from keras_onn.models.onn import ONN

__all__ = ["cell_logits", "paint"]

FEWEST_CELLS, MOST_CELLS = 4, 256  # Along a view, and along the whole map.


def cell_logits(model: ONN, vectors: Tensor, maps: Tensor) -> Tensor:
    """`(views, rows, columns, classes)`. A view's logits are the mean of its cells'.

    A head that is not linear in the cells gives each of them the view's logits.
    """
    vectors, maps = ops.cast(vectors, "float32"), ops.cast(maps, "float32")
    logits = ops.cast(model.view_logits(vectors), "float32")[:, None, None]
    if not (model.has_linear_head and model.backbone.is_mean_of_map):
        return ops.tile(logits, (1, *model.backbone.map_shape[:2], 1))
    kernel = ops.reshape(model.unifier.logits.kernel, (-1, model.backbone.width, logits.shape[-1]))
    mean = ops.mean(maps, axis=(1, 2), keepdims=True)
    scale = ops.rsqrt(ops.mean(ops.square(mean), axis=3, keepdims=True) + 1e-24)
    scores = ops.matmul(maps, ops.sum(ops.cast(kernel, "float32"), axis=0))
    scores = scores * scale if model.unifier.normalize else scores
    return logits + scores - ops.mean(scores, axis=(1, 2), keepdims=True)


def paint(model: ONN, cells: Tensor, seen: Tensor, has_evidence: np.ndarray) -> Tensor:
    """One photo's `cell_logits` as a `(rows, columns, classes)` map, where finer views count more.

    Logits are given against the class that means "nothing found", or else against their mean. A
    place that no `seen` view covers gets the lowest of its class. Anomalies have no place.
    """
    spare, has_evidence = len(has_evidence) - cells.shape[-1], has_evidence[: cells.shape[-1]]
    if not model.multi_label:
        is_base = has_evidence if has_evidence.all() else ~has_evidence
        base = (is_base / is_base.sum()).astype("float32")
        cells = cells - ops.sum(ops.multiply(cells, base), axis=3, keepdims=True)
    left, top, right, bottom = np.array(model.boxes, "float32").T
    rows, columns = _spread(model, top, bottom, 0), _spread(model, left, right, 1)
    weights = ops.divide(seen, (right - left) * (bottom - top))

    def spread(values: Tensor) -> Tensor:
        values = ops.einsum("vrh,vhwk->vwrk", rows, values * weights[:, None, None, None])
        return ops.einsum("vcw,vwrk->rck", columns, values)

    total = spread(ops.ones_like(cells[..., :1]))
    logits = spread(cells) / ops.maximum(total, 1e-9) * model.gaze.scales[-1]
    logits = ops.where(total > 0, logits, ops.min(logits, axis=(0, 1)))
    return (
        ops.pad(logits, [(0, 0), (0, 0), (0, spare)], constant_values=SILENT) if spare else logits
    )


def _spread(model: ONN, starts: np.ndarray, stops: np.ndarray, axis: int) -> Tensor:
    """`(views, places, cells)`: 1 where a place along the photo lies in a view's cell."""
    cells, geometry = model.backbone.map_shape[axis], model.geometry
    zoom = geometry.base_size[axis] / geometry.crop_size[axis]
    count = min(round(max(cells, FEWEST_CELLS) * zoom), MOST_CELLS)
    within = ((np.arange(count) + 0.5) / count - starts[:, None]) / (stops - starts)[:, None]
    is_in = np.floor(within * cells)[..., None] == np.arange(cells)
    return ops.convert_to_tensor(is_in.astype("float32"))
