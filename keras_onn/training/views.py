"""Candidates on pooled views: the plain backbone, the centre crops, and the linear unifiers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from keras_onn.estimators.folds import Folds
from keras_onn.estimators.linear import Linear, Moments
from keras_onn.estimators.losses import activate, photo_weights
from keras_onn.estimators.stopping import fit_stopping, order_views
from keras_onn.inference.backend import in_numpy
from keras_onn.layers import FocalMerge, LinearUnifier
from keras_onn.layers.gaze import NEVER
from keras_onn.layers.linear_unifier import normalize
from keras_onn.models import ONN
from keras_onn.models.onn import stops_within
from keras_onn.training.candidates import Candidate, Problem
from keras_onn.training.view_features import ViewFeatures

__all__ = ["POOLED", "ViewHead", "merged_scale"]

SHRINKAGES = (0.01, 0.03, 0.1, 0.3, 0.6, 0.9, 0.99)
POOLED = {
    "context": "whole image beside the mean",
    "mean": "mean of the features",
    "per_view": "mean of the views' answers",
}


class Tuned(NamedTuple):
    """A shrinkage, its calibration, and each view's out-of-fold logits as if it were alone."""

    loss: float
    shrinkage: float
    calibration: tuple[np.ndarray, np.ndarray]
    alone: np.ndarray


