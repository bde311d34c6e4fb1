"""From an evidence map to a box, in ops that `search` runs and the exports trace."""

from typing import Any

import numpy as np
from keras import ops

from keras_onn.layers.resampling import Tensor

__all__ = ["box_of", "region_round_peak", "strongest_box", "widened"]

LEVEL = 0.6  # A thing's cells lie at least this share of the way from the map's mean to its peak.


def region_round_peak(plane: Tensor, background: Tensor) -> Tensor:
    """1 for the strong cells of a `(rows, columns)` plane that are joined to its strongest."""
    peak = ops.max(plane)
    is_strong = ops.cast(plane >= peak - (1 - LEVEL) * ops.relu(peak - background), "float32")
    flat = ops.reshape(plane, (-1,))
    is_peak = ops.equal(ops.arange(ops.shape(flat)[0], dtype="int32"), _argmax(flat))
    seed = ops.reshape(ops.cast(is_peak, "float32"), ops.shape(plane))
    return ops.while_loop(
        lambda region, size: ops.sum(region) > size,
        lambda region, _: (widened(region) * is_strong, ops.sum(region)),
        (seed * is_strong, ops.convert_to_tensor(0.0)),
    )[0]


def widened(region: Tensor) -> Tensor:
    """The region with its neighbours."""
    image = ops.reshape(region, (1, *ops.shape(region), 1))
    return ops.reshape(ops.max_pool(image, 3, 1, "same"), ops.shape(region))


def box_of(region: Tensor, extent: Any, size: Any) -> Tensor:
    """Left, top, right and bottom, in the pixels of a photo of `size`.

    `extent` is how much of the photo's height and width the map spans: its last cells may overhang.
    """
    edges = []
    for axis in (1, 0):
        is_in = ops.max(region, axis=1 - axis)
        cells, side = ops.cast(ops.shape(is_in)[0], "float32"), ops.cast(size[axis], "float32")
        places = ops.cast(ops.arange(ops.shape(is_in)[0]), "float32")
        ends = ops.stack([cells - ops.max((cells - places) * is_in), ops.max((places + 1) * is_in)])
        edges.append(ops.minimum(ends / cells * extent[axis], 1.0) * side)
    return ops.cast(ops.round(ops.reshape(ops.stack(edges, axis=1), (4,))), "int32")


def strongest_box(
    evidence: Tensor,
    probabilities: Tensor,
    has_evidence: np.ndarray,
    multi_label: bool,
    extent: Any,
    size: Any,
) -> Tensor:
    """The box of one photo's most probable class, or zeros if the answer is that there is none."""
    best = _argmax(probabilities)
    plane = ops.take(evidence, best, axis=2)
    is_found = ops.take(has_evidence.astype("int32"), best)
    if multi_label:
        is_found = ops.cast(ops.max(probabilities) >= 0.5, "int32")
    return box_of(region_round_peak(plane, ops.mean(plane)), extent, size) * is_found


def _argmax(values: Tensor) -> Tensor:
    """`ops.argmax` needs bitwise ops that LiteRT lacks."""
    return ops.cast(ops.top_k(values, 1)[1][0], "int32")
