"""Finds the feature maps in a model's graph, for a backbone that brings no declaration."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
from keras import layers

from keras_onn.backbones.graph import Step, trace
from keras_onn.backbones.maps import DEPTHS, Depth, FeatureMap, Maps
from keras_onn.geometry import Size
from keras_onn.tiling import Tiling

__all__ = ["convolutional_maps", "find_maps", "token_grid"]

KEEP_CHANNELS = layers.Dropout | layers.Flatten | layers.Reshape | layers.LayerNormalization
MOST_LEADING = 8  # Class, distillation and register tokens.


def find_maps(model: keras.Model) -> Maps:
    """The maps of a model with crops in and a vector out, be it convolutional or of tokens."""
    crop, steps = model.input_shape[1:3], trace(model)[1]
    maps, stream = _convolutional(model, steps), _token_stream(crop, steps)
    if not stream:
        return maps
    places = list(stream)
    last, after = stream[places[-1]], steps[places[-1] + 1 :]
    if not any(isinstance(step.layer, layers.GlobalAveragePooling2D) for step in after):
        pools = bool(after) and isinstance(after[0].layer, layers.GlobalAveragePooling1D)
        maps = replace(maps, pooled=last, is_mean=pools and _keep_channels(after[1:]))
    stem = _by_stride(crop, steps[: places[0]])
    if len(stem) > 1:  # More than a patch embedding: these convolutions see finer than the tokens.
        return replace(maps, **_depths(crop, stem))
    # Within a transformer, a few tokens grow far longer than the rest.
    middle = replace(stream[places[round((len(places) - 1) * 2 / 3)]], normalize=True)
    return replace(maps, middle=(middle,), last=(last,))


def convolutional_maps(model: keras.Model) -> Maps:
    """As `find_maps`, but blind to tokens."""
    return _convolutional(model, trace(model)[1])


def token_grid(model: keras.Model) -> Size:
    """The rows and columns that the tokens of a model's output fill."""
    crop, count = model.input_shape[1:3], model.output_shape[1]
    if grid := _grid(crop, count, trace(model)[1]):
        return grid
    raise ValueError(
        f"The backbone's {count} tokens do not fill a grid over a crop of {crop}. It must give "
        f"one for each patch, row by row, after at most {MOST_LEADING} class or register tokens."
    )


def _convolutional(model: keras.Model, steps: Sequence[Step]) -> Maps:
    crop = model.input_shape[1:3]
    maps = Maps(**_depths(crop, _by_stride(crop, steps)))
    pools = [layer for layer in model.layers if isinstance(layer, layers.GlobalAveragePooling2D)]
    if not pools:
        return maps
    place = max(n for n, step in enumerate(steps) if step.layer is pools[-1])
    pool = steps[place]
    source = next(step for step in steps if step.output is pool.inputs[0])
    pooled = FeatureMap(source.name, _stride(crop, pool.inputs[0].shape[1]))
    after = [step for step in steps[place + 1 :] if isinstance(step.layer, keras.Layer)]
    is_as_wide = pool.inputs[0].shape[-1] == model.output_shape[-1]
    return replace(maps, pooled=pooled, is_mean=is_as_wide and _keep_channels(after))


def _keep_channels(after: Sequence[Step]) -> bool:
    return all(isinstance(step.layer, KEEP_CHANNELS) for step in after)


def _stride(crop: Size, rows: int | None) -> int:
    return 2 ** round(math.log2(max(crop[0] / (rows or 1), 1)))


def _is_map(step: Step) -> bool:
    # A map of one cell is a pooled vector, such as a squeeze-and-excite block's.
    has_places = len(step.shape) == 4 and all(side and side > 1 for side in step.shape[1:3])
    # With no more channels than colours, it is still the pixels.
    return has_places and step.shape[3] > 3 and not isinstance(step.layer, layers.ZeroPadding2D)


def _by_stride(crop: Size, steps: Sequence[Step]) -> list[FeatureMap]:
    """The last map of each stride, finest first."""
    names = {_stride(crop, step.shape[1]): step.name for step in steps if _is_map(step)}
    return [FeatureMap(names[stride], stride) for stride in sorted(names)]


def _depths(crop: Size, maps: Sequence[FeatureMap]) -> dict[str, Any]:
    def read(depth: Depth) -> tuple[FeatureMap, ...]:
        fine_enough = [each for each in maps if each.stride <= depth.stride(Tiling(crop))]
        return tuple(fine_enough[-depth.maps :] or maps[:1])

    return {name: read(depth) for name, depth in DEPTHS.items()}


def _grid(crop: Size, count: int | None, steps: Sequence[Step]) -> Size | None:
    """The patches that `count` tokens stand for: a map in the graph, or squares of the crop."""
    seen = [step.shape[1:3] for step in steps if _is_map(step)]
    sides = [side for side in range(1, min(crop) // 2 + 1) if math.gcd(*crop) % side == 0]
    grids = [*seen, *((crop[0] // side, crop[1] // side) for side in sides)]
    return next((g for g in grids if 0 <= (count or 0) - g[0] * g[1] <= MOST_LEADING), None)


def _token_stream(crop: Size, steps: Sequence[Step]) -> dict[int, FeatureMap]:
    """The tokens that no branch bypasses, which are those between blocks, by place in `steps`."""
    last_use = {id(x): place for place, step in enumerate(steps) for x in step.inputs}
    stream, bypassed_until = {}, 0
    for place, step in enumerate(steps):
        if bypassed_until <= place and len(step.shape) == 2:
            break
        is_tokens = bypassed_until <= place and len(step.shape) == 3 and step.shape[2] > 3
        if is_tokens and (grid := _grid(crop, step.shape[1], steps[:place])):
            stream[place] = FeatureMap(step.name, _stride(crop, grid[0]), grid)
        uses = (last_use.get(id(x), 0) for x in keras.tree.flatten(step.output))
        bypassed_until = max(bypassed_until, *uses)
    return stream
