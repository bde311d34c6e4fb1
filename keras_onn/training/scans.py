"""Candidates on cells: a scan at each resolution and depth."""

import bisect
import functools
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from keras_onn.backbones import Backbone
from keras_onn.backbones.cells import DEPTHS
from keras_onn.estimators.cell_head import CellProblem
from keras_onn.estimators.folds import rarest_first
from keras_onn.estimators.linear import Linear
from keras_onn.estimators.losses import activate
from keras_onn.geometry import Size
from keras_onn.models import ScanClassifier
from keras_onn.tiling import Tiling, level_size
from keras_onn.training.candidates import Candidate, Problem
from keras_onn.training.cell_features import CellFeatures

__all__ = ["MOST_PHOTOS", "plan_frames", "scan_candidate", "scanned_photos"]

MOST_PHOTOS = 4000
# A level is read unasked if it has at most this many tiles: of all photos, or else of each.
ALL_TILES, ALWAYS_TILES = 80_000, 25
LEAST_AREA = 2  # In tiles. A smaller level holds no more than the views do.
SLACK = 0.83  # Scales with this ratio show much the same.
GUMBEL = math.sqrt(6) / math.pi  # A Gumbel distribution's scale over its deviation.


def plan_frames(
    sizes: Sequence[Size], tiling: Tiling, short_side: int | None = None
) -> tuple[list[Size], list[Size]]:
    """The frames to scan, each about half of the one before; and the finer ones that cost too much.

    The finest is the photos' own size or, if the user gave one, has `short_side`.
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
        scale = fitted(full, max(ALL_TILES / len(sizes), ALWAYS_TILES))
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


def scan_candidate(
    problem: Problem, features: CellFeatures, depth: str, backbone: Backbone, sizes: dict[str, Size]
) -> Candidate:
    """`sizes` holds each photo's size, by its digest."""
    place, frame, reader = list(DEPTHS).index(depth), features.frame, features.reader
    photos, scored = scanned_photos(problem), problem.folds.scored

    def load() -> CellProblem:
        bags = features.load(problem.some(photos), place)
        return CellProblem(bags, problem.targets[photos], problem.normal_place, problem.multi_label)

    bags, targets = load(), problem.targets[scored]
    scores = np.empty(targets.shape)
    for fitted, held in problem.folds:
        head = bags.fit(np.flatnonzero(np.isin(photos, fitted)))
        scores[held] = bags.logits(head, np.searchsorted(photos, scored[held]))
    del bags

    levels = [level_size(*sizes[record.digest], frame) for record in problem.some(scored)]
    cells = (-(-np.array(levels) // reader.strides[place])).prod(axis=1)
    is_found = np.arange(targets.shape[1]) != problem.normal_place
    # The strongest of many cells that show nothing follows a Gumbel distribution. With e times as
    # many cells, it is higher by that distribution's scale.
    blanks = [
        each[lacks == 0]
        for each, lacks in zip(scores.T[is_found], targets.T[is_found], strict=True)
    ]
    growth = GUMBEL * float(np.mean([blank.std() for blank in blanks if len(blank)] or 0))
    usual = float(np.median(cells))
    scores -= np.outer(growth * np.log(cells / usual).clip(0), is_found)
    factor, shift = problem.calibrate(scores)

    def assemble() -> ScanClassifier:
        model = ScanClassifier(
            backbone,
            class_names=problem.class_names,
            depth=depth,
            frame=frame,
            normal=problem.normal,
            multi_label=problem.multi_label,
        )
        head: Linear = load().fit(np.arange(len(photos))).scaled(factor, shift)
        whitening = features.whitenings[place]
        model.scores.set_weights(whitening.whiten.then(head.kernel))
        model.sketch.set_weights(whitening.sketch)
        model.mapper.bias.assign(head.bias)
        model.mapper.growth.assign(growth * factor.mean())
        model.mapper.usual_cells.assign(usual)
        return model

    layers = "middle layers" if depth == "middle" else "last layer"
    answers = activate(scores * factor + shift, problem.multi_label)
    passes = np.array([reader.tiling.count(*level) for level in levels])
    return Candidate(
        f"Scan at {frame[1]} x {frame[0]} px, {layers}", scored, answers, passes, assemble
    )
