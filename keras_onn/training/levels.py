"""At which sizes, and on which photos, the scans are tried."""

import bisect
import functools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from keras_onn.estimators.folds import rarest_first
from keras_onn.geometry import Size
from keras_onn.tiling import Tiling, level_size
from keras_onn.training.candidates import Problem

__all__ = ["ALL_TILES", "MOST_PHOTOS", "plan_frames", "scanned_photos"]

MOST_PHOTOS = 4000
ALL_TILES = 80_000  # Of all photos: the most that a level may have to be read unasked.
ALWAYS_TILES = 25  # A level with so few in each photo is read, however many photos there are.
LEAST_AREA = 2  # In tiles. A smaller level holds no more than the views do.
SLACK = 0.83  # Scales with this ratio show much the same.


def plan_frames(
    sizes: Sequence[Size], tiling: Tiling, all_tiles: int, short_side: int | None = None
) -> tuple[list[Size], list[Size]]:
    """The frames to scan, each about half of the one before; and the finer ones that cost too much.

    The finest has the user's `short_side`, or else is the photos' own size, within `all_tiles`.
    """
    sides, counts = np.sort(sizes, axis=1), Counter(sizes)
    is_tall = 2 * sum(height > width for height, width in sizes) > len(sizes)
    typical, largest = np.median(sides, axis=0), sides.max(axis=0)
    tiles = functools.cache(tiling.count)

    def at(scale: float) -> Size:
        short, long = np.maximum(np.round(typical * scale), 1).astype(int).tolist()
        return (long, short) if is_tall else (short, long)

    def cost(frame: Size) -> float:
        return sum(n * tiles(*level_size(*size, frame)) for size, n in counts.items()) / len(sizes)

    def fitted(scale: float, most_tiles: float) -> float:
        """The largest scale up to `scale` that takes no more tiles."""
        scales = scale * 0.99 ** np.arange(1000)
        return scales[bisect.bisect_left(scales, True, key=lambda s: cost(at(s)) <= most_tiles)]

    native, full = (int(largest[int(is_tall)]), int(largest[1 - is_tall])), max(largest / typical)
    if short_side:
        scale = min(short_side / typical[0], full)
    else:
        scale = fitted(full, max(all_tiles / len(sizes), ALWAYS_TILES))
    frames, dearer = [native if scale == full else at(scale)], []
    # Where sizes differ, the typical one is a level too: all larger photos then share a scale.
    coarser = 1.0 if scale > 1.5 else min(scale, 1.0) / 2
    while math.prod(at(coarser)) >= LEAST_AREA * math.prod(tiling.crop):
        # A level that is a little smaller may save a whole row of tiles.
        frames.append(at(coarser if coarser == 1 else fitted(coarser, cost(at(SLACK * coarser)))))
        coarser /= 2
    while not short_side and cost(at(scale)) < SLACK**2 * cost(native):
        scale *= 2
        dearer.append(at(scale) if cost(at(scale)) < SLACK**2 * cost(native) else native)
    return frames, dearer


def scanned_photos(problem: Problem) -> np.ndarray:
    """The photos that the scans are fitted on: the scored ones, and others up to `MOST_PHOTOS`."""
    scored = problem.folds.scored
    others = np.setdiff1d(np.arange(len(problem.records)), scored)
    room = max(MOST_PHOTOS - len(scored), len(scored))
    return np.union1d(scored, others[rarest_first(problem.targets[others])[:room]])
