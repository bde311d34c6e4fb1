"""What differs between Keras's backends when a model runs. Only the one in use is imported."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

__all__ = ["BACKEND", "Shape", "compiled", "gpu_count", "in_numpy", "loop"]

BACKEND: str = keras.backend.backend()

Shape = tuple[int | None, ...]

if BACKEND == "tensorflow":
    import tensorflow as tf
elif BACKEND == "jax":
    import jax
elif BACKEND == "torch":
    import torch


def gpu_count() -> int:
    if BACKEND == "tensorflow":
        return len(tf.config.get_visible_devices("GPU"))
    if BACKEND == "jax":
        return sum(device.platform == "gpu" for device in jax.local_devices())
    return torch.cuda.device_count() if BACKEND == "torch" else 0


def compiled(function: Callable, model: keras.Model, *inputs: tuple[Shape, str]) -> Callable:
    """`function` of tensors, at the backend's best speed and without gradients.

    Args:
        function: Takes and gives tensors, or nests of them.
        model: Holds the weights that it reads.
        inputs: Each argument's shape and dtype, if known. TensorFlow then traces only once.
    """
    if BACKEND == "tensorflow":
        traced = tf.function(function, autograph=False, reduce_retracing=True)
        specs = [tf.TensorSpec(*each) for each in inputs]
        return traced.get_concrete_function(*specs) if specs else traced
    if BACKEND == "jax":
        variables = model.variables

        @jax.jit  # Weights that were not arguments would be copied into every shape's program.
        def stateless(values: list, *arguments: Any) -> Any:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return function(*arguments)

        return lambda *arguments: stateless([each.value for each in variables], *arguments)
    return torch.no_grad()(function) if BACKEND == "torch" else function


def in_numpy(function: Callable) -> Callable:
    """`function` with arrays in and out, in place of tensors."""

    def call(*arrays: Any) -> Any:
        outputs = function(*map(ops.convert_to_tensor, arrays))
        return keras.tree.map_structure(ops.convert_to_numpy, outputs)

    return call


def loop(goes_on: Callable, step: Callable, state: tuple) -> tuple:
    """A while loop whose `step` may do anything when it is run, and that TensorFlow can trace."""
    if BACKEND == "tensorflow" and not tf.executing_eagerly():

        def step_in_shape(*before: Any) -> Any:
            after = step(*before)
            return tf.nest.map_structure(lambda a, b: tf.ensure_shape(a, b.shape), after, before)

        return tf.while_loop(goes_on, step_in_shape, state)
    while goes_on(*state):
        state = step(*state)
    return state