@dataclass(frozen=True)
class ViewHead:
    """Shrinkage LDA, or ridge regression for several labels, on some of `features`' views."""

    problem: Problem
    features: ViewFeatures
    views: Sequence[int]
    pooling: str = "mean"

    def candidate(self, name: str, may_stop: bool = True) -> Candidate:
        """Tunes the shrinkage, the order of the views and the stopping rule, all out of fold."""
        problem, scored = self.problem, self.problem.folds.scored
        tuned = self._best()
        order, stops = self._order(tuned.alone), stops_within(len(self.views))
        merged = [self._merge(tuned.alone, order[:stop]) for stop in stops]
        scales = [merged_scale(problem, logits) for logits in merged]
        logits = np.stack([each * scale for each, scale in zip(merged, scales, strict=True)])

        leads = np.full((len(stops), len(problem.class_names)), np.inf)
        ends, by_passes = np.full(len(scored), len(stops) - 1), []
        if len(stops) > 1 and not problem.multi_label:  # A label may yet show in the next view.
            labels = problem.targets[scored].argmax(axis=1)
            # Only all views can establish that there is nothing to find.
            may_end = np.array([may_stop and n != problem.normal for n in problem.class_names])
            leads, ends = fit_stopping(logits, labels, problem.targets.sum(axis=0), may_end)
            right = (logits.argmax(axis=2) == labels) @ photo_weights(
                problem.targets[scored], False
            )
            by_passes = [
                {"passes": stop, "balanced": float(right[n]), "stopped": float((ends <= n).mean())}
                for n, stop in enumerate(stops)
            ]
        shrinkage, calibration = tuned.shrinkage, tuned.calibration

        def assemble(weight: float = 1.0) -> ONN:
            base, counts = self.features.model, np.arange(len(order)) + 1
            places = [base.views[view] for view in self.views]
            model = base.replace(unifier=self.pooling, views=places, normal=problem.normal)
            head = self._solve(self._moments(np.arange(len(problem.records))), shrinkage)
            model.unifier.set_weights(head.scaled(*calibration))
            model.gaze.prior.assign(-np.argsort(order))
            model.gaze.scales.assign(weight * np.interp(counts, stops, scales))
            thresholds = np.where(np.isfinite(leads), special.expit(leads), NEVER)
            model.gaze.thresholds.assign(thresholds[np.searchsorted(stops, counts)])
            return model

        def cross_validate(folds: Folds) -> tuple[np.ndarray, np.ndarray]:
            merged = np.empty((len(folds.scored), len(problem.class_names)), "float32")
            for places, (scores,) in self._held_out(folds, [shrinkage]):
                alone = (scores * calibration[0] + calibration[1]).astype("float32")
                merged[places] = self._merge(alone, order)
            return folds.scored, activate(merged * scales[-1], problem.multi_label)

        answers = activate(logits[ends, np.arange(len(scored))], problem.multi_label)
        full = activate(logits[-1], problem.multi_label)
        passes = np.array(stops)[ends]
        return Candidate(
            name,
            scored,
            answers,
            passes,
            assemble,
            full,
            by_passes,
            cross_validate,
            seat=lambda weight, _: assemble(weight),
        )

    def without_held_photos(self) -> Linear:
        """The tuned head, fitted on the photos that are never held out."""
        tuned, photos = self._best(), np.flatnonzero(self.problem.folds.fold < 0)
        return self._solve(self._moments(photos), tuned.shrinkage).scaled(*tuned.calibration)

    def _best(self) -> Tuned:
        return min(map(self._tune, SHRINKAGES, self._out_of_fold()), key=lambda trial: trial.loss)

    def _out_of_fold(self) -> np.ndarray:
        """`(shrinkages, scored photos, views, classes)`."""
        problem, scored = self.problem, self.problem.folds.scored
        shape = len(SHRINKAGES), len(scored), len(self.views), len(problem.class_names)
        scores = np.empty(shape, "float32")
        for places, each in self._held_out(problem.folds, SHRINKAGES):
            scores[:, places] = each
        return scores

    def _held_out(
        self, folds: Folds, shrinkages: Sequence[float]
    ) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
        """Some places in `folds.scored`, and for each shrinkage their views' scores."""
        for fitted, held in folds:
            moments, records = self._moments(fitted), self.problem.some(folds.scored[held])
            heads = [self._solve(moments, shrinkage) for shrinkage in shrinkages]
            for part, batch in self.features.batches(records, self.views):
                rows = in_numpy(normalize)(batch)
                if self.pooling == "context":
                    rows = np.concatenate([np.broadcast_to(rows[:, :1], rows.shape), rows], axis=2)
                yield held[part], [head(rows) for head in heads]

    def _moments(self, photos: np.ndarray) -> Moments:
        problem, width = self.problem, self.features.model.backbone.width
        unifier = LinearUnifier(len(problem.class_names), self.pooling, dtype="float32")
        moments = Moments(width * (1 + (self.pooling == "context")), unifier.num_classes)
        for part, batch in self.features.batches(problem.some(photos), self.views):
            rows = in_numpy(unifier.pool)(batch)
            moments.add(
                np.concatenate(rows), problem.targets[photos[part]].repeat(rows.shape[1], 0)
            )
        return moments

    def _solve(self, moments: Moments, shrinkage: float) -> Linear:
        if self.problem.multi_label:
            return moments.ridge(shrinkage / (1 - shrinkage))
        return moments.lda(shrinkage)

    def _tune(self, shrinkage: float, scores: np.ndarray) -> Tuned:
        problem, everything = self.problem, list(range(len(self.views)))
        estimates = scores if self.pooling == "per_view" else self._merge(scores, everything)
        factor, shift = problem.calibrate(estimates)
        alone = (scores * factor + shift).astype("float32")
        merged = self._merge(alone, everything)
        answers = activate(merged * merged_scale(problem, merged), problem.multi_label)
        return Tuned(problem.loss(answers, problem.folds.scored), shrinkage, (factor, shift), alone)

    def _merge(self, alone: np.ndarray, views: list[int]) -> np.ndarray:
        """The logits from `views`. A linear head on a mean gives the mean of its logits."""
        if self.pooling == "per_view":
            merge = FocalMerge("mean", self.problem.multi_label).call
            return in_numpy(merge)(alone[:, views])
        # Beside the whole image, the "context" head averages only the other views.
        return alone[:, views[self.pooling == "context" :] or views].mean(axis=1)

    def _order(self, alone: np.ndarray) -> list[int]:
        problem, count = self.problem, len(self.views)
        merged = self._merge(alone, list(range(count)))
        scale = merged_scale(problem, merged)
        final = activate(merged * scale, problem.multi_label)
        weights = photo_weights(problem.targets[problem.folds.scored], problem.multi_label)

        def distance(views: list[int]) -> float:
            logits = self._merge(alone, views) * scale
            if problem.multi_label:
                return weights @ (np.logaddexp(0, logits) - final * logits).sum(axis=1)
            return weights @ -(final * special.log_softmax(logits, axis=1)).sum(axis=1)

        return order_views(distance, count, first=[0] * (self.pooling == "context"))


def merged_scale(problem: Problem, logits: np.ndarray) -> float:
    """The factor on merged logits that `Gaze` holds. Several labels do without."""
    return 1.0 if problem.multi_label else float(problem.calibrate(logits, may_shift=False)[0][0])
