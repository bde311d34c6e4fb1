"""Gradient descent that survives a kill, on any number of devices and machines."""

import io
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import keras
import numpy as np
from keras import ops

from keras_onn.backbones.graph import altered, copied, leaves
from keras_onn.files import atomic
from keras_onn.inference.backend import gpu_count
from keras_onn.parallel import announced, ordered_map, progress
from keras_onn.training.cluster import Cluster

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

    def make_optimizer(self, steps_per_epoch: int) -> keras.Optimizer:
        if self.optimizer == "sgd":
            return keras.optimizers.SGD(self.learning_rate)
        steps = self.epochs * steps_per_epoch
        schedule = keras.optimizers.schedules.CosineDecay(
            0.0, steps - steps // 10, warmup_target=self.learning_rate, warmup_steps=steps // 10
        )
        return keras.optimizers.AdamW(schedule, weight_decay=0.01)


@dataclass(frozen=True)
class Task:
    """What to descend on.

    Attributes:
        name: For the progress bar.
        model: A Functional model that gives logits, with the classes last.
        items: How many images there are.
        samples_per_item: How many rows `load` returns for each.
        load: `(item, random generator) -> (inputs, targets)`. It runs in several threads.
        validate: The validation loss of `model` as it stands.
        multi_label: Whether the logits feed sigmoids.
    """

    name: str
    model: keras.Model
    items: int
    samples_per_item: int
    load: Callable[[int, np.random.Generator], tuple[np.ndarray, np.ndarray]]
    validate: Callable[[], float]
    multi_label: bool


def descend(
    task: Task, recipe: Recipe, checkpoint: Path, cluster: Cluster, seed: int
) -> list[float]:
    """Trains `task.model`, leaves it at its lowest validation loss, and returns each epoch's loss.

    All that is random follows from `seed` and the epoch, and all state is saved after each epoch,
    so a second call with the same `checkpoint` ends exactly where an unbroken one would.
    """
    replicas = cluster.strategy.num_replicas_in_sync
    per_step = replicas * max(recipe.batch_size // task.samples_per_item // replicas, 1)
    steps = math.ceil(task.items / per_step)
    keras.utils.set_random_seed(seed)
    with cluster.strategy.scope():
        replica = _replicate(task.model, recipe.unfrozen)
        optimizer = recipe.make_optimizer(steps)
        if gpu_count():
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        optimizer.build(replica.trainable_variables)
    step = _make_step(replica, optimizer, task.multi_label, recipe.label_smoothing, cluster)
    variables = [*replica.variables, *optimizer.variables]
    losses: list[float] = []
    best = task.model.get_weights()

    def restore(content: bytes) -> None:
        # Taking the first worker's state also evens out BatchNorm, which each worker keeps apart.
        if content := cluster.broadcast(content):
            history, *arrays = np.load(io.BytesIO(content)).values()
            for variable, value in zip(variables, arrays, strict=False):
                variable.assign(value)
            losses[:], best[:] = history.tolist(), arrays[len(variables) :]

    def snapshot() -> bytes:
        np.savez(buffer := io.BytesIO(), losses, *map(ops.convert_to_numpy, variables), *best)
        return buffer.getvalue()

    restore(checkpoint.read_bytes() if checkpoint.exists() else b"")
    resumed_at = len(losses)
    while len(losses) < recipe.epochs and _stalled(losses) < recipe.patience:
        epoch = len(losses)
        # The last step wraps round to the start, so that no replica is ever left without data.
        order = np.resize(
            np.random.default_rng([seed, epoch]).permutation(task.items), (steps, per_step)
        )
        shares = np.split(order, cluster.workers, axis=1)[cluster.rank]

        def load(items: Sequence[int], epoch: int = epoch) -> list[np.ndarray]:
            rows = [task.load(n, np.random.default_rng([seed, epoch, n])) for n in items]
            return [np.concatenate(column) for column in zip(*rows, strict=True)]

        batches = ordered_map(load, shares)
        if epoch == resumed_at:
            batches = announced(batches, task.name, steps, recipe.epochs - epoch)
        for batch in progress(batches, f"{task.name}, epoch {epoch + 1}", steps):
            step(*map(cluster.distribute, batch))
        if cluster.workers > 1:
            restore(snapshot())
        task.model.set_weights(replica.get_weights())
        loss = float(np.nan_to_num(task.validate(), nan=np.inf))
        logger.info("%s, epoch %d: validation loss %.4f", task.name, epoch + 1, loss)
        if loss < min(losses, default=np.inf):
            best[:] = task.model.get_weights()
        losses.append(loss)
        with atomic(checkpoint) as draft:
            draft.write_bytes(snapshot())
    task.model.set_weights(best)
    return losses


def _stalled(losses: list[float]) -> int:
    return len(losses) - 1 - int(np.argmin(losses)) if losses else 0


def _replicate(model: keras.Model, unfrozen: float) -> keras.Model:
    """A copy for the current strategy, in mixed precision on a GPU. The original stays float32."""

    def mixed(layer: keras.Layer) -> keras.Layer:
        return layer if copied(layer) is layer else altered(layer, dtype="mixed_float16")

    clone = mixed if gpu_count() else copied
    replica = keras.models.clone_model(model, clone_function=clone, recursive=True)
    replica.set_weights(model.get_weights())
    replica.trainable = True
    if unfrozen < 1:
        *layers, _ = (layer for layer in leaves(replica) if layer.weights)
        for n, layer in enumerate(layers):
            is_norm = isinstance(layer, keras.layers.BatchNormalization)
            layer.trainable = n >= (1 - unfrozen) * len(layers) and not is_norm
    return replica


def _make_step(
    model: keras.Model,
    optimizer: keras.Optimizer,
    multi_label: bool,
    smoothing: float,
    cluster: Cluster,
) -> Callable[..., None]:
    import tensorflow as tf

    losses = keras.losses
    entropy = losses.binary_crossentropy if multi_label else losses.categorical_crossentropy

    def on_replica(inputs: tf.Tensor, targets: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            logits = tf.cast(model(tf.cast(inputs, "float32"), training=True), "float32")
            logits = tf.reshape(logits, targets.shape)
            loss = tf.reduce_mean(entropy(targets, logits, True, smoothing))
            # The optimizer sums the replicas' gradients.
            loss = optimizer.scale_loss(loss / cluster.strategy.num_replicas_in_sync)
        weights = model.trainable_weights
        first, *others = gradients = tape.gradient(loss, weights)
        # Loss scaling looks for an overflow on the first replica alone, so all must share it.
        nan_or_zero = tf.add_n([tf.reduce_sum(0 * each) for each in gradients if each is not None])
        shared = tf.distribute.get_replica_context().all_reduce("sum", nan_or_zero)
        optimizer.apply([first + shared, *others], weights)

    return tf.function(lambda *batch: cluster.strategy.run(on_replica, batch), autograph=False)
