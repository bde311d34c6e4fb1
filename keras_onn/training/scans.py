"""Candidates on cells: a scan at each resolution and depth."""

import bisect
import functools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from keras_onn.backbones import Backbone
from keras_onn.backbones.cells import DEPTHS
from keras_onn.data.images import pixels_in
from keras_onn.estimators.cell_head import CellProblem
from keras_onn.estimators.folds import Folds, rarest_first
from keras_onn.estimators.fusion import GUMBEL, SILENT
from keras_onn.estimators.linear import Linear
from keras_onn.estimators.losses import activate
from keras_onn.geometry import Size
from keras_onn.models import ScanClassifier
from keras_onn.parallel import ordered_map, progress
from keras_onn.tiling import Tiling, level_size
from keras_onn.training.boxed_cells import BoxedCells
from keras_onn.training.candidates import Candidate, Problem
from keras_onn.training.cell_features import CellFeatures

__all__ = ["MOST_PHOTOS", "ScanHead", "plan_frames", "scanned_photos"]

MOST_PHOTOS = 4000
# A level is read unasked if it has at most this many tiles: of all photos, or else of each.
ALL_TILES, ALWAYS_TILES = 80_000, 25
LEAST_AREA = 2  # In tiles. A smaller level holds no more than the views do.
SLACK = 0.83  # Scales with this ratio show much the same.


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


@dataclass(frozen=True)
class ScanHead:
    """The cell head at one level and depth.

    Attributes:
        photos: Those whose cells are stored.
        boxed: The cells of the user's boxes at that level.
        sizes: Each photo's size, by its digest.
    """

    problem: Problem
    features: CellFeatures
    photos: np.ndarray
    boxed: BoxedCells
    depth: str
    backbone: Backbone
    sizes: dict[str, Size]

    def candidate(self) -> Candidate:
        problem, scored = self.problem, self.problem.folds.scored
        if problem.defects:
            scores, targets = self._out_of_fold(problem.folds)[1], problem.targets[scored]
            pairs = zip(scores.T[self._is_found], targets.T[self._is_found], strict=True)
            blanks = [each[lacks == 0] for each, lacks in pairs]
            growth = GUMBEL * float(np.mean([blank.std() for blank in blanks if len(blank)] or 0))
        else:  # With good parts alone there is nothing to learn, and the verdict does it all.
            scores, growth = np.zeros((len(scored), len(problem.class_names))), 0.0
        usual = float(np.median(self._cells(scored)))

        def level(photos: np.ndarray, scores: np.ndarray) -> np.ndarray:
            excess = np.log(self._cells(photos) / usual).clip(0)
            return scores - np.outer(growth * excess, self._is_found)

        factor, shift = np.zeros(len(self._is_found)), SILENT * self._is_found
        if problem.defects:
            factor, shift = problem.calibrate(level(scored, scores))

        def answers(photos: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return photos, activate(level(photos, scores) * factor + shift, problem.multi_label)

        def assemble() -> ScanClassifier:
            model = self.model(factor, shift)
            model.mapper.growth.assign(growth * factor.mean())
            model.mapper.usual_cells.assign(usual)
            return model

        (height, width), tiling = self.features.frame, self.features.reader.tiling
        layers = "middle layers" if self.depth == "middle" else "last layer"
        return Candidate(
            f"Scan at {width} x {height} px, {layers}",
            *answers(scored, scores),
            np.array([tiling.count(*level) for level in self._levels(scored)]),
            assemble,
            cross_validate=lambda folds: answers(*self._out_of_fold(folds)),
            in_full=lambda folds, photos: answers(photos, self._on_all_cells(folds, photos))[1],
        )

    @property
    def _place(self) -> int:
        return list(DEPTHS).index(self.depth)

    @property
    def _is_found(self) -> np.ndarray:
        return np.arange(len(self.problem.class_names)) != self.problem.normal_place

    def _levels(self, photos: np.ndarray) -> np.ndarray:
        sizes = (self.sizes[record.digest] for record in self.problem.some(photos))
        return np.array([level_size(*size, self.features.frame) for size in sizes])

    def _cells(self, photos: np.ndarray) -> np.ndarray:
        return (-(-self._levels(photos) // self.features.reader.strides[self._place])).prod(axis=1)

    def _bags(self) -> CellProblem:
        problem, photos = self.problem, self.photos
        bags = self.features.load(problem.some(photos), self._place)
        labels = problem.targets[photos], problem.normal_place, problem.multi_label
        return CellProblem(bags, *labels, self.boxed.load(self._place, photos))

    def _out_of_fold(self, folds: Folds) -> tuple[np.ndarray, np.ndarray]:
        """The scanned photos that `folds` holds out, and their scores."""
        bags, photos = self._bags(), self.photos
        scores, is_scored = np.empty(bags.targets.shape), np.isin(photos, folds.scored)
        for fitted, held in folds:
            if len(places := np.flatnonzero(np.isin(photos, folds.scored[held]))):
                head = bags.fit(np.flatnonzero(np.isin(photos, fitted)))
                scores[places] = bags.logits(head, places)
        return photos[is_scored], scores[is_scored]

    def _on_all_cells(self, folds: Folds, photos: np.ndarray) -> np.ndarray:
        """Out-of-fold scores as prediction gives them.

        A sound photo's strongest cells need not be rare, so its bag would set a low threshold.
        """
        bags, numbers = self._bags(), folds.fold[photos].tolist()
        heads = {n: bags.fit(np.flatnonzero(folds.fold[self.photos] != n)) for n in set(numbers)}
        jobs = zip(self.problem.some(photos), (heads[number] for number in numbers), strict=True)
        rows = ordered_map(
            lambda job: self.features.logits(job[0], self._place, job[1]),
            jobs,
            lambda job: pixels_in(job[0].path),
        )
        with threadpool_limits(1):
            return np.array(list(progress(rows, "Scoring the normal photos", len(photos))))

    def model(self, factor: Any = 1.0, shift: Any = 0.0, is_whole: bool = True) -> ScanClassifier:
        """With the head fitted on all photos, or else on those that are never held out."""
        problem, whitening = self.problem, self.features.whitenings[self._place]
        model = ScanClassifier(
            self.backbone,
            class_names=problem.class_names,
            depth=self.depth,
            frame=self.features.frame,
            normal=problem.normal,
            multi_label=problem.multi_label,
            has_verdict=True,
        )
        shape = whitening.whiten.kernel.shape[1], len(problem.class_names)
        head = Linear(np.zeros(shape), np.zeros(shape[1]))
        if problem.defects:
            is_fitted = is_whole | (problem.folds.fold[self.photos] < 0)
            head = self._bags().fit(np.flatnonzero(is_fitted))
        head = head.scaled(factor, shift)
        model.scores.set_weights(whitening.whiten.then(head.kernel))
        model.sketch.set_weights(whitening.sketch)
        model.mapper.bias.assign(head.bias)
        if model.projection is not None:
            model.projection.set_weights(whitening.principal())
        return model
