"""Gradient descent that survives a kill, on any number of devices and machines."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import keras
import numpy as np

from keras_onn.layers.resampling import Tensor
from keras_onn.parallel import announced, ordered_map, progress
from keras_onn.training.cluster import Cluster
from keras_onn.training.paper.checkpoint import Checkpoint
from keras_onn.training.paper.learner import Learner

__all__ = ["Recipe", "Task", "descend"]

logger = logging.getLogger("keras_onn")


@dataclass(frozen=True)
class Recipe:
    """How to take gradient steps. The defaults are the ONN paper's, where it gives them.

    Attributes:
        epochs: The most epochs to run.
        optimizer: `"sgd"` at a constant rate, or `"adamw"` with warm-up and cosine decay.
        learning_rate: The rate, or its peak.
        batch_size: Samples in a step, over all devices.
        patience: Epochs without a lower validation loss before stopping.
        unfrozen: The share of the backbone's layers, from its end, that trains. Below 1,
            BatchNorm stays frozen throughout.
        augment: Whether to flip views, and to shift and scale them a little.
        label_smoothing: The share of each target that is spread over all classes.

    Example:

    >>> Recipe(epochs=3, optimizer="adamw").learning_rate
    0.001
    """

    epochs: int = 100
    optimizer: Literal["sgd", "adamw"] = "sgd"
    learning_rate: float = 1e-3
    batch_size: int = 32
    patience: int = 5
    unfrozen: float = 1.0
    augment: bool = False
    label_smoothing: float = 0.0

    def make_optimizer(self, steps_per_epoch: int, **options: Any) -> keras.Optimizer:
        if self.optimizer == "sgd":
            return keras.optimizers.SGD(self.learning_rate, **options)
        steps = self.epochs * steps_per_epoch
        schedule = keras.optimizers.schedules.CosineDecay(
            0.0, steps - steps // 10, warmup_target=self.learning_rate, warmup_steps=steps // 10
        )
        # Given the schedule itself, Keras would advance it for each part of an accumulated batch.
        adam: keras.Optimizer = keras.optimizers.AdamW(
            lambda: schedule(adam.iterations), weight_decay=0.01, **options
        )
        return adam

    def make_loss(self, multi_label: bool) -> Callable:
        losses = keras.losses
        entropy = losses.binary_crossentropy if multi_label else losses.categorical_crossentropy

        def loss(targets: Tensor, logits: Tensor) -> Tensor:
            logits = keras.ops.cast(logits, "float32")
            return entropy(targets, logits, True, self.label_smoothing)

        return loss


@dataclass(frozen=True)
class Task:
    """What to descend on.

    Attributes:
        name: For the progress bar.
        model: A Functional model that gives logits, in the shape of the targets.
        items: How many images there are.
        samples_per_item: How many rows `load` returns for each.
        load: `(item, random generator) -> (inputs, targets)`. It runs in several threads.
        validate: The validation loss of `model` as it stands.
        multi_label: Whether the logits feed sigmoids.
        may_keep_start: Whether `model` stays as it is if no epoch improves on that.
    """

    name: str
    model: keras.Model
    items: int
    samples_per_item: int
    load: Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray]]
    validate: Callable[[], float]
    multi_label: bool
    may_keep_start: bool = False


def descend(
    task: Task, recipe: Recipe, checkpoint: Checkpoint, cluster: Cluster, seed: int
) -> list[float]:
    """Trains `task.model`, leaves it at its lowest validation loss, and returns each epoch's loss.

    All that is random follows from `seed` and the epoch, and all state is saved after each epoch,
    so a second call with the same `checkpoint` ends exactly where an unbroken one would. Keras's
    `fit` cannot promise that: its callbacks forget the best epoch, and it fails on several workers.
    """
    per_step = cluster.replicas * max(
        recipe.batch_size // task.samples_per_item // cluster.replicas, 1
    )
    steps = math.ceil(task.items / per_step)
    keras.utils.set_random_seed(seed)
    learner = Learner(
        task.model,
        partial(recipe.make_optimizer, steps),
        recipe.make_loss(task.multi_label),
        recipe.unfrozen,
        per_step * task.samples_per_item,
        cluster,
    )

    def judge() -> None:
        loss = float(np.nan_to_num(task.validate(), nan=np.inf))
        logger.info("%s, epoch %d: validation loss %.4f", task.name, len(losses), loss)
        if loss < min(losses, default=np.inf):
            checkpoint.keep_best(task.model.weights)
        losses.append(loss)

    # The first is the loss of the start, which wins if it may and no epoch improves on it.
    losses = checkpoint.resume(learner.variables)
    if not losses and task.may_keep_start:
        judge()
    elif not losses:
        checkpoint.keep_best(task.model.weights)
        losses.append(np.inf)
    resumed_at = len(losses) - 1
    for epoch in range(resumed_at, recipe.epochs):
        if epoch - np.argmin(losses) >= recipe.patience:
            break
        rng = np.random.default_rng([seed, epoch])
        # The last step wraps round to the start, so that no replica is ever left without data.
        order = np.resize(rng.permutation(task.items), (steps, per_step))
        shares = np.split(order, cluster.workers, axis=1)[cluster.rank]
        keras.utils.set_random_seed(int(rng.integers(2**31)))  # PyTorch's dropout draws from this.

        def load(items: Sequence[int], epoch: int = epoch) -> list[np.ndarray]:
            rows = [task.load(n, np.random.default_rng([seed, epoch, n])) for n in items]
            return [np.concatenate(column) for column in zip(*rows, strict=True)]

        batches = ordered_map(load, shares)
        if epoch == resumed_at:
            batches = announced(batches, task.name, steps, recipe.epochs - epoch)
        for batch in progress(batches, f"{task.name}, epoch {epoch + 1}", steps):
            learner.step(*batch)
        checkpoint.even_out(learner.variables)
        learner.write_to(task.model)
        judge()
        checkpoint.save(losses, learner.variables)
    checkpoint.restore_best(task.model.weights)
    keras.utils.set_random_seed(seed)  # What follows must not depend on how many epochs ran here.
    return losses[1:]
