"""The ways to train an ONN: frozen, fine-tuned, or by the paper's stages."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from keras_onn.backbones.graph import rewire
from keras_onn.data.collection import Collection
from keras_onn.data.listing import some
from keras_onn.models import ONN
from keras_onn.training.candidates import Candidate, Result, Sample
from keras_onn.training.choosing import POOLED, Contest, best_of, hold_contest
from keras_onn.training.cluster import Cluster
from keras_onn.training.early_exit import fit_early_exit
from keras_onn.training.features import Features
from keras_onn.training.heads import calibrate
from keras_onn.training.loop import Recipe
from keras_onn.training.stages import Stages

FINE_TUNING = Recipe(
    optimizer="adamw", learning_rate=3e-4, unfrozen=0.5, augment=True, label_smoothing=0.1
)
UNIFYING = Recipe(epochs=20, optimizer="adamw", batch_size=160)


@dataclass(frozen=True)
class ZoomTrainer:
    """What every way of training shares."""

    data: Collection
    cache: Path
    engine: str
    cluster: Cluster
    seed: int
    try_grid: bool
    closer_zoom: float | None = None

    def solve(
        self, model: ONN, finetune_epochs: int, unifier: str | None, early_exit: bool = True
    ) -> Result:
        """Closed-form heads on the frozen backbone and, if asked, on a fine-tuned copy."""
        frozen = self._contest(model)
        result = Result(best_of(frozen.candidates), frozen.rivals, frozen.candidates, frozen.notes)
        if finetune_epochs:
            start = next((c for c in frozen.zooms if c.name == POOLED["per_view"]), frozen.plain)
            second = self._contest(self.finetune(model, start, finetune_epochs))
            tuned = [replace(c, name=f"{c.name}, fine-tuned") for c in second.candidates]
            result.candidates += tuned
            if (best := best_of(tuned)).loss < result.chosen.loss:
                result.chosen = best
                result.notes.append("The rivals in this table use the frozen backbone.")
            else:
                result.notes.append(
                    f"Fine-tuning lost on validation data (log loss {best.loss:.3f} against "
                    f"{result.chosen.loss:.3f}), so the run keeps the frozen model."
                )
        if unifier:
            network = model.replace(backbone=result.chosen.model.backbone, unifier=unifier)
            result.chosen = self._unify(self._stages(network), UNIFYING, f"Zoom, {unifier} unifier")
            result.candidates.append(result.chosen)
        result.by_passes = self.add_early_exit(result.chosen, early_exit)
        if blank := [*compress(model.class_names, ~result.chosen.model.has_evidence())]:
            result.notes.append(f"Taken to mean that nothing was found: {some(blank)}.")
        if early_exit and result.by_passes and not result.by_passes[-2]["stopped"]:
            result.notes.append(
                "Images seldom or never stop early: validation could not show that this is safe. "
                "It needs more validation images, above all of rare classes."
            )
        return result

    def add_early_exit(self, candidate: Candidate, may_stop: bool = True) -> list[dict[str, float]]:
        sizes = self._class_sizes()
        return (
            fit_early_exit(candidate.model, candidate.sample, sizes, may_stop)
            if candidate.sample
            else []
        )

    def finetune(self, model: ONN, start: Candidate, epochs: int, box: Any = None) -> ONN:
        """`model` on a copy of its backbone after focal point training, or training on `box`."""
        stages = self._stages(model.replace(backbone=rewire(model.backbone)))
        # From a solved head, the first gradients refine the features instead of scrambling them.
        stages.head.set_weights(start.model.unifier.get_weights())
        recipe = replace(FINE_TUNING, epochs=epochs, patience=epochs)
        if box is None:
            stages.focal_point_training(recipe)
        else:
            stages.baseline(recipe, box)
        return stages.model

    def follow_paper(self, model: ONN, epochs: int) -> Result:
        """All four stages, with the paper's optimiser and early stopping."""
        stages, recipe = self._stages(model), Recipe(epochs=epochs)
        stages.baseline(recipe)
        stages.focal_point_training(recipe)
        chosen = self._unify(stages, recipe, "Zoom, the paper's four stages")
        rivals = self._contest(model.replace(unifier="mean"), rivals_only=True).rivals
        note = "The rivals in this table use the trained backbone, with a closed-form head."
        return Result(chosen, rivals, [*rivals, chosen], [note])

    def _unify(self, stages: Stages, recipe: Recipe, name: str) -> Candidate:
        stages.unification(recipe)
        if not stages.model.multi_label:  # As with the solved heads, classes get equal priors.
            bias = stages.model.unifier.logits.bias
            bias.assign(bias - np.log(self._class_sizes()).astype("float32"))
        sample = Sample.of(Features(stages.model, self.cache), self.data.split("val"))
        logits = np.asarray(stages.model.logits(sample.features))
        return Candidate(
            name, stages.model, calibrate(stages.model, logits, sample.targets), sample
        )

    def _class_sizes(self) -> np.ndarray:
        counts = Counter(label for record in self.data.split("train") for label in record.labels)
        return np.array([counts[name] for name in self.data.class_names])

    def _contest(self, model: ONN, rivals_only: bool = False) -> Contest:
        grid = self.try_grid, self.closer_zoom
        return hold_contest(
            model, self.data, self.cache, self.engine, self.cluster, *grid, rivals_only
        )

    def _stages(self, model: ONN) -> Stages:
        strategy = self.cluster.strategy
        return Stages(
            model, self.data, self.cache, strategy=strategy, engine=self.engine, seed=self.seed
        )
