"""A candidate on cells: the scan at one level and depth."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import keras
import numpy as np
from threadpoolctl import threadpool_limits

from keras_onn.backbones import Backbone
from keras_onn.backbones.cells import DEPTHS
from keras_onn.data.images import pixels_in
from keras_onn.estimators.cell_head import CellProblem, top_mean
from keras_onn.estimators.folds import Folds
from keras_onn.estimators.fusion import GUMBEL, SILENT
from keras_onn.estimators.linear import Linear
from keras_onn.estimators.losses import activate
from keras_onn.estimators.whitening import Whitening
from keras_onn.geometry import Size
from keras_onn.models import ScanClassifier
from keras_onn.parallel import ordered_map, progress
from keras_onn.tiling import level_size
from keras_onn.training.boxed_cells import BoxedCells
from keras_onn.training.candidates import Candidate, Problem

__all__ = ["ScanHead"]

LAYERS = {"middle": "middle layers", "last": "last layer"}


class Calibration(NamedTuple):
    """From a head's scores to logits. `growth` and `usual_cells` are as in `EvidenceMap`."""

    factor: np.ndarray
    shift: np.ndarray
    growth: float
    usual_cells: float


@dataclass(frozen=True)
class ScanHead:
    """The cell head at one level and depth.

    Attributes:
        boxed: The level, the photos whose cells are stored, and the cells of their boxes.
        sizes: Each photo's size, by its digest.
        title: What its name starts with.
    """

    problem: Problem
    boxed: BoxedCells
    depth: str
    backbone: Backbone
    sizes: dict[str, Size]
    title: str = "Scan"

    @property
    def name(self) -> str:
        height, width = self.boxed.level.frame
        return f"{self.title} at {width} x {height} px, {LAYERS[self.depth]}"

    def candidate(self) -> Candidate:
        scored = self.problem.folds.scored
        return Candidate(
            self.name,
            scored,
            self.answers(scored, self._scores),
            self.tiles(scored),
            self.model,
            cross_validate=self.cross_validate,
            in_full=self.in_full,
            seat=self.model,
        )

    def cross_validate(self, folds: Folds) -> tuple[np.ndarray, np.ndarray]:
        photos, scores = self._out_of_fold(folds)
        return photos, self.answers(photos, scores)

    def in_full(self, folds: Folds, photos: np.ndarray) -> np.ndarray:
        """A sound photo's strongest cells need not be rare, so its bag would score too low."""
        maps = self.maps(folds, photos, "Scoring the normal photos")
        return self.answers(photos, np.array([top_mean(np.concatenate(x).T) for x in maps]))

    def answers(self, photos: np.ndarray, scores: np.ndarray) -> np.ndarray:
        factor, shift, growth, usual = self._calibration
        logits = (scores - growth * self._excess(photos, usual)) * factor + shift
        return activate(logits, self.problem.multi_label)

    def levels(self, photos: np.ndarray) -> np.ndarray:
        sizes = (self.sizes[record.digest] for record in self.problem.some(photos))
        return np.array([level_size(*size, self.boxed.level.frame) for size in sizes])

    def tiles(self, photos: np.ndarray) -> np.ndarray:
        tiling = self.boxed.level.reader.tiling
        return np.array([tiling.count(*level) for level in self.levels(photos)])

    def maps(self, folds: Folds, photos: np.ndarray, work: str) -> Iterator[np.ndarray]:
        """The scores of all of each photo's cells, from a head that has not seen its fold."""
        bags, fold = self._bags(), folds.fold[self.boxed.photos]
        heads = {n: bags.fit(np.flatnonzero(fold != n)) for n in np.unique(folds.fold[photos])}
        records, level = self.problem.records, self.boxed.level
        maps = ordered_map(
            lambda n: level.scores(records[n], self._place, heads[folds.fold[n]]),
            photos,
            lambda n: pixels_in(records[n].path),
        )
        with threadpool_limits(1):
            yield from progress(maps, work, len(photos))

    def fit(self, is_whole: bool = True) -> Linear:
        """The head on all photos, or else on those that are never held out."""
        if not self.problem.defects:  # There is nothing to learn, and the verdict does it all.
            shape = self.whitening.whiten.kernel.shape[1], len(self.is_found)
            return Linear(np.zeros(shape), np.zeros(shape[1]))
        is_fitted = is_whole | (self.problem.folds.fold[self.boxed.photos] < 0)
        return self._bags().fit(np.flatnonzero(is_fitted))

    def model(
        self, weight: float = 1.0, has_verdict: bool = True, scout_frame: Size | None = None
    ) -> ScanClassifier:
        """The calibrated scan, with its logits times `weight`."""
        factor, shift, growth, usual = self._calibration
        head = self.fit().scaled(weight * factor, weight * shift)
        model = self.model_with(head, has_verdict, scout_frame)
        model.mapper.growth.assign(weight * growth * factor.mean())
        model.mapper.usual_cells.assign(usual)
        return model

    def model_with(
        self, head: Linear, has_verdict: bool = True, scout_frame: Size | None = None
    ) -> ScanClassifier:
        problem = self.problem
        model = ScanClassifier(
            self.backbone,
            class_names=problem.class_names,
            depth=self.depth,
            frame=self.boxed.level.frame,
            normal=problem.normal,
            multi_label=problem.multi_label,
            has_verdict=has_verdict,
            scout_frame=scout_frame,
        )
        self.assign(head, model.reader.network)
        model.mapper.bias.assign(head.bias)
        return model

    def assign(self, head: Linear, network: keras.Model) -> None:
        """Gives a scan's network this level's whitening, and the kernel of `head`."""
        weights = {
            "scores": self.whitening.whiten.then(head.kernel),
            "sketch": self.whitening.sketch,
            "projection": self.whitening.principal(),
        }
        for layer in network.layers:
            if layer.name in weights:
                layer.set_weights(weights[layer.name])

    @property
    def is_found(self) -> np.ndarray:
        return np.arange(len(self.problem.class_names)) != self.problem.normal_place

    @property
    def whitening(self) -> Whitening:
        return self.boxed.level.whitenings[self._place]

    @property
    def stride(self) -> int:
        return self.boxed.level.reader.strides[self._place]

    @property
    def _place(self) -> int:
        return list(DEPTHS).index(self.depth)

    @functools.cached_property
    def _scores(self) -> np.ndarray:
        """Of the scored photos, out of fold."""
        if not self.problem.defects:
            return np.zeros((len(self.problem.folds.scored), len(self.is_found)))
        return self._out_of_fold(self.problem.folds)[1]

    @functools.cached_property
    def _calibration(self) -> Calibration:
        problem, scored, found = self.problem, self.problem.folds.scored, self.is_found
        usual = float(np.median(self._cells(scored)))
        if not problem.defects:
            return Calibration(np.zeros(len(found)), SILENT * found, 0.0, usual)
        pairs = zip(self._scores.T[found], problem.targets[scored].T[found], strict=True)
        blanks = [each[lacks == 0] for each, lacks in pairs]
        growth = GUMBEL * float(np.mean([blank.std() for blank in blanks if len(blank)] or 0))
        factor, shift = problem.calibrate(self._scores - growth * self._excess(scored, usual))
        return Calibration(factor, shift, growth, usual)

    def _cells(self, photos: np.ndarray) -> np.ndarray:
        return (-(-self.levels(photos) // self.stride)).prod(axis=1)

    def _excess(self, photos: np.ndarray, usual: float) -> np.ndarray:
        return np.outer(np.log(self._cells(photos) / usual).clip(0), self.is_found)

    def _bags(self) -> CellProblem:
        problem, photos = self.problem, self.boxed.photos
        bags = self.boxed.level.load(problem.some(photos), self._place)
        labels = problem.targets[photos], problem.normal_place, problem.multi_label
        return CellProblem(bags, *labels, self.boxed.load(self._place))

    def _out_of_fold(self, folds: Folds) -> tuple[np.ndarray, np.ndarray]:
        """The scanned photos that `folds` holds out, and their scores."""
        bags, photos = self._bags(), self.boxed.photos
        scores, is_scored = np.empty(bags.targets.shape), np.isin(photos, folds.scored)
        for fitted, held in folds:
            if len(places := np.flatnonzero(np.isin(photos, folds.scored[held]))):
                head = bags.fit(np.flatnonzero(np.isin(photos, fitted)))
                scores[places] = bags.logits(head, places)
        return photos[is_scored], scores[is_scored]
