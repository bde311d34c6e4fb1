"""Gradient steps on a copy of a model, on any backend and any number of devices."""

import math
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from keras_onn.backbones.graph import leaves
from keras_onn.inference.backend import BACKEND, gpu_count
from keras_onn.inference.precision import replicated
from keras_onn.training.cluster import Cluster

__all__ = ["Learner"]

MOST_ACTIVATIONS = 150_000_000  # Values that a CPU holds for one backward pass.


class Learner:
    """Trains a copy of `model`, in mixed precision on a GPU. The original stays float32.

    Args:
        model: A Functional model.
        make_optimizer: Takes the arguments that all Keras optimizers share.
        loss: `(targets, logits)` to a loss for each row.
        unfrozen: As in `Recipe`.
        batch_size: Rows in a step, over all devices.
        cluster: The devices.
    """

    def __init__(
        self,
        model: keras.Model,
        make_optimizer: Callable[..., keras.Optimizer],
        loss: Callable,
        unfrozen: float,
        batch_size: int,
        cluster: Cluster,
    ) -> None:
        self._cluster, has_gpu = cluster, gpu_count() > 0
        with cluster.scope():
            self._replica = replica = replicated(model, is_mixed=has_gpu)
            _freeze(replica, unfrozen)
            self._parts = 1 if has_gpu or cluster.devices else _parts(replica, batch_size)
            parts = self._parts if self._parts > 1 else None
            optimizer = make_optimizer(gradient_accumulation_steps=parts)
            if has_gpu:
                optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
            optimizer.build(replica.trainable_variables)
            if BACKEND == "tensorflow" and cluster.devices:
                self._step = mirrored_step(replica, optimizer, loss, cluster)
            else:
                replica.compile(optimizer, loss, auto_scale_loss=False)
                self._step = self._keras_step
        self.variables = [*replica.variables, *optimizer.variables]

    def step(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        """One step on this worker's share of a batch."""
        for part in zip(np.split(inputs, self._parts), np.split(targets, self._parts), strict=True):
            self._step(*part)

    def write_to(self, model: keras.Model) -> None:
        copy = ops.convert_to_numpy if self._cluster.devices else ops.copy
        for theirs, ours in zip(model.weights, self._replica.weights, strict=True):
            theirs.assign(copy(ours))

    def _keras_step(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        with self._cluster.scope():
            self._replica.train_on_batch(inputs, targets)


def _freeze(model: keras.Model, unfrozen: float) -> None:
    model.trainable = True
    if unfrozen < 1:
        *layers, _ = (layer for layer in leaves(model) if layer.weights)
        for n, layer in enumerate(layers):
            is_norm = isinstance(layer, keras.layers.BatchNormalization)
            layer.trainable = n >= (1 - unfrozen) * len(layers) and not is_norm


def _parts(model: keras.Model, batch_size: int) -> int:
    """Into how many equal parts a batch must go to fit in memory. Their gradients are averaged."""
    layers = list(leaves(model))
    if any(isinstance(each, keras.layers.BatchNormalization) and each.trainable for each in layers):
        return 1  # Its statistics would be those of a part.
    first = next(n for n, layer in enumerate(layers) if layer.trainable_weights)
    outputs = keras.tree.flatten([layer.output for layer in layers[first:]])
    values = batch_size * sum(math.prod(filter(None, output.shape[1:])) for output in outputs)
    divisors = [n for n in range(1, batch_size + 1) if batch_size % n == 0]
    return next((n for n in divisors if values / n <= MOST_ACTIVATIONS), batch_size)


def mirrored_step(
    model: keras.Model, optimizer: keras.Optimizer, loss: Callable, cluster: Cluster
) -> Callable[[np.ndarray, np.ndarray], None]:
    """A step under `tf.distribute`, where Keras's own fails on several workers."""
    import tensorflow as tf

    def on_replica(inputs: tf.Tensor, targets: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            mean = tf.reduce_mean(loss(targets, model(tf.cast(inputs, "float32"), training=True)))
            scaled = optimizer.scale_loss(mean / cluster.replicas)  # Their gradients are summed.
        weights = model.trainable_weights
        first, *others = gradients = tape.gradient(scaled, weights)
        # Loss scaling looks for an overflow on the first replica alone, so all must share it.
        nan_or_zero = tf.add_n([tf.reduce_sum(0 * each) for each in gradients if each is not None])
        shared = tf.distribute.get_replica_context().all_reduce("sum", nan_or_zero)
        optimizer.apply([first + shared, *others], weights)

    run = tf.function(lambda *batch: cluster.strategy.run(on_replica, batch), autograph=False)
    return lambda *batch: run(*map(cluster.distribute, batch))
