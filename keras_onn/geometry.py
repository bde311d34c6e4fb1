"""Level sizes, crop windows and distinct views: section 3.2 of the ONN paper, in pure Python."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

__all__ = ["PAPER_FOCAL_POINTS", "Geometry", "View", "level_sizes"]

Size = tuple[int, int]  # height, width
SizeLike = int | Sequence[int]
Point = tuple[float, float]  # x, y in [0, 1]
Box = tuple[float, float, float, float]  # left, top, right, bottom in [0, 1]
ValueRange = tuple[float, float]  # The samples of a deep image that are black and white.
FocalPoints = Sequence[Sequence[float]] | str | None

PAPER_FOCAL_POINTS = ((0.5, 0.5), (0.25, 0.25), (0.25, 0.75), (0.75, 0.25), (0.75, 0.75))
WHOLE: Box = (0.0, 0.0, 1.0, 1.0)
GRID_OVERLAP = 0.2  # Neighbouring grid windows share at least this much of their side.
FULL_RANGE: ValueRange = (0.0, 65536.0)
MAX_LEVELS, MAX_LEVEL_SIDE = 256, 16_384


class View(NamedTuple):
    """One crop-sized window of one level."""

    level: int
    top: int
    left: int


def as_size(value: SizeLike, name: str) -> Size:
    pair: Any = tuple(value) if isinstance(value, Sequence) else (value, value)
    if len(pair) != 2 or not all(isinstance(side, Integral) and int(side) > 0 for side in pair):
        raise ValueError(
            f"`{name}` must be a positive integer or (height, width). Received: {name}={value}"
        )
    return int(pair[0]), int(pair[1])


def as_points(points: Any) -> tuple[Point, ...]:
    if points is None:
        return PAPER_FOCAL_POINTS
    try:
        pairs = tuple((float(x), float(y)) for x, y in points)
    except (TypeError, ValueError):
        pairs = ()
    if not pairs or not all(0 <= value <= 1 for pair in pairs for value in pair):
        raise ValueError(
            "`focal_points` must be a list of (x, y) pairs within [0, 1]. "
            f"Received: focal_points={points!r}"
        )
    return pairs


def level_sizes(
    levels: int, crop_size: SizeLike, zoom: float | None = None, base_size: SizeLike | None = None
) -> list[Size]:
    """`round(crop_size * zoom**level)` for each level, coarsest first.

    Give `zoom` or the finest level's `base_size`. Without either, that is twice the crop.

    >>> [height for height, width in level_sizes(4, 224, zoom=1.683)]
    [224, 377, 634, 1068]
    """
    crop = as_size(crop_size, "crop_size")
    if not isinstance(levels, Integral) or not 1 <= levels <= MAX_LEVELS:
        raise ValueError(
            f"`levels` must be a positive integer, at most {MAX_LEVELS}. Received: levels={levels}"
        )
    if zoom is not None and base_size is not None:
        raise ValueError(
            f"Give `zoom` or `base_size`, not both. Received: zoom={zoom}, base_size={base_size}"
        )
    if zoom is not None:
        if not 1 <= zoom < math.inf:
            raise ValueError(f"`zoom` must be at least 1. Received: zoom={zoom}")
        zooms = [zoom, zoom]
    else:
        base = (2 * crop[0], 2 * crop[1]) if base_size is None else as_size(base_size, "base_size")
        if base[0] < crop[0] or base[1] < crop[1]:
            raise ValueError(
                "The crop is larger than its level: `crop_size` must not exceed `base_size`. "
                f"Received: crop_size={crop_size}, base_size={base_size}"
            )
        zooms = [(b / c) ** (1 / max(levels - 1, 1)) for b, c in zip(base, crop, strict=True)]
    if math.log(max(crop)) + (levels - 1) * math.log(max(zooms)) > math.log(MAX_LEVEL_SIDE + 0.5):
        raise ValueError(
            f"The finest level must be at most {MAX_LEVEL_SIDE} px. "
            f"Received: levels={levels}, zoom={zoom}, base_size={base_size}"
        )
    return [(round(crop[0] * zooms[0] ** n), round(crop[1] * zooms[1] ** n)) for n in range(levels)]


def window_start(point: float, level: int, crop: int) -> int:
    """Where a crop centred on `point` starts, once it is shifted to lie inside the level."""
    return min(max(round(point * level - crop / 2), 0), level - crop)


def grid_starts(level: int, crop: int) -> list[int]:
    """The fewest evenly spaced windows that cover a level and overlap by `GRID_OVERLAP`."""
    gaps = math.ceil((level - crop) / (crop * (1 - GRID_OVERLAP)))
    return [round(n * (level - crop) / max(gaps, 1)) for n in range(gaps + 1)]


@dataclass(frozen=True)
class Geometry:
    """The distinct views that a set of focal points needs.

    Attributes:
        sizes: Each level's size, coarsest first. The first is the crop size.
        views: The distinct views, coarsest first. The first is the whole image.
        index: `index[f][l]` is the place in `views` of focal point `f` at level `l`.
    """

    sizes: tuple[Size, ...]
    views: tuple[View, ...]
    index: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, sizes: Sequence[Sequence[int]], focal_points: FocalPoints = None) -> "Geometry":
        """`focal_points` is a list, `None` for the paper's five, or `"grid"`.

        The grid has a focal point in each window that covers the finest level. Coarser levels have
        grids of their own, and a point takes the nearest window, so that they need few views.
        """
        levels = tuple((int(height), int(width)) for height, width in sizes)
        crop, base = levels[0], levels[-1]
        on_grid = isinstance(focal_points, str) and focal_points == "grid"

        @functools.cache  # A grid asks the same for each of its rows and columns.
        def start(point: float, level: int, axis: int) -> int:
            side = levels[level][axis]
            exact = window_start(point, side, crop[axis])
            choices = grid_starts(side, crop[axis]) if on_grid else [exact]
            return min(choices, key=lambda choice: abs(choice - exact))

        if on_grid:
            ys, xs = (
                [(first + c / 2) / b for first in grid_starts(b, c)]
                for b, c in zip(base, crop, strict=True)
            )
            points = tuple((x, y) for y in ys for x in xs)
        else:
            points = as_points(focal_points)
        stacks = [
            [View(n, start(y, n, 0), start(x, n, 1)) for n in range(len(levels))] for x, y in points
        ]
        views = tuple(dict.fromkeys(view for level in zip(*stacks, strict=True) for view in level))
        places = {view: place for place, view in enumerate(views)}
        return cls(levels, views, tuple(tuple(places[view] for view in stack) for stack in stacks))

    @property
    def crop_size(self) -> Size:
        return self.sizes[0]

    @property
    def base_size(self) -> Size:
        return self.sizes[-1]

    @property
    def boxes(self) -> list[Box]:
        """Where each view lies in the image."""
        boxes = []
        for level, top, left in self.views:
            height, width = self.sizes[level]
            bottom, right = top + self.crop_size[0], left + self.crop_size[1]
            boxes.append((left / width, top / height, right / width, bottom / height))
        return boxes
