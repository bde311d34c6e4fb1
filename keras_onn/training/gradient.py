"""Candidates that are trained by gradient: a fine-tuned backbone, a unifier, the paper's model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keras_onn.backbones.graph import rewire
from keras_onn.data.collection import Collection
from keras_onn.estimators.folds import Folds
from keras_onn.estimators.linear import Linear
from keras_onn.estimators.losses import activate
from keras_onn.inference.backend import in_numpy
from keras_onn.models import ONN
from keras_onn.training.candidates import Candidate, Choice, Problem
from keras_onn.training.frozen import Views
from keras_onn.training.paper.loop import Recipe
from keras_onn.training.paper.stages import Stages
from keras_onn.training.store import Store
from keras_onn.training.view_features import ViewFeatures
from keras_onn.training.views import ViewHead, merged_scale

__all__ = ["GradientTrainer"]

FINE_TUNING = Recipe(
    optimizer="adamw", learning_rate=3e-4, unfrozen=0.5, augment=True, label_smoothing=0.1
)
UNIFYING = Recipe(epochs=20, optimizer="adamw", batch_size=160)


class GradientTrainer:
    """Trains on all folds but one, since training once for each would take too long."""

    def __init__(self, problem: Problem, data: Collection, store: Store) -> None:
        fold, scored = problem.folds.fold, problem.folds.scored

        def coverage(number: int) -> tuple[int, list[float]]:
            sizes = problem.targets[fold == number].sum(axis=0)
            return int(np.count_nonzero(sizes)), sorted(sizes)

        # On a fold without the rare class, a model that never answers it would look perfect.
        is_held = fold == max(np.unique(fold[scored]), key=coverage)
        folds = Folds(np.where(is_held, 0, -1), scored[is_held[scored]])
        splits = zip(problem.records, np.where(is_held, "val", "train").tolist(), strict=True)
        self.problem = replace(problem, folds=folds)
        self.data = replace(data, records=[replace(record, split=name) for record, name in splits])
        self.store = store

    def challenge(
        self, choice: Choice, newcomers: Sequence[Candidate], what: str, is_favoured: bool = False
    ) -> None:
        """Lets `newcomers` compete with the chosen candidate, on the photos that all answered.

        If that one `is_favoured`, only a clear gain unseats it.
        """
        problem, holder = self.problem, choice.chosen
        # They were trained on the other folds, so they cannot answer those afresh.
        newcomers = [replace(each, cross_validate=None) for each in newcomers]
        choice.candidates += newcomers
        # A tie keeps the holder, whose calibration rests on all folds.
        choice.chosen = problem.choose([holder, *newcomers], holder)
        if is_favoured and not problem.is_clearly_better(choice.chosen, holder):
            choice.chosen = holder
        if choice.chosen is holder:
            photos = problem.folds.scored
            theirs = problem.least_loss(newcomers)
            ours = problem.loss(*holder.judged(photos))
            choice.notes.append(
                f"{what} did not earn its place (log loss {theirs:.3f} against {ours:.3f} on the "
                "same held-out images), so the run keeps the model without it."
            )

    def finetune(self, model: ONN, epochs: int, box: Sequence[float] | None = None) -> ONN:
        """`model` on a copy of its backbone after focal point training, or training on `box`."""
        stages = self._stages(model.replace(backbone=rewire(model.backbone)))
        # From a solved head, the first gradients refine the features instead of scrambling them.
        views = [model.boxes.index(tuple(box))] if box else list(range(model.passes))
        self.store.fill(self.problem.records, [features := ViewFeatures(model, self.store)])
        head = ViewHead(self.problem, features, views, "per_view")
        stages.head.set_weights(head.without_held_photos())
        recipe = replace(FINE_TUNING, epochs=epochs, patience=epochs)
        if box is None:
            stages.focal_point_training(recipe)
        else:
            stages.baseline(recipe, box)
        return stages.model

    def unify(self, model: ONN, name: str, recipe: Recipe = UNIFYING) -> Candidate:
        """Trains and calibrates the unifier of `model`."""
        problem, scored = self.problem, self.problem.folds.scored
        self._stages(model).unification(recipe)
        last = model.unifier.logits
        if not problem.multi_label:  # As with the solved heads, classes get equal priors.
            last.bias.assign(last.get_weights()[1] - np.log(problem.targets.sum(axis=0)))
        batches = ViewFeatures(model, self.store).batches(problem.some(scored))
        estimate = in_numpy(lambda x: model.unifier(model.arrange(x)))
        estimates = np.concatenate([estimate(x) for _, x in batches])
        factor, shift = problem.calibrate(estimates)
        last.set_weights(Linear(*last.get_weights()).scaled(factor, shift))
        logits = in_numpy(model.merger)((estimates * factor + shift).astype("float32"))
        scale = merged_scale(problem, logits)
        model.gaze.scales.assign(np.full(model.passes, scale))
        answers = activate(logits * scale, problem.multi_label)
        return Candidate(name, scored, answers, np.full(len(scored), model.passes), lambda: model)

    def follow_paper(self, model: ONN, epochs: int) -> Choice:
        """All four stages, with the paper's optimiser and early stopping."""
        stages, recipe = self._stages(model), Recipe(epochs=epochs)
        stages.baseline(recipe)
        stages.focal_point_training(recipe)
        chosen = self.unify(model, "Zoom, the paper's four stages", recipe)
        views = Views(model.replace(unifier="mean"), self.store)
        rivals = views.rivals(self.problem).rivals
        note = "The rivals in this table use the trained backbone, with a closed-form head."
        return Choice(chosen, rivals, [*rivals, chosen], [note])

    def _stages(self, model: ONN) -> Stages:
        store, data = self.store, self.data
        strategy = store.cluster.strategy
        return Stages(
            model, data, store.folder, strategy=strategy, engine=store.engine, seed=data.seed
        )
